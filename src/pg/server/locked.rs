//! A value in shared memory, under a lightweight lock.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::{PGRXSharedMemory, PgLwLock, PgSharedMemoryInitialization};

/// It has its default value whenever the server starts, or recovers from a crash.
pub struct Locked<T> {
    lock: PgLwLock<Plain<T>>,
    exists: AtomicBool,
}

struct Plain<T>(T);

// SAFETY: a type that is `Copy` owns no memory of the process that made the value.
unsafe impl<T: Copy> PGRXSharedMemory for Plain<T> {}

impl<T: Copy> Locked<T> {
    /// The name shows in `pg_shmem_allocations`, and as the lock's wait event.
    pub const fn new(name: &'static CStr) -> Self {
        // SAFETY: each value that `shared::install` takes has a name of its own.
        Self { lock: unsafe { PgLwLock::new(name) }, exists: AtomicBool::new(false) }
    }

    /// `None` unless the library is preloaded. Nothing can interrupt `work`, or a process that waits for it. So it must
    /// be brief, must not raise an error, and must not take this lock again.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.exists.load(Relaxed).then(|| {
            let value = &mut self.lock.exclusive().0;
            #[cfg(all(feature = "fault-points", target_arch = "x86_64"))]
            show_to_valgrind(value);
            work(value)
        })
    }
}

/// Valgrind does not see other processes' writes, and would take what was the inside of a `None` here for uninitialised.
#[cfg(all(feature = "fault-points", target_arch = "x86_64"))]
fn show_to_valgrind<T>(value: &mut T) {
    const MAKE_MEM_DEFINED: usize = 0x4d43_0002;
    let request = [MAKE_MEM_DEFINED, std::ptr::from_mut(value).addr(), size_of::<T>(), 0, 0, 0];
    // SAFETY: valgrind takes these instructions for a request. On a processor they change only the flags.
    unsafe {
        std::arch::asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request.as_ptr(), inout("rdx") 0usize => _, options(nostack));
    }
}

/// What the hooks for shared memory do with a [`Locked`] of any type.
pub trait Area: Sync {
    /// # Safety
    /// Only for `shmem_request_hook`.
    unsafe fn request(&'static self);

    /// # Safety
    /// Only for `shmem_startup_hook`.
    unsafe fn start(&'static self);
}

impl<T: Copy + Default> Area for Locked<T> {
    unsafe fn request(&'static self) {
        // SAFETY: the caller is that hook.
        unsafe { self.lock.on_shmem_request() }
    }

    unsafe fn start(&'static self) {
        // SAFETY: the caller is that hook.
        unsafe { self.lock.on_shmem_startup(Plain(T::default())) }
        self.exists.store(true, Relaxed);
    }
}
