//! Sets up and removes schedules of snapshots, and finds the snapshot for a moment.

use std::ffi::CStr;

use clone_format::columns::Columns;
use clone_format::lineage::Kind;
use clone_format::schedule::{Masking, Rules, SUFFIX_BYTES, Schedule, Status};
use pgrx::PgLogLevel;
use serde::{Deserialize, Serialize};

use super::rotation;
use crate::clone::snapshot;
use crate::draft;
use crate::folders::pending::{self, Work};
use crate::history::keep_wal;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::mask::new_columns;
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::process::transaction;
use crate::pg::server::shared;
use crate::policy;
use crate::session::{caller, names};
use crate::store::lineage;
use crate::store::schedules::{self, Locked};

const FUNCTION: &CStr = c"schedule_snapshots()";

/// Takes the first snapshot at once if it can, so that a mistake shows now, and the name can be granted.
pub fn set(source: &Name, mut schedule: Schedule) -> Result<()> {
    transaction::require_writable(FUNCTION);
    let (name, now) = (rotation::name_of(&schedule), clock::now());
    if schedule.name.len() + SUFFIX_BYTES > Name::MAX_BYTES {
        return Err(Error::new(Code::ERRCODE_NAME_TOO_LONG, "name is too long for a schedule")
            .detail("Older snapshots have their time after it.")
            .hint(format!("Use at most {} bytes.", Name::MAX_BYTES - SUFFIX_BYTES)));
    }
    if shared::get().is_none() {
        return Err(Error::wrong_state("schedules need pg_clone to be preloaded")
            .hint("Put pg_clone in shared_preload_libraries, or call snapshot_database or mask_database from cron."));
    }
    let database = Database::named(source)?;
    let earlier = check(&database, &schedule)?;
    if let Some(Masking::Open(rules)) = &mut schedule.masking {
        // People keep their fakes when the rules change.
        if let Some(Masking::Open(before)) = earlier.as_ref().and_then(|earlier| earlier.masking.as_ref())
            && let Some(((_, key), (_, kept))) = rules.columns.as_mut().zip(before.columns.as_ref())
        {
            key.clone_from(kept);
        }
        report_accepted(rules.known.insert(new_columns::columns_of(&database)?), earlier.as_ref());
    }
    let status = earlier.as_ref().map(|earlier| earlier.status).unwrap_or_default();
    let kept_wal = earlier.as_ref().is_some_and(|earlier| earlier.keeps_wal);
    let holder = Database::find(&name).map(|holder| lineage::of(holder.oid));
    // A success under other rules, or a snapshot that somebody else has put under the name, does not count.
    let success = status.success.filter(|_| earlier.is_some_and(|earlier| earlier.masking == schedule.masking));
    let is_own = holder.as_ref().is_some_and(|holder| holder.schedule.as_ref() == Some(&schedule.name));
    // The WAL is kept from the next snapshot on.
    let is_as_before = success.is_some() && is_own && (kept_wal || !schedule.keeps_wal);
    if !is_as_before && transaction::is_alone() {
        let job = FirstRun { source: source.clone(), schedule: schedule.to_string() };
        return draft::call(FUNCTION, &job).map(drop);
    }
    if schedule.masking.is_some() && holder.is_some_and(|holder| holder.masked_from.is_none()) {
        return Err(Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, format!("snapshot \"{name}\" is not masked"))
            .detail("In a transaction block, it would keep the name until the first run succeeds.")
            .hint("Call schedule_snapshots in a statement of its own, or drop that snapshot first."));
    }
    let due = success.filter(|_| is_as_before).map_or(now, |(time, _)| schedule.turn_after(time));
    schedule.status = Status { due, next_run: due, success, ..status };
    caller::run(FUNCTION, |_| {
        names::reserve(&[(&name, Mode::AccessExclusive), (source, Mode::AccessShare)], |_, lock| lock.wait())?;
        lock_and_check(source, &schedule).map(|locked| locked.store(&schedule))
    })?;
    pending::add(Work::Requests);
    if !is_as_before {
        Error::news(format!("the first snapshot \"{name}\" is taken after this transaction commits"))
            .hint("Outside a transaction block, schedule_snapshots takes it before it returns.")
            .report(PgLogLevel::NOTICE);
    }
    Ok(())
}

/// A deployment that repeats its call accepts them too, so its log should show them.
fn report_accepted(columns: &Columns, earlier: Option<&Schedule>) {
    if let Some(Masking::Open(Rules { known: Some(known), .. })) = earlier.and_then(|earlier| earlier.masking.as_ref())
        && let new @ [_, ..] = &columns.beyond(known)[..]
    {
        Error::news(format!("the schedule accepts these new tables and columns: {}", Text::new(new.join(&b", "[..]))))
            .hint("Those that its rules do not mask are in the snapshot as they are.")
            .report(PgLogLevel::NOTICE);
    }
}

/// Returns the schedule that this one replaces.
fn check(source: &Database, schedule: &Schedule) -> Result<Option<Schedule>> {
    policy::require_owner(source)?;
    policy::check_source(source)?;
    let (name, earlier) = (rotation::name_of(schedule), schedules::find(&schedule.name));
    if earlier.as_ref().is_some_and(|(other, _)| *other != source.oid) {
        return Err(Error::new(Code::ERRCODE_DUPLICATE_OBJECT, format!("schedule \"{name}\" is another database's"))
            .hint("Choose another name. pg_clone_schedules lists those in use."));
    }
    let is_masked = schedule.masking.is_some() || lineage::of(source.oid).masked_from.is_some();
    Database::find(&name).map(|old| snapshot::check_replaced(&old, source, is_masked)).transpose()?;
    Ok(earlier.map(|(_, earlier)| earlier))
}

/// The transaction must have reserved both names.
fn lock_and_check(source: &Name, schedule: &Schedule) -> Result<Locked> {
    let source = Database::lock_named(source, Mode::AccessShare, policy::require_owner, Lock::wait)?;
    let locked = Locked::of(source.oid).expect("the source is locked");
    check(&locked.0, schedule).map(|_| locked)
}

/// Stores the schedule in the transaction that gives its first snapshot the name.
#[derive(Serialize, Deserialize)]
struct FirstRun {
    source: Name,
    schedule: String,
}

export_job!(pg_clone_first_run => FirstRun);

impl Job for FirstRun {
    type Reply = ();
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = FUNCTION;

    fn run(self, _: &Link<()>) -> Result<()> {
        let schedule = Schedule::parse(self.schedule.as_bytes()).expect("the caller has written it");
        rotation::run(&self.source, &schedule, || {
            pending::add(Work::Requests);
            lock_and_check(&self.source, &schedule).map(|locked| (locked, schedule.clone()))
        });
        Ok(())
    }
}

/// Its snapshots stay.
pub fn remove(name: &Name) -> Result<()> {
    let missing = || {
        Error::new(Code::ERRCODE_UNDEFINED_OBJECT, format!("schedule \"{name}\" does not exist"))
            .hint("pg_clone_schedules lists the schedules.")
    };
    let bytes = name.text().as_bytes();
    policy::require_owner(
        &schedules::find(bytes).and_then(|(source, _)| Database::by_oid(source)).ok_or_else(missing)?,
    )?;
    let (locked, schedule) = Locked::find(bytes).ok_or_else(missing)?;
    policy::require_owner(&locked.0)?;
    locked.remove(bytes);
    schedules::note_error(&schedule, None);
    pending::add(Work::Requests);
    if shared::get().is_none() {
        // No worker does this here.
        keep_wal::tend_if_kept();
    }
    Ok(())
}

/// The newest snapshot that could be restored over the source, of those taken by `moment`.
pub fn snapshot_at(source: &Name, moment: i64) -> Result<Option<Name>> {
    let (all, source) = (lineage::of_all(), Database::named(source)?);
    let own = lineage::of(source.oid);
    let candidates =
        all.iter().filter(|(_, lineage)| lineage.kind == Kind::Snapshot).filter_map(|(database, lineage)| {
            let origin = lineage.origin.as_ref()?;
            // A database that has been dropped and made again under its name counts as the same one.
            let is_of_source = origin.source_identity == own.identity
                || origin.source_name == source.name.text().as_bytes()
                    && lineage.limits.is_none()
                    && all.iter().all(|(_, other)| other.identity != origin.source_identity);
            let is_true_copy = lineage.masked_from.is_none() || lineage.masked_from == own.masked_from;
            (is_of_source && is_true_copy && origin.created <= moment).then_some((origin.created, &database.name))
        });
    Ok(candidates.max().map(|(_, name)| name.clone()))
}
