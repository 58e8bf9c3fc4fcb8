//! Reports errors that may mean that the kernel has failed to write a file back.
//!
//! A reflink and a synced extent map write their file back first, and only the first of them after a failure is told of
//! it. Later reflinks succeed, and share the blocks as they were before the lost write. The file's next `fsync` still fails.

use std::sync::OnceLock;

use rustix::io::Errno;

static OBSERVER: OnceLock<fn()> = OnceLock::new();

/// `observer` runs at once, on whichever thread has met the error.
pub fn on_suspicion(observer: fn()) {
    OBSERVER.get_or_init(|| observer);
}

pub(crate) fn consider(errno: Errno) {
    if let (Errno::IO | Errno::NOSPC | Errno::DQUOT, Some(observer)) = (errno, OBSERVER.get()) {
        observer();
    }
}
