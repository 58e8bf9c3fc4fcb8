//! Misbehaviour that no file system at hand shows on demand. Without the `fault-points` feature there is none.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileFault {
    /// Every relation file whose name ends in 7 cannot be reflinked.
    Refuse = 1,
    /// Those files are reported as reflinked, and left short.
    Short,
    /// Every file takes 50 ms.
    Slow,
}

static ARMED: AtomicU8 = AtomicU8::new(0);

pub fn arm(fault: Option<FileFault>) {
    ARMED.store(fault.map_or(0, |fault| fault as u8), Relaxed);
}

pub(crate) fn strikes(fault: FileFault, name: &std::ffi::CStr) -> bool {
    cfg!(feature = "fault-points")
        && ARMED.load(Relaxed) == fault as u8
        && (fault == FileFault::Slow || name.to_bytes().ends_with(b"7"))
}
