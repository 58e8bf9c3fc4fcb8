//! Copies the counters by which autovacuum judges a database's tables.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, LWLockMode, Oid};

use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::sys::{
    self, PgStatShared_Relation, pgstat_create_transactional, pgstat_drop_entry, pgstat_get_entry_ref,
};
use crate::pg::base::version::{
    self, PGSTAT_KIND_DATABASE as DATABASE, PGSTAT_KIND_RELATION as RELATION, StatisticsObject,
};

/// `tables` gives the OIDs of the source's tables if it can, which saves going through the entries of every database.
/// The new entries go if the transaction aborts, and when the database is dropped.
pub fn copy(source: DatabaseOid, target: DatabaseOid, tables: impl FnOnce() -> Option<BTreeSet<u32>>) {
    let (source, target) = (source.oid(), target.oid());
    // SAFETY: an entry lives while we hold a reference, and each reference is used before the next is asked for. Entries
    // of the kind RELATION have the layout of `PgStatShared_Relation`.
    unsafe {
        // Counting anything for a table gives its database an entry too.
        if pgstat_get_entry_ref(DATABASE, source, StatisticsObject::default(), false, null_mut()).is_null() {
            return;
        }
        let relations =
            tables().map_or_else(|| scan_for(source), |oids| oids.into_iter().map(StatisticsObject::from).collect());
        let mut has_database_entry = false;
        for relation in relations {
            let Some(from) = pgstat_get_entry_ref(RELATION, source, relation, false, null_mut()).as_ref() else {
                continue;
            };
            let from = from.shared_stats.cast::<PgStatShared_Relation>();
            pg_sys::LWLockAcquire(&raw mut (*from).header.lock, LWLockMode::LW_SHARED);
            let counters = (*from).stats;
            pg_sys::LWLockRelease(&raw mut (*from).header.lock);
            if version::vacuum_counters(&counters) == [0; 4] {
                continue;
            }
            // Dropping the database's entry is what drops those of its tables.
            if !std::mem::replace(&mut has_database_entry, true) {
                pgstat_create_transactional(DATABASE, target, StatisticsObject::default());
                pgstat_get_entry_ref(DATABASE, target, StatisticsObject::default(), true, null_mut());
            }
            let to = (*pgstat_get_entry_ref(RELATION, target, relation, true, null_mut()))
                .shared_stats
                .cast::<PgStatShared_Relation>();
            pg_sys::LWLockAcquire(&raw mut (*to).header.lock, LWLockMode::LW_EXCLUSIVE);
            (*to).stats = counters;
            pg_sys::LWLockRelease(&raw mut (*to).header.lock);
        }
    }
}

/// Removes a database's entries when the transaction commits, so that autovacuum has no reason to visit it.
pub fn forget(database: DatabaseOid) {
    // SAFETY: any OID is allowed.
    unsafe { pg_sys::pgstat_drop_database(database.oid()) }
}

/// The same at once, for a process that is connected to the database, and holds `Lock::statistics`.
pub(super) fn remove(database: Oid) {
    // SAFETY: any OID is allowed. An entry that another process still refers to is only marked as dropped, and older
    // servers fail at dropping it again. So such an entry is brought back, before and after.
    unsafe {
        pgstat_get_entry_ref(DATABASE, database, StatisticsObject::default(), true, null_mut());
        if !pgstat_drop_entry(DATABASE, database, StatisticsObject::default()) {
            pgstat_get_entry_ref(DATABASE, database, StatisticsObject::default(), true, null_mut());
        }
    }
}

/// The relations of the database that have an entry.
fn scan_for(database: Oid) -> Vec<StatisticsObject> {
    let (mut scan, mut relations) = (MaybeUninit::uninit(), Vec::new());
    // SAFETY: keys are read under the scan's lock.
    unsafe {
        sys::dshash_seq_init(scan.as_mut_ptr(), sys::pgStatLocal.shared_hash, false);
        while let Some(sys::PgStatShared_HashEntry { key, .. }) =
            sys::dshash_seq_next(scan.as_mut_ptr()).cast::<sys::PgStatShared_HashEntry>().as_ref()
        {
            if key.kind == RELATION && key.dboid == database {
                relations.push(version::statistics_object(key));
            }
        }
        sys::dshash_seq_term(scan.as_mut_ptr());
    }
    relations
}
