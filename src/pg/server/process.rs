//! Names a process in shared memory, so that others can wake it, and see that it has ended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use pgrx::pg_sys;

use crate::pg::process::backends;

/// Its place in PostgreSQL's array of processes in the high half, and its pid in the low. 0 is no process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcessId(u64);

impl ProcessId {
    pub fn own() -> Self {
        Self((backends::own_number().expect("the process has an entry") as u64) << 32 | backends::own_pid() as u64)
    }

    pub fn is_running(self) -> bool {
        // SAFETY: the entry lies in shared memory. A process gives up its latch when it ends.
        self.0 != 0 && unsafe { (&raw const (*self.entry()).procLatch.owner_pid).read_volatile() } == self.0 as i32
    }

    /// If it has ended, this wakes another process for nothing, which every process allows for.
    pub fn wake(self) {
        // SAFETY: the latch lies in shared memory.
        unsafe { pg_sys::SetLatch(&raw mut (*self.entry()).procLatch) }
    }

    /// Wakes whichever process has this place in the array.
    pub(super) fn wake_at(number: usize) {
        Self((number as u64) << 32).wake();
    }

    fn entry(self) -> *mut pg_sys::PGPROC {
        // SAFETY: the number is that of an entry in the array.
        unsafe { (*pg_sys::ProcGlobal).allProcs.add((self.0 >> 32) as usize) }
    }
}

/// A background worker of which only one runs at a time. All zeros is a valid start.
#[repr(C)]
pub struct Process(AtomicU64);

impl Process {
    /// Makes the caller this process. False if another one is.
    pub fn begin(&self) -> bool {
        let (earlier, own) = (self.id(), ProcessId::own());
        (earlier == own || !earlier.is_running()) && self.0.compare_exchange(earlier.0, own.0, SeqCst, SeqCst).is_ok()
    }

    pub fn is_running(&self) -> bool {
        self.id().is_running()
    }

    pub fn wake(&self) {
        self.id().wake();
    }

    fn id(&self) -> ProcessId {
        ProcessId(self.0.load(SeqCst))
    }
}
