//! The worker that keeps spare folders ready, and removes discarded ones. It runs only while there are some.
//!
//! Like the launcher it is connected to no database. No backend ever waits for it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cowfs::pool;
use pgrx::PgLogLevel;

use super::prepare;
use crate::folders::recycling;
use crate::folders::spares::{self, Spare, State};
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::backends;
use crate::pg::process::worker::{self, Worker};
use crate::pg::server::settings;
use crate::pg::server::shared::{self, Shared};
use crate::pg::storage::Descriptors;

pub const PREPARER: Worker = Worker { name: c"pg_clone preparer", main: c"pg_clone_preparer" };

/// One to take while the other is recycled.
const FOLDERS_ON_DEMAND: usize = 2;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(1);
const AFTER_AN_ERROR: Duration = Duration::from_secs(30);
const LONGEST_IDLE: Duration = Duration::from_secs(10);

pub fn run() {
    let shared = shared::get().expect("only the launcher starts the preparer");
    if !shared.ready.preparer.begin() {
        return;
    }
    let _descriptors = Descriptors::reserve(2 * pool::MAX_THREADS + 8);
    let mut preparer = Preparer { shared, rests: HashMap::new() };
    // Only an earlier preparer can have left these.
    or_log(
        spares::all()
            .and_then(|all| all.into_iter().filter(|spare| spare.state == State::Busy).try_for_each(Spare::remove)),
    );
    let mut needed_at = Instant::now();
    while needed_at.elapsed() < LONGEST_IDLE {
        clock::check_for_interrupts();
        worker::reload_settings();
        let was_called = shared.ready.is_wanted.swap(false, SeqCst);
        let all = or_log(spares::all()).unwrap_or_default();
        let sources = preparer.sources(&all);
        if was_called || !all.is_empty() || !sources.is_empty() {
            needed_at = Instant::now();
        }
        if !preparer.do_one_round(&sources, &all) && !shared.ready.is_wanted.load(SeqCst) {
            clock::nap(BETWEEN_LOOKS);
        }
    }
}

fn or_log<T>(outcome: Result<T>) -> Option<T> {
    outcome
        .map_err(|error| error.explaining("pg_clone could not prepare a spare folder".into()).report(PgLogLevel::LOG))
        .ok()
}

struct Preparer {
    shared: &'static Shared,
    /// Until when each of these sources is left alone, or each of these spares, by its `since`.
    rests: HashMap<(DatabaseOid, Option<i64>), Instant>,
}

impl Preparer {
    /// Those that have spares, or are to have some.
    fn sources(&self, all: &[Spare]) -> Vec<DatabaseOid> {
        let wanted = self.shared.ready.requests().map(|request| request.0).chain(self.shared.ready.in_demand());
        let kept = all.iter().filter(|spare| spare.is_available()).map(|spare| spare.source);
        let mut sources: Vec<_> = wanted.filter(|&source| recycling::exists(source)).chain(kept).collect();
        sources.sort();
        sources.dedup();
        sources
    }

    /// Works on one folder of each source, so that none keeps the others waiting, and removes one. False if all is done.
    fn do_one_round(&mut self, sources: &[DatabaseOid], all: &[Spare]) -> bool {
        self.rests.retain(|_, until| Instant::now() < *until);
        let mut has_worked = false;
        for &source in sources {
            if self.rests.contains_key(&(source, None)) {
                continue;
            }
            match or_log(self.tend(source)) {
                Some(has_tended) => has_worked |= has_tended,
                None => _ = self.rests.insert((source, None), Instant::now() + AFTER_AN_ERROR),
            }
        }
        let discarded = all.iter().find(|spare| spare.state == State::Discarded && spare.path().exists());
        has_worked | discarded.and_then(|spare| or_log(spare.remove())).is_some()
    }

    fn tend(&mut self, source: DatabaseOid) -> Result<bool> {
        let (shared, all, began) = (self.shared, spares::all()?, Instant::now());
        let (requested, pool) = (shared.ready.requested(source), recycling::pool_of(source, &all).collect::<Vec<_>>());
        let is_idle = backends::in_database(source).next().is_none();
        let is_due = |&(place, spare): &(usize, &Spare)| {
            let is_wanted = spare.state == State::Used || is_idle || place < requested;
            is_wanted
                && spare.is_available()
                && !spare.is_current(shared)
                && !self.rests.contains_key(&(source, Some(spare.since)))
                // It has yet to arrive, or a crash has left only its index file.
                && spare.path().exists()
        };
        // The worst comes first, since a dropped clone's data should not stay on disk.
        if let Some((_, &spare)) = pool
            .iter()
            .enumerate()
            .rev()
            .find(is_due)
            .filter(|(_, spare)| spare.state == State::Used || pool.len() >= requested)
        {
            prepare::refresh(shared, spare)?;
            let is_behind = spares::all()?.contains(&Spare { state: State::Behind, ..spare });
            // The passes over a source in use take at most a quarter of the time.
            let rest = if is_idle && requested > 0 {
                Duration::from_millis(20)
            } else {
                AFTER_A_REFUSAL.max(began.elapsed() * 3 * requested.max(1) as u32)
            };
            if is_behind {
                self.rests.insert((source, Some(spare.since)), Instant::now() + rest);
            }
            return Ok(true);
        }
        // The last place is left for a dropped clone, whose folder is cheaper to reuse than a new one is to make.
        let is_in_demand = shared.ready.in_demand().any(|wanted| wanted == source)
            && pool.len() < FOLDERS_ON_DEMAND
            && recycling::unasked(shared, &all).len() + 1 < settings::max_spare_folders();
        if pool.len() >= requested && !(is_in_demand && is_idle) {
            return Ok(false);
        }
        let is_added = prepare::add(shared, source)?;
        if !is_added {
            self.rests.insert((source, None), Instant::now() + AFTER_A_REFUSAL);
        }
        Ok(is_added)
    }
}
