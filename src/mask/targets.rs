//! Notes the tables that a job's statements set out to change, whether or not they find a row.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::c_int;

use masking::schema::Place;
use pgrx::pg_sys::{self, CmdType, Oid};
use pgrx::{PgList, direct_function_call};

use super::overwritten;
use crate::job::script::Session;
use crate::pg::base::guard::guard;
use crate::pg::base::sys::standard_ExecutorStart;
use crate::pg::base::text::Text;
use crate::pg::process::worker;

#[derive(Clone, Default)]
pub struct Targets {
    pub all: HashSet<Oid>,
    /// Those that a trigger or a rule may have put values into.
    pub filled_indirectly: HashSet<Oid>,
    /// The columns that an `UPDATE` or a `MERGE` sets.
    pub columns: HashSet<Place>,
    /// The tables from which a statement deletes.
    thinned: HashSet<u32>,
}

thread_local!(static SEEN: RefCell<Targets> = RefCell::default());
static mut NEXT: pg_sys::ExecutorStart_hook_type = None;

/// Call this once, outside a transaction. It lasts as long as the job.
///
/// It also has the session count the rows that it writes, which covers `COPY` and the catalogs. A job reports its counts
/// only when it ends, so `pg_stat_get_xact_tuples_inserted` and its like have all of them. And it makes row security an
/// error, where it would hide rows from a statement that is meant for all, and has foreign keys work whatever the role's
/// settings say.
pub fn watch(_: &Session) {
    worker::in_transaction(|| {
        for (name, value) in [("track_counts", "on"), ("row_security", "off"), ("session_replication_role", "origin")] {
            worker::set(&Text::new(name), &Text::new(value));
        }
    });
    // SAFETY: the process has one thread that runs hooks, and this hook is not installed yet.
    unsafe { NEXT = (&raw mut pg_sys::ExecutorStart_hook).replace(Some(on_query)) }
}

pub fn so_far() -> Targets {
    SEEN.with_borrow(Targets::clone)
}

unsafe extern "C-unwind" fn on_query(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: PostgreSQL passes a query with its plan. This frame has nothing to drop.
    unsafe {
        let plan = &*(*query).plannedstmt;
        if !plan.resultRelations.is_null() {
            guard(|| note(plan));
        }
        NEXT.unwrap_or(standard_ExecutorStart)(query, flags);
    }
}

/// # Safety
/// The plan must have result relations.
unsafe fn note(plan: &pg_sys::PlannedStmt) {
    // SAFETY: the result relations are a list of numbers, each the place of an entry in the range table.
    unsafe {
        let is_indirect = !plan.canSetTag || direct_function_call::<i32>(pg_sys::pg_trigger_depth, &[]) != Some(0);
        let only_deletes = plan.commandType == CmdType::CMD_DELETE && !plan.hasModifyingCTE;
        let entries = PgList::<pg_sys::RangeTblEntry>::from_pg(plan.rtable);
        let table_at = |place| (*entries.get_ptr(place as usize - 1).expect("the range table has the entry")).relid;
        for node in PgList::<pg_sys::Plan>::from_pg(plan.subplans).iter_ptr().chain([plan.planTree]) {
            if !node.is_null() && (*node).type_ == pg_sys::NodeTag::T_ModifyTable {
                note_columns(&*node.cast(), table_at);
            }
        }
        for table in PgList::<()>::from_pg(plan.resultRelations).iter_int().map(table_at) {
            SEEN.with_borrow_mut(|seen| {
                seen.all.insert(table);
                seen.filled_indirectly.extend((is_indirect && !only_deletes).then_some(table));
            });
        }
    }
}

fn note_columns(node: &pg_sys::ModifyTable, table_at: impl Fn(i32) -> Oid) {
    // SAFETY: each of the node's lists is empty, or has an entry for each result relation: the numbers of its columns,
    // or its actions.
    unsafe {
        let entry = |lists, at| PgList::<pg_sys::List>::from_pg(lists).get_ptr(at).unwrap_or_default();
        for (at, place) in PgList::<()>::from_pg(node.resultRelations).iter_int().enumerate() {
            let actions = PgList::<pg_sys::MergeAction>::from_pg(entry(node.mergeActionLists, at));
            let lists =
                actions.iter_ptr().map(|action| (*action).updateColnos).chain([entry(node.updateColnosLists, at)]);
            let numbers = lists.flat_map(|list| Vec::from_iter(PgList::<()>::from_pg(list).iter_int()));
            let mut commands = actions.iter_ptr().map(|action| (*action).commandType).chain([node.operation]);
            let (table, deletes) = (table_at(place).to_u32(), commands.any(|command| command == CmdType::CMD_DELETE));
            let (new, is_first_deletion) = SEEN.with_borrow_mut(|seen| {
                let new = numbers.map(|number| number as i16).filter(|&number| seen.columns.insert((table, number)));
                (Vec::from_iter(new), deletes && seen.thinned.insert(table))
            });
            if is_first_deletion || !new.is_empty() {
                overwritten::remember(table, |number| is_first_deletion || new.contains(&number));
            }
        }
    }
}
