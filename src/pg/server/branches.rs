//! What a preloaded server knows of the branches that have been used since it started.
//!
//! A branch's first session enters it here, with its limit on size. The launcher, which cannot read the catalogs, notes its
//! use and measures it. The expiry worker removes the entries of databases that have gone.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use clone_format::lineage::SizeLimit;

use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;

pub const MOST_BRANCHES: usize = 8192;

/// All zeros is a valid start. Two sessions that begin at once can give a branch two entries, and each then works alone.
#[repr(C)]
pub struct Branches([Entry; MOST_BRANCHES]);

#[repr(C)]
pub struct Entry {
    /// 0 if the entry is free.
    database: AtomicU32,
    /// Whether a statement has ever asked to write, and whether one has since the last measurement.
    pub is_watched: AtomicBool,
    pub has_written: AtomicBool,
    /// Until then, `is_full` says nothing.
    pub is_measured: AtomicBool,
    pub is_full: AtomicBool,
    is_copy: AtomicBool,
    /// 0 for no limit.
    max_bytes: AtomicU64,
    start_bytes: AtomicU64,
    last_used: AtomicI64,
}

impl Branches {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| entry.database() != DatabaseOid(0))
    }

    /// Notes that the database is used now. `None` if there is no room.
    pub fn enter(&self, database: DatabaseOid, limit: Option<SizeLimit>) -> Option<&Entry> {
        let take = |entry: &&Entry| entry.database.compare_exchange(0, database.0, SeqCst, SeqCst).is_ok();
        let entry = self.of(database).next().or_else(|| self.0.iter().find(take))?;
        entry.note_use();
        entry.set_limit(limit);
        Some(entry)
    }

    /// In microseconds since 1970.
    pub fn last_used(&self, database: DatabaseOid) -> Option<i64> {
        self.of(database).map(|entry| entry.last_used.load(SeqCst)).max()
    }

    fn of(&self, database: DatabaseOid) -> impl Iterator<Item = &Entry> {
        self.entries().filter(move |entry| entry.database() == database)
    }
}

impl Entry {
    pub fn database(&self) -> DatabaseOid {
        DatabaseOid(self.database.load(SeqCst))
    }

    pub fn note_use(&self) {
        self.last_used.store(clock::now(), SeqCst);
    }

    pub fn limit(&self) -> Option<SizeLimit> {
        let max_bytes = Some(self.max_bytes.load(SeqCst)).filter(|&most| most > 0)?;
        Some(SizeLimit { max_bytes, start_bytes: self.start_bytes.load(SeqCst), is_copy: self.is_copy.load(SeqCst) })
    }

    fn set_limit(&self, limit: Option<SizeLimit>) {
        let SizeLimit { max_bytes, start_bytes, is_copy } = limit.unwrap_or_default();
        self.start_bytes.store(start_bytes, SeqCst);
        self.is_copy.store(is_copy, SeqCst);
        self.max_bytes.store(max_bytes, SeqCst);
    }

    pub fn remove(&self) {
        self.set_limit(None);
        [&self.is_watched, &self.has_written, &self.is_measured, &self.is_full]
            .into_iter()
            .for_each(|flag| flag.store(false, SeqCst));
        self.database.store(0, SeqCst);
    }
}
