//! Keeps autovacuum's workers from piling up behind a transaction that has cloned or dropped a database.
//!
//! Such a transaction holds locks until it ends: on the source's oldest transaction ID, which a worker needs at its last
//! step, and on a dropped database, which a worker needs to connect. A worker waits for these without limit, and the
//! launcher starts another until all are waiting. So a timer cancels them. It runs while the session is idle too.

use std::ffi::c_int;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, LockTagType};

use crate::pg::base::sys::{RegisterTimeout, TimeoutId, disable_timeout, enable_timeout_every};

const INTERVAL_MS: c_int = 1000;

static TIMER: OnceLock<TimeoutId::Type> = OnceLock::new();

/// PostgreSQL stops every timer at an error, so this has to be repeated if the transaction survives one.
pub fn start_cancelling() {
    // SAFETY: the handler is safe to run in a signal, and the timer is this process's own.
    unsafe {
        let timer = *TIMER.get_or_init(|| RegisterTimeout(TimeoutId::USER_TIMEOUT, Some(cancel_waiting_workers)));
        enable_timeout_every(timer, pg_sys::GetCurrentTimestamp() + i64::from(INTERVAL_MS) * 1000, INTERVAL_MS);
    }
}

pub fn stop_cancelling() {
    if let Some(&timer) = TIMER.get() {
        // SAFETY: the timer has been registered. It need not be running.
        unsafe { disable_timeout(timer, false) }
    }
}

/// Runs in a signal, so it only reads shared memory and sends signals. It cannot tell who holds the lock, but a worker
/// that waits for either kind has no work in hand to lose.
extern "C-unwind" fn cancel_waiting_workers() {
    // SAFETY: the entries and the locks that they point to lie in shared memory that is never unmapped. A stale pointer
    // gives the tag of another lock, and at worst cancels a worker that PostgreSQL starts again.
    unsafe {
        let processes = pg_sys::ProcGlobal;
        for number in 0..(*processes).allProcCount as usize {
            let entry = (*processes).allProcs.add(number);
            let (pid, lock) =
                ((&raw const (*entry).pid).read_volatile(), (&raw const (*entry).waitLock).read_volatile());
            let status = u32::from((&raw const (*entry).statusFlags).read_volatile());
            if pid <= 0 || lock.is_null() || status & pg_sys::PROC_IS_AUTOVACUUM == 0 {
                continue;
            }
            let tag = (&raw const (*lock).tag).read_volatile();
            let is_ours = match u32::from(tag.locktag_type) {
                LockTagType::LOCKTAG_DATABASE_FROZEN_IDS => true,
                LockTagType::LOCKTAG_OBJECT => tag.locktag_field2 == pg_sys::DatabaseRelationId.to_u32(),
                _ => false,
            };
            if is_ours {
                libc::kill(pid, libc::SIGINT);
            }
        }
    }
}
