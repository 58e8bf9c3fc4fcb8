//! Copies the counters by which autovacuum judges a database's tables.
//!
//! The declarations follow `utils/pgstat_internal.h`, which pgrx does not bind. Only leading fields are used.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, LWLockMode, Oid};

use crate::pg::base::ffi::guarded;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::version::{self, StatisticsObject};

const DATABASE: c_int = 1;
const RELATION: c_int = 2;

#[repr(C)]
struct LocalState {
    control: *mut c_void,
    area: *mut c_void,
    table: *mut c_void,
}

#[repr(C)]
struct Key {
    kind: c_int,
    database: Oid,
    object: StatisticsObject,
}

#[repr(C)]
struct Reference {
    key: *mut Key,
    relation: *mut SharedRelation,
}

#[repr(C)]
struct SharedRelation {
    magic: u32,
    lock: pg_sys::LWLock,
    counters: pg_sys::PgStat_StatTabEntry,
}

/// Room for a `dshash_seq_status`.
type Scan = [u64; 16];

unsafe extern "C" {
    static pgStatLocal: LocalState;
}

guarded! {
    fn dshash_seq_init(scan: *mut Scan, table: *mut c_void, exclusive: bool);
    fn dshash_seq_next(scan: *mut Scan) -> *mut Key;
    fn dshash_seq_term(scan: *mut Scan);
    fn pgstat_get_entry_ref(kind: c_int, database: Oid, object: StatisticsObject, create: bool, created: *mut bool) -> *mut Reference;
    fn pgstat_drop_entry(kind: c_int, database: Oid, object: StatisticsObject) -> bool;
    fn pgstat_create_transactional(kind: c_int, database: Oid, object: StatisticsObject);
}

/// `tables` gives the OIDs of the source's tables if it can, which saves going through the entries of every database.
/// The new entries go if the transaction aborts, and when the database is dropped.
pub fn copy(source: DatabaseOid, target: DatabaseOid, tables: impl FnOnce() -> Option<BTreeSet<u32>>) {
    let (source, target) = (source.oid(), target.oid());
    // SAFETY: an entry lives while we hold a reference, and each reference is used before the next is asked for. Entries
    // of the kind RELATION have the layout of `SharedRelation`.
    unsafe {
        // Counting anything for a table gives its database an entry too.
        if pgstat_get_entry_ref(DATABASE, source, 0, false, null_mut()).is_null() {
            return;
        }
        let relations = tables()
            .map_or_else(|| scan_for(source), |oids| oids.into_iter().map(|oid| oid as StatisticsObject).collect());
        let mut has_database_entry = false;
        for relation in relations {
            let Some(from) = pgstat_get_entry_ref(RELATION, source, relation, false, null_mut()).as_ref() else {
                continue;
            };
            pg_sys::LWLockAcquire(&raw mut (*from.relation).lock, LWLockMode::LW_SHARED);
            let counters = (*from.relation).counters;
            pg_sys::LWLockRelease(&raw mut (*from.relation).lock);
            if version::vacuum_counters(&counters) == [0; 4] {
                continue;
            }
            // Dropping the database's entry is what drops those of its tables.
            if !std::mem::replace(&mut has_database_entry, true) {
                pgstat_create_transactional(DATABASE, target, 0);
                pgstat_get_entry_ref(DATABASE, target, 0, true, null_mut());
            }
            let to = (*pgstat_get_entry_ref(RELATION, target, relation, true, null_mut())).relation;
            pg_sys::LWLockAcquire(&raw mut (*to).lock, LWLockMode::LW_EXCLUSIVE);
            (*to).counters = counters;
            pg_sys::LWLockRelease(&raw mut (*to).lock);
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
        pgstat_get_entry_ref(DATABASE, database, 0, true, null_mut());
        if !pgstat_drop_entry(DATABASE, database, 0) {
            pgstat_get_entry_ref(DATABASE, database, 0, true, null_mut());
        }
    }
}

/// The relations of the database that have an entry.
fn scan_for(database: Oid) -> Vec<StatisticsObject> {
    let (mut scan, mut relations) = ([0; 16], Vec::new());
    // SAFETY: keys are read under the scan's lock.
    unsafe {
        dshash_seq_init(&raw mut scan, pgStatLocal.table, false);
        while let Some(key) = dshash_seq_next(&raw mut scan).as_ref() {
            if key.kind == RELATION && key.database == database {
                relations.push(key.object);
            }
        }
        dshash_seq_term(&raw mut scan);
    }
    relations
}

#[cfg(feature = "fault-points")]
pub fn assumptions() -> Vec<String> {
    use crate::pg::base::c_layout::{equal, fields};
    use crate::pg::base::version::c_names::STATISTICS_OBJECT;

    [
        fields!(LocalState = "PgStat_LocalState" { table = "shared_hash" }),
        fields!(Key = "PgStat_HashKey" { kind = "kind", database = "dboid", object = STATISTICS_OBJECT }),
        fields!(Reference = "PgStat_EntryRef" { relation = "shared_stats" }),
        fields!(SharedRelation = "PgStatShared_Relation" { lock = "header.lock", counters = "stats" }),
        vec![
            // A scan returns entries, which we take for their keys.
            equal("offsetof(PgStatShared_HashEntry, key)", 0),
            equal("PGSTAT_KIND_DATABASE", DATABASE),
            equal("PGSTAT_KIND_RELATION", RELATION),
            format!("sizeof(dshash_seq_status) <= {}", size_of::<Scan>()),
            format!("_Alignof(dshash_seq_status) <= {}", align_of::<Scan>()),
        ],
    ]
    .concat()
}
