//! Chooses between pg_clone's WAL records and PostgreSQL's, and says what follows from the choice.

use crate::pg::server::shared;

/// Whose WAL records describe a clone or a drop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WalMode {
    /// pg_clone's. Replaying them needs the library, so they are written only when it is preloaded.
    Own,
    /// Those of `CREATE DATABASE … STRATEGY file_copy` and `DROP DATABASE`.
    Stock,
}

impl WalMode {
    pub fn current() -> Self {
        if shared::get().is_some() { Self::Own } else { Self::Stock }
    }

    /// Whether replaying a clone deletes its folder and copies the source again, as it is by then. Such a replay also
    /// leaves no folder marker.
    pub fn replays_by_copying(self) -> bool {
        self == Self::Stock
    }

    /// Whether a dropped database's files are destroyed before the commit, and so are lost if the commit fails.
    pub fn drops_before_commit(self) -> bool {
        self == Self::Stock
    }

    /// Whether a dropped database's folder outlives the drop: emptied until the next checkpoint, or as a spare folder.
    pub fn keeps_folders(self) -> bool {
        self == Self::Own
    }
}
