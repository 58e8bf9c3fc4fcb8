//! Memory for work that repeats many times within one statement.

use pgrx::pg_sys::{self, MemoryContext};

/// It must not outlive the memory context in which it was made.
pub struct Scratch(MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        // SAFETY: the name lasts as long as the process.
        Self(unsafe {
            let name = c"pg_clone scratch".as_ptr();
            pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, name, 0, 32 << 10, 1 << 20)
        })
    }

    /// Runs `work`, and frees what it has allocated through PostgreSQL.
    ///
    /// # Safety
    /// None of that may be used afterwards.
    pub unsafe fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the caller's promise. After an error, whoever handles it sets the current context.
        unsafe {
            let before = (&raw mut pg_sys::CurrentMemoryContext).replace(self.0);
            let result = work();
            pg_sys::CurrentMemoryContext = before;
            if !(*self.0).isReset {
                pg_sys::MemoryContextReset(self.0);
            }
            result
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // After an error it may be the current context, and goes with its parent.
        if !std::thread::panicking() {
            // SAFETY: nothing points into the context outside `run`.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}
