//! Calls take turns at the server's background workers.
//!
//! A call needs up to two workers at once. If it took them one by one, many calls could each hold one and wait for another.
//! So a call draws a ticket, and begins only when there are two workers for it and for each call with an earlier ticket.
//!
//! A ticket is a lock, so it needs no preloading and ends with its holder. Nobody waits for that lock: calls only look at
//! who holds which. A call's jobs hold its ticket too, which shows that it has begun, and which processes wait for each other.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::process::backends;
use crate::pg::process::lock::{self, Lock};

/// For a call without a `wait`, while others than pg_clone's calls have the workers.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(5);

pub(super) const BETWEEN_DEADLOCK_CHECKS: Duration = Duration::from_secs(1);

/// A background worker of pg_clone's is the first of its two workers, and so must not wait behind those who have none. Its
/// ticket is its pid. Those of calls begin here.
const FIRST_OF_CALLS: u64 = 1 << 32;

thread_local! {
    static OWN: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) };
}

/// The right to two workers. It must not outlive the statement that has taken it.
pub struct Turn {
    pub(super) ticket: u64,
}

impl Turn {
    /// Shares the turn that this process has, or waits for one. It gives up once no earlier call has ended for as long as
    /// `wait`. Without one, it waits for as long as an earlier call is at work.
    pub fn take(wait: Option<Duration>) -> Result<Rc<Self>> {
        if let Some(own) = OWN.with_borrow(Weak::upgrade) {
            return Ok(own);
        }
        let turn = Self::draw();
        if turn.ticket >= FIRST_OF_CALLS {
            turn.wait(wait)?;
        }
        Ok(turn.into_own())
    }

    /// Makes a job part of its caller's turn, until the process ends.
    pub(super) fn join(ticket: u64) {
        Lock::ticket(ticket).keep_for_session();
        std::mem::forget(Self { ticket }.into_own());
    }

    fn into_own(self) -> Rc<Self> {
        let own = Rc::new(self);
        OWN.set(Rc::downgrade(&own));
        own
    }

    fn draw() -> Self {
        Lock::next_ticket().acquire();
        let is_worker =
            backends::worker_type(backends::own_pid()).is_some_and(|it| it.as_bytes().starts_with(b"pg_clone "));
        let ticket =
            if is_worker { backends::own_pid() as u64 } else { FIRST_OF_CALLS + clock::monotonic().as_nanos() as u64 };
        Lock::ticket(ticket).acquire();
        Lock::next_ticket().release();
        Self { ticket }
    }

    fn wait(&self, wait: Option<Duration>) -> Result<()> {
        let (mut moved, mut checked, mut at_work) = (Instant::now(), Instant::now(), Vec::new());
        loop {
            let calls = calls();
            let ahead = || calls.range(..self.ticket);
            let needed = 2 + ahead().map(|(&ticket, _)| if ticket < FIRST_OF_CALLS { 1 } else { 2 }).sum::<usize>();
            let lacking = needed.saturating_sub(backends::workers_for_jobs());
            if lacking == 0 {
                return Ok(());
            }
            // A call that gives up makes no room, so only those that have begun count.
            if at_work.iter().any(|ticket| !calls.contains_key(ticket)) {
                moved = Instant::now();
            }
            at_work.retain(|ticket| calls.contains_key(ticket));
            let begun = ahead().filter(|(ticket, pids)| pids.len() > 1 && !at_work.contains(*ticket));
            at_work.extend(begun.map(|(&ticket, _)| ticket).collect::<Vec<_>>());
            let limit = wait.unwrap_or(if at_work.is_empty() { WAIT_FOR_OTHERS } else { Duration::MAX });
            let Some(left) = limit.checked_sub(moved.elapsed()) else { return Err(no_worker(ahead().count())) };
            if checked.elapsed() >= BETWEEN_DEADLOCK_CHECKS {
                self.require_not_awaited(&calls, ahead().flat_map(|(_, pids)| pids))?;
                checked = Instant::now();
            }
            // Those at the head look most often.
            let nap = (Duration::from_millis(3) * lacking as u32).max(moved.elapsed() / 16);
            clock::nap(nap.min(Duration::from_millis(250)).min(left));
        }
    }

    /// PostgreSQL's deadlock detector does not know that a call and its jobs wait for each other.
    pub(super) fn require_no_deadlock(&self) -> Result<()> {
        let calls = calls();
        self.require_not_awaited(&calls, calls.get(&self.ticket).into_iter().flatten())
    }

    /// Refuses to wait for these processes if one of them waits for a lock of this call, by way of any others.
    fn require_not_awaited<'a>(&self, calls: &Calls, awaited: impl Iterator<Item = &'a i32>) -> Result<()> {
        let waiting: Vec<_> = backends::all().filter(|backend| backend.waits_for_lock).collect();
        let (mut next, mut seen) = (Vec::from_iter(awaited.copied()), BTreeSet::new());
        while let Some(pid) = next.pop() {
            let blockers = waiting.iter().filter(|backend| backend.pid == pid).flat_map(|backend| backend.blocked_by());
            for blocker in blockers.filter(|&blocker| seen.insert(blocker)) {
                match calls.iter().find(|(_, pids)| pids.contains(&blocker)) {
                    Some((&ticket, _)) if ticket == self.ticket => {
                        return Err(Error::new(Code::ERRCODE_T_R_DEADLOCK_DETECTED, "deadlock detected")
                            .detail("pg_clone's background worker waits for a lock that this session holds.")
                            .hint("Commit or roll back first."));
                    }
                    Some((_, pids)) => next.extend(pids),
                    None => next.push(blocker),
                }
            }
        }
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // After an error the abort releases the lock.
        if !std::thread::panicking() {
            Lock::ticket(self.ticket).release();
        }
    }
}

/// The processes of each ticket.
type Calls = BTreeMap<u64, Vec<i32>>;

fn calls() -> Calls {
    let mut calls = Calls::new();
    lock::tickets().into_iter().for_each(|(ticket, pid)| calls.entry(ticket).or_default().push(pid));
    calls
}

pub(super) fn no_worker(calls_ahead: usize) -> Error {
    Error::new(Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "no background worker is free for pg_clone")
        .detail(format!("This call needs two of max_worker_processes. Calls ahead of it: {calls_ahead}."))
        .hint("Try again, pass a longer wait, or raise max_worker_processes.")
}
