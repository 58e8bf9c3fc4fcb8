//! Describes the current database's tables for the crate `masking`.

use masking::schema::{Schema, Table};
use pgrx::pg_sys::Oid;

use super::table::values;
use super::tables::{Set, to_array};
use super::text;
use crate::pg::base::text::Text;
use crate::pg::catalog::query;
use crate::pg::process::worker;

/// All tables or some, with their enabled triggers or with those given.
pub fn read(tables: Option<&Set>, triggers: Option<Vec<Oid>>) -> Schema {
    let parse = |row: query::Columns| {
        let json = row.get::<Text>("description");
        serde_json::from_str::<Table>(&text::read(json.as_bytes())).expect("the query gives these fields")
    };
    worker::in_transaction(|| {
        let mut found =
            query::select(include_str!("schema.sql"), &[tables.map(to_array).into(), triggers.into()], parse);
        for table in &mut found {
            table.is_visible = query::is_visible(table.oid.into());
            table.columns.iter_mut().for_each(values::classify);
        }
        Schema { tables: found.into_iter().map(|table| (table.oid, table)).collect() }
    })
}
