//! Lists the current database's tables and columns, without a query.

use clone_format::columns::Columns;
use pgrx::PgList;
use pgrx::pg_sys::{self, Oid};

use super::objects::{COLUMNS, RELATIONS};
use super::{Key, Row};
use crate::pg::base::ffi::guarded;
use crate::pg::base::text::{Name, Text};

guarded! {
    fn get_partition_ancestors(partition: Oid) -> *mut pg_sys::List;
}

/// The rows of pg_attribute for the columns that the table has now, in their order.
pub(super) fn of(table: Oid) -> Vec<Row> {
    let mut columns = COLUMNS.rows(&[Key::Oid(c"attrelid", table)]);
    columns.retain(|column| column.get::<i16>(c"attnum") > 0 && !column.get::<bool>(c"attisdropped"));
    columns
}

/// Of the wanted tables and materialized views that hold rows. A partition's columns count as its root's.
pub fn names(is_wanted: impl Fn(Oid) -> bool) -> Columns {
    let mut names = Columns::default();
    let mut add = |table, columns: &[Vec<u8>]| {
        for row in RELATIONS.rows(&[Key::Oid(c"oid", table)]) {
            // SAFETY: the function returns a C string, or null for a schema that has just been dropped.
            let schema = unsafe {
                std::ptr::NonNull::new(pg_sys::get_namespace_name(row.get(c"relnamespace")))
                    .map(|name| Text::from_ptr(name.as_ptr()))
            };
            schema.inspect(|schema| names.add(schema.as_bytes(), &name(&row, c"relname"), columns));
        }
    };
    for table in RELATIONS.rows(&[Key::AfterInitdb(c"oid")]) {
        let (oid, kind) = (table.get(c"oid"), table.get::<i8>(c"relkind") as u8);
        let is_temporary = table.get::<i8>(c"relpersistence") as u8 == pg_sys::RELPERSISTENCE_TEMP;
        if [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW].contains(&kind) && !is_temporary && is_wanted(oid) {
            // SAFETY: the function returns a list of OIDs, which ends with the root.
            let root = || unsafe { PgList::<()>::from_pg(get_partition_ancestors(oid)).iter_oid().last() };
            let root = table.get::<bool>(c"relispartition").then(root).flatten();
            add(oid, &[]);
            add(root.unwrap_or(oid), &Vec::from_iter(of(oid).iter().map(|column| name(column, c"attname"))));
        }
    }
    names
}

fn name(row: &Row, column: &std::ffi::CStr) -> Vec<u8> {
    row.get::<Name>(column).text().as_bytes().into()
}
