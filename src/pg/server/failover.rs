//! Holds the sessions of the newest clones on a promoted standby, until a checkpoint has begun.
//!
//! A cloned page keeps its LSN, and its first change logs an image only if that is older than the last checkpoint's start. A
//! promoted server goes by its last restartpoint instead, which can be minutes older than the clone. Without the image, a
//! torn write could not be repaired. Readers wait too, since they prune pages.

use std::ffi::c_char;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use pgrx::pg_sys;

use super::shared;
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::wal::{self, Lsn, recovery};

static IS_SAFE: AtomicBool = AtomicBool::new(false);

/// Databases can share a place, which only makes one of them wait needlessly.
fn place_of(database: DatabaseOid) -> Option<&'static AtomicU64> {
    shared::get().map(|shared| &shared.replayed_clones[database.0 as usize % shared.replayed_clones.len()])
}

pub fn note_replayed(clone: DatabaseOid, record_end: Lsn) {
    place_of(clone).inspect(|place| place.store(record_end, SeqCst));
}

/// Whether [`wait`] has to be called.
#[inline]
pub(super) fn may_have_to_wait() -> bool {
    !IS_SAFE.load(Relaxed)
}

pub(super) fn wait() {
    if !recovery::in_progress() {
        let own = DatabaseOid::current();
        wait_for(own);
        IS_SAFE.store(own != DatabaseOid(0), Relaxed);
    }
}

/// Connecting reads catalogs, and so can prune them.
///
/// # Safety
/// `name` must be a C string, and a client must just have been authenticated.
pub(super) unsafe fn wait_at_login(name: *const c_char) {
    // SAFETY: the caller's promise. Once those caches exist, PostgreSQL looks the name up in the same way.
    unsafe {
        let is_recent =
            || shared::get().is_some_and(|it| it.last_replayed_clone.load(SeqCst) > wal::checkpoint_begun());
        if pg_sys::criticalSharedRelcachesBuilt && !recovery::in_progress() && is_recent() {
            wait_for(pg_sys::get_database_oid(name, true).into());
        }
    }
}

fn wait_for(database: DatabaseOid) {
    let Some(place) = place_of(database).filter(|_| database != DatabaseOid(0)) else { return };
    let is_due = || place.load(SeqCst) > wal::checkpoint_begun();
    if is_due() {
        wal::request_checkpoint();
    }
    while is_due() {
        clock::nap(Duration::from_millis(2));
    }
}
