//! The job that masks an unfinished clone. docs/how-it-works.md says why each step is needed.

use std::ffi::CStr;

use clone_format::columns::Columns;
use clone_format::schedule::Rules;
use pgrx::{PgLogLevel, pg_sys};
use serde::{Deserialize, Serialize};

use super::tables::{Set, Tables, to_set};
use super::triggers::{self, TurnedOff};
use super::{empty, new_columns, scrub, targets, views};
use crate::fault;
use crate::job::script::{Session, without_byte_order_mark};
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights, confine};
use crate::pg::base::encoding::Encoding;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::objects::{self, Address};
use crate::pg::catalog::{erase, foreign};
use crate::pg::process::worker;

/// `None` if there is neither a script nor a pattern.
pub fn rules(script: Option<Text>, patterns: Vec<Text>) -> Result<Option<Rules>> {
    patterns.iter().try_for_each(|pattern| empty::parse(pattern).map(drop))?;
    let bytes = |text: Text| text.as_bytes().to_vec();
    let (script, empty) =
        (script.map(without_byte_order_mark).map(bytes), Vec::from_iter(patterns.into_iter().map(bytes)));
    Ok((script.is_some() || !empty.is_empty()).then(|| Rules {
        encoding: Encoding::of_database().0,
        script,
        empty,
        known: None,
    }))
}

/// A script that was lost on its way must not pass the source off as masked.
pub fn nothing_to_do() -> Error {
    Error::invalid_argument("there is nothing to mask with")
        .hint("Pass a script with at least one statement, or tables to empty. snapshot_database keeps everything.")
}

#[derive(Serialize, Deserialize)]
pub struct Mask {
    pub rules: Rules,
    /// If given, the result may have no other tables and columns, outside those that are emptied.
    pub published: Option<Columns>,
}

export_job!(pg_clone_mask => Mask);

impl Job for Mask {
    type Reply = ();
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"masking";

    fn run(self, caller: &Link<()>) -> Result<()> {
        confine::to_this_database();
        let session = Session::begin(caller);
        let Self { rules, published } = self;
        let convert = |bytes: &Vec<u8>| worker::in_transaction(|| Encoding(rules.encoding).import(bytes));
        let script = rules.script.as_ref().map(convert);
        if script.as_ref().map_or(rules.empty.is_empty(), |script| session.is_empty(script)) {
            return Err(nothing_to_do());
        }
        targets::watch(&session);
        let at_first = Tables::read();
        worker::in_transaction(objects::drop_temporary);
        worker::in_transaction(foreign::cut_off);
        worker::in_transaction(erase::drop_dead_indexes);
        let triggers = worker::in_transaction(triggers::turn_off);

        let emptied = empty::run(&session, &at_first, &Vec::from_iter(rules.empty.iter().map(convert)))?;
        rules.known.iter().try_for_each(|known| new_columns::refuse(known, &emptied))?;
        let before_script = Tables::read();
        fault::point("mask_emptied");
        run_script(&session, script.as_ref(), &triggers)?;
        name_skipped(&triggers, &before_script, published.is_some())?;
        empty::again(&session, &emptied, to_set(targets::so_far().filled_indirectly));
        published.iter().try_for_each(|published| new_columns::refuse(published, &emptied))?;
        fault::point("mask_script_run");

        let sampled = scrub_users_tables(&session, &at_first, &before_script)?;
        worker::in_transaction(|| triggers.put_back());
        fault::point("mask_rewritten");
        scrub::catalogs(&session, &at_first, &emptied, &sampled);
        scrub::stray_files()
    }
}

fn run_script(session: &Session, script: Option<&Text>, triggers: &TurnedOff) -> Result<()> {
    script.into_iter().for_each(|script| session.run_script(script));
    if session.is_in_block() {
        return Err(Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, "the script has left a transaction open")
            .hint("End it with COMMIT."));
    }
    // Its temporary tables can hold copies, and its settings and its role are not meant for what follows.
    session.run(&Text::new("DISCARD ALL"), || ());
    let targets = targets::so_far().all;
    let Some(&oid) = triggers.views.iter().find(|view| targets.contains(view)) else { return Ok(()) };
    let view = worker::in_transaction(|| Address { catalog: pg_sys::RelationRelationId, oid }.to_string());
    Err(Error::wrong_state(format!("the script writes to {view}, whose INSTEAD OF triggers do not run"))
        .detail("The rows would stay as they are.")
        .hint("Write to the view's tables."))
}

/// A trigger can be what keeps a copy of a column like the column. Rules from release 0.2.0 could rely on that.
fn name_skipped(triggers: &TurnedOff, before_script: &Tables, are_old_rules: bool) -> Result<()> {
    let written = &Tables::read().changed_since(before_script) | &to_set(targets::so_far().all);
    let names = worker::in_transaction(|| triggers.skipped_on(&written)).join(", ");
    let report = Error::wrong_state(format!("these did not run for the script's writes: {names}"))
        .detail("A column that one of them derives from a masked column has its real values.");
    let advice = "Mask such columns in the script too, or have it run ALTER TABLE ... ENABLE TRIGGER";
    match (names.is_empty(), are_old_rules) {
        (true, _) => {}
        (false, true) => return Err(report.hint(format!("{advice}. Then call schedule_snapshots again."))),
        (false, false) => report.hint(format!("{advice}.")).warn(),
    }
    Ok(())
}

/// Removes what is left of the old rows: in materialized views, large objects, statistics and the tables' own files.
/// Returns the relations that had statistics.
fn scrub_users_tables(session: &Session, at_first: &Tables, before_script: &Tables) -> Result<Set> {
    let (tables, targets) = (Tables::read(), to_set(targets::so_far().all));
    let changed = &(&tables.changed_since(at_first) | &tables.regrouped_since(at_first)) | &targets;
    let stale = views::empty_stale(session, &tables, &changed);
    // These come before the refresh, since a view can read large objects and `pg_stats`, and needs a good plan.
    let removed = scrub::large_objects(&tables.such_that(|oid, table| table.has_files() && !scrub::is_catalog(oid)));
    if removed > 0 {
        Error::news(format!("large objects that are left out, since no row refers to them: {removed}"))
            .hint("To keep one, have the script put its number into a column of type oid.")
            .report(PgLogLevel::NOTICE);
    }
    let sampled = to_set(worker::in_transaction(erase::forget_all_samples));
    // What was emptied or is refreshed gets new files anyway.
    let others = tables.such_that(|oid, _| !scrub::is_catalog(oid) && !stale.contains(&oid));
    let dirty = &tables.changed_since(before_script) | &targets;
    scrub::tables(session, &tables, &(&dirty & &others), &(&(&sampled | &changed) & &others));

    if !stale.is_empty() {
        let before_refresh = Tables::read();
        views::refresh(session, &tables, &stale)?;
        // A view's functions can write to tables.
        let now = Tables::read();
        let mut written = now.changed_since(&before_refresh);
        written.retain(|&oid| !scrub::is_catalog(oid));
        scrub::tables(session, &now, &(&written - &stale), &written);
    }
    Ok(sampled)
}
