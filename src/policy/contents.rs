//! What has been done to a database's contents, which goes wherever they go, and where they may therefore not go.

use std::collections::HashSet;

use clone_format::lineage::{Kind, Lineage};

use super::masked;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::catalog::database::Database;
use crate::store::{lineage, sources};

/// Beyond this many ancestors, those that no longer exist are forgotten.
const MANY_ANCESTORS: usize = 32;

pub struct Contents {
    masked_from: Option<u32>,
    is_cut_off: bool,
    pub was_replayed: bool,
    shared_with: Option<u32>,
    /// The last is the database that has them now.
    ancestors: Vec<u32>,
}

impl Contents {
    pub fn of(lineage: &Lineage) -> Self {
        // The snapshots of a promoted clone must not go with the snapshot that it once came from.
        let mut ancestors = match lineage.kind {
            Kind::Database => Vec::new(),
            _ if lineage.ancestors.is_empty() => sources::ancestors(lineage, &lineage::of_all()),
            _ => lineage.ancestors.clone(),
        };
        if ancestors.len() > MANY_ANCESTORS {
            let existing: HashSet<_> = lineage::of_all().iter().map(|(_, other)| other.identity).collect();
            ancestors.retain(|identity| existing.contains(identity));
        }
        ancestors.push(lineage.identity);
        Self {
            masked_from: lineage.masked_from,
            is_cut_off: lineage.has_cut_off_contents(),
            was_replayed: lineage.was_replayed,
            shared_with: lineage.shared_with,
            ancestors,
        }
    }

    pub fn given_to(&self, lineage: Lineage) -> Lineage {
        let ancestors = self.ancestors.iter().copied().filter(|&identity| identity != lineage.identity).collect();
        let shared_with = self.shared_with.filter(|_| lineage.kind != Kind::Database);
        Lineage {
            masked_from: self.masked_from,
            is_cut_off: self.is_cut_off,
            was_replayed: self.was_replayed,
            shared_with,
            ancestors,
            ..lineage
        }
    }
}

/// Whether the contents of `source` may take the place of those of `target`.
pub fn require_may_replace(source: &Database, target: &Database, is_reset: bool) -> Result<()> {
    masked::require_may_replace(source, target, is_reset)?;
    let [new, old] = [source, target].map(|database| Contents::of(&lineage::of(database.oid)));
    // Masked contents have lost their foreign servers too, and have a rule of their own.
    if !new.is_cut_off || old.is_cut_off || old.masked_from.is_some() {
        return Ok(());
    }
    let message = format!("cannot replace database \"{}\" with the contents of \"{}\"", target.name, source.name);
    Err(Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, message)
        .detail("They come from a branch or a rehearsal, and have lost their owners, foreign servers or user mappings.")
        .hint("Run the migration in a clone from clone_database, which keeps those."))
}
