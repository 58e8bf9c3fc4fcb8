//! Lists the current database's tables and columns, without a query.

use clone_format::columns::Columns;
use pgrx::pg_sys::{self, Oid};

use super::objects::{COLUMNS, RELATIONS, SCHEMAS};
use super::{Key, Row};
use crate::pg::base::text::Name;

/// The rows of pg_attribute for the columns that the table has now, in their order.
pub(super) fn of(table: Oid) -> Vec<Row> {
    let mut columns = COLUMNS.rows(&[Key::Oid(c"attrelid", table)]);
    columns.retain(|column| column.get::<i16>(c"attnum") > 0 && !column.get::<bool>(c"attisdropped"));
    columns
}

/// Of the wanted tables and materialized views. An inherited column counts as its parent's, so that it is new once a table
/// has left the parent that covered it. `is_wanted` also learns whether the table is a partition.
pub fn names(is_wanted: impl Fn(Oid, bool) -> bool) -> Columns {
    let mut names = Columns::default();
    for table in RELATIONS.rows(&[Key::AfterInitdb(c"oid")]) {
        let (oid, kind) = (table.get(c"oid"), table.get::<i8>(c"relkind") as u8);
        let is_temporary = table.get::<i8>(c"relpersistence") as u8 == pg_sys::RELPERSISTENCE_TEMP;
        if b"rmp".contains(&kind) && !is_temporary && is_wanted(oid, table.get(c"relispartition")) {
            let own = of(oid).into_iter().filter(|column| column.get(c"attislocal"));
            let columns = Vec::from_iter(own.flat_map(|column| paths(&column)));
            let schemas = SCHEMAS.rows(&[Key::Oid(c"oid", table.get(c"relnamespace"))]);
            schemas.iter().for_each(|schema| names.add(&name(schema, c"nspname"), &name(&table, c"relname"), &columns));
        }
    }
    names
}

/// The column's name, and that name with a dot and each field that its values have, at any depth. Each has its number.
fn paths(column: &Row) -> Vec<(Vec<u8>, i16)> {
    let mut type_oid = column.get(c"atttypid");
    // SAFETY: any type is allowed. These give the invalid OID for a type that is no array, or is not composite.
    let fields = unsafe {
        while pg_sys::get_base_element_type(type_oid) != Oid::INVALID {
            type_oid = pg_sys::get_base_element_type(type_oid);
        }
        of(pg_sys::get_typ_typrelid(pg_sys::getBaseType(type_oid)))
    };
    let own = name(column, c"attname");
    let inner =
        Vec::from_iter(fields.iter().flat_map(paths).map(|(path, number)| ([&own[..], &path].join(&b'.'), number)));
    let (number, length): (i16, i16) = (column.get(c"attnum"), column.get(c"attlen"));
    let holds_no_text = (1..=16).contains(&length) || type_oid == pg_sys::NUMERICOID;
    [vec![(own, if holds_no_text { -number } else { number })], inner].concat()
}

fn name(row: &Row, column: &std::ffi::CStr) -> Vec<u8> {
    row.get::<Name>(column).text().as_bytes().into()
}
