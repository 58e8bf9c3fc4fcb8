//! One run of a schedule: a new snapshot gets the name, the last one gets its time, and the oldest are dropped.

use std::time::Duration;

use clone_format::lineage::Lineage;
use clone_format::schedule::{Masking, Schedule};
use pgrx::PgLogLevel;

use crate::capture::{room, unlogged_copy};
use crate::clone::{drop, expiry};
use crate::fault;
use crate::folders::pending;
use crate::follow;
use crate::history::keep_wal;
use crate::inspect::{fragmentation, reshare};
use crate::mask::job::Mask;
use crate::mask::new_columns;
use crate::mask::snapshot::Snapshot;
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::lifecycle;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::process::worker;
use crate::policy;
use crate::session::names;
use crate::store::schedules::{self, Locked};
use crate::store::{lineage, series, sources};

/// Nobody is waiting for a scheduled run, so it can wait longer than a call does.
const WAIT: Duration = Duration::from_secs(30);

/// This many add about 60 ms to a clone on XFS.
const MOST_EXCESS_EXTENTS: u64 = 2000;

pub fn name_of(schedule: &Schedule) -> Name {
    Name::new(Text::new(&schedule.name)).expect("a schedule has a database's name")
}

/// Runs outside a transaction, as the schedule's role, and raises its error. In the transaction that gives the snapshot
/// its name, `confirm` returns the schedule that the success is stored in.
pub fn run(source: &Name, schedule: &Schedule, confirm: impl FnOnce() -> Result<(Locked, Schedule)>) {
    let outcome = worker::try_transactions(|| rotate(source, schedule, confirm));
    worker::try_in_transaction(keep_wal::tend_if_kept).unwrap_or_else(|error| error.log());
    outcome.unwrap_or_else(|error| error.raise());
}

fn rotate(source: &Name, schedule: &Schedule, confirm: impl FnOnce() -> Result<(Locked, Schedule)>) {
    let (name, is_extra) = (name_of(schedule), schedule.keeps_wal && clock::now() < schedule.status.due);
    // A fresh copy ends a range of moments, and so would have each other schedule take an extra snapshot in turn.
    let has_lost_rows = || Database::find(&name).is_some_and(|newest| unlogged_copy::is_lost(&newest).unwrap_or(false));
    if !is_extra || worker::in_transaction(has_lost_rows) {
        follow::refresh::if_follower(source);
    }
    if schedule.defragments && !is_extra {
        worker::try_in_transaction(|| or_raise(|| defragment(source))).unwrap_or_else(|error| error.log());
    }
    if schedule.keeps_wal {
        worker::in_transaction(|| or_raise(keep_wal::before_snapshot));
    }
    let began = clock::now();
    let mask = worker::in_transaction(|| or_raise(|| mask_for(source, schedule)));
    let snapshot =
        Snapshot { source: source.clone(), name: name.clone(), mask, replaces: true, expires: None, wait: WAIT };
    let current = snapshot.take(|mut draft| {
        let (locked, mut current) = confirm()?;
        draft.lineage.schedule = Some(schedule.name.clone());
        draft.lineage.is_extra = is_extra;
        // New rules take the last success away. A grant on what they make must not cover what the old ones have let through.
        let last = Database::find(&name).filter(|_| current.status.success.is_some());
        draft.lineage.series = last.and_then(|last| lineage::of(last.oid).series).or(Some(draft.oid.0));
        draft.publish_snapshot(&name, snapshot.replaces, snapshot.wait, |old, _| rename(old, schedule))?;
        let due = current.status.due;
        current.succeed(began, clock::now());
        if is_extra {
            // A regular run can have become due meanwhile.
            (current.status.due, current.status.next_run) = (due, due);
        }
        locked.store(&current);
        pending::log(format!("took scheduled snapshot \"{name}\" of database \"{source}\""));
        Ok(current)
    });
    schedules::note_error(&current, None);
    // The run has succeeded, and the next one drops what this one cannot.
    worker::try_transactions(|| drop_surplus(&current)).unwrap_or_else(|error| error.log());
}

fn mask_for(source: &Name, schedule: &Schedule) -> Result<Option<Mask>> {
    let rules = match &schedule.masking {
        None => return Ok(None),
        Some(Masking::Open(rules)) => rules.clone(),
        Some(Masking::Sealed(_)) => {
            return Err(Error::wrong_state(
                "the schedule's rules cannot be decrypted: role pgclone_key is gone or has another password",
            )
            .hint("Call schedule_snapshots again."));
        }
    };
    // Release 0.2.0 noted no columns. What its last snapshot has is public already, and nothing else may become so.
    let published =
        rules.known.is_none().then(|| new_columns::columns_of(&last_masked(source, schedule)?)).transpose()?;
    Ok(Some(Mask { rules, published }))
}

fn last_masked(source: &Name, schedule: &Schedule) -> Result<Database> {
    let (source, mut all) = (Database::named(source)?, lineage::of_all());
    all.retain(|(database, lineage)| {
        lineage.masked_from.is_some()
            && (database.name == name_of(schedule) || lineage.schedule.as_ref() == Some(&schedule.name))
            && policy::require_snapshot_of(database, &source).is_ok()
    });
    let last = all.into_iter().max_by_key(|(_, lineage)| lineage.origin.as_ref().map(|origin| origin.created));
    last.map(|(database, _)| database).ok_or_else(|| {
        Error::wrong_state("the schedule has no snapshot that shows which columns its rules were written for")
            .hint("Check that the rules cover every column, and call schedule_snapshots again.")
    })
}

fn defragment(source: &Name) -> Result<()> {
    let oid = Database::named(source)?.oid;
    if !room::is_short(oid)? && fragmentation::excess_extents(oid)? > Some(MOST_EXCESS_EXTENTS) {
        reshare::defragment(source)?;
    }
    Ok(())
}

fn rename(old: &Database, schedule: &Schedule) -> Result<()> {
    let is_free = |name: &Name| Lock::name(name, Mode::AccessExclusive).try_acquire() && Database::find(name).is_none();
    let lineage = lineage::of(old.oid);
    let name = series::older_names(schedule, &lineage).find(is_free);
    lifecycle::rename_and_close(old, name.ok_or_else(|| names::already_exists(&old.name))?, false);
    if lineage.expires.is_some() {
        // An expiry is tied to the name, and only a user's rename ends it.
        lineage::store(&lineage);
    }
    Ok(())
}

/// One that has branches stays until the first run after they have gone.
fn drop_surplus(schedule: &Schedule) {
    fault::point("rotated");
    let surplus = worker::in_transaction(|| series::surplus(schedule));
    let has_grace =
        |lineage: &Lineage| lineage.origin.as_ref().and_then(|origin| expiry::grace(origin.created)).is_some();
    for (database, _) in surplus.iter().filter(|(_, lineage)| !has_grace(lineage)) {
        let is_wanted = |lineage: &Lineage| {
            Database::by_oid(database.oid).is_some_and(|now| series::is_older_of(schedule, &now, lineage))
                && !sources::has_branches(lineage)
        };
        let news = match worker::in_transaction(|| drop::try_drop(database, is_wanted)) {
            Ok(false) => continue,
            Ok(true) => Error::news(format!("pg_clone dropped scheduled snapshot \"{}\"", database.name)),
            Err(obstacle) => {
                obstacle.explaining(format!("pg_clone keeps scheduled snapshot \"{}\" for now", database.name))
            }
        };
        news.report(PgLogLevel::LOG);
    }
}
