//! Revokes what has been granted on the objects of PostgreSQL and of extensions since they were installed.
//!
//! Such a grant holds in one database only, but can reach outside it, as one on `pg_authid` or `pg_read_file` does.

use std::collections::HashMap;
use std::ffi::CStr;

use pgrx::pg_sys::{self, AclMode, ObjectType, Oid};

use crate::pg::catalog::acl::{PUBLIC, Privileges};
use crate::pg::catalog::objects::{self, Address, COLUMNS, FUNCTIONS, RELATIONS, SCHEMAS};
use crate::pg::catalog::{Catalog, Row, Value};

const INITIAL_PRIVILEGES: Catalog = Catalog::new(3394, 3395);

/// Grants to use a schema stay, and so do those to read an extension's table. Nobody else may be in the database.
pub fn revoke_additions(is_wanted: impl Fn(Address) -> bool) {
    let initial = Initial::read();
    let wanted =
        |catalog: Catalog, oid| Some(Address { catalog: catalog.table, oid }).filter(|&found| is_wanted(found));
    // initdb does not record what it grants in information_schema.
    let unrecorded = objects::system_schemas().into_iter().filter(|oid| oid.to_u32() != pg_sys::PG_CATALOG_NAMESPACE);
    let unrecorded: Vec<_> = unrecorded.collect();
    let mut relations = HashMap::new();

    FUNCTIONS.update_each(&[], |row| {
        row.datum(c"proacl")?;
        let function =
            Limit { object: wanted(FUNCTIONS, row.get(c"oid"))?, column: 0, owner: row.get(c"proowner"), also: 0 };
        initial.limit(row, c"proacl", ObjectType::OBJECT_FUNCTION, function)
    });
    SCHEMAS.update_each(&[], |row| {
        let (object, also) = (wanted(SCHEMAS, row.get(c"oid"))?, pg_sys::ACL_USAGE as AclMode);
        initial.limit(
            row,
            c"nspacl",
            ObjectType::OBJECT_SCHEMA,
            Limit { object, column: 0, owner: row.get(c"nspowner"), also },
        )
    });
    RELATIONS.update_each(&[], |row| {
        let object = wanted(RELATIONS, row.get(c"oid"))?;
        let holds_data = !object.is_from_initdb() && row.get::<i8>(c"relkind") as u8 != b'v';
        let also = if holds_data || unrecorded.contains(&row.get(c"relnamespace")) { pg_sys::ACL_SELECT } else { 0 };
        let limit = Limit { object, column: 0, owner: row.get(c"relowner"), also: also as AclMode };
        relations.insert(object.oid, limit);
        initial.limit(row, c"relacl", ObjectType::OBJECT_TABLE, limit)
    });
    COLUMNS.update_each(&[], |row| {
        row.datum(c"attacl")?;
        let limit = Limit { column: row.get::<i16>(c"attnum").into(), ..*relations.get(&row.get::<Oid>(c"attrelid"))? };
        initial.limit(row, c"attacl", ObjectType::OBJECT_COLUMN, limit)
    });
}

#[derive(Clone, Copy)]
struct Limit {
    object: Address,
    column: i32,
    owner: Oid,
    /// What may stay beside the initial privileges.
    also: AclMode,
}

/// pg_init_privs, by object and column.
struct Initial(HashMap<(Address, i32), Privileges>);

impl Initial {
    fn read() -> Self {
        let entries = INITIAL_PRIVILEGES.map(&[], |row| {
            let object = Address { catalog: row.get(c"classoid"), oid: row.get(c"objoid") };
            Some(((object, row.get(c"objsubid")), Privileges::of(&row, c"initprivs")?))
        });
        Self(entries.into_iter().flatten().collect())
    }

    fn limit(&self, row: &Row, column: &'static CStr, kind: ObjectType::Type, limit: Limit) -> Option<Row> {
        let (present, default) = (Privileges::of(row, column)?, Privileges::default_for(kind, limit.owner));
        let initial = self.0.get(&(limit.object, limit.column)).unwrap_or(&default);
        // An extension's initial privileges include what `ALTER DEFAULT PRIVILEGES` gave to the source's roles.
        let predefined = |grantee: Oid| if grantee.to_u32() < pg_sys::FirstNormalObjectId { grantee } else { PUBLIC };
        let less = present.within(limit.owner, |grantee| initial.given_to(predefined(grantee)) | limit.also)?;
        Privileges::record_change(limit.object, limit.column, limit.owner, Some(&present), Some(&less));
        Some(row.with(&[Value { column, datum: Some(less.datum()) }]))
    }
}
