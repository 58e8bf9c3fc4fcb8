//! The worker that makes one scheduled run. The launcher starts it when one is due.

use std::sync::atomic::Ordering::SeqCst;

use clone_format::schedule::Schedule;
use pgrx::PgLogLevel;

use super::rotation;
use crate::capture::unlogged_copy;
use crate::history::keep_wal;
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{self, Lock};
use crate::pg::process::worker::{self, Worker};
use crate::pg::server::shared::{self, Shared};
use crate::policy;
use crate::store::carried;
use crate::store::schedules::{self, Locked};

pub const SCHEDULER: Worker = Worker { name: c"pg_clone scheduler", main: c"pg_clone_scheduler" };

/// One long run then holds up no other schedule, and many schedules do not take every worker slot.
const RUNS_AT_ONCE: u32 = 2;

/// In microseconds: when to look again at a schedule that is due, and could not be begun.
pub const LATER: i64 = 5_000_000;

/// Tells the launcher, which cannot read the schedules, when the next one is due.
pub fn announce(shared: &Shared) {
    // This runs at every start, which follows every upgrade.
    schedules::seal_all();
    announce_not_before(shared, 0);
}

fn announce_not_before(shared: &Shared, least_if_due: i64) {
    let now = clock::now();
    let times = active().into_iter().map(|schedule| next_run(&schedule));
    if let Some(next) = times.map(|time| if time > now { time } else { least_if_due }).min() {
        shared.next_schedule.fetch_min(next, SeqCst);
        shared.launcher.wake();
    }
}

/// A new snapshot would stop pg_upgrade, so schedules rest once that has been prepared for.
fn active() -> Vec<Schedule> {
    let all = schedules::all().into_iter().filter(|(source, _)| !carried::is_packed(*source));
    all.map(|(_, schedule)| schedule).collect()
}

/// After a failover, a snapshot that had unlogged rows is of no use, so the next one is due at once. So it is if
/// `keep_wal` has no snapshot to go on from.
fn next_run(schedule: &Schedule) -> i64 {
    let is_at_rest = schedule.status.failures.is_none() && schedule.status.begun.is_none();
    let newest = Database::find(&rotation::name_of(schedule)).filter(|_| is_at_rest);
    let ends_history = |newest: &Database| {
        schedule.keeps_wal
            && schedules::find(&schedule.name).is_some_and(|(source, _)| keep_wal::needs_snapshot(source, newest))
    };
    if newest.is_some_and(|newest| unlogged_copy::is_lost(&newest).unwrap_or(false) || ends_history(&newest)) {
        0
    } else {
        schedule.status.next_run
    }
}

pub fn run() {
    let shared = shared::get().expect("only the launcher starts this worker");
    shared.next_schedule.store(i64::MAX, SeqCst);
    let Some((source, schedule)) = worker::in_transaction(begin) else {
        return worker::in_transaction(|| announce_not_before(shared, clock::now() + LATER));
    };
    worker::in_transaction(|| announce(shared));
    let outcome = worker::try_transactions(|| {
        worker::in_transaction(|| or_raise(|| become_role(&schedule)));
        rotation::run(&source, &schedule, || confirm(&schedule));
    });
    if let Err(error) = outcome {
        let name = rotation::name_of(&schedule);
        Error::news(format!("pg_clone could not take scheduled snapshot \"{name}\"")).report(PgLogLevel::LOG);
        error.log();
        worker::in_transaction(|| note_failure(&schedule, &error.message()));
    }
    lock::release_kept();
    worker::in_transaction(|| announce(shared));
}

/// Takes on the schedule that has waited longest, of those that nobody is running or changing. Returns its source too.
fn begin() -> Option<(Name, Schedule)> {
    let (now, mut due) = (clock::now(), active());
    due.retain(|schedule| next_run(schedule) <= now);
    due.sort_by_key(|schedule| schedule.status.next_run);
    let place = (0..RUNS_AT_ONCE).map(Lock::scheduler).find(|place| place.try_acquire())?;
    due.iter().find_map(|schedule| {
        let running = Some(Lock::running(&schedule.name)).filter(|lock| lock.try_acquire())?;
        let (locked, mut schedule) = Locked::try_find(&schedule.name).filter(|(_, found)| next_run(found) <= now)?;
        [place, running].into_iter().for_each(Lock::keep_for_session);
        schedule.begin(now);
        locked.store(&schedule);
        Some((locked.0.name, schedule))
    })
}

fn become_role(schedule: &Schedule) -> Result<()> {
    if roles::name(schedule.role.into()).is_none() {
        return Err(Error::new(Code::ERRCODE_UNDEFINED_OBJECT, "the role that set up the schedule has been dropped")
            .hint("Call schedule_snapshots again."));
    }
    roles::become_for_session(schedule.role.into());
    Ok(())
}

/// What was masked by rules that have been replaced meanwhile must not get the name.
fn confirm(begun: &Schedule) -> Result<(Locked, Schedule)> {
    let is_same = |(locked, now): &(Locked, Schedule)| is_same_run(now, begun) && !carried::is_packed(locked.0.oid);
    let (locked, schedule) = Locked::find(&begun.name)
        .filter(is_same)
        .ok_or_else(|| Error::wrong_state("the schedule was changed or removed during the run"))?;
    policy::require_owner(&locked.0).map(|()| (locked, schedule))
}

fn is_same_run(now: &Schedule, begun: &Schedule) -> bool {
    (now.role, &now.masking, now.status.begun) == (begun.role, &begun.masking, begun.status.begun)
}

fn note_failure(begun: &Schedule, message: &str) {
    if let Some((locked, mut schedule)) = Locked::find(&begun.name).filter(|(_, now)| is_same_run(now, begun)) {
        schedule.fail(clock::now());
        locked.store(&schedule);
        schedules::note_error(&schedule, Some(message));
    }
}
