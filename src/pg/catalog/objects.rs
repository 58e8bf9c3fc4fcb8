//! The objects of the current database, and what they depend on.

use std::fmt;

use pgrx::pg_sys::{self, Oid};

use super::{Catalog, Key};
use crate::pg::base::text::{Name, Text};

pub const DEPENDENCIES: Catalog = Catalog::new(2608, 2673);
pub const INDEXES_OF_TABLE: Catalog = Catalog::new(2610, 2678);
pub const SCHEMAS: Catalog = Catalog::new(2615, 2685);
pub const RELATIONS: Catalog = Catalog::new(1259, 2662);
pub const COLUMNS: Catalog = Catalog::new(1249, 2659);
pub const FUNCTIONS: Catalog = Catalog::new(1255, 2690);

/// Catalogs whose OIDs pgrx does not bind. pg_depend names a large object by pg_largeobject, not by its metadata.
pub const LARGE_OBJECT: Oid = Oid::from_u32(2613);
pub const STATISTICS_OBJECT: Oid = Oid::from_u32(3381);

/// An object, as pg_depend names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub catalog: Oid,
    pub oid: Oid,
}

impl Address {
    pub fn is_from_initdb(self) -> bool {
        self.oid.to_u32() < pg_sys::FirstNormalObjectId
    }

    pub fn whole(self) -> pg_sys::ObjectAddress {
        pg_sys::ObjectAddress { classId: self.catalog, objectId: self.oid, objectSubId: 0 }
    }

    /// Drops it with all that depends on it. Unlike DDL, this fires no event trigger.
    pub fn drop(self) {
        self.delete(0);
    }

    fn delete(self, flags: u32) {
        use pg_sys::{PERFORM_DELETION_INTERNAL, PERFORM_DELETION_QUIETLY, PERFORM_DELETION_SKIP_EXTENSIONS};
        let flags = flags | PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY | PERFORM_DELETION_SKIP_EXTENSIONS;
        // SAFETY: raises an error if there is no such object.
        unsafe {
            pg_sys::performDeletion(&self.whole(), pg_sys::DropBehavior::DROP_CASCADE, flags as i32);
            pg_sys::CommandCounterIncrement();
        }
    }
}

/// In PostgreSQL's words, as in `table app.orders`.
impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: returns a C string, or raises an error if there is no such object.
        unsafe { Text::from_ptr(pg_sys::getObjectDescription(&self.whole(), false)) }.fmt(out)
    }
}

pub struct Dependency {
    pub object: Address,
    pub on: Address,
    pub tie: Tie,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tie {
    Uses,
    /// As an index is part of its table, and goes with it.
    PartOf,
    MemberOfExtension,
}

/// Those of the objects that initdb has not made. PostgreSQL records none on its own built-in objects.
pub fn dependencies() -> Vec<Dependency> {
    let all = DEPENDENCIES.map(&[], |row| {
        let object = Address { catalog: row.get(c"classid"), oid: row.get(c"objid") };
        (!object.is_from_initdb()).then(|| {
            let tie = match row.get::<i8>(c"deptype") as u8 {
                b'a' | b'i' | b'P' | b'S' => Tie::PartOf,
                b'e' => Tie::MemberOfExtension,
                _ => Tie::Uses,
            };
            Dependency { object, on: Address { catalog: row.get(c"refclassid"), oid: row.get(c"refobjid") }, tie }
        })
    });
    all.into_iter().flatten().collect()
}

/// `information_schema`, and the schemas whose names begin with `pg_`.
pub fn system_schemas() -> Vec<Oid> {
    let is_system = |name: &[u8]| name.starts_with(b"pg_") || name == b"information_schema";
    let all = SCHEMAS.map(&[], |row| is_system(row.get::<Name>(c"nspname").text().as_bytes()).then(|| row.get(c"oid")));
    all.into_iter().flatten().collect()
}

/// Drops what the source's sessions had in their temporary schemas. Nobody else may be in the database.
pub fn drop_temporary() {
    for oid in SCHEMAS.map(&[Key::AfterInitdb(c"oid")], |row| row.get::<Oid>(c"oid")) {
        // SAFETY: any OID is allowed.
        if unsafe { pg_sys::isAnyTempNamespace(oid) } {
            Address { catalog: SCHEMAS.table, oid }.delete(pg_sys::PERFORM_DELETION_SKIP_ORIGINAL);
        }
    }
}

/// The type of a column, without its domains.
pub fn base_type_of(table: Oid, column: i16) -> Oid {
    // SAFETY: raises an error if there is no such column.
    unsafe { pg_sys::getBaseType(pg_sys::get_atttype(table, column)) }
}

/// Its `relkind`, or 0 if there is no such relation.
pub fn kind_of(relation: Oid) -> u8 {
    // SAFETY: any OID is allowed.
    unsafe { pg_sys::get_rel_relkind(relation) as u8 }
}

/// Has every session read the relation's definition again.
pub fn invalidate(relation: Oid) {
    // SAFETY: raises an error if there is no such relation.
    unsafe { pg_sys::CacheInvalidateRelcacheByRelid(relation) }
}

/// Notes the object's new owner in pg_shdepend.
pub fn record_owner(object: Address, owner: Oid) {
    // SAFETY: this locks the role, and raises an error if it has gone.
    unsafe { pg_sys::changeDependencyOnOwner(object.catalog, object.oid, owner) }
}
