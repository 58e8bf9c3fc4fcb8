//! Notes which version of each catalog row the active snapshot sees.
//!
//! A version is known by its place and by the transaction that wrote it. A transaction writes in one database, so two
//! databases have the same version only if it is older than their parting. VACUUM and ANALYZE make no new versions.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr::null_mut;

use diffing::objects::{Address, Inventory};
use pgrx::pg_sys::{self, Datum, Oid};

use super::Table;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::text::Text;

/// Catalogs whose rows are parts of an object: each with that object's catalog, and the column that has its OID.
const PARTS: [(&str, &str, &CStr); 10] = [
    ("pg_aggregate", "pg_proc", c"aggfnoid"),
    ("pg_attrdef", "pg_class", c"adrelid"),
    ("pg_attribute", "pg_class", c"attrelid"),
    ("pg_enum", "pg_type", c"enumtypid"),
    ("pg_foreign_table", "pg_class", c"ftrelid"),
    ("pg_index", "pg_class", c"indexrelid"),
    ("pg_inherits", "pg_class", c"inhrelid"),
    ("pg_partitioned_table", "pg_class", c"partrelid"),
    ("pg_sequence", "pg_class", c"seqrelid"),
    ("pg_ts_config_map", "pg_ts_config", c"mapcfg"),
];

/// These name the object's catalog too.
const REMARKS: [&str; 3] = ["pg_description", "pg_init_privs", "pg_seclabel"];

pub fn catalog_named(name: &str) -> Oid {
    // SAFETY: the name is a C string.
    unsafe { pg_sys::get_relname_relid(Text::new(name).as_ptr(), pg_sys::PG_CATALOG_NAMESPACE.into()) }
}

/// Covers the objects of these catalogs, except temporary ones.
pub fn take(catalogs: &[Oid]) -> Inventory {
    let (mut rows, mut influences, mut temporary) = (Vec::new(), Vec::new(), Vec::new());
    for &catalog in catalogs {
        scan(catalog, [c"oid"], |[oid], version| {
            rows.push(((catalog.to_u32(), oid), version));
            // SAFETY: any OID is allowed.
            if catalog == pg_sys::NamespaceRelationId && unsafe { pg_sys::isAnyTempNamespace(oid.into()) } {
                temporary.push((catalog.to_u32(), oid));
            }
        });
    }
    for (catalog, whole, column) in PARTS {
        let whole = catalog_named(whole).to_u32();
        scan(catalog_named(catalog), [column], |[oid], version| rows.push(((whole, oid), version)));
    }
    for catalog in REMARKS {
        scan(catalog_named(catalog), [c"classoid", c"objoid"], |object, version| rows.push((object.into(), version)));
    }
    let columns = [c"classid", c"objid", c"refclassid", c"refobjid", c"deptype"];
    let defaults = catalog_named("pg_attrdef").to_u32();
    scan(catalog_named("pg_depend"), columns, |[class, oid, their_class, their_oid, kind], version| {
        let (dependent, referenced): (Address, Address) = ((class, oid), (their_class, their_oid));
        rows.push((dependent, version));
        influences.push((referenced, dependent));
        // A view's rule and a column's default are printed with their relation.
        let is_default = class == defaults && kind as u8 == b'a';
        if kind as u8 == b'i' || is_default {
            influences.push((dependent, referenced));
        }
    });
    let mut names = BTreeMap::new();
    scan_values(pg_sys::NamespaceRelationId, [c"oid", c"nspname"], |[oid, name], _| {
        // SAFETY: a name ends in a zero, and lasts as long as the visit.
        let name = unsafe { CStr::from_ptr(name.cast_mut_ptr()) };
        names.insert((pg_sys::NamespaceRelationId.to_u32(), oid.value() as u32), name.to_bytes().to_vec());
    });
    Inventory::new(rows, influences).with_names(names).without(temporary)
}

/// The columns must be OIDs or characters, and never NULL.
fn scan<const N: usize>(catalog: Oid, columns: [&CStr; N], mut visit: impl FnMut([u32; N], u64)) {
    scan_values(catalog, columns, |values, version| visit(values.map(|value| value.value() as u32), version));
}

/// The columns must never be NULL.
fn scan_values<const N: usize>(catalog: Oid, columns: [&CStr; N], mut visit: impl FnMut([Datum; N], u64)) {
    let table = Table::open(catalog, pg_sys::AccessShareLock);
    let (layout, hasher) = (table.layout(), BuildHasherDefault::<DefaultHasher>::new());
    let numbers = columns.map(|column| layout.number(column));
    // SAFETY: the table is open and has these columns, and each tuple is read before the next is fetched. After an error,
    // the transaction's resource owner ends the scan.
    unsafe {
        let scan = pg_sys::systable_beginscan(table.0, Oid::INVALID, false, pg_sys::GetActiveSnapshot(), 0, null_mut());
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
            check_for_interrupts();
            let values = numbers.map(|number| pg_sys::heap_getattr(tuple, number, layout.0, &mut false));
            let (place, writer) =
                (pgrx::itemptr::item_pointer_to_u64(tuple.t_self), (*tuple.t_data).t_choice.t_heap.t_xmin);
            visit(values, hasher.hash_one((catalog, place, writer.into_inner())));
        }
        pg_sys::systable_endscan(scan);
    }
}
