//! Adds, changes and removes a database's rows in the shared catalogs.

use std::collections::{BTreeMap, BTreeSet};

use pgrx::pg_sys::{self, Oid};

use super::acl::Privileges;
use super::attributes::Attributes;
use super::database::{BY_OID, Database, INVALID_LIMIT};
use super::settings::Settings;
use super::{Catalog, Key, Row, SETTINGS, Table, Value};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::process::lock::Lock;

pub const SHARED_DEPENDENCIES: Catalog = Catalog::new(1214, 1232);

/// The rows of pg_shdepend that tie the objects in a database to their roles and tablespaces.
pub struct Dependencies(Vec<Row>);

impl Dependencies {
    /// Reads them, and keeps the roles and tablespaces that they name from being dropped. `None` if they name a
    /// tablespace while another transaction is changing one.
    pub fn read_and_lock(database: DatabaseOid) -> Option<Self> {
        let rows = SHARED_DEPENDENCIES.rows(&[Key::Oid(c"dbid", database.oid())]);
        let on = |catalog| rows.iter().filter(move |row| row.get::<Oid>(c"refclassid") == catalog);
        // A partitioned table has no files, which would keep its tablespace from being dropped.
        if on(pg_sys::TableSpaceRelationId).next().is_some() && !Lock::tablespaces().try_acquire() {
            return None;
        }
        for role in
            on(pg_sys::AuthIdRelationId).map(|row| row.get::<Oid>(c"refobjid").to_u32()).collect::<BTreeSet<_>>()
        {
            Lock::role(role.into()).acquire();
        }
        Some(Self(rows))
    }

    /// Whether these are the rows that have not been deleted, of those that [`Self::versions`] has found.
    pub fn are(&self, versions: &BTreeMap<(u32, u16), bool>) -> bool {
        let alive = versions.iter().filter(|&(_, &is_deleted)| !is_deleted).map(|(&address, _)| address);
        alive.eq(self.0.iter().map(Row::address).collect::<BTreeSet<_>>())
    }

    pub fn versions(database: DatabaseOid) -> BTreeMap<(u32, u16), bool> {
        SHARED_DEPENDENCIES.committed_versions(&[Key::Oid(c"dbid", database.oid())])
    }
}

/// The next value of the cluster's OID counter.
pub fn next_oid() -> u32 {
    // SAFETY: only a primary gets here.
    unsafe { pg_sys::GetNewObjectId() }.to_u32()
}

/// Adds a database whose contents are `source`'s: it keeps that row's encoding, locale, tablespace and oldest IDs.
pub fn insert(oid: DatabaseOid, source: &Database, dependencies: Dependencies, attributes: Attributes) {
    let mut values = columns(&attributes);
    values.extend([Value::new(c"oid", oid.oid()), Value::new(c"datcollversion", source.collation_version_of_copy())]);
    BY_OID.insert([source.row.with(&values)]);
    SHARED_DEPENDENCIES.insert(dependencies.0.into_iter().map(|row| row.with(&[Value::new(c"dbid", oid.oid())])));
    // SAFETY: there is a hook to run, and the object exists.
    unsafe {
        if { pg_sys::object_access_hook }.is_some() {
            pg_sys::RunObjectPostCreateHook(pg_sys::DatabaseRelationId, oid.oid(), 0, false);
        }
    }
    attributes.attach(oid);
}

/// Renames a database and closes it to connections. An invalid one is fit only to be dropped.
pub fn rename_and_close(database: &Database, name: Name, is_invalid: bool) {
    let limit = if is_invalid { INVALID_LIMIT } else { database.connection_limit };
    let values = [Value::new(c"datname", name), Value::new(c"datallowconn", false), Value::new(c"datconnlimit", limit)];
    update(database, &values);
}

pub fn set_access(database: &Database, allows_connections: bool, connection_limit: i32) {
    update(database, &[Value::new(c"datallowconn", allows_connections), Value::new(c"datconnlimit", connection_limit)]);
}

/// Has logins look for event triggers, which they do only if the database's row says so.
pub fn note_login_triggers(database: &Database) {
    update(database, &[Value::new(c"dathasloginevt", true)]);
}

/// Gives a database other attributes. Its row must be locked.
pub fn change(database: &Database, attributes: Attributes) {
    let (catalog, oid) = (pg_sys::DatabaseRelationId, database.oid.oid());
    // SAFETY: any OID is allowed. An abort undoes all of this.
    unsafe {
        pg_sys::DeleteSharedComments(oid, catalog);
        pg_sys::DeleteSharedSecurityLabel(oid, catalog);
        pg_sys::deleteSharedDependencyRecordsFor(catalog, oid, 0);
    }
    for settings in Settings::of_users(database.oid) {
        SETTINGS.delete(&[Key::Oid(c"setdatabase", oid), Key::Oid(c"setrole", settings.role.unwrap_or(Oid::INVALID))]);
    }
    update(database, &columns(&attributes));
    attributes.attach(database.oid);
}

fn columns(attributes: &Attributes) -> Vec<Value> {
    vec![
        Value::new(c"datname", attributes.name.clone()),
        Value::new(c"datdba", attributes.owner),
        Value::new(c"datallowconn", attributes.allows_connections),
        Value::new(c"datistemplate", attributes.is_template),
        Value::new(c"datconnlimit", attributes.connection_limit),
        Value { column: c"datacl", datum: attributes.privileges.as_ref().map(Privileges::datum) },
    ]
}

fn update(database: &Database, values: &[Value]) {
    BY_OID.update(&database.row.with(values));
    // SAFETY: there is a hook to run, and the object exists.
    unsafe {
        if { pg_sys::object_access_hook }.is_some() {
            pg_sys::RunObjectPostAlterHook(pg_sys::DatabaseRelationId, database.oid.oid(), 0, Oid::INVALID, false);
        }
    }
}

/// Removes the rows, and leaves the files to the caller. The row must come from [`Database::try_lock_row`]: it may yet be
/// marked invalid, and an update that had read it before would undo that.
pub fn delete(database: &Database) {
    let (catalog, oid) = (pg_sys::DatabaseRelationId, database.oid.oid());
    // SAFETY: any OID is allowed. An abort undoes all of this.
    unsafe {
        if { pg_sys::object_access_hook }.is_some() {
            pg_sys::RunObjectDropHook(catalog, oid, 0, 0);
        }
        pg_sys::DeleteSharedComments(oid, catalog);
        pg_sys::DeleteSharedSecurityLabel(oid, catalog);
        pg_sys::dropDatabaseDependencies(oid);
        pg_sys::pgstat_drop_database(oid);
    }
    SETTINGS.delete(&[Key::Oid(c"setdatabase", oid)]);
    BY_OID.delete(&[Key::Oid(c"oid", oid)]);
}

/// Marks a database that [`delete`] has removed as invalid, in a way that an abort or a crash does not undo.
///
/// PostgreSQL's in-place update refuses a row that the transaction has deleted. So this changes every version of the row
/// on its page, and logs an image of the page.
pub fn mark_invalid(database: DatabaseOid) {
    let table = Table::open(BY_OID.table, pg_sys::RowExclusiveLock);
    // SAFETY: the scan keeps the tuple's buffer pinned, so the tuple cannot move. The field has a fixed place and size,
    // and is changed under the buffer's exclusive lock, in a critical section with its record.
    unsafe {
        let scan = pg_sys::systable_beginscan(
            table.0,
            Oid::INVALID,
            false,
            &raw mut pg_sys::SnapshotAnyData,
            0,
            std::ptr::null_mut(),
        );
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
            let row = tuple.t_data.byte_add((*tuple.t_data).t_hoff.into()).cast::<pg_sys::FormData_pg_database>();
            if (*row).oid == database.oid() {
                let buffer = (*(*scan).slot.cast::<pg_sys::BufferHeapTupleTableSlot>()).buffer;
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as i32);
                pg_sys::CritSectionCount += 1;
                (*row).datconnlimit = INVALID_LIMIT;
                pg_sys::MarkBufferDirty(buffer);
                let end = pg_sys::log_newpage_buffer(buffer, true);
                pg_sys::CritSectionCount -= 1;
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
                pg_sys::XLogFlush(end);
            }
        }
        pg_sys::systable_endscan(scan);
        // Other sessions have the row in their caches, and an abort would tell them nothing.
        let id = pg_sys::SHAREDINVALCATALOG_ID as i8;
        let cat = pg_sys::SharedInvalCatalogMsg { id, dbId: Oid::INVALID, catId: BY_OID.table };
        pg_sys::SendSharedInvalidMessages(&pg_sys::SharedInvalidationMessage { cat }, 1);
    }
}
