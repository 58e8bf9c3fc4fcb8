//! What macOS and FreeBSD have in common, which is mostly what they lack. This has never been run.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::{Errno, Result};
use rustix::time::{ClockId, clock_gettime};

use super::{FileSystem, nanoseconds};
use crate::extents::Extent;

/// The size of the buffer for a copy.
const BUFFER_BYTES: u64 = 1 << 20;

pub fn file_system(handle: &File) -> Result<FileSystem> {
    let facts = rustix::fs::fstatfs(handle)?;
    let given = facts.f_fstypename.iter().map(|&letter| letter as u8).take_while(|&letter| letter != 0);
    let known = ["apfs", "hfs", "zfs", "ufs", "tmpfs", "nfs", "nullfs", "smbfs"];
    let name = known.into_iter().find(|name| name.bytes().eq(given.clone()));
    // FreeBSD counts the use of root's reserve as negative free space.
    let bytes = |blocks: i128| u64::try_from(blocks * i128::from(facts.f_bsize)).unwrap_or(0);
    Ok(FileSystem { name, total_bytes: bytes(facts.f_blocks.into()), free_bytes: bytes(facts.f_bavail.into()) })
}

pub fn copy(source: &File, target: &File, range: Range<u64>) -> io::Result<usize> {
    let mut buffer = vec![0; (range.end - range.start).min(BUFFER_BYTES) as usize];
    let length = rustix::io::retry_on_intr(|| rustix::io::pread(source, &mut buffer[..], range.start))?;
    target.write_all_at(&buffer[..length], range.start).map(|()| length)
}

pub fn coarse_now() -> i64 {
    let time = clock_gettime(ClockId::Realtime);
    nanoseconds(time.tv_sec, time.tv_nsec)
}

/// No file system has reliable times here, so nothing depends on whether the clock has been set.
pub fn epoch() -> i64 {
    0
}

pub fn reflink_range(_source: &File, _target: &File, _range: Range<u64>) -> Result<()> {
    Err(Errno::OPNOTSUPP)
}

pub fn deduplicate(_source: &File, _source_offset: u64, _target: &File, _range: Range<u64>) -> Result<bool> {
    Err(Errno::OPNOTSUPP)
}

pub fn extent_map(_file: BorrowedFd, _range: &Range<u64>, _sync: bool) -> io::Result<Vec<Extent>> {
    Err(Errno::OPNOTSUPP.into())
}

pub fn create_nameless(_folder: &Path) -> Result<File> {
    Err(Errno::OPNOTSUPP)
}

pub fn finish_writeback(file: &File) -> io::Result<()> {
    Ok(rustix::fs::fsync(file)?)
}

pub fn syncfs(_folder: &File) -> Result<()> {
    Err(Errno::OPNOTSUPP)
}

pub fn forget_cache(_file: &File) -> Result<()> {
    Err(Errno::OPNOTSUPP)
}

pub fn syncfs_backlog() -> Option<u64> {
    None
}

pub fn unwritten_cache(_file: BorrowedFd) -> Option<u64> {
    None
}

pub fn cached_bytes(_file: BorrowedFd) -> Option<u64> {
    None
}

pub fn zfs_setting(_name: &str) -> Option<bool> {
    None
}

pub fn zfs_release() -> Option<[u32; 2]> {
    None
}

pub fn keep_access_time(_file: &File) {}

pub fn read_ahead(_file: &File, _range: Range<u64>) {}

pub fn start_writeback(_file: &File, _range: Range<u64>) {}

pub fn store_folder_like(_model: &File, _folder: &File) {}

pub fn store_file_like(_model: &File, _file: &File) {}
