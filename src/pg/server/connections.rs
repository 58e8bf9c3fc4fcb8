//! Counts the connections to each database, which tells without a look at its files that it has not changed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::pg::base::ids::DatabaseOid;
use crate::pg::wal::{self, Lsn};

const PLACES: usize = 4096;

/// All zeros is a valid start. Databases can share a place, which only makes one of them look changed.
#[repr(C)]
pub struct Connections {
    counts: [AtomicU64; PLACES],
    new_files_at: [AtomicU64; PLACES],
}

fn place_of(database: DatabaseOid) -> usize {
    database.0 as usize % PLACES
}

impl Connections {
    /// A number that grows whenever any process connects to the database, autovacuum included. Its data changes in no
    /// other way than that and [`Self::note_new_files`].
    pub fn so_far(&self, database: DatabaseOid) -> u64 {
        self.counts[place_of(database)].load(SeqCst)
    }

    /// Called at the end of every transaction. A process's first is the one in which it connects, and writes no data.
    pub fn count_own(&self) {
        static IS_COUNTED: AtomicBool = AtomicBool::new(false);
        let database = DatabaseOid::current();
        if !IS_COUNTED.load(Relaxed) && database != DatabaseOid(0) {
            IS_COUNTED.store(true, Relaxed);
            self.counts[place_of(database)].fetch_add(1, SeqCst);
        }
    }

    /// Called when a database is made or altered. A dropped database's OID can be given out again, and a database can
    /// leave its tablespace and come back. It then has other files, with no session and no record of their blocks.
    pub fn note_new_files(&self, database: DatabaseOid) {
        self.new_files_at[place_of(database)].fetch_max(wal::end(), SeqCst);
        self.counts[place_of(database)].fetch_add(1, SeqCst);
    }

    /// Whether the database still has the files that it had when the WAL ended here.
    pub fn has_same_files_since(&self, database: DatabaseOid, position: Lsn) -> bool {
        self.new_files_at[place_of(database)].load(SeqCst) < position
    }
}
