//! The worker that keeps production safe between refreshes. The launcher starts it regularly while there are subscriptions.
//!
//! It notes how far each slot is behind, and refreshes a follower whose subscription has stopped at a new column. It gives a
//! subscription up if its slot keeps too much WAL, if production's writes fail or wait because of it, or if the follower can
//! have missed changes.

use std::time::{Duration, Instant};

use clone_format::follower::Subscription;
use pgrx::PgLogLevel;

use super::prerequisites::IS_SYNCHRONOUS;
use super::status::{Failure, Findings, Status};
use super::subscription::{self, Slot};
use super::survey::HAS_IDENTITY;
use super::task::{self, Task, as_superuser, listed};
use super::{catch_up, refresh};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::{clock, scoped};
use crate::pg::catalog::commands;
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::{self, Lock};
use crate::pg::process::worker::{self, Worker};
use crate::store::followers;

pub const WATCHER: Worker = Worker { name: c"pg_clone watcher", main: c"pg_clone_watcher" };

/// For the launcher, in a transaction. A subscriber reports its progress at this interval, so a slot moves no more often.
pub fn is_due(last: &mut Instant) -> bool {
    let seconds = scoped::value_of(c"wal_receiver_status_interval").to_string().parse().unwrap_or(0);
    if last.elapsed() < Duration::from_secs(if (1..10).contains(&seconds) { seconds } else { 10 }) {
        return false;
    }
    *last = Instant::now();
    commands::subscriptions()
        .iter()
        .any(|(name, ..)| name.text().as_bytes().starts_with(subscription::PREFIX.as_bytes()))
}

pub fn run() {
    for (database, _) in worker::in_transaction(followers::all) {
        worker::try_transactions(|| watch(database)).unwrap_or_else(|error| error.log());
        lock::release_kept();
    }
}

fn watch(database: DatabaseOid) {
    // An earlier watcher may still be waiting for a production that does not answer.
    let found = as_superuser(|| {
        let find = || {
            let (row, follower) = (Database::by_oid(database)?, followers::of(database)?);
            let stored = follower.subscription.clone()?;
            let (_, is_enabled) = subscription::find(&stored.name)?;
            Some(Lock::watching(database)).filter(|lock| lock.try_acquire())?.keep_for_session();
            Some((Task::new(row.name, row.owner, follower), stored, is_enabled, Status::of(database)))
        };
        Ok(find())
    });
    let Some((mut task, stored, is_enabled, status)) = found else { return };
    let name = &stored.name;
    let earlier = status.findings(name).unwrap_or_default();
    let mut findings = Findings { slot: name.clone(), time: clock::now(), failure: None, ..earlier };
    let danger = look(&task, &stored, &mut findings).unwrap_or_else(|error| {
        (findings.lag_bytes, findings.retained_bytes) = (None, None);
        findings.failure = Some(Failure::now(error.to_string()));
        None
    });
    let is_stopped = findings.failure.is_some() && findings.lag_bytes.is_some();
    let should_mend = is_stopped && is_enabled && !findings.has_tried_mending;
    let is_alone = (should_mend || danger.is_some())
        && as_superuser(|| {
            let lock = Some(Lock::following(status.0)).filter(|lock| lock.try_acquire());
            Ok(lock.map(Lock::keep_for_session).is_some())
        });
    findings.has_tried_mending |= is_alone;
    status.note_findings(&findings);
    let Some(danger) = danger else {
        if is_alone {
            // Other watchers look at the slot meanwhile.
            Lock::watching(database).release_for_session();
            let outcome = format!("follower \"{}\" stays behind until its next refresh", task.name);
            refresh::mend(&task.name).unwrap_or_else(|reason| reason.explaining(outcome).report(PgLogLevel::LOG));
        }
        return;
    };

    // A subscription that a call is still making, or has just made, may have had no slot a moment ago.
    let is_same = || as_superuser(|| Ok(subscription::find(name).map(|found| found.1))) == Some(is_enabled);
    let is_certain = if is_alone { is_same() } else { findings.retained_bytes.is_some() && is_enabled };
    if !is_certain {
        return;
    }
    if subscription::is_originals(&task) {
        if is_alone {
            refresh::leave_slot_to_original(&mut task, database);
        }
        return;
    }
    // Production comes first, since ending the subscription needs a free worker. A refresh ends it by itself.
    let removed = task.production().and_then(|production| subscription::remove_from(production, &task, name));
    removed.unwrap_or_else(|error| error.report(PgLogLevel::LOG));
    let news = danger.explaining(format!("pg_clone gave up the slot of follower \"{}\"", task.name));
    status.note_failure(Some(news.to_string()));
    news.hint("The next refresh makes a fresh copy, and another slot.").report(PgLogLevel::LOG);
    if is_alone {
        subscription::end(&task, Some(database), name);
    }
}

/// Returns the reason to give the subscription up.
fn look(task: &Task, stored: &Subscription, findings: &mut Findings) -> Result<Option<Error>> {
    let (mut production, name) = (task.production()?, &stored.name);
    production.patience = Some(subscription::PATIENCE);
    let slot = Slot::read(&production, name)?;
    (findings.lag_bytes, findings.retained_bytes) = slot.as_ref().map(|slot| (slot.lag, slot.retained)).unzip();
    let Some(slot) = slot else { return Ok(Some(catch_up::slot_is_gone())) };
    let (confirmed, now) = (slot.position - slot.lag, (findings.time, slot.position));
    if confirmed >= findings.awaited.1 {
        findings.replicated_until = if slot.lag <= 0 { findings.time } else { findings.awaited.0 };
        (findings.awaited, findings.has_tried_mending) = (now, false);
    } else if task::select(&format!(
        "SELECT '' AS value FROM pg_stat_subscription WHERE subname = '{name}' AND pid IS NOT NULL"
    ))
    .is_empty()
    {
        let message = "the subscription is not running: the server's log says why, and refresh_follower mends it";
        findings.failure = Some(Failure::now(message.into()));
    }
    if production.row(&format!("SELECT {IS_SYNCHRONOUS}"))?.is(0) {
        return Ok(Some(Error::news("production's synchronous_standby_names has *, so its commits would wait for it")));
    }
    let unfit = production.query(&format!(
        "SELECT c.oid::regclass FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
         JOIN pg_class c ON c.oid = prrelid WHERE pubname = '{name}' AND NOT {HAS_IDENTITY}"
    ))?;
    let unfit = unfit.first().map(|table| {
        Error::news(format!("table {} has no index as its replica identity", listed([table.text(0)], "")))
    });
    Ok(unfit.or(slot.require_within_limit().and_then(|()| catch_up::require_same_server(stored)).err()))
}
