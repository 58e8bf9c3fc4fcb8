//! Brings one file of a mirror up to date.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{AtFlags, Mode, OFlags, SeekFrom, Timespec, Timestamps};
use rustix::io::Errno;

use super::listing::{FileVersion, Listed, Listing, join};
use super::records;
use crate::extents::{Extents, Writeback, is_unsupported, unshared_within};
use crate::fault::{FileFault, strikes};
use crate::pool::{self, Proceed};
use crate::ranges::{chunks, total};
use crate::reflink::{self, Refusal};
use crate::sys::{self, SECOND, coarse_now, start_writeback};
use crate::{Capability, Context, Result};

/// No call handles more, so that work can be cancelled and the source's writers get their turn. At worst this is 8,192
/// extents, a quarter of a second on XFS.
const REFLINK_CHUNK: u64 = 64 << 20;
/// Of any file system that has reflinks.
const LARGEST_BLOCK: u64 = 128 << 10;
const COPY_CHUNK: u64 = 8 << 20;
/// A call for one range costs as much as so many extents of a call for the whole file. So with more than a few ranges, a file
/// that has fewer extents is reflinked whole.
const EXTENTS_PER_RANGE: usize = 8;
const FEW_RANGES: usize = 256;
/// A badly fragmented file has an extent in so many bytes.
const BYTES_PER_EXTENT: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Always,
    /// Copy the files that cannot be reflinked.
    WherePossible,
    Never,
}

impl Sharing {
    pub(super) fn tries_reflinks(self) -> bool {
        matches!(self, Self::Always | Self::WherePossible)
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    /// Whether `Mirror::sync` will be called.
    pub durable: bool,
    /// Whether `Mirror::manifest` will be called.
    pub reusable: bool,
}

/// Work done so far, for reading while threads add to it.
#[derive(Default)]
pub struct Progress {
    pub files: AtomicU64,
    pub bytes: AtomicU64,
    /// Of all the refreshes that have begun.
    pub files_due: AtomicU64,
    pub bytes_due: AtomicU64,
}

pub(super) struct Job<'a> {
    pub file: &'a Listed,
    pub target_exists: bool,
    /// Set if the target is to keep the blocks that it still shares with the source.
    pub patch: Option<Patch>,
    /// Whether what has changed is taken for dirty records, and copied without trying a reflink.
    pub is_dirty: bool,
}

pub(super) enum Patch {
    /// The only ranges that differ.
    Known(Vec<Range<u64>>),
    /// The files' extent maps have to tell.
    Unknown,
}

pub(super) struct Shared {
    pub target: FileVersion,
    /// Copied in the place of a reflink: see [`records`].
    pub dirty_bytes: u64,
    pub is_patched: bool,
}

/// A refusal leaves the target in any state.
type Attempt<T = Shared> = Result<std::result::Result<T, Refusal>>;

pub(super) enum Outcome {
    Shared(Shared),
    Copied(FileVersion, Option<Refusal>),
    /// The target is gone, and copying was not allowed.
    Refused(Refusal),
    /// The target is gone, and so is the source.
    Vanished,
}

pub(super) struct Transfer<'a> {
    pub source: &'a Listing,
    pub folder: &'a File,
    pub path: &'a Path,
    pub sharing: Sharing,
    /// Replay makes no probe, so this is all that keeps it from an unsafe release of ZFS.
    pub known_refusal: Option<Refusal>,
    pub options: Options,
    pub progress: &'a Progress,
}

impl Transfer<'_> {
    pub fn run(&self, job: &Job, proceed: Proceed) -> Result<Outcome> {
        let name = &*job.file.name;
        if strikes(FileFault::Slow, name) {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let outcome = self.transfer(job, proceed)?;
        if matches!(outcome, Outcome::Refused(_) | Outcome::Vanished) {
            self.unlink(name)?;
        }
        self.progress.files.fetch_add(1, Relaxed);
        Ok(outcome)
    }

    fn transfer(&self, job: &Job, proceed: Proceed) -> Result<Outcome> {
        let (name, mut size) = (&*job.file.name, job.file.size());
        if size == 0 {
            let target = self.finish(name, &self.create(name, job.target_exists)?)?;
            return Ok(Outcome::Shared(Shared { target, dirty_bytes: 0, is_patched: false }));
        }
        let opened = rustix::fs::openat(&self.source.folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let Some(source) = opened.if_found("open file", || join(&self.source.path, name))?.map(File::from) else {
            return Ok(Outcome::Vanished);
        };

        let known = || self.known_refusal.or_else(|| reflink::hidden_refusal(self.source.volume, &source));
        let mut refusal = self.sharing.tries_reflinks().then(known).flatten();
        // XFS frees a replaced file's extents once it is closed, and a reflink takes several times as long meanwhile.
        let mut old_target = None;
        if let Some(patch) = job.patch.as_ref().filter(|_| refusal.is_none()) {
            // Each reflink waits for its range to reach the disk, so send them all on their way first.
            start_writeback(&source, 0..0);
            let target = old_target.insert(self.open(name, OFlags::empty())?);
            let ranges = match patch {
                Patch::Known(ranges) => Some(ranges.clone()),
                Patch::Unknown => {
                    differences(&source, target, size, proceed).with("map file", || join(self.path, name))?
                }
            };
            if let Some(ranges) = ranges.filter(|ranges| beat_whole_file(ranges, &source, size))
                && let Ok(shared) = self.share(job, &source, target, &ranges, size, proceed)?
            {
                return Ok(Outcome::Shared(Shared { is_patched: true, ..shared }));
            }
        }

        let (mut exists, mut is_worth_trying) = (job.target_exists, self.sharing.tries_reflinks() && refusal.is_none());
        while is_worth_trying {
            match self.share_whole(job, &source, std::mem::replace(&mut exists, true), size, proceed)? {
                Ok(shared) => return Ok(Outcome::Shared(shared)),
                Err(cause) => refusal = Some(cause),
            }
            // A file whose size has changed since it was listed explains the refusal.
            let listed =
                std::mem::replace(&mut size, source.metadata().at("examine a file in", &self.source.path)?.len());
            is_worth_trying = size != listed && proceed();
        }
        if let (Sharing::Always, Some(refusal)) = (self.sharing, refusal) {
            return Ok(Outcome::Refused(refusal));
        }
        drop(old_target);
        let target = self.create(name, exists)?;
        self.copy(&source, &target, size, proceed).with("copy to file", || join(self.path, name))?;
        Ok(Outcome::Copied(self.finish(name, &target)?, refusal))
    }

    fn share_whole(&self, job: &Job, source: &File, exists: bool, size: u64, proceed: Proceed) -> Attempt {
        let name = &*job.file.name;
        if self.source.volume.has(Capability::RangeReflink) {
            let target = self.create(name, exists)?;
            let mut share = || self.share(job, source, &target, std::slice::from_ref(&(0..size)), size, proceed);
            // The later chunks go to the disk while the first are reflinked.
            return if size > REFLINK_CHUNK { pool::beside(|| start_writeback(source, 0..0), share) } else { share() };
        }
        if exists {
            self.unlink(name)?;
        }
        self.progress.bytes.fetch_add(size, Relaxed);
        match sys::reflink_file(source, self.folder, name) {
            Ok(()) => self.check_size(name, &self.open(name, OFlags::empty())?, size, 0),
            Err(errno) => self.refusal(name, errno),
        }
    }

    fn share(
        &self,
        job: &Job,
        source: &File,
        target: &File,
        ranges: &[Range<u64>],
        size: u64,
        proceed: Proceed,
    ) -> Attempt {
        let name = &*job.file.name;
        if strikes(FileFault::Refuse, name) {
            return self.refusal(name, Errno::INVAL);
        }
        let ranges = if strikes(FileFault::Short, name) { &[] } else { ranges };
        if !self.source.volume.has(Capability::DirtyReflink) {
            return match self.share_records(job, source, target, ranges, proceed)? {
                Ok(dirty_bytes) => self.check_size(name, target, size, dirty_bytes),
                Err(refusal) => Ok(Err(refusal)),
            };
        }
        for chunk in ranges.iter().flat_map(|range| chunks(range.clone(), REFLINK_CHUNK)).take_while(|_| proceed()) {
            self.progress.bytes.fetch_add(chunk.end - chunk.start, Relaxed);
            if let Err(errno) = sys::reflink_range(source, target, chunk) {
                return self.refusal(name, errno);
            }
        }
        self.check_size(name, target, size, 0)
    }

    /// Returns how many bytes it has copied. The copies come last, since the first reflink gives a new target the source's
    /// record size.
    fn share_records(
        &self,
        job: &Job,
        source: &File,
        target: &File,
        ranges: &[Range<u64>],
        proceed: Proceed,
    ) -> Attempt<u64> {
        let name = &*job.file.name;
        let left =
            if job.is_dirty { Ok(ranges.to_vec()) } else { records::share_clean(source, target, ranges, proceed) };
        let dirty = match left {
            Ok(dirty) => dirty,
            Err(errno) => return self.refusal(name, errno),
        };
        if !records::copy(source, target, &dirty, proceed).with("copy to file", || join(self.path, name))? {
            return Ok(Err(Refusal::ShortFile));
        }
        self.progress.bytes.fetch_add(total(ranges), Relaxed);
        Ok(Ok(total(&dirty)))
    }

    fn refusal<T>(&self, name: &CStr, errno: Errno) -> Attempt<T> {
        Refusal::from_errno(errno, self.path).map(Err).ok_or(errno).with("reflink to file", || join(self.path, name))
    }

    /// Some releases of ZFS report success for a reflink that they have cut short.
    fn check_size(&self, name: &CStr, target: &File, size: u64, dirty_bytes: u64) -> Attempt {
        let target = self.finish(name, target)?;
        Ok(if target.size == size {
            Ok(Shared { target, dirty_bytes, is_patched: false })
        } else {
            Err(Refusal::ShortFile)
        })
    }

    fn copy(&self, mut source: &File, target: &File, size: u64, proceed: Proceed) -> io::Result<()> {
        wait_for_writes(source);
        source.rewind()?;
        for chunk in chunks(0..size, COPY_CHUNK).take_while(|_| proceed()) {
            // The kernel reads ahead only into the page cache.
            if !self.source.volume.has(Capability::PageCache) {
                sys::read_ahead(source, chunk.start..size.min(chunk.end + COPY_CHUNK));
            }
            let mut at = chunk.start;
            while at < chunk.end {
                match sys::copy(source, target, at..chunk.end)? {
                    0 => return Ok(()),
                    copied => at += copied as u64,
                }
            }
            self.progress.bytes.fetch_add(chunk.end - chunk.start, Relaxed);
            if self.options.durable && size >= COPY_CHUNK {
                start_writeback(target, chunk);
            }
        }
        Ok(())
    }

    /// Always makes a new inode, so that nothing written through the old one can survive.
    fn create(&self, name: &CStr, exists: bool) -> Result<File> {
        if exists {
            self.unlink(name)?;
        }
        self.open(name, OFlags::CREATE | OFlags::EXCL)
    }

    fn open(&self, name: &CStr, flags: OFlags) -> Result<File> {
        let file = rustix::fs::openat(self.folder, name, flags | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(0o666));
        Ok(file.with("create file", || join(self.path, name))?.into())
    }

    pub fn unlink(&self, name: &CStr) -> Result<()> {
        rustix::fs::unlinkat(self.folder, name, AtFlags::empty())
            .if_found("remove file", || join(self.path, name))
            .map(drop)
    }

    fn finish(&self, name: &CStr, target: &File) -> Result<FileVersion> {
        set_version(target, self.options).with("set the time of file", || join(self.path, name))
    }
}

/// Returns the version of a file that has been written. One that may be reused is dated back, so that any write shows.
pub(super) fn set_version(target: &File, options: Options) -> rustix::io::Result<FileVersion> {
    if options.reusable {
        let earlier = Timespec { tv_sec: coarse_now() / SECOND - 2, tv_nsec: 1 };
        rustix::fs::futimens(target, &Timestamps { last_access: earlier, last_modification: earlier })?;
    }
    Ok(FileVersion::of_target(&rustix::fs::fstat(target)?))
}

/// Waits for a buffered write that the file's version already counts: a write sets the times before it writes.
///
/// Looking for data takes the inode's lock, except on XFS. There, reading the file or its extent map does.
fn wait_for_writes(file: &File) {
    let _ = rustix::fs::seek(file, SeekFrom::Data(0));
}

/// Whether reflinking these ranges can be faster than reflinking a file of this size, however fragmented.
fn are_few(ranges: &[Range<u64>], size: u64) -> bool {
    ranges.len() <= FEW_RANGES.max((size / BYTES_PER_EXTENT) as usize / EXTENTS_PER_RANGE)
}

/// Whether it is faster for this file. Where its extents cannot be counted, it is taken to be fragmented.
fn beat_whole_file(ranges: &[Range<u64>], source: &File, size: u64) -> bool {
    let enough = ranges.len() * EXTENTS_PER_RANGE;
    let is_fragmented = || {
        let mut extents = Extents::new(Some(source), 0..size, Writeback::Skip).enumerate();
        extents.any(|(counted, extent)| counted >= enough || extent.is_err())
    };
    ranges.len() <= FEW_RANGES || are_few(ranges, size) && is_fragmented()
}

/// Cuts the target to `size` at most, and returns the ranges in which it may then differ from the source.
///
/// `None` if there are many, or without extent maps, and the target is then not worth keeping. ZFS can read a range as
/// zeros that was reflinked after a truncation.
fn differences(source: &File, target: &File, size: u64, proceed: Proceed) -> io::Result<Option<Vec<Range<u64>>>> {
    let (ours, theirs) = (target.metadata()?, source.metadata()?);
    // Addresses on two devices have nothing to do with each other.
    if ours.dev() != theirs.dev() {
        return Ok(None);
    }
    wait_for_writes(source);
    // A reflink starts at the edge of a block.
    let compared = ours.len().min(size) / LARGEST_BLOCK * LARGEST_BLOCK;
    if ours.len() != compared {
        target.set_len(compared)?;
    }
    let mut ranges = Vec::new();
    for chunk in chunks(0..compared, REFLINK_CHUNK).take_while(|_| proceed()) {
        // An extent map shows a write only once it is on disk.
        match unshared_within([Some(target), Some(source)], chunk, Writeback::Force) {
            Err(error) if is_unsupported(&error) => return Ok(None),
            found => ranges.extend(found?),
        }
        if !are_few(&ranges, size) {
            return Ok(None);
        }
    }
    // If the disk has lost a write to the target, its cache holds bytes that its blocks do not.
    sys::forget_cache(target)?;
    ranges.push(compared..size);
    Ok(Some(ranges))
}
