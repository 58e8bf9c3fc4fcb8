//! The caller's transaction.

use std::ffi::CStr;

use pgrx::pg_sys;

use crate::pg::base::text::Text;

/// Counts up within a transaction.
pub type Subtransaction = u32;

pub fn id() -> Option<u32> {
    // SAFETY: reads a variable of the backend.
    Some(unsafe { pg_sys::GetTopTransactionIdIfAny() }.into_inner()).filter(|&id| id != 0)
}

pub fn subtransaction() -> Subtransaction {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// A number that grows with every statement of this transaction that has written or locked a row.
pub fn writing_commands() -> u32 {
    see_own_changes();
    command()
}

/// Makes what the running command has written visible to the scans that follow.
pub fn see_own_changes() {
    // SAFETY: our functions never run in parallel mode, where this is not allowed.
    unsafe { pg_sys::CommandCounterIncrement() }
}

/// The same number, without counting a command that is still running.
pub fn command() -> u32 {
    // SAFETY: reads a variable of the backend.
    unsafe { pg_sys::GetCurrentCommandId(false) }
}

/// Raises PostgreSQL's own errors on a standby, and in a read-only transaction.
pub fn require_writable(function: &CStr) {
    // SAFETY: each only raises an error.
    unsafe {
        pg_sys::PreventCommandDuringRecovery(function.as_ptr());
        pg_sys::PreventCommandIfReadOnly(function.as_ptr());
        pg_sys::PreventCommandIfParallelMode(function.as_ptr());
    }
}

/// Raises PostgreSQL's own error in a transaction block or a subtransaction.
pub fn require_no_block(function: &CStr) {
    // SAFETY: only raises an error, or has the transaction commit with its statement.
    unsafe { pg_sys::PreventInTransactionBlock(true, function.as_ptr()) }
}

/// Whether the statement is outside any transaction block, and nothing has been written yet.
pub fn is_alone() -> bool {
    // SAFETY: reads the state of the transaction.
    id().is_none() && !unsafe { pg_sys::IsInTransactionBlock(true) }
}

/// For a worker, whose later commits then wait for nothing either.
pub fn commit_asynchronously() {
    super::worker::set(&Text::new("synchronous_commit"), &Text::new("off"));
}

/// Makes the commit wait for the disk whatever `synchronous_commit` says, since files depend on its outcome.
pub fn commit_synchronously() {
    // SAFETY: sets a flag.
    unsafe { pg_sys::ForceSyncCommit() }
}

/// The ID that the next transaction gets.
pub fn next_id() -> u32 {
    // SAFETY: reads shared memory under its lock.
    unsafe { pg_sys::ReadNextFullTransactionId() }.value as u32
}

/// IDs go round, and those that are in use lie within half of the circle.
pub fn precedes(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}

/// For an ID that is, or has just been, in progress.
pub fn has_committed(id: u32) -> bool {
    // SAFETY: raises an error if the status is gone.
    unsafe { pg_sys::TransactionIdDidCommit(id.into()) }
}

pub fn is_in_progress(id: u32) -> bool {
    // SAFETY: any ID before the next one is allowed.
    unsafe { pg_sys::TransactionIdIsInProgress(id.into()) }
}

/// The transaction that a subtransaction is part of, or else `id`. It must not be older than the caller's snapshot.
pub fn top_of(id: u32) -> u32 {
    // SAFETY: the caller's snapshot keeps pg_subtrans from being truncated.
    unsafe { pg_sys::SubTransGetTopmostTransaction(id.into()) }.into_inner()
}
