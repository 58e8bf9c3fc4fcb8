//! Finds the base backups that are running.
//!
//! PostgreSQL counts them, from before a backup's checkpoint until it has read its last file. It does not say whose they
//! are, so the pids come from the WAL senders and from our hook on `pg_backup_start`.
//!
//! pg_rewind lists this server's files and then reads them, as a backup does, so its session counts as one.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pgrx::pg_sys;

use super::shared::{self, Slot};
use crate::pg::base::sys::XLOGShmemSize;
use crate::pg::process::backends;
use crate::pg::wal::replication;

/// The start of the WAL's shared memory: `XLogCtlInsert`, which is private to xlog.c.
#[repr(C)]
struct Insertion {
    _lock_and_positions: [u64; 3],
    _padding: [u8; pg_sys::PG_CACHE_LINE_SIZE as usize],
    _redo: u64,
    /// Release 15 has two flags here, and later ones have one.
    _page_writes: [bool; 2],
    running_backups: c_int,
    _last_backup_start: u64,
    locks: usize,
}

static IS_REWIND: AtomicBool = AtomicBool::new(false);

/// Not 0 while a backup or pg_rewind may read another file.
pub fn count() -> i32 {
    counted_by_postgres().max(sessions().count() as i32)
}

/// This has the backups of sessions that have never loaded the library.
fn counted_by_postgres() -> i32 {
    static ADDRESS: OnceLock<usize> = OnceLock::new();
    // SAFETY: every server has this allocation, so the call only finds it, and it is larger than the struct.
    let address = *ADDRESS.get_or_init(|| unsafe {
        let (bytes, mut found) = (XLOGShmemSize(), false);
        let start = pg_sys::ShmemInitStruct(c"XLOG Ctl".as_ptr(), bytes, &raw mut found).cast::<Insertion>();
        // No header has the layout. Its last field points into the same allocation, which no number nearby does.
        let is_as_expected = found && (start as usize..start as usize + bytes).contains(&(*start).locks);
        assert!(is_as_expected, "this server does not count its backups where PostgreSQL does");
        start as usize
    });
    std::sync::atomic::fence(SeqCst);
    // SAFETY: the count is one word in shared memory.
    unsafe { (&raw const (*(address as *const Insertion)).running_backups).read_volatile() }
}

/// The pids of WAL senders that send a backup and, if the library is preloaded, of callers of `pg_backup_start`, and
/// of pg_rewind's sessions.
pub fn running() -> Vec<i32> {
    replication::backup_senders().chain(sessions()).collect()
}

fn sessions() -> impl Iterator<Item = i32> {
    let is_alive = |&pid: &i32| pid == backends::own_pid() || backends::all().any(|backend| backend.pid == pid);
    let slots = shared::get().into_iter().flat_map(|shared| shared.slots());
    slots.map(|slot| slot.backing_up.load(SeqCst)).filter(|&pid| pid != 0).filter(is_alive)
}

/// A backup leaves the count just before it logs its end, and has its pid for longer.
pub fn any_running() -> bool {
    counted_by_postgres() > 0 || !running().is_empty()
}

/// Called as this session is about to run `pg_backup_start`.
pub(super) fn note_start() {
    if let Some(own) = shared::get().and_then(|shared| shared.own_slot()) {
        own.backing_up.store(backends::own_pid(), SeqCst);
    }
}

/// Called as this session is about to list a folder. pg_rewind gives no application name, but has prepared a statement by then.
pub(super) fn note_if_rewind() {
    // SAFETY: returns null if the session has no such statement.
    if !unsafe { pg_sys::FetchPreparedStatement(c"fetch_chunks_stmt".as_ptr(), false) }.is_null() {
        IS_REWIND.store(true, Relaxed);
        note_start();
    }
}

/// Called at the end of each of this session's transactions.
pub(super) fn forget_if_stopped(own: &Slot) {
    // SAFETY: reads a variable of the backend.
    let has_stopped = || unsafe { pg_sys::get_backup_status() } == pg_sys::SessionBackupState::SESSION_BACKUP_NONE;
    if own.backing_up.load(Relaxed) != 0 && !IS_REWIND.load(Relaxed) && has_stopped() {
        own.backing_up.store(0, SeqCst);
    }
}
