//! Makes a mirror survive a power cut.

use std::ffi::CString;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::Mirror;
use super::listing::join;
use crate::{Capability, Context, Result, Volume, pool, sys};

/// About as much as a disk writes in the time of one `fsync`.
const BYTES_PER_FSYNC: u64 = 64 << 10;

impl Mirror {
    /// Makes durable every file, the folder, and the folder's name, but not [`Self::unsynced_pages`].
    ///
    /// One `syncfs` is several times faster than an `fsync` for each file, unless it also has to write much that others
    /// have left unsynced.
    ///
    /// `companion` is a folder whose entries must survive if the mirror does. It counts only on the same file system.
    pub fn sync(&mut self, companion: Option<&Path>, tick: &mut dyn FnMut()) -> Result<()> {
        let is_left = |name: &CString| self.copied_pages.get(name).is_some_and(|copied| copied.is_rest_synced);
        let unsynced = self.entries.iter().filter(|(name, entry)| !entry.is_synced && !is_left(name));
        let names: Vec<_> = unsynced.map(|(name, _)| name).collect();
        let worthwhile = names.len() as u64 * BYTES_PER_FSYNC + self.copied_bytes.min(64 << 20);
        let volume = Volume::of(&self.path)?;
        let at_once = names.len() >= 4
            && volume.has(Capability::Syncfs)
            && sys::syncfs_backlog().is_some_and(|bytes| bytes <= worthwhile);
        if at_once {
            sys::syncfs(&self.folder).at("sync the file system of", &self.path)?;
            // ext4 without a journal writes some inodes after it has flushed the disk's cache. This flushes it again.
            self.folder.sync_all().at("sync folder", &self.path)?;
        } else {
            companion.map(crate::sync_folder).transpose()?;
            // Syncs that overlap share one commit of the file system's journal, so the two folders go with the files.
            let folders = [c".", c".."].map(|name| (name, OFlags::DIRECTORY));
            let all: Vec<_> = names.iter().map(|name| (name.as_c_str(), OFlags::WRONLY)).chain(folders).collect();
            // Without files, the first commit of a journal leaves nothing that is worth a thread. btrfs has no journal.
            let threads = if names.is_empty() && volume.name() != Some("btrfs") { 1 } else { pool::MAX_THREADS };
            pool::run(&all, threads, tick, |&(name, flags), _| {
                let file = rustix::fs::openat(&self.folder, name, flags | OFlags::CLOEXEC, Mode::empty());
                file.and_then(rustix::fs::fsync).with("sync", || join(&self.path, name))
            })?;
            sys::flush_disk(&self.folder).at("sync folder", &self.path)?;
        }
        self.entries.iter_mut().for_each(|(name, entry)| entry.is_synced = !is_left(name));
        Ok(())
    }
}
