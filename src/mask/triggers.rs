//! Turns the current database's triggers, rules and event triggers off, and puts them back as they were.
//!
//! This writes the catalogs, as `ALTER TABLE … DISABLE TRIGGER` does, so a statement can turn one on again.
//! `session_replication_role` would not do: it stops foreign keys too, and spares what is enabled `ALWAYS`.
//! Nobody else may be in the database, and no privilege is checked.

use std::collections::HashMap;
use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::tables::Set;
use crate::pg::catalog::objects::Address;
use crate::pg::catalog::{Catalog, Key, Row, Value, objects};

const DISABLED: i8 = b'D' as i8;

/// The bit of `tgtype` for `INSTEAD OF`.
const INSTEAD: i16 = 1 << 6;

struct Kind {
    catalog: Catalog,
    state: &'static CStr,
    table: Option<&'static CStr>,
    is_users: fn(&Row) -> bool,
}

/// Built-in trigger functions write no copy of a row. They enforce constraints, and keep a `tsvector` like its text.
const TRIGGERS: Kind = Kind {
    catalog: Catalog::new(2620, 2702),
    state: c"tgenabled",
    table: Some(c"tgrelid"),
    is_users: |row| row.get::<Oid>(c"tgfoid").to_u32() >= pg_sys::FirstNormalObjectId,
};

/// A rule for `SELECT` is a view's query.
const RULES: Kind = Kind {
    catalog: Catalog::new(2618, 2692),
    state: c"ev_enabled",
    table: Some(c"ev_class"),
    is_users: |row| row.get::<i8>(c"ev_type") != b'1' as i8,
};

const EVENT_TRIGGERS: Kind =
    Kind { catalog: Catalog::new(3466, 3468), state: c"evtenabled", table: None, is_users: |_| true };

impl Kind {
    /// Gives each row, in the order of their OIDs, the state that `choose` returns for it.
    fn set(&self, mut choose: impl FnMut(&Row) -> Option<i8>) {
        self.catalog.update_each(&[Key::AfterInitdb(c"oid")], |row| {
            let state = choose(row).filter(|&state| state != row.get::<i8>(self.state))?;
            self.table.inspect(|table| objects::invalidate(row.get(table)));
            Some(row.with(&[Value::new(self.state, state)]))
        });
    }
}

#[must_use]
#[derive(Default)]
pub struct TurnedOff {
    /// By catalog and OID.
    states: HashMap<(Oid, Oid), i8>,
    /// A write to one of these views now succeeds and does nothing.
    pub views: Vec<Oid>,
    /// The triggers and rules that would have run, each after its table.
    skipped: Vec<(Oid, Address)>,
}

pub fn turn_off() -> TurnedOff {
    let mut off = TurnedOff::default();
    for kind in [TRIGGERS, RULES, EVENT_TRIGGERS] {
        kind.set(|row| {
            off.states.insert((kind.catalog.table, row.get(c"oid")), row.get(kind.state));
            if row.has(c"tgtype") && row.get::<i16>(c"tgtype") & INSTEAD != 0 {
                off.views.push(row.get(c"tgrelid"));
            }
            let is_users = (kind.is_users)(row);
            if let Some(table) = kind.table.filter(|_| is_users && b"OA".contains(&(row.get::<i8>(kind.state) as u8))) {
                off.skipped.push((row.get(table), Address { catalog: kind.catalog.table, oid: row.get(c"oid") }));
            }
            is_users.then_some(DISABLED)
        });
    }
    off
}

impl TurnedOff {
    /// The triggers and rules on these tables that are still off.
    pub fn skipped_on(&self, tables: &Set) -> Vec<Address> {
        let is_off = |Address { catalog, oid }: Address| {
            let kind = if catalog == RULES.catalog.table { RULES } else { TRIGGERS };
            kind.catalog.map(&[Key::Oid(c"oid", oid)], |row| row.get::<i8>(kind.state)) == [DISABLED]
        };
        let skipped =
            self.skipped.iter().filter(|&&(table, object)| tables.contains(&table.to_u32()) && is_off(object));
        skipped.map(|&(_, object)| object).collect()
    }

    /// A partition that was made meanwhile has copied its parent's triggers while they were off.
    pub fn put_back(mut self) {
        for kind in [TRIGGERS, RULES, EVENT_TRIGGERS] {
            kind.set(|row| {
                let key = |column| (kind.catalog.table, row.get(column));
                let of_parent = || {
                    self.states.get(
                        &row.has(c"tgparentid")
                            .then(|| (kind.catalog.table, row.nullable(c"tgparentid").unwrap_or(Oid::INVALID)))?,
                    )
                };
                let state = *self.states.get(&key(c"oid")).or_else(of_parent)?;
                self.states.insert(key(c"oid"), state);
                Some(state)
            });
        }
    }
}
