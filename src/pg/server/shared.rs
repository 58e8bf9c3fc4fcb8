//! Our shared memory, which exists only when the library is preloaded.

use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicPtr, AtomicU32, AtomicU64};

use pgrx::pg_sys;

use super::branches::Branches;
use super::connections::Connections;
use super::locked::Area;
use super::process::Process;
use crate::pg::base::clock;
use crate::pg::base::guard::guard;
use crate::pg::process::backends;

#[repr(C, align(64))]
pub struct Shared {
    /// Chosen anew whenever the server starts or recovers from a crash.
    pub token: u64,
    /// No clone expires before this time, in microseconds since 1970.
    pub next_expiry: AtomicI64,
    /// When the server was first seen to accept writes, or 0.
    pub writable_since: AtomicI64,
    /// Only one runs at a time, or a slow drop could draw one for each worker slot.
    pub expiry_worker: Process,
    /// No schedule is due before this time.
    pub next_schedule: AtomicI64,
    /// Set when files have been removed that some process may hold open. The launcher then asks all to close their files.
    pub has_removed_files: AtomicBool,
    pub closed_gates: AtomicU32,
    pub gate_opened: UnsafeCell<pg_sys::ConditionVariable>,
    /// Of the queue for clones.
    pub last_ticket: AtomicU64,
    /// How often a write may have been lost, and how many of those times a checkpoint has ruled out since.
    pub suspected_losses: AtomicU64,
    pub ruled_out_losses: AtomicU64,
    /// Where the last clone record that was replayed ends.
    pub last_replayed_clone: AtomicU64,
    /// The same for each database: see `failover`.
    pub replayed_clones: [AtomicU64; 1024],
    /// For each expired database that could not be dropped, a hash of the reason that has been logged. The rest are 0.
    pub overdue: [AtomicU64; 1024],
    pub connections: Connections,
    pub branches: Branches,
    pub launcher: Process,
    /// A checkpoint has begun since these files were last written.
    pub checkpointed: Fingerprints,
    /// These files have been written back, and no write was lost.
    pub written_back: Fingerprints,
    slots: usize,
}

/// One for each backend, in a cache line of its own.
#[repr(C, align(64))]
pub struct Slot {
    /// The database whose writers this backend pauses, or 0.
    pub gate: AtomicU32,
    /// When that pause ends by itself, in microseconds of the monotonic clock.
    pub gate_until: AtomicU64,
    /// Its transaction has passed the gates, and may be about to write.
    pub admitted: AtomicBool,
    /// Its transaction holds a lock that somebody needs, and must not be paused.
    pub waved_on: AtomicBool,
    /// Its pid, between `pg_backup_start` and `pg_backup_stop`.
    pub backing_up: AtomicI32,
    /// Its place in the queue for clones, and until when that counts, in microseconds of the monotonic clock.
    pub ticket: AtomicU64,
    pub ticket_until: AtomicU64,
}

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());
static AREAS: OnceLock<[&dyn Area; 2]> = OnceLock::new();
static mut NEXT_REQUEST: pg_sys::shmem_request_hook_type = None;
static mut NEXT_STARTUP: pg_sys::shmem_startup_hook_type = None;

pub fn is_being_preloaded() -> bool {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

/// Has the server make [`Shared`] and `areas`.
pub fn install(areas: [&'static dyn Area; 2]) {
    AREAS.get_or_init(|| areas);
    // SAFETY: libraries are preloaded on one thread, before any hook runs.
    unsafe {
        NEXT_REQUEST = (&raw mut pg_sys::shmem_request_hook).replace(Some(request));
        NEXT_STARTUP = (&raw mut pg_sys::shmem_startup_hook).replace(Some(startup));
    }
}

/// `None` unless the library is preloaded.
pub fn get() -> Option<&'static Shared> {
    // SAFETY: the memory is initialised before any backend starts, and is mapped for as long as it lives.
    unsafe { SHARED.load(Relaxed).as_ref() }
}

impl Shared {
    pub fn slots(&self) -> &[Slot] {
        // SAFETY: the slots follow the header in the same allocation.
        unsafe { std::slice::from_raw_parts(SHARED.load(Relaxed).add(1).cast(), self.slots) }
    }

    pub fn own_slot(&self) -> Option<&Slot> {
        self.slots().get(backends::own_number()?)
    }

    pub fn note_removed_files(&self) {
        self.has_removed_files.store(true, SeqCst);
    }
}

/// Some of the states of sources' files of which something is known. A new one can push out another.
pub struct Fingerprints([AtomicU64; 1024]);

impl Fingerprints {
    pub fn contains(&self, fingerprint: u64) -> bool {
        self.0[fingerprint as usize % self.0.len()].load(SeqCst) == fingerprint
    }

    pub fn insert(&self, fingerprint: u64) {
        self.0[fingerprint as usize % self.0.len()].store(fingerprint, SeqCst);
    }
}

fn slots() -> usize {
    // SAFETY: set before shared memory is requested.
    unsafe { pg_sys::MaxBackends as usize }
}

fn bytes() -> usize {
    size_of::<Shared>() + slots() * size_of::<Slot>()
}

unsafe extern "C-unwind" fn request() {
    // SAFETY: this is the hook in which memory may be requested. This frame has nothing to drop.
    unsafe {
        guard(|| {
            if let Some(next) = NEXT_REQUEST {
                pg_sys::ffi::pg_guard_ffi_boundary(|| next());
            }
            pg_sys::RequestAddinShmemSpace(bytes());
            AREAS.wait().iter().for_each(|area| area.request());
        });
    }
}

unsafe extern "C-unwind" fn startup() {
    // SAFETY: on Linux only the postmaster runs this, while no other process is attached. The allocation is aligned to
    // a cache line, and zero is a valid start for every atomic. This frame has nothing to drop.
    unsafe {
        guard(|| {
            if let Some(next) = NEXT_STARTUP {
                pg_sys::ffi::pg_guard_ffi_boundary(|| next());
            }
            let mut found = false;
            let shared = pg_sys::ShmemInitStruct(c"pg_clone".as_ptr(), bytes(), &raw mut found).cast::<Shared>();
            shared.cast::<u8>().write_bytes(0, bytes());
            (*shared).token =
                crate::pg::base::clock::now() as u64 ^ (clock::monotonic().as_nanos() as u64).rotate_left(32);
            (*shared).slots = slots();
            (*shared).next_schedule = i64::MAX.into();
            pg_sys::ConditionVariableInit((*shared).gate_opened.get());
            AREAS.wait().iter().for_each(|area| area.start());
            SHARED.store(shared, Relaxed);
            cowfs::lost_write::count_in(&(*shared).suspected_losses);
        });
    }
}
