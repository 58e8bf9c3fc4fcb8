//! The pool's shared memory: its spares, the sources that are to have some, and the preparer.

use std::cmp::Reverse;
use std::time::Duration;

use super::demand::Demands;
use super::spare::{Origin, Spare, State};
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::server::locked::Locked;
use crate::pg::server::process::ProcessId;
use crate::pg::server::settings::MOST_FOLDERS;
use crate::pg::server::shared;

pub static POOL: Locked<Pool> = Locked::new(c"pg_clone pool");

#[derive(Clone, Copy)]
pub struct Pool {
    /// Up to the first `None`. There is room for the most that both settings allow. The rest is for those to be removed.
    spares: [Option<Spare>; 2 * MOST_FOLDERS + 48],
    last_number: u64,
    /// What `keep_ready` has been asked for, up to the first `None`: each source with its number of folders.
    requests: [Option<(DatabaseOid, usize)>; MOST_FOLDERS],
    pub(super) demands: Demands,
    pub(super) preparer: Option<ProcessId>,
    /// Set when there may be work for a preparer.
    pub(super) is_called: bool,
    pub(super) under_way: Option<UnderWay>,
}

/// The preparer's pass over a source in use. The times are the monotonic clock's.
#[derive(Clone, Copy)]
pub(super) struct UnderWay {
    pub source: DatabaseOid,
    pub began: Duration,
    pub ticked: Duration,
    pub waiter: Option<ProcessId>,
}

impl Default for Pool {
    fn default() -> Self {
        let (spares, requests, demands) = ([None; _], [None; _], Demands::NONE);
        Self { spares, last_number: 0, requests, demands, preparer: None, is_called: false, under_way: None }
    }
}

/// Runs `work` under the lock. Without preloading there is no pool, and the result is empty.
pub(super) fn with<R: Default>(work: impl FnOnce(&mut Pool) -> R) -> R {
    POOL.with(work).unwrap_or_default()
}

/// The most useful first.
pub fn spares() -> Vec<Spare> {
    with(Pool::spares)
}

/// The source of the last clone in this origin's family, while several of its databases are being cloned.
pub(super) fn last_branched(origin: Origin) -> Option<DatabaseOid> {
    with(|pool| pool.demands.last_branched(origin))
}

/// Wakes the preparer, or has the launcher start one.
pub(super) fn call_preparer() {
    let running = with(|pool| {
        pool.is_called = true;
        pool.running_preparer()
    });
    match running {
        Some(preparer) => preparer.wake(),
        None => _ = shared::get().map(|shared| shared.launcher.wake()),
    }
}

impl Pool {
    /// The most useful first. One whose holder has ended can be in any state, and is discarded.
    pub(super) fn spares(&mut self) -> Vec<Spare> {
        for spare in self.entries().filter(|spare| spare.holder.is_some_and(|holder| !holder.is_running())) {
            (spare.state, spare.holder) = (State::Discarded, None);
        }
        let mut all: Vec<_> = self.entries().map(|spare| *spare).collect();
        all.sort_by_key(|spare| Reverse((spare.is_available(), spare.state, spare.refreshed_at, spare.number)));
        all
    }

    fn entries(&mut self) -> impl Iterator<Item = &mut Spare> {
        self.spares.iter_mut().map_while(Option::as_mut)
    }

    /// Lists a spare that the caller holds, and has yet to give a folder. `None` if the table is full.
    pub(super) fn add(&mut self, origin: Origin, state: State) -> Option<Spare> {
        self.last_number += 1;
        let (number, holder, since) = (self.last_number, Some(ProcessId::own()), clock::now());
        let free = self.spares.iter_mut().find(|entry| entry.is_none())?;
        *free = Some(Spare { number, origin, state, holder, since, refreshed_at: None, whole: None });
        *free
    }

    /// Replaces the entry of the same number.
    pub(super) fn update(&mut self, spare: Spare) {
        self.entries().filter(|entry| entry.number == spare.number).for_each(|entry| *entry = spare);
    }

    pub(super) fn remove(&mut self, number: u64) {
        let count = self.entries().count();
        let place = self.entries().position(|spare| spare.number == number);
        if let Some(place) = place {
            self.spares.swap(place, count - 1);
            self.spares[count - 1] = None;
        }
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = (DatabaseOid, usize)> {
        self.requests.iter().map_while(|&request| request)
    }

    pub(super) fn requested(&self, source: DatabaseOid) -> usize {
        self.requests().find(|request| request.0 == source).map_or(0, |request| request.1)
    }

    pub(super) fn set_requests(&mut self, requests: &[(DatabaseOid, usize)]) {
        self.requests.iter_mut().enumerate().for_each(|(place, request)| *request = requests.get(place).copied());
    }

    pub(super) fn running_preparer(&self) -> Option<ProcessId> {
        self.preparer.filter(|preparer| preparer.is_running())
    }
}
