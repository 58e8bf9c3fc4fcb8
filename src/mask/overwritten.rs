//! Remembers the values that a script is about to overwrite or delete, so that their dead copies in other tables go too, and
//! some of those in the tables that are emptied.

use std::cell::RefCell;

use masking::rules::Rule;
use masking::search::{self, Replaced};
use pgrx::pg_sys::RELKIND_RELATION;

use super::scrub;
use super::table::{self, read};
use super::tables::Set;
use crate::diff::table::Open;
use crate::pg::process::worker;

/// Tables are often emptied because they are too large to read.
const EMPTIED_BLOCKS: u32 = 1024;

thread_local!(static REPLACED: RefCell<Option<Replaced>> = const { RefCell::new(None) });

/// Adds what [`remember`] is given meanwhile.
pub fn during<T>(mut replaced: Replaced, script: impl FnOnce() -> T) -> (Replaced, T) {
    // A statement can spare some rows, and then other columns rightly have their values.
    replaced.only_suspect_from_now();
    REPLACED.set(Some(replaced));
    let result = script();
    (REPLACED.take().expect("scripts do not nest"), result)
}

/// Call this within a statement, before it changes the table's columns whose numbers are wanted.
pub fn remember(table: u32, is_wanted: impl Fn(i16) -> bool) {
    REPLACED.with_borrow_mut(|replaced| replaced.iter_mut().for_each(|to| add(to, table, u32::MAX, &is_wanted)));
}

pub fn sample_emptied(replaced: &mut Replaced, emptied: &Set) {
    emptied.iter().for_each(|&table| worker::in_transaction(|| add(replaced, table, EMPTIED_BLOCKS, |_| true)));
}

fn add(replaced: &mut Replaced, table: u32, most_blocks: u32, is_wanted: impl Fn(i16) -> bool) {
    let is_plain = |open: &Open| open.class().relkind as u8 == RELKIND_RELATION && !scrub::is_catalog(table);
    let Some(open) = table::open(table).filter(is_plain) else { return };
    let all = read::columns(&open);
    let columns =
        Vec::from_iter(all.iter().filter(|it| is_wanted(it.number) && search::is_distinctive(it, &Rule::Null)));
    let kinds = Vec::from_iter(columns.iter().map(|column| search::kind_of(column, &Rule::Null)));
    read::values(&open, &columns, &table::sample(&open, most_blocks), |at, value| {
        replaced.add_from(columns[at], kinds[at], value, "");
    });
}
