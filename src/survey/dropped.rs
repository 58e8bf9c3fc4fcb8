//! The relations that have been dropped in the source since the call began.
//!
//! A transaction removes their files after it has stopped counting as a writer. A clone that took them would keep them for
//! good, with nothing in its catalog to name them.

use std::collections::HashSet;

use clone_format::file_name::RelationFile;

use crate::pg::base::ids::TablespaceOid;
use crate::pg::wal::reader::Change;
use crate::pg::wal::{self, Lsn};

pub struct Dropped {
    pub read_up_to: Lsn,
    relations: HashSet<(TablespaceOid, u32)>,
}

impl Dropped {
    pub fn from_now() -> Self {
        Self { read_up_to: wal::end(), relations: HashSet::new() }
    }

    pub fn note(&mut self, change: &Change) {
        match *change {
            Change::Dropped(tablespace, relfilenode) => _ = self.relations.insert((tablespace, relfilenode)),
            // A new relation has got the number.
            Change::Resized(tablespace, relfilenode) => _ = self.relations.remove(&(tablespace, relfilenode)),
            _ => {}
        }
    }

    /// If part of the WAL was gone, any of the numbers may have been given out again, so no file may be left out.
    pub fn finish_reading(&mut self, end: Lsn, is_whole: bool) {
        self.read_up_to = end;
        if !is_whole {
            self.relations.clear();
        }
    }

    pub fn includes(&self, tablespace: TablespaceOid, name: &[u8]) -> bool {
        !self.relations.is_empty()
            && RelationFile::parse(name).is_some_and(|file| self.relations.contains(&(tablespace, file.relfilenode)))
    }
}
