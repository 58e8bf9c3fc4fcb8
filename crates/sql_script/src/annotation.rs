//! The comments that goose, dbmate and sql-migrate give a meaning to.

use crate::BYTE_ORDER_MARK;
use crate::lines::{lines, words};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Annotation {
    Up { in_transaction: bool },
    Down,
    StatementEnd,
    NoTransaction,
}

impl Annotation {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let comment = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii().strip_prefix(b"--")?;
        let comment = comment.to_ascii_lowercase();
        let declines = |option: &&[u8]| matches!(*option, b"notransaction" | b"transaction:false");
        match &Vec::from_iter(words(&comment))[..] {
            [b"+goose" | b"+migrate", b"up", options @ ..] | [b"migrate:up", options @ ..] => {
                Some(Self::Up { in_transaction: !options.iter().any(declines) })
            }
            [b"+goose" | b"+migrate", b"down", ..] | [b"migrate:down"] | [b"migrate:down", _] => Some(Self::Down),
            [b"+goose" | b"+migrate", b"statementend", ..] => Some(Self::StatementEnd),
            [b"+goose", b"no", b"transaction"] => Some(Self::NoTransaction),
            _ => None,
        }
    }
}

/// Whether its migration tool would run the script in a transaction. `None` unless it is written for one.
pub fn wants_transaction(script: &[u8]) -> Option<bool> {
    let wishes = lines(script).filter_map(|(_, line)| match Annotation::parse(line)? {
        Annotation::Up { in_transaction } => Some(in_transaction),
        Annotation::NoTransaction => Some(false),
        Annotation::Down | Annotation::StatementEnd => None,
    });
    wishes.min()
}
