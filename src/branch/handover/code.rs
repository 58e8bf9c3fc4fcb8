//! The code of the current database, and what makes PostgreSQL run it unasked. Nobody else may be in the database.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::pg::catalog::objects::{self, Address, FUNCTIONS};
use crate::pg::catalog::{Catalog, Key, Value};

const LANGUAGES: Catalog = Catalog::new(2612, 2682);
const EVENT_TRIGGERS: Catalog = Catalog::new(3466, 3468);
const CASTS: Catalog = Catalog::new(2605, 2660);
const OPERATOR_CLASSES: Catalog = Catalog::new(2616, 2687);
const CONSTRAINTS: Catalog = Catalog::new(2606, 2667);

/// `internal` and `c`.
const COMPILED_LANGUAGES: [u32; 2] = [12, 13];

const AFTER_INITDB: &[Key] = &[Key::AfterInitdb(c"oid")];

pub struct Function {
    pub address: Address,
    /// In C, or one of the server's own under another name. It looks no name up that a user could take.
    pub is_compiled: bool,
    /// Whether only a superuser could have made it, since its language can do whatever the server can.
    pub is_untrusted: bool,
}

pub fn functions() -> Vec<Function> {
    let trusted = LANGUAGES.map(&[], |row| row.get::<bool>(c"lanpltrusted").then(|| row.get::<Oid>(c"oid")));
    FUNCTIONS.map(AFTER_INITDB, |row| {
        let language: Oid = row.get(c"prolang");
        Function {
            address: Address { catalog: FUNCTIONS.table, oid: row.get(c"oid") },
            is_compiled: COMPILED_LANGUAGES.contains(&language.to_u32()),
            is_untrusted: !trusted.contains(&Some(language)) && row.get::<i8>(c"prokind") as u8 != b'a',
        }
    })
}

/// Takes `SECURITY DEFINER` from the functions that stay with their owners, and returns those. Takes `LEAKPROOF` from the
/// others: their new owner decides what they call.
pub fn limit_functions(stays: impl Fn(Address) -> bool) -> Vec<Address> {
    let mut definers = Vec::new();
    FUNCTIONS.update_each(&[], |row| {
        let function = Address { catalog: FUNCTIONS.table, oid: row.get(c"oid") };
        let column = if stays(function) { c"prosecdef" } else { c"proleakproof" };
        row.get::<bool>(column).then(|| {
            definers.extend(stays(function).then_some(function));
            row.with(&[Value::new(column, false)])
        })
    });
    definers
}

/// Disables and returns the enabled event triggers, except those whose function may go on.
pub fn disable_event_triggers(may_go_on: impl Fn(Address) -> bool) -> Vec<Address> {
    let (off, mut disabled) = (b'D' as i8, Vec::new());
    EVENT_TRIGGERS.update_each(&[], |row| {
        let function = Address { catalog: FUNCTIONS.table, oid: row.get(c"evtfoid") };
        (row.get::<i8>(c"evtenabled") != off && !may_go_on(function)).then(|| {
            disabled.push(Address { catalog: EVENT_TRIGGERS.table, oid: row.get(c"oid") });
            row.with(&[Value::new(c"evtenabled", off)])
        })
    });
    disabled
}

/// Each cast and each default operator class, with the types for which PostgreSQL chooses it.
pub fn chosen_by_type() -> Vec<(Address, Vec<Address>)> {
    let describe = |catalog: Catalog, row: &crate::pg::catalog::Row, columns: &[&CStr]| {
        let types = columns.iter().map(|column| Address { catalog: pg_sys::TypeRelationId, oid: row.get(column) });
        (Address { catalog: catalog.table, oid: row.get(c"oid") }, types.collect())
    };
    let casts = CASTS.map(AFTER_INITDB, |row| describe(CASTS, &row, &[c"castsource", c"casttarget"]));
    let classes = OPERATOR_CLASSES.map(AFTER_INITDB, |row| {
        row.get::<bool>(c"opcdefault").then(|| describe(OPERATOR_CLASSES, &row, &[c"opcintype"]))
    });
    casts.into_iter().chain(classes.into_iter().flatten()).collect()
}

/// The foreign keys that reference a wanted table from a column of another type. Checking one can call a cast.
pub fn converting_foreign_keys(is_wanted: impl Fn(Address) -> bool) -> Vec<Address> {
    let keys = CONSTRAINTS.map(AFTER_INITDB, |row| {
        let referenced = Address { catalog: pg_sys::RelationRelationId, oid: row.get(c"confrelid") };
        let types = |table, columns| {
            let base_type = |column| objects::base_type_of(row.get(table), column);
            row.get::<Vec<i16>>(columns).into_iter().map(base_type).collect::<Vec<_>>()
        };
        let is_wanted = row.get::<i8>(c"contype") as u8 == b'f' && is_wanted(referenced);
        (is_wanted && types(c"conrelid", c"conkey") != types(c"confrelid", c"confkey"))
            .then(|| Address { catalog: CONSTRAINTS.table, oid: row.get(c"oid") })
    });
    keys.into_iter().flatten().collect()
}
