//! Finds, copies and writes out the pages in shared buffers.

use std::sync::atomic::{Ordering, fence};

use pgrx::pg_sys;

use super::pages::Page;
use crate::pg::base::ids::{DatabaseOid, PageAddress};
use crate::pg::base::version;
pub use crate::pg::base::version::writes_data_directly;

#[derive(Clone, Copy)]
pub struct DirtyPage {
    pub address: PageAddress,
    /// False for the pages of unlogged relations.
    pub is_logged: bool,
    buffer: pg_sys::Buffer,
}

/// Every page that was dirty before this call and has not been written when the iterator reaches it.
///
/// Headers are read without their lock. A page cannot change buffers while it is dirty, so a torn read concerns a page
/// that was written or dirtied meanwhile.
pub fn dirty_pages() -> impl Iterator<Item = DirtyPage> {
    fence(Ordering::SeqCst);
    // SAFETY: both are set at start-up, and never change.
    let (headers, count) = unsafe { (pg_sys::BufferDescriptors, pg_sys::NBuffers) };
    (0..count).filter_map(move |index| {
        // SAFETY: the index is within the array, which lies in shared memory for the life of the process.
        unsafe {
            let header = &raw const (*headers.add(index as usize)).bufferdesc;
            let state = (&raw const (*header).state.value).read_volatile();
            (state & pg_sys::BM_DIRTY != 0).then(|| DirtyPage {
                address: version::page_address((&raw const (*header).tag).read_volatile()),
                is_logged: state & pg_sys::BM_PERMANENT != 0,
                buffer: index + 1,
            })
        }
    })
}

impl DirtyPage {
    /// Writes the page to its file, or waits for whoever is writing it.
    fn write(self) {
        let PageAddress { fork, block, .. } = self.address;
        // SAFETY: ReadRecentBuffer pins the buffer only if it still holds this page. If it does not, the page has been
        // written or its relation dropped. FlushOneBuffer needs the pin and a content lock.
        unsafe {
            if pg_sys::ReadRecentBuffer(version::file_locator(self.address), fork, block, self.buffer) {
                pg_sys::LockBuffer(self.buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                pg_sys::FlushOneBuffer(self.buffer);
                pg_sys::UnlockReleaseBuffer(self.buffer);
            }
        }
    }
}

/// Writes out the wanted dirty pages. Unlike PostgreSQL's FlushDatabaseBuffers, this can be cancelled, by `tick`.
pub fn flush(mut wanted: impl FnMut(&PageAddress) -> bool, mut tick: impl FnMut()) {
    for page in dirty_pages().filter(|page| wanted(&page.address)) {
        tick();
        page.write();
    }
}

pub fn flush_unlogged(database: DatabaseOid) {
    dirty_pages().filter(|page| page.address.database == database && !page.is_logged).for_each(DirtyPage::write);
}

/// Copies a page, as it would be written to its file. False if it is in no buffer, so that its file has it.
pub fn read(address: PageAddress, page: &mut Page) -> bool {
    let mut tag = version::buffer_tag(address);
    // SAFETY: the table is searched under its partition's lock, which lies in the array. ReadRecentBuffer pins the buffer only
    // if it still holds this page. Only hint bits can change under a share lock, so the checksum is that of the copy.
    unsafe {
        let hash = pg_sys::BufTableHashCode(&raw mut tag);
        let partition = pg_sys::BUFFER_MAPPING_LWLOCK_OFFSET + hash % pg_sys::NUM_BUFFER_PARTITIONS;
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(partition as usize)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let buffer = pg_sys::BufTableLookup(&raw mut tag, hash) + 1;
        pg_sys::LWLockRelease(lock);
        if buffer == 0 || !pg_sys::ReadRecentBuffer(version::file_locator(address), address.fork, address.block, buffer)
        {
            return false;
        }
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
        page.0.as_mut_ptr().copy_from_nonoverlapping(pg_sys::BufferGetPage(buffer).cast(), page.0.len());
        pg_sys::UnlockReleaseBuffer(buffer);
    }
    page.set_checksum(address.block);
    true
}
