//! What the server keeps about a database's files besides the files: buffers, sync requests and descriptors.

pub mod blocks;
pub mod buffers;
pub mod lost_writes;
pub mod pages;
mod paths;
pub mod rows;
pub mod spool;

use std::cell::RefCell;
use std::collections::BTreeSet;

use pgrx::pg_sys::{self};

use crate::pg::base::ids::{DatabaseOid, GEOMETRY, PageAddress};
use crate::pg::base::sys::ForgetDatabaseSyncRequests;
use crate::pg::base::version;
use crate::pg::process::lock::LockedDatabase;

/// For replay, which has no transaction for `buffers::flush` to pin buffers in.
pub fn flush_in_recovery(database: DatabaseOid) {
    // SAFETY: any OID is allowed.
    unsafe { pg_sys::FlushDatabaseBuffers(database.oid()) }
}

/// Discards the database's buffers, dirty or not, and what the checkpointer meant to sync or unlink in it.
pub fn forget(LockedDatabase(database): LockedDatabase) {
    // SAFETY: the lock keeps sessions out, so nobody reads a page of the database again.
    unsafe {
        pg_sys::DropDatabaseBuffers(database.oid());
        ForgetDatabaseSyncRequests(database.oid());
    }
}

thread_local! {
    /// The first page of each file of [`request_sync`], in the last database that it was called for.
    static REQUESTED: RefCell<BTreeSet<PageAddress>> = const { RefCell::new(BTreeSet::new()) };
}

/// Those files, if this is that database.
pub fn requested_syncs(database: DatabaseOid) -> BTreeSet<PageAddress> {
    REQUESTED.take().into_iter().filter(|page| page.database == database).collect()
}

/// Has the next checkpoint sync the page's file, which we have written to ourselves.
pub fn request_sync(page: PageAddress) {
    REQUESTED.with_borrow_mut(|files| {
        if files.first().is_some_and(|file| file.database != page.database) {
            files.clear();
        }
        files.insert(PageAddress { block: page.block - page.block % GEOMETRY.segment_blocks, ..page });
    });
    let (handler, forknum) = (pg_sys::SyncRequestHandler::SYNC_HANDLER_MD as i16, page.fork as i16);
    // The checkpointer compares tags by their bytes, and `default` sets all of them.
    let mut tag = pg_sys::FileTag::default();
    (tag.handler, tag.forknum, tag.segno) = (handler, forknum, GEOMETRY.locate(page.block).0 as _);
    version::file_of!(tag) = version::file_locator(page);
    // SAFETY: the tag is only read. With the last argument, the call waits for room in the queue, and cannot fail.
    unsafe { pg_sys::RegisterSyncRequest(&raw const tag, pg_sys::SyncRequestType::SYNC_REQUEST, true) };
}

/// Must come before the files of an uncommitted clone are removed. A checkpoint that misses a file stops the server.
pub fn cancel_syncs(database: DatabaseOid) {
    // SAFETY: any OID is allowed.
    unsafe { ForgetDatabaseSyncRequests(database.oid()) }
}

/// Has the commit remove the page's relation, here and in replay.
pub fn drop_at_commit(page: PageAddress) {
    let mut relation = pg_sys::RelationData { rd_backend: -1, ..Default::default() };
    version::set_file(&mut relation, version::file_locator(page));
    // SAFETY: the function looks only at those two fields, and at the open files, of which there are none.
    unsafe { pg_sys::RelationDropStorage(&raw mut relation) }
}

pub struct Barrier(u64);

/// Asks every process to close its relation files, so that the space of removed ones comes back.
pub fn close_files_everywhere() -> Barrier {
    // SAFETY: only sets flags and sends signals.
    Barrier(unsafe { pg_sys::EmitProcSignalBarrier(pg_sys::ProcSignalBarrierType::PROCSIGNAL_BARRIER_SMGRRELEASE) })
}

impl Barrier {
    /// Never returns where interrupts are held off, as they are during commit and abort.
    pub fn wait(self) {
        // SAFETY: the generation has been emitted.
        unsafe { pg_sys::WaitForProcSignalBarrier(self.0) }
    }
}

/// Room for files that we open ourselves. PostgreSQL would otherwise use up the process's limit.
pub struct Descriptors(usize);

impl Descriptors {
    pub fn reserve(count: usize) -> Self {
        // SAFETY: closes some of PostgreSQL's cached files, and counts.
        (0..count).for_each(|_| unsafe { pg_sys::ReserveExternalFD() });
        Self(count)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: undoes the counting.
        (0..self.0).for_each(|_| unsafe { pg_sys::ReleaseExternalFD() });
    }
}
