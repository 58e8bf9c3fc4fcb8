//! Reports errors that may mean that the kernel has failed to write a file back.
//!
//! A reflink and a synced extent map write their file back first, and only the first of them after a failure is told of
//! it. Later reflinks succeed, and share the blocks as they were before the lost write. The file's next `fsync` still fails.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;

use crate::{Volume, sys};

static COUNTER: Mutex<Option<&AtomicU64>> = Mutex::new(None);

/// From now on each such error adds 1 to `counter` at once, on whichever thread has met it.
pub fn count_in(counter: &'static AtomicU64) {
    *COUNTER.lock().unwrap_or_else(PoisonError::into_inner) = Some(counter);
}

/// Fails if a write to the file has been lost, and no `fsync` has been told. One that opens the file later is not told.
pub fn find(file: &File, volume: Volume) -> io::Result<()> {
    // Other errors say that the call cannot be made here.
    let is_loss = |error: &io::Error| Errno::from_io_error(error).is_some_and(means_loss);
    let outcome = match volume.name() {
        // ZFS suspends its pool sooner than lose a write.
        Some("tmpfs" | "zfs") => Ok(()),
        Some("xfs" | "btrfs" | "ext4" | "apfs") => {
            sys::finish_writeback(file).or_else(|error| if is_loss(&error) { Err(error) } else { file.sync_data() })
        }
        _ => file.sync_data(),
    };
    outcome.err().filter(is_loss).map_or(Ok(()), Err)
}

fn means_loss(errno: Errno) -> bool {
    matches!(errno, Errno::IO | Errno::NOSPC | Errno::DQUOT)
}

pub(crate) fn consider(errno: Errno) {
    if means_loss(errno) {
        COUNTER.lock().unwrap_or_else(PoisonError::into_inner).map(|counter| counter.fetch_add(1, SeqCst));
    }
}
