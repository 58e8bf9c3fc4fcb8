//! A page in our own memory, and reading a relation's pages from its files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use clone_format::page;
use cowfs::Context;
use pgrx::pg_sys;

use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::BLOCK_BYTES;

#[repr(align(8))]
pub struct Page(pub [u8; BLOCK_BYTES as usize]);

impl Page {
    /// Does nothing unless the cluster has checksums.
    pub fn set_checksum(&mut self, block: u32) {
        // SAFETY: this is one aligned page.
        unsafe { pg_sys::PageSetChecksumInplace(self.0.as_mut_ptr().cast(), block) }
    }
}

/// The first block for which `is_wanted(block, its LSN, whether it is all zeros)` holds.
pub fn find_page(path: &Path, size: u64, is_wanted: impl Fn(u64, u64, bool) -> bool) -> Result<Option<u64>> {
    let file = File::open(path).at("open file", path)?;
    let mut page = [0; BLOCK_BYTES as usize];
    for block in 0..size / BLOCK_BYTES {
        file.read_exact_at(&mut page, block * BLOCK_BYTES).at("read file", path)?;
        if is_wanted(block, page::lsn(&page).unwrap_or(u64::MAX), page.iter().all(|&byte| byte == 0)) {
            return Ok(Some(block));
        }
    }
    Ok(None)
}

pub fn have_checksums() -> bool {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::DataChecksumsEnabled() }
}

/// Gives each page of a relation's file the right checksum, durably. The file begins with block `first`.
pub fn set_checksums(path: &Path, size: u64, first: u32) -> Result<()> {
    let file = File::options().read(true).write(true).open(path).at("open file", path)?;
    let mut page = Page([0; _]);
    for (block, offset) in (first..).zip((0..size / BLOCK_BYTES).map(|at| at * BLOCK_BYTES)) {
        check_for_interrupts();
        file.read_exact_at(&mut page.0, offset).at("read file", path)?;
        let before = page.0;
        page.set_checksum(block);
        if page.0 != before {
            file.write_all_at(&page.0, offset).at("write file", path)?;
        }
    }
    Ok(file.sync_all().at("sync file", path)?)
}
