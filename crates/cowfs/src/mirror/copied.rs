//! Brings a large reflinked file up to date with pages that the caller reads.
//!
//! Reflinking one changed page takes about ten times as long as writing it, and waits for the source's copy to reach the disk.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{Mode, OFlags};

use super::listing::join;
use super::transfer::set_version;
use super::{Listing, Mirror, SMALLEST_PATCHED};
use crate::reflink::Refusal;
use crate::{Capability, Context, Result, Volume, ranges, sys};

/// Fills the buffer with the page at an offset. False if the source's file has that page as it is now.
pub type ReadPage<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> bool;

impl Mirror {
    /// Whether [`Self::copy_pages`] suits this folder's file system.
    pub fn takes_pages(&self) -> Result<bool> {
        let volume = Volume::of(&self.path)?;
        Ok([Capability::RangeReflink, Capability::DirtyReflink, Capability::ExtentMaps]
            .iter()
            .all(|&it| volume.has(it)))
    }

    /// The files that [`Self::copy_pages`] suits, and whether it has been called for each.
    pub fn large_reflinks(&self) -> impl Iterator<Item = (&CStr, bool)> {
        let large = self.entries.iter().filter(|(_, entry)| !entry.is_copy && entry.target.size >= SMALLEST_PATCHED);
        large.map(|(name, _)| (name.as_c_str(), self.copied_pages.contains_key(name)))
    }

    /// Each file's name, and the offsets of its pages that are copies.
    pub fn copied_pages(&self) -> impl Iterator<Item = (&CStr, impl Iterator<Item = u64>)> {
        self.copied_pages.iter().map(|(name, copied)| (name.as_c_str(), copied.all()))
    }

    pub fn has_copied_page(&self, name: &CStr, offset: u64) -> bool {
        self.copied_pages
            .get(name)
            .is_some_and(|copied| copied.offsets.contains(&offset) || copied.earlier.contains(&offset))
    }

    /// Makes the file durable now, so that [`Self::sync`] need not wait for the pages that are copied afterwards.
    pub fn sync_before_pages(&mut self, name: &CStr) -> Result<()> {
        let is_synced = self.entries.get(name).is_none_or(|entry| entry.is_synced);
        let copied = self.copied_pages.entry(name.into()).or_default();
        if copied.offsets.is_empty() && !copied.is_rest_synced {
            let path = join(&self.path, name);
            if self.options.durable && !is_synced {
                File::options().write(true).open(&path).and_then(|file| file.sync_all()).at("sync", &path)?;
            }
            copied.is_rest_synced = true;
        }
        Ok(())
    }

    /// Gives the file these pages, in rising order, and zeros for the rest of its growth. No other page may have changed.
    ///
    /// False if the source's file has been replaced or cut short. Only a refresh without known changes can then mend ours.
    pub fn copy_pages(
        &mut self,
        source: &Listing,
        name: &CStr,
        offsets: &[u64],
        page: &mut [u8],
        read: ReadPage,
    ) -> Result<bool> {
        let (Some(file), Some(entry)) = (source.find(name), self.entries.get_mut(name)) else { return Ok(true) };
        (entry.is_settled, entry.is_synced, entry.original) = (false, false, None);
        let (bytes_each, path) = (page.len() as u64, join(&self.path, name));
        let needed = offsets.last().map_or(0, |last| last + bytes_each).max(entry.target.size);
        if entry.source.inode != file.version.inode || file.size() < needed {
            return Ok(false);
        }
        let open = |folder: &File, flags| rustix::fs::openat(folder, name, flags | OFlags::CLOEXEC, Mode::empty());
        let target = File::from(open(&self.folder, OFlags::WRONLY).at("open file", &path)?);
        let (copied, mut on_file) = (self.copied_pages.entry(name.into()).or_default(), Vec::new());
        copied.bytes_each = bytes_each;
        if entry.target.size < file.size() {
            target.set_len(file.size()).at("extend file", &path)?;
            // Whatever makes the last page durable does so for the size too.
            copied.offsets.insert((file.size() / bytes_each - 1) * bytes_each);
        }
        for &offset in offsets {
            if read(offset, page) {
                target.write_all_at(page, offset).at("write file", &path)?;
                copied.offsets.insert(offset);
            } else {
                ranges::append(&mut on_file, offset..offset + bytes_each);
            }
        }

        let mut outcome = Ok(());
        if !on_file.is_empty() {
            copied.note_reflinks(&on_file);
            outcome = open(&source.folder, OFlags::RDONLY).map(File::from).and_then(|source| {
                sys::start_writeback(&source, 0..0);
                on_file.into_iter().try_for_each(|range| sys::reflink_range(&source, &target, range))
            });
        }
        entry.target = set_version(&target, self.options).at("set the time of file", &path)?;
        match outcome {
            Err(errno) if errno == rustix::io::Errno::NOENT || Refusal::from_errno(errno, &self.path).is_some() => {
                Ok(false)
            }
            other => other.at("reflink to file", &path).map(|()| true),
        }
    }

    /// The pages that [`Self::sync`] leaves for the caller to make durable: each file's name, and offsets in it.
    pub fn unsynced_pages(&self) -> impl Iterator<Item = (&CStr, &BTreeSet<u64>)> {
        let left = self.copied_pages.iter().filter(|(_, copied)| copied.is_rest_synced);
        left.map(|(name, copied)| (name.as_c_str(), &copied.offsets))
    }

    /// Has [`Self::sync`] leave no page unsynced.
    pub fn include_pages_in_sync(&mut self) {
        self.copied_pages.values_mut().for_each(|copied| copied.is_rest_synced = false);
    }
}
