//! A folder that follows another. Each refresh reflinks or copies only what has changed since the one before.

mod copied;
mod durable;
mod listing;
mod manifest;
mod originals;
mod records;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use listing::FileVersion;
pub use listing::{Listed, Listing};
pub use originals::Originals;
use transfer::{Job, Outcome, Patch, Shared, Transfer};
pub use transfer::{Options, Progress, Sharing};

use crate::reflink::{self, Refusal};
use crate::{Capability, Context, Result, pool, ranges, sys};

/// Reflinking a smaller file whole is faster than patching it.
const SMALLEST_PATCHED: u64 = 1 << 20;
/// Without [`Capability::DirtyReflink`], a refresh copies this much of what has changed since the last, and files of up to
/// this size whole. That takes about as long as waiting for a transaction group on a quiet pool.
const MOST_DIRTY_BYTES: u64 = 64 << 20;
const LARGEST_DIRTY_FILE: u64 = 4 << 20;

/// The ranges in which a file has changed since those given to the last refresh, apart from growth, if the caller knows
/// them. A file that is patched with them lacks any later change.
pub type KnownChanges<'a> = &'a dyn Fn(&CStr) -> Option<Vec<Range<u64>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    source: FileVersion,
    is_settled: bool,
    target: FileVersion,
    is_copy: bool,
    is_synced: bool,
    /// See [`originals`]. Whatever changes the file must forget this.
    original: Option<FileVersion>,
}

/// The pages of one file that are copies.
#[derive(Default)]
struct CopiedPages {
    bytes_each: u64,
    offsets: BTreeSet<u64>,
    /// Those that were copied before the mirror was resumed.
    earlier: BTreeSet<u64>,
    /// Whether the file is durable but for these pages, and for zeros between them at its end.
    is_rest_synced: bool,
}

impl CopiedPages {
    fn note_reflinks(&mut self, ranges: &[Range<u64>]) {
        self.is_rest_synced &= ranges.is_empty();
        for range in ranges {
            for offsets in [&mut self.offsets, &mut self.earlier] {
                offsets.extract_if(range.clone(), |_| true).for_each(drop);
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = u64> {
        self.offsets.union(&self.earlier).copied()
    }
}

pub struct Mirror {
    path: PathBuf,
    folder: File,
    options: Options,
    epoch: i64,
    entries: BTreeMap<CString, Entry>,
    /// Bytes copied since this value was made, less those that were replaced.
    copied_bytes: u64,
    just_copied: HashSet<CString>,
    /// For the reflinks that have any, the bytes in dirty records that were copied. A record can count more than once.
    dirty_bytes: HashMap<CString, u64>,
    copied_pages: HashMap<CString, CopiedPages>,
}

impl Mirror {
    /// Makes an empty folder that is compressed, or exempt from copy-on-write, if the source's is.
    pub fn create(path: &Path, source: &Listing, options: Options) -> Result<Self> {
        std::fs::create_dir(path).at("create folder", path)?;
        let mirror = Self::open(path, options, source.epoch, BTreeMap::new())?;
        sys::store_folder_like(&source.folder, &mirror.folder);
        Ok(mirror)
    }

    fn open(path: &Path, options: Options, epoch: i64, entries: BTreeMap<CString, Entry>) -> Result<Self> {
        let folder = File::open(path).at("open folder", path)?;
        let (just_copied, dirty_bytes, copied_pages) = Default::default();
        Ok(Self {
            path: path.into(),
            folder,
            options,
            epoch,
            entries,
            copied_bytes: 0,
            just_copied,
            dirty_bytes,
            copied_pages,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Renames the folder. This can replace an empty folder, and no other.
    pub fn move_to(&mut self, path: &Path) -> Result<()> {
        std::fs::rename(&self.path, path).at("rename a folder to", path)?;
        self.path = path.into();
        Ok(())
    }

    /// Makes the folder hold the listed files, each as it was at some time after the listing.
    ///
    /// Returns why a file could not be reflinked, if one could not. With [`Sharing::Always`] that file is missing.
    /// After an error, or a `tick` that unwinds, the folder is fit only for removal.
    pub fn refresh(
        &mut self,
        source: &Listing,
        sharing: Sharing,
        changes: KnownChanges,
        progress: &Progress,
        tick: &mut dyn FnMut(),
    ) -> Result<Option<Refusal>> {
        self.refresh_except(&|_| false, source, sharing, changes, progress, tick)
    }

    /// As `refresh`, but leaves alone the files that [`Self::copy_pages`] has brought up to date.
    pub fn refresh_except(
        &mut self,
        is_done: &dyn Fn(&CStr) -> bool,
        source: &Listing,
        sharing: Sharing,
        changes: KnownChanges,
        progress: &Progress,
        tick: &mut dyn FnMut(),
    ) -> Result<Option<Refusal>> {
        let stale = self.stale(source).filter(|file| !is_done(&file.name));
        let mut jobs: Vec<_> = stale.map(|file| self.plan(source, file, sharing, changes)).collect();
        if !source.volume.has(Capability::DirtyReflink) && !self.entries.is_empty() {
            self.choose_dirty(&mut jobs);
        }
        jobs.sort_by_key(|job| std::cmp::Reverse(job.file.size()));
        progress.files_due.fetch_add(jobs.len() as u64, Relaxed);
        progress.bytes_due.fetch_add(jobs.iter().map(|job| job.file.size()).sum(), Relaxed);
        let Self { folder, path, options, entries, dirty_bytes, copied_pages, .. } = self;
        let known_refusal = reflink::known_refusal(source.volume);
        let transfer = Transfer { source, folder, path, sharing, known_refusal, options: *options, progress };
        for (name, _) in entries.extract_if(.., |name, _| source.find(name).is_none()) {
            transfer.unlink(&name)?;
            dirty_bytes.remove(&name);
            copied_pages.remove(&name);
        }
        let is_small = jobs.len() < 16 && jobs.iter().all(|job| job.file.size() < SMALLEST_PATCHED);
        let threads = if is_small { 1 } else { pool::cores().max(2) };
        let outcomes = pool::run(&jobs, threads, tick, |job, proceed| transfer.run(job, proceed))?;

        let mut first_refusal = None;
        self.just_copied.clear();
        for (Job { file, patch, .. }, outcome) in jobs.into_iter().zip(outcomes) {
            let earlier = self.dirty_bytes.remove(&file.name).unwrap_or(0);
            match (&patch, &outcome, self.copied_pages.get_mut(&file.name)) {
                (Some(Patch::Known(ranges)), Outcome::Shared(Shared { is_patched: true, .. }), Some(copied)) => {
                    copied.note_reflinks(ranges)
                }
                _ => _ = self.copied_pages.remove(&file.name),
            }
            let (made, refusal) = match outcome {
                Outcome::Shared(Shared { target, dirty_bytes, is_patched }) => {
                    let dirty_bytes = (dirty_bytes + if is_patched { earlier } else { 0 }).min(target.size);
                    self.dirty_bytes.extend((dirty_bytes > 0).then(|| (file.name.clone(), dirty_bytes)));
                    (Some((target, false)), None)
                }
                Outcome::Copied(target, refusal) => (Some((target, true)), refusal),
                Outcome::Refused(refusal) => (None, Some(refusal)),
                Outcome::Vanished => (None, None),
            };
            first_refusal = first_refusal.or(refusal);
            if let Some(old) = self.entries.remove(&file.name).filter(|old| old.is_copy) {
                self.copied_bytes = self.copied_bytes.saturating_sub(old.target.size);
            }
            if let Some((target, is_copy)) = made {
                if is_copy {
                    self.copied_bytes += target.size;
                    self.just_copied.insert(file.name.clone());
                }
                // The version can count a write that came too late for the known ranges, and that the next ones name.
                let is_settled = file.is_settled && !matches!(patch, Some(Patch::Known(_)));
                let entry =
                    Entry { source: file.version, is_settled, target, is_copy, is_synced: false, original: None };
                self.entries.insert(file.name.clone(), entry);
            }
        }
        self.epoch = source.epoch;
        Ok(first_refusal)
    }

    /// The files that the next refresh has to transfer.
    fn stale<'a>(&self, source: &'a Listing) -> impl Iterator<Item = &'a Listed> {
        let is_current = move |file: &Listed, entry: &Entry| {
            self.epoch == source.epoch && entry.is_settled && entry.source == file.version
        };
        source
            .files
            .iter()
            .filter(move |file| !self.entries.get(&file.name).is_some_and(|entry| is_current(file, entry)))
    }

    /// Whether the folder holds exactly the listed files, each with the listed version.
    pub fn is_current(&self, source: &Listing) -> bool {
        self.entries.len() == source.files.len() && self.stale(source).next().is_none()
    }

    /// How many bytes the next refresh adds to the files' sizes.
    pub fn growth(&self, source: &Listing) -> u64 {
        source.bytes().saturating_sub(self.bytes())
    }

    pub fn bytes(&self) -> u64 {
        self.files().map(|(_, size)| size).sum()
    }

    /// Whether the source still has the files that this folder holds, as far as settled versions can tell.
    pub fn matches(&self, source: &Listing) -> bool {
        let unchanged =
            |(name, entry): (&CString, &Entry)| source.find(name).is_some_and(|file| file.version == entry.source);
        self.epoch == source.epoch && self.entries.iter().filter(|(_, entry)| entry.is_settled).all(unchanged)
    }

    fn plan<'a>(&self, source: &Listing, file: &'a Listed, sharing: Sharing, changes: KnownChanges) -> Job<'a> {
        let old = self.entries.get(&file.name);
        let can_patch = |old: &&Entry| {
            let is_large = old.target.size.min(file.size()) >= SMALLEST_PATCHED;
            is_large && !old.is_copy && sharing.tries_reflinks() && source.volume.has(Capability::RangeReflink)
        };
        let patch = old.filter(can_patch).and_then(|old| {
            let is_same_file = old.source.inode == file.version.inode && old.target.size <= file.size();
            let Some(mut ranges) = is_same_file.then(|| changes(&file.name)).flatten() else {
                return source.volume.has(Capability::ExtentMaps).then_some(Patch::Unknown);
            };
            ranges.push(old.target.size..file.size());
            Some(Patch::Known(ranges::whole_blocks(ranges, file.block, file.size())))
        });
        Job { file, target_exists: old.is_some(), patch, is_dirty: false }
    }

    /// Picks the smallest changes to be copied. They are recent, so a reflink would have to wait, perhaps in a pause.
    fn choose_dirty(&self, jobs: &mut [Job]) {
        let bytes = |job: &Job| match &job.patch {
            Some(Patch::Known(ranges)) => ranges::total(ranges),
            _ if job.file.size() <= LARGEST_DIRTY_FILE => job.file.size(),
            _ => u64::MAX,
        };
        // Such a file is stale only because its version was not settled, and the last refresh has left it clean.
        let is_clean = |file: &Listed| {
            let is_same = self.entries.get(&file.name).is_some_and(|old| old.source == file.version);
            is_same && !self.dirty_bytes.contains_key(&file.name)
        };
        jobs.sort_by_cached_key(bytes);
        let mut sum = 0;
        for job in jobs.iter_mut().filter(|job| !is_clean(job.file)) {
            sum = bytes(job).saturating_add(sum);
            job.is_dirty = sum <= MOST_DIRTY_BYTES;
        }
    }

    /// The name and size of each file.
    pub fn files(&self) -> impl Iterator<Item = (&CStr, u64)> {
        self.entries.iter().map(|(name, entry)| (name.as_c_str(), entry.target.size))
    }

    /// The files that the source has itself got as a mirror, durably, and has not written to since.
    pub fn unwritten_in_source(&self) -> impl Iterator<Item = &CStr> {
        let is_unwritten =
            |entry: &Entry| entry.is_settled && entry.original.is_some_and(|original| original != entry.source);
        self.entries.iter().filter(move |(_, entry)| is_unwritten(entry)).map(|(name, _)| name.as_c_str())
    }

    pub fn is_copy(&self, name: &CStr) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.is_copy)
    }

    /// Whether the last refresh copied the file. An older copy that it kept is whole, since the version has not moved.
    pub fn has_just_copied(&self, name: &CStr) -> bool {
        self.just_copied.contains(name)
    }

    pub fn has_copies(&self) -> bool {
        self.entries.values().any(|entry| entry.is_copy)
    }

    pub fn has_reflinks(&self) -> bool {
        self.entries.values().any(|entry| !entry.is_copy && entry.target.size > 0)
    }

    /// Of copies, and of pages and dirty records in reflinks.
    pub fn copied_bytes(&self) -> u64 {
        let in_pages = self.copied_pages.values().map(|copied| copied.all().count() as u64 * copied.bytes_each);
        self.copied_bytes + self.dirty_bytes.values().copied().chain(in_pages).sum::<u64>()
    }
}
