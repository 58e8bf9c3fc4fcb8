//! Lets a crowd of callers begin their clones a few at a time, in the order in which they came.
//!
//! Clones that all run at once all end late, and none finds the folder that an earlier one's drop would have left.
//!
//! Nothing's safety rests on the queue. A caller takes a ticket, and goes on once few earlier tickets count. A ticket
//! counts only for a second after its holder has last waited. So a long clone, or one that waits for a caller behind it,
//! holds nobody up for longer, and a backend that ends need not give its ticket back. A heavyweight lock would not do,
//! since each waiter's check for a deadlock would go through all of the others.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::process::ProcessId;
use super::shared::{self, Shared, Slot};
use crate::pg::base::clock;
use crate::pg::process::transaction;

const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A clone waits for the disk more than it computes.
const TURNS_PER_CORE: usize = 4;

/// The caller's turn, which ends when this is dropped.
pub struct Turn {
    shared: &'static Shared,
    own: &'static Slot,
}

impl Turn {
    /// Calls `tick` while it waits. `None` unless the library is preloaded.
    ///
    /// A transaction that has an ID does not queue, since others can be waiting for it to end.
    pub fn wait(mut tick: impl FnMut()) -> Option<Self> {
        let shared = shared::get().filter(|_| transaction::id().is_none())?;
        let turn = Self { shared, own: shared.own_slot()? };
        let ticket = shared.last_ticket.fetch_add(1, SeqCst) + 1;
        turn.own.ticket.store(ticket, SeqCst);
        loop {
            // A turn that runs out wakes nobody, so those near the front look often.
            let rounds_ahead = tickets(shared).filter(|&(other, _)| other < ticket).count() / turns();
            let nap = LONGEST_TURN / 10 * rounds_ahead.min(20) as u32;
            turn.own.ticket_until.store((clock::monotonic() + nap + LONGEST_TURN).as_micros() as u64, SeqCst);
            if rounds_ahead == 0 {
                return Some(turn);
            }
            tick();
            clock::nap(nap);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.own.ticket_until.store(0, SeqCst);
        let mut queue: Vec<_> = tickets(self.shared).collect();
        queue.sort_unstable();
        queue.iter().take(turns()).for_each(|&(_, number)| ProcessId::wake_at(number));
    }
}

pub fn last_ticket() -> u64 {
    shared::get().map_or(0, |shared| shared.last_ticket.load(SeqCst))
}

/// Whether a clone with this ticket or an earlier one has yet to end. One whose turn has run out counts for `overtime` longer.
pub fn is_any_under_way(last: u64, overtime: Duration) -> bool {
    let since = clock::monotonic().saturating_sub(overtime);
    shared::get().is_some_and(|shared| tickets_at(shared, since).any(|(ticket, _)| ticket <= last))
}

fn turns() -> usize {
    TURNS_PER_CORE * cowfs::pool::cores()
}

/// Those that count, each with its holder's number.
fn tickets(shared: &Shared) -> impl Iterator<Item = (u64, usize)> {
    tickets_at(shared, clock::monotonic())
}

fn tickets_at(shared: &Shared, time: Duration) -> impl Iterator<Item = (u64, usize)> {
    let now = time.as_micros() as u64;
    let counting = shared.slots().iter().enumerate().filter(move |(_, slot)| slot.ticket_until.load(SeqCst) > now);
    counting.map(|(number, slot)| (slot.ticket.load(SeqCst), number))
}
