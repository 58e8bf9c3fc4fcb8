//! What the backend asks of the redo process, and what that answers. Each is a file in the process's data directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use cowfs::Context;
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, Storage};
use crate::pg::wal::records::Gap;
use crate::pg::wal::segments::WalFiles;
use crate::pg::wal::{self, Lsn};

pub(super) const PLAN: &str = "plan";
pub(super) const ANSWER: &str = "answer";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub source: DatabaseOid,
    pub wal: WalFiles,
    /// Where a checkpoint began, before the clone's files were taken.
    pub checkpoint: Lsn,
    /// The files have no change of the source's after this.
    pub taken: Lsn,
    /// Whether they have every change before it, and no other. Otherwise all records since the checkpoint are applied, as to a
    /// base backup, and each page's first brings its image.
    pub is_exact: bool,
    /// Replay stops here, or at the first transaction that ends after `time`.
    pub end: Lsn,
    pub time: Option<i64>,
    /// Transactions that may have changed the files before the checkpoint, and had not ended by then.
    pub open: RoaringBitmap,
    pub empties_unlogged: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Where replay has stopped.
    pub end: Lsn,
    /// The transactions that have written in the source, and had not ended by then.
    pub open: RoaringBitmap,
    pub relations: BTreeMap<Storage, Changes>,
    pub has_new_map: bool,
}

/// What has been done to a relation's files.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes {
    /// Of its main fork. A record can change the maps without naming their pages.
    pub blocks: RoaringBitmap,
    /// The fewest blocks that a truncation has left.
    pub shortest: Option<u32>,
    pub has_lost_map: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    Gap(Gap),
    /// The record's position, and what it does.
    Record(Lsn, String),
}

impl Refusal {
    /// `outcome` begins the message.
    pub fn explain(self, outcome: &str) -> Error {
        match self {
            Self::Gap(Gap::Missing(segment)) => {
                Error::new(Code::ERRCODE_UNDEFINED_FILE, format!("{outcome}: WAL segment {segment} is missing"))
                    .detail("It is not in pg_wal, and no restore_command has delivered it.")
                    .hint("Choose a moment after a later snapshot. A schedule with keep_wal keeps the WAL.")
            }
            Self::Gap(Gap::Damaged(at, complaint)) => {
                let message = format!("{outcome}: the WAL at {} cannot be read", wal::describe(at));
                Error::new(Code::ERRCODE_DATA_CORRUPTED, message)
                    .detail(format!("PostgreSQL says: {complaint}."))
                    .hint("Choose an earlier moment, or one after a later snapshot.")
            }
            Self::Record(at, deed) => {
                let message = format!("{outcome}: the WAL record at {} {deed}", wal::describe(at));
                Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
                    .hint("Choose an earlier moment, or one after a later snapshot.")
            }
        }
    }
}

pub(super) fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_extend(&(env!("CARGO_PKG_VERSION"), value), Vec::new()).expect("it can be serialised");
    Ok(fs::write(path, bytes).at("write file", path)?)
}

/// The other process loads the library that is installed now, which can be newer than the server's.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).at("read file", path)?;
    let value =
        postcard::take_from_bytes::<&str>(&bytes).ok().filter(|(version, _)| *version == env!("CARGO_PKG_VERSION"));
    value.and_then(|(_, rest)| postcard::from_bytes(rest).ok()).ok_or_else(|| {
        Error::wrong_state("another release of pg_clone has been installed since the server was started")
    })
}
