//! What the pool knows of one spare folder.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::pg::base::clock;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::server::process::ProcessId;
use crate::pg::server::shared;
use crate::pg::wal::Lsn;
use crate::survey::SourceFacts;

/// Also begins the names of the folders that earlier releases kept, and of their index.
pub const PREFIX: &str = "pgsql_tmp_clone_spare";

/// In microseconds. Under a crowd, drops come in bursts, and the next clones want those folders.
const SURPLUS_STAYS: i64 = 1_000_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    /// The database whose files the folder mirrors.
    pub source: DatabaseOid,
    /// The source's earliest known ancestor, which may be gone. The folders of one family differ in few blocks.
    pub family: DatabaseOid,
    /// Whether its files are copies, and not reflinks.
    pub is_copy: bool,
}

impl Origin {
    pub fn is_related_to(self, other: Self) -> bool {
        (self.family, self.is_copy) == (other.family, other.is_copy)
    }

    /// Whether a folder of this origin can become one of the other.
    pub fn serves(self, other: Self) -> bool {
        self.is_related_to(other) || (self.source, self.is_copy) == (other.source, other.is_copy)
    }
}

/// From the least useful to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// It no longer counts as a spare. Unless its holder moves it away, it is removed.
    Discarded,
    /// It is as its clone left it, and the pool had no place for it. Unless a clone takes it at once, it is removed.
    Surplus,
    /// It is as its clone left it.
    Used,
    /// Its files are the source's as of some time, and a clone has to catch up.
    Behind,
    /// It was refreshed while nobody was connected to the source, which had had this many connections.
    Refreshed(u64),
}

#[derive(Clone, Copy)]
pub struct Spare {
    pub(super) number: u64,
    pub origin: Origin,
    pub(super) state: State,
    pub(super) holder: Option<ProcessId>,
    /// When it became a spare, in microseconds since 1970.
    pub(super) since: i64,
    /// Where the WAL ended before the folder's last refresh, if it names every block that has changed since.
    pub refreshed_at: Option<Lsn>,
    /// Set if the folder held the whole source, and nothing else, when it was last refreshed.
    pub(super) whole: Option<SourceFacts>,
}

impl Spare {
    /// The same for as long as it is in the pool. It lies in `base`, like the folder that it was or will be: btrfs can
    /// fail to mount after a power cut if a folder has just moved to another parent.
    pub fn path(&self) -> PathBuf {
        TablespaceOid::DEFAULT.root().join(format!("{PREFIX}_{:x}_{}", token(), self.number))
    }

    /// Whether it has a place in the pool, and is not just waiting to be removed.
    pub(super) fn is_kept(&self) -> bool {
        self.state >= State::Used
    }

    /// Whether nothing is left to do with it but remove it.
    pub(super) fn is_spent(&self) -> bool {
        self.state == State::Discarded
            || self.state == State::Surplus && !(0..SURPLUS_STAYS).contains(&(clock::now() - self.since))
    }

    pub(super) fn counts_for(&self, source: DatabaseOid) -> bool {
        self.origin.source == source && self.is_kept()
    }

    pub(super) fn is_available(&self) -> bool {
        self.holder.is_none() && self.is_kept()
    }

    /// Whether nobody has connected to the source since the spare was refreshed, so that its data cannot have changed.
    pub(super) fn is_current(&self) -> bool {
        self.state == State::Refreshed(connections_to(self.origin.source))
    }

    /// Says what a survey would, if the folder is known to hold the whole source as it is now.
    pub fn known_facts(&self) -> Option<SourceFacts> {
        self.whole.filter(|_| self.is_current())
    }
}

pub(super) fn connections_to(source: DatabaseOid) -> u64 {
    shared::get().map_or(0, |shared| shared.connections.so_far(source))
}

/// Tells this run of the server from every other.
pub(super) fn token() -> u64 {
    shared::get().map_or(0, |shared| shared.token)
}
