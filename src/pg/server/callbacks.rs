//! Tells pg_clone when a transaction commits or aborts.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys::{self, SubXactEvent, XactEvent};

use super::{backups, failover, gate, shared};
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::guard::{self, guard};
use crate::pg::process::autovacuum;
use crate::pg::process::transaction::Subtransaction;

/// A listener can fail the transaction at the first two events. At the others it must not wait for any process, and its
/// errors become warnings.
#[derive(Clone, Copy)]
pub enum Event {
    AboutToCommit,
    AboutToPrepare,
    Committed(Ended),
    /// This subtransaction and all later ones are undone. 0 is the whole transaction.
    Aborted(Subtransaction, Ended),
}

/// Proves that a transaction's outcome is decided, and that PostgreSQL is running its callbacks.
#[derive(Clone, Copy)]
pub struct Ended(());

static LISTENER: OnceLock<fn(Event) -> Result<()>> = OnceLock::new();
static IS_LISTENING: AtomicBool = AtomicBool::new(false);

pub fn register(listener: fn(Event) -> Result<()>) {
    LISTENER.get_or_init(|| listener);
    // SAFETY: the library is never unloaded.
    unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
    }
}

/// Sends this transaction's events to the listener. Other transactions do not pay for it.
pub fn listen() {
    if !IS_LISTENING.swap(true, Relaxed) {
        autovacuum::start_cancelling();
    }
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    let event = match event {
        XactEvent::XACT_EVENT_PRE_COMMIT => Event::AboutToCommit,
        XactEvent::XACT_EVENT_PRE_PREPARE => Event::AboutToPrepare,
        XactEvent::XACT_EVENT_COMMIT | XactEvent::XACT_EVENT_PREPARE => Event::Committed(Ended(())),
        XactEvent::XACT_EVENT_ABORT => Event::Aborted(0, Ended(())),
        _ => return,
    };
    // A worker passes no hook. Its first transaction is the one in which it connects.
    if matches!(event, Event::AboutToCommit) && failover::may_have_to_wait() {
        // SAFETY: this frame has nothing to drop.
        unsafe { guard(failover::wait) }
    }
    let has_ended = matches!(event, Event::Committed(_) | Event::Aborted(..));
    if has_ended && let Some(shared) = shared::get() {
        shared.connections.count_own();
    }
    if has_ended && let Some(own) = shared::get().and_then(|shared| shared.own_slot()) {
        gate::end_transaction(own);
        backups::forget_if_stopped(own);
    }
    // SAFETY: reads a variable of the process, and this frame has nothing to drop.
    unsafe {
        if matches!(event, Event::Committed(_)) && pg_sys::IsLogicalWorker() {
            guard(gate::pass_after_commit);
        }
    }
    if IS_LISTENING.load(Relaxed) {
        IS_LISTENING.store(!has_ended, Relaxed);
        // SAFETY: this frame has nothing to drop.
        unsafe { guard(|| deliver(event)) }
    }
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: Subtransaction,
    _parent: Subtransaction,
    _argument: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB && IS_LISTENING.load(Relaxed) {
        // SAFETY: this frame has nothing to drop.
        unsafe { guard(|| deliver(Event::Aborted(id, Ended(())))) }
    }
}

fn deliver(event: Event) {
    let listener = LISTENER.get().expect("registered with the callbacks");
    match event {
        Event::AboutToCommit | Event::AboutToPrepare => or_raise(|| listener(event)),
        Event::Committed(ended) | Event::Aborted(_, ended) => ended.never_raise(|| {
            gate::open();
            // The transaction goes on if only a savepoint was rolled back.
            if IS_LISTENING.load(Relaxed) {
                autovacuum::start_cancelling();
            } else {
                autovacuum::stop_cancelling();
            }
            listener(event)
        }),
    }
}

impl Ended {
    /// Turns any error into a warning. An error after the outcome is decided would be a PANIC.
    pub fn never_raise(self, work: impl FnOnce() -> Result<()>) {
        let error = match catch(work) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(cause) => {
                Error::new(Code::ERRCODE_INTERNAL_ERROR, format!("pg_clone could not finish cleaning up: {cause}"))
            }
        };
        // The client's encoding may lack one of the warning's characters.
        let _ =
            catch(|| error.hint("pg_clone_orphans lists what is left, and remove_clone_orphans() removes it.").warn());
    }
}

/// Returns the message of any error or panic. Only for callbacks of a transaction that has ended, since no abort follows
/// to clean up.
fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    // SAFETY: reads a variable of the backend.
    let held_off = unsafe { pg_sys::InterruptHoldoffCount };
    guard::catch(work).map_err(|caught| {
        // SAFETY: no lightweight lock is held when callbacks run, so any that is held now was left by the error. Raising
        // it has reset the count, which the commit or abort around us will decrement, and so does releasing a lock.
        unsafe {
            pg_sys::LWLockReleaseAll();
            pg_sys::XLogResetInsertion();
            pg_sys::InterruptHoldoffCount = held_off;
        }
        caught.message()
    })
}
