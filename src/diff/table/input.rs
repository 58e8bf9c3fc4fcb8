//! Makes rows of one of the current database's tables from another database's text.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Datum, Oid};

use super::description::Access;
use super::expression::Expression;
use super::listing::TableName;
use super::types::Output;
use super::{Open, Refusal};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::scoped;
use crate::pg::base::text::Text;
use crate::pg::function::set::{Set, SetCall};

/// With these, input functions take all that output functions give.
const TOLERANT: [(&CStr, &CStr); 2] = [(c"array_nulls", c"on"), (c"xmloption", c"content")];

/// The table whose rows a function returns. It stays locked until the transaction ends.
pub struct ResultTable {
    pub name: TableName,
    /// As SQL spells it.
    pub spelling: Text,
    pub oid: Oid,
    pub access: Result<Access, Refusal>,
    /// What each column is in the rows of a database that lacks it.
    pub defaults: Vec<Option<Text>>,
}

/// A row's values as text, in the order of the result's columns.
pub type Texts = Vec<Option<CString>>;

impl ResultTable {
    pub fn of(call: &SetCall) -> Result<Self> {
        // SAFETY: any OID may be looked up and locked. The names of a locked table and of its schema are C strings.
        unsafe {
            let oid = pg_sys::get_typ_typrelid(call.result_type());
            let kinds = [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE, pg_sys::RELKIND_MATVIEW];
            if !kinds.contains(&(pg_sys::get_rel_relkind(oid) as u8)) {
                let name = Text::from_ptr(pg_sys::format_type_be(call.result_type()));
                return Err(Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("type {name} is not that of a table"))
                    .hint("Pass NULL::some_table, for a table or a materialized view."));
            }
            pg_sys::LockRelationOid(oid, pg_sys::AccessShareLock as i32);
            let table = Open::new(oid);
            let schema = Text::from_ptr(pg_sys::get_namespace_name(table.class().relnamespace));
            let name =
                TableName { schemas: vec![schema], table: Text::from_ptr(pg_sys::get_rel_name(oid)), oids: vec![oid] };
            let default = |column: &pg_sys::FormData_pg_attribute| {
                let value = table.missing_value(column).or_else(|| Expression::constant_default(&table, column))?;
                Some(Text::new(Output::of(column.atttypid).call(value)))
            };
            Ok(scoped::with(&scoped::CANONICAL, || {
                let (access, defaults) = (Access::to(&table, false), table.columns().iter().map(default).collect());
                Self { name, spelling: table.name(), oid, access, defaults }
            }))
        }
    }
}

/// Returns the rows that `produce` passes on, each with its number of copies.
pub fn collect(call: SetCall, produce: impl FnOnce(&mut dyn FnMut(Texts, u64)) -> Result<()>) -> Result<Set> {
    let store = call.store();
    let (count, columns) = (store.layout().len(), super::columns_of(store.layout().as_ptr()));
    let mut inputs = vec![(pg_sys::FmgrInfo::default(), Oid::INVALID); columns.len()];
    for (column, (input, parameter)) in columns.iter().zip(&mut inputs) {
        let mut function = Oid::INVALID;
        // SAFETY: each call fills what it is given, or raises an error.
        unsafe {
            pg_sys::getTypeInputInfo(column.atttypid, &raw mut function, parameter);
            pg_sys::fmgr_info(function, input);
        }
    }
    let (mut values, mut nulls) = (vec![Datum::null(); count], vec![true; count]);
    let mut push = |texts: Texts, copies| {
        let make = |layout| {
            // SAFETY: each value is made by its column's input function, which checks a domain's NULLs too. The texts
            // outlive the values.
            unsafe {
                for ((column, (input, parameter)), text) in columns.iter().zip(&mut inputs).zip(&texts) {
                    let (at, text) =
                        (column.attnum as usize - 1, text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()));
                    values[at] = pg_sys::InputFunctionCall(input, text.cast_mut(), *parameter, column.atttypmod);
                    nulls[at] = text.is_null();
                }
                pg_sys::heap_form_tuple(layout, values.as_mut_ptr(), nulls.as_mut_ptr())
            }
        };
        // SAFETY: the tuple has the store's layout, and the next one has values of its own.
        unsafe { store.push(copies, make) }
    };
    scoped::with(&TOLERANT, || produce(&mut push)).map(|()| Set(()))
}
