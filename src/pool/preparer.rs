//! The worker that keeps spare folders ready, and removes discarded ones. It runs only while there are some.
//!
//! Like the launcher it is connected to no database. No backend ever waits for it.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use pgrx::PgLogLevel;

use super::held::Held;
use super::spare::{Spare, State};
use super::{limits, prepare, state};
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::backends;
use crate::pg::process::worker::{self, Worker};
use crate::pg::server::process::ProcessId;
use crate::pg::storage::Descriptors;

pub const PREPARER: Worker = Worker { name: c"pg_clone preparer", main: c"pg_clone_preparer" };

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(1);
const AFTER_AN_ERROR: Duration = Duration::from_secs(30);
const LONGEST_IDLE: Duration = Duration::from_secs(10);

/// Whether the launcher should start one.
pub fn is_missing() -> bool {
    state::with(|pool| (pool.is_called || pool.requests().next().is_some()) && pool.running_preparer().is_none())
}

pub fn run() {
    let own = ProcessId::own();
    if state::with(|pool| *pool.preparer.insert(pool.running_preparer().unwrap_or(own)) != own) {
        return;
    }
    let _descriptors = Descriptors::reserve(2 * cowfs::pool::MAX_THREADS + 8);
    let (mut preparer, mut needed_at) = (Preparer::default(), Instant::now());
    while needed_at.elapsed() < LONGEST_IDLE {
        clock::check_for_interrupts();
        worker::reload_settings();
        let (was_called, all) = state::with(|pool| (std::mem::take(&mut pool.is_called), pool.spares()));
        preparer.last_passes.retain(|&number, _| all.iter().any(|spare| spare.number == number));
        let sources = sources(&all);
        if was_called || !all.is_empty() || !sources.is_empty() {
            needed_at = Instant::now();
        }
        if !preparer.do_one_round(&sources) && !state::with(|pool| pool.is_called) {
            clock::nap(BETWEEN_LOOKS);
        }
    }
}

/// Those that have spares, or are to have some.
fn sources(all: &[Spare]) -> BTreeSet<DatabaseOid> {
    let wanted: Vec<_> = state::with(|pool| {
        let in_demand = pool.demands.all().map(|demand| demand.origin.source);
        pool.requests().map(|request| request.0).chain(in_demand).collect()
    });
    let kept = all.iter().filter(|spare| spare.is_available()).map(|spare| spare.origin.source);
    wanted.into_iter().filter(|&source| limits::can_have_spares(source)).chain(kept).collect()
}

fn or_log<T>(outcome: Result<T>) -> Option<T> {
    outcome
        .map_err(|error| error.explaining("pg_clone could not prepare a spare folder".into()).report(PgLogLevel::LOG))
        .ok()
}

#[derive(Default)]
struct Preparer {
    /// Until when each of these sources is left alone, or each of these spares, by its number.
    rests: HashMap<(DatabaseOid, Option<u64>), Instant>,
    /// How long the last pass over a source in use took, by the spare's number.
    last_passes: HashMap<u64, Duration>,
}

impl Preparer {
    /// Works on one folder of each source, so that none keeps the others waiting, and removes one. False if all is done.
    fn do_one_round(&mut self, sources: &BTreeSet<DatabaseOid>) -> bool {
        self.rests.retain(|_, until| Instant::now() < *until);
        let mut has_worked = false;
        for &source in sources {
            if self.rests.contains_key(&(source, None)) {
                continue;
            }
            match or_log(self.work_for(source)) {
                Some(has_worked_here) => has_worked |= has_worked_here,
                None => _ = self.rests.insert((source, None), Instant::now() + AFTER_AN_ERROR),
            }
        }
        let spent = Held::take(|pool| pool.spares().into_iter().filter(Spare::is_spent).collect());
        has_worked | spent.and_then(|held| or_log(held.remove())).is_some()
    }

    /// Refreshes one of the source's spares, or adds one. False if neither is due.
    fn work_for(&mut self, source: DatabaseOid) -> Result<bool> {
        let (mut own, requested) = state::with(|pool| (pool.spares(), pool.requested(source)));
        own.retain(|spare| spare.counts_for(source));
        let (is_idle, began) = (backends::in_database(source).next().is_none(), Instant::now());
        let is_due = |&(place, spare): &(usize, &Spare)| {
            (spare.state == State::Used || place < requested || is_idle && !limits::waits_for_a_relative(spare))
                && spare.is_available()
                && !spare.is_current()
                && !self.rests.contains_key(&(source, Some(spare.number)))
        };
        // The worst comes first, since a dropped clone's data should not stay on disk.
        let worst = own.iter().enumerate().rfind(is_due).map(|(_, spare)| spare);
        if let Some(spare) = worst.filter(|spare| spare.state == State::Used || own.len() >= requested) {
            if prepare::refresh(spare)? == Some(State::Behind) {
                // The passes over a source in use take about a quarter of the time. One long pass counts for nothing, since
                // the folder has shared its blocks again, and is far behind after that.
                let took =
                    began.elapsed().min(self.last_passes.insert(spare.number, began.elapsed()).unwrap_or_default());
                let rest = if is_idle && requested > 0 {
                    Duration::from_millis(20)
                } else {
                    AFTER_A_REFUSAL.max(took * 3 * requested.max(1) as u32)
                };
                self.rests.insert((source, Some(spare.number)), Instant::now() + rest);
            }
            return Ok(true);
        }
        if own.len() >= requested && !(is_idle && state::with(|pool| limits::has_demand_for_more(pool, source))) {
            return Ok(false);
        }
        let is_added = prepare::add(source)?;
        if !is_added {
            self.rests.insert((source, None), Instant::now() + AFTER_A_REFUSAL);
        }
        Ok(is_added)
    }
}
