//! How the caller's transaction sees the current database, where a job there would see it otherwise.

use pgrx::pg_sys;

use crate::pg::base::scoped;
use crate::pg::process::transaction;

/// Whether the running statement sees something that its transaction has written.
pub fn sees_own_writes() -> bool {
    // SAFETY: a running statement has a snapshot.
    transaction::id().is_some() && unsafe { (*pg_sys::GetActiveSnapshot()).curcid } > 0
}

/// Whether a query of the caller's could find other rows than a new session would.
pub fn is_private() -> bool {
    sees_own_writes() || keeps_snapshot()
}

/// Whether all of the transaction's statements have its first snapshot.
pub fn keeps_snapshot() -> bool {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// A snapshot of the caller's transaction. It must not outlive the statement.
pub struct View(pg_sys::Snapshot);

impl View {
    /// The one that a new query would get.
    pub fn take() -> Self {
        // SAFETY: we are in a transaction. Registering copies the snapshot.
        Self(unsafe { pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()) })
    }

    /// Runs `work` with this as the active snapshot, and with the settings by which all sides print alike. If `work`
    /// replaces the active snapshot, that replaces this one.
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the snapshot is registered. After an error the abort pops it.
        unsafe {
            pg_sys::PushActiveSnapshot(self.0);
            let result = scoped::with(&scoped::CANONICAL, work);
            *self = Self(pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot()));
            pg_sys::PopActiveSnapshot();
            result
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // After an error the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: this value has registered it once.
            unsafe { pg_sys::UnregisterSnapshot(self.0) }
        }
    }
}
