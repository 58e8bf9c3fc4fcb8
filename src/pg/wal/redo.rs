//! Runs PostgreSQL's redo routines in a server of their own, which has shared buffers, and neither WAL nor catalogs.
//!
//! It is `postgres --single`, taken over as soon as it has its shared memory. It then counts as in crash recovery, which writes
//! pages out without a look at the WAL.

use std::fs;
use std::io;
use std::sync::OnceLock;

use clone_format::page;
use pgrx::{pg_guard, pg_sys};

use super::records::Record;
use super::{Lsn, holes};
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, PageAddress};
use crate::pg::base::{sys, version};

/// The real server's control file, which gives the other one its geometry and its checksums.
pub fn control_file() -> io::Result<Vec<u8>> {
    const CONTROL_FILE_LOCK: usize = 9;
    // SAFETY: the lock lies in the array. Whoever writes the file holds it.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(CONTROL_FILE_LOCK)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let bytes = fs::read("global/pg_control");
        pg_sys::LWLockRelease(lock);
        bytes
    }
}

/// Proves that this is the process in which redo routines may run.
pub struct Redo(());

static MAIN: OnceLock<fn(&Redo)> = OnceLock::new();

/// Has a single-user server that is preloading the library run `main`, and then exit. False in any other process.
pub fn take_over(main: fn(&Redo)) -> bool {
    // SAFETY: libraries are preloaded on one thread, before any hook runs.
    unsafe {
        if pg_sys::IsPostmasterEnvironment || !pg_sys::process_shared_preload_libraries_in_progress {
            return false;
        }
        pg_sys::shmem_startup_hook = Some(run);
    }
    MAIN.set(main).is_ok()
}

#[pg_guard]
unsafe extern "C-unwind" fn run() {
    // SAFETY: these are the steps of a startup process, in its order. No signal has a handler yet, so each ends the process.
    unsafe {
        // The System V segment then goes with the process, however that ends.
        libc::shmctl(libc::shmget(sys::UsedShmemSegID as _, 0, 0), libc::IPC_RMID, std::ptr::null_mut());
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        pg_sys::set_max_safe_fds();
        pg_sys::InitProcess();
        pg_sys::BaseInit();
        pg_sys::CreateAuxProcessResourceOwner();
        pg_sys::InRecovery = true;
        holes::start();
        pg_sys::RmgrStartup();
        MAIN.wait()(&Redo(()));
        pg_sys::proc_exit(0);
    }
}

impl Redo {
    /// The record must be of one of PostgreSQL's own resource managers, and concern relations or their map.
    pub fn apply(&self, record: &Record) {
        // SAFETY: the table has an entry for each resource manager, and the reader is at this record.
        unsafe {
            let manager = &*(&raw const pg_sys::RmgrTable).cast::<pg_sys::RmgrData>().add(record.manager() as usize);
            let routine = manager.rm_redo.expect("it is built in");
            pg_sys::ffi::pg_guard_ffi_boundary(|| routine(record.reader));
        }
    }

    /// Redo skips a record if the page has a later LSN. So this gives the page `latest` in the place of a later one.
    pub fn limit_lsn(&self, address: PageAddress, latest: Lsn) {
        let (file, mode) = (version::file_locator(address), pg_sys::ReadBufferMode::RBM_NORMAL_NO_LOG);
        // SAFETY: the buffer is pinned, and no other process uses it.
        unsafe {
            let buffer = pg_sys::XLogReadBufferExtended(file, address.fork, address.block, mode, 0);
            if buffer != 0 {
                let bytes = std::slice::from_raw_parts_mut(pg_sys::BufferGetPage(buffer).cast(), BLOCK_BYTES as usize);
                if page::lsn(bytes) > Some(latest) {
                    page::set_lsn(bytes, latest);
                    pg_sys::MarkBufferDirty(buffer);
                }
                pg_sys::ReleaseBuffer(buffer);
            }
        }
    }

    /// Whether the page's fork has a file.
    pub fn exists(&self, page: PageAddress) -> bool {
        // SAFETY: any relation is allowed.
        unsafe { pg_sys::smgrexists(pg_sys::smgropen(version::file_locator(page), -1), page.fork) }
    }

    /// Whether that file has the page. A dropped relation leaves an empty one until the next checkpoint.
    pub fn has_page(&self, page: PageAddress) -> bool {
        // SAFETY: the fork has a file.
        let count = || unsafe { pg_sys::smgrnblocks(pg_sys::smgropen(version::file_locator(page), -1), page.fork) };
        self.exists(page) && page.block < count()
    }

    /// Removes these relations' files.
    pub fn remove(&self, relations: &[PageAddress]) {
        let mut files: Vec<_> = relations.iter().map(|&page| version::file_locator(page)).collect();
        // SAFETY: there are that many files.
        unsafe { sys::DropRelationFiles(files.as_mut_ptr(), files.len() as i32, true) }
    }

    /// Stops the process if a record has met a missing page that no later one has explained.
    pub fn finish(&self, database: DatabaseOid, empties_unlogged: bool) {
        // SAFETY: these are the last steps of recovery.
        unsafe {
            pg_sys::XLogCheckInvalidPages();
            pg_sys::FlushDatabaseBuffers(database.oid());
            if empties_unlogged {
                sys::ResetUnloggedRelations((sys::UNLOGGED_RELATION_CLEANUP | sys::UNLOGGED_RELATION_INIT) as i32);
            }
        }
    }
}
