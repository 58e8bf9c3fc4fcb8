//! A page in our own memory, and reading a relation's pages from its files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use clone_format::page;
use cowfs::Context;
use pgrx::pg_sys;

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
