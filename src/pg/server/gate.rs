//! Pauses the transactions that are about to write in a database. They wait at a gate, which the cloning backend closes.
//!
//! The pause only lets a clone make progress. Safety comes from the WAL, which shows any write that slips past.
//! A paused backend watches the time itself, so no pause outlasts its limit, whatever becomes of the backend that asked
//! for it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use pgrx::pg_sys;

use super::shared::{self, Shared, Slot};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::{clock, version};
use crate::pg::process::backends::Backend;
use crate::pg::process::transaction;

/// Writers wait while this exists.
pub struct Gate {
    shared: &'static Shared,
    closed_at: Instant,
}

impl Gate {
    /// `None` unless the library is preloaded.
    pub fn close(database: DatabaseOid, at_most: Duration) -> Option<Self> {
        let shared = shared::get()?;
        let slot = shared.own_slot()?;
        slot.gate_until.store((clock::monotonic() + at_most).as_micros() as u64, SeqCst);
        if slot.gate.swap(database.0, SeqCst) == 0 {
            shared.closed_gates.fetch_add(1, SeqCst);
        }
        Some(Self { shared, closed_at: Instant::now() })
    }

    pub fn closed_for(&self) -> Duration {
        self.closed_at.elapsed()
    }

    /// Whether the backend got through before the gate closed, and so may write at any moment.
    pub fn has_admitted(&self, backend: &Backend) -> bool {
        self.shared.slots().get(backend.number).is_some_and(|slot| slot.admitted.load(SeqCst))
    }

    /// Lets the backend's current transaction through.
    pub fn wave_on(&self, backend: &Backend) {
        if self.shared.slots().get(backend.number).is_some_and(|slot| !slot.waved_on.swap(true, SeqCst)) {
            wake(self.shared);
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        open();
    }
}

/// Opens this backend's gate. An abort calls it too, since a FATAL error drops nothing.
pub fn open() {
    if let Some(shared) = shared::get()
        && shared.own_slot().is_some_and(|slot| slot.gate.swap(0, SeqCst) != 0)
    {
        shared.closed_gates.fetch_sub(1, SeqCst);
        wake(shared);
    }
}

fn wake(shared: &Shared) {
    // SAFETY: the variable was initialised with the memory.
    unsafe { pg_sys::ConditionVariableBroadcast(shared.gate_opened.get()) }
}

/// Announces a write. True if some gate is closed, and [`pass`] has to be called.
#[inline]
pub fn announce() -> bool {
    let Some(shared) = shared::get() else { return false };
    if let Some(slot) = shared.own_slot() {
        slot.admitted.store(true, SeqCst);
    }
    shared.closed_gates.load(SeqCst) != 0
}

/// Waits for the gates that are closed now. A transaction that has an ID has to finish, so it never waits.
pub fn pass() {
    // SAFETY: reads variables of the backend.
    let cannot_wait = unsafe { pg_sys::InterruptHoldoffCount > 0 || pg_sys::ParallelWorkerNumber >= 0 };
    if !cannot_wait && transaction::id().is_none() {
        wait();
    }
}

/// For a subscription's worker, which runs no hook before it writes. It waits between two transactions instead.
pub fn pass_after_commit() {
    if announce() {
        wait();
    }
}

fn wait() {
    let Some((shared, own)) = shared::get().and_then(|shared| Some((shared, shared.own_slot()?))) else { return };
    let database = DatabaseOid::current().0;
    let closed_until = || {
        let gates =
            shared.slots().iter().filter(|slot| slot.gate.load(SeqCst) == database && !std::ptr::eq(*slot, own));
        Duration::from_micros(gates.map(|slot| slot.gate_until.load(SeqCst)).max().unwrap_or(0))
    };
    let limit = closed_until();
    own.admitted.store(false, SeqCst);
    while let Some(left) = limit.min(closed_until()).checked_sub(clock::monotonic())
        && !own.waved_on.load(SeqCst)
    {
        let (milliseconds, event) = (left.as_millis().max(1), version::wait_event(c"PgClonePause"));
        // SAFETY: the variable was initialised with the memory. The first call only joins its queue, and returns at once.
        unsafe { pg_sys::ConditionVariableTimedSleep(shared.gate_opened.get(), milliseconds as _, event) };
    }
    // SAFETY: allowed whether or not the backend has joined a queue.
    unsafe { pg_sys::ConditionVariableCancelSleep() };
    own.admitted.store(true, SeqCst);
}

pub fn end_transaction(own: &Slot) {
    own.admitted.store(false, Relaxed);
    own.waved_on.store(false, Relaxed);
}
