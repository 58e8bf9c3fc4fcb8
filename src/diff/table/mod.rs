//! Reads users' tables without running any code that users can write.
//!
//! A query would: the planner evaluates parts of index expressions, constraints and partition keys, the executor runs
//! policies, and `to_jsonb` calls casts. So these files take rows from the pages, and call only the output functions of
//! base types, which take a superuser to create.
#![allow(unsafe_code)]

pub mod description;
mod expression;
pub mod input;
mod large_objects;
pub mod listing;
pub mod reader;
mod render;
pub mod scan;
mod types;
pub mod view;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum, FormData_pg_attribute, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::base::text::Text;
use crate::pg::catalog::Table;

/// Why the current role cannot read a table here.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Refusal {
    NoPrivilege,
    /// A policy or a virtual column could run users' code.
    UsersCode,
    /// Its rows are not there, on a standby or in a snapshot after a crash.
    Unlogged,
}

/// The columns that have not been dropped.
fn columns_of(layout: pg_sys::TupleDesc) -> Vec<FormData_pg_attribute> {
    // SAFETY: the callers hold the layout, whose attributes are copied.
    unsafe { PgTupleDesc::from_pg_unchecked(layout) }.iter().filter(|column| !column.attisdropped).copied().collect()
}

fn name_of(column: &FormData_pg_attribute) -> Text {
    // SAFETY: a name ends in a zero.
    unsafe { Text::from_ptr(column.attname.data.as_ptr()) }
}

/// The transaction that has written the column's row in pg_attribute. The highest ID if that has gone.
fn writer_of(column: &FormData_pg_attribute) -> u32 {
    // SAFETY: the row is read before it is released.
    unsafe {
        let Some(row) = pg_sys::SearchSysCacheAttNum(column.attrelid, column.attnum).as_mut() else { return u32::MAX };
        let writer = (*row.t_data).t_choice.t_heap.t_xmin;
        pg_sys::ReleaseSysCache(row);
        writer.into_inner()
    }
}

/// A table that the transaction has locked.
pub struct Open(Table);

impl Open {
    pub fn new(oid: Oid) -> Self {
        Self(Table::open(oid, pg_sys::NoLock))
    }

    pub fn raw(&self) -> pg_sys::Relation {
        self.0.0
    }

    /// Its row in pg_class.
    pub fn class(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: the table is open.
        unsafe { *(*self.raw()).rd_rel }
    }

    pub fn layout(&self) -> pg_sys::TupleDesc {
        // SAFETY: the table is open.
        unsafe { (*self.raw()).rd_att }
    }

    fn columns(&self) -> Vec<FormData_pg_attribute> {
        columns_of(self.layout())
    }

    /// What a column holds in the rows that are older than it. The value lasts while the table is open.
    fn missing_value(&self, column: &FormData_pg_attribute) -> Option<Datum> {
        let mut is_null = true;
        // SAFETY: the table is open, and has a column of this number.
        let value = unsafe { pg_sys::getmissingattr(self.layout(), column.attnum.into(), &raw mut is_null) };
        (!is_null).then_some(value)
    }

    /// Whether its files are pages that `scan` can read one by one.
    pub fn is_heap(&self) -> bool {
        self.class().relam == pg_sys::HEAP_TABLE_AM_OID
    }

    /// As SQL spells it, with its schema.
    fn name(&self) -> Text {
        let class = self.class();
        // SAFETY: the schema of a locked table exists, and each name is a C string.
        unsafe {
            let schema = pg_sys::get_namespace_name(class.relnamespace);
            Text::from_ptr(pg_sys::quote_qualified_identifier(schema, class.relname.data.as_ptr()))
        }
    }
}
