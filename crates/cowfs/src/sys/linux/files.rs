//! Copying, caching, syncing and naming files.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{Advice, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Result;

use super::require;
use crate::Capability;
use crate::sys::FileSystem;

const WRITE_AND_WAIT: u32 =
    libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;

pub fn file_system(handle: &File) -> Result<FileSystem> {
    let facts = rustix::fs::fstatfs(handle)?;
    let name = match facts.f_type as u32 {
        0x5846_5342 => Some("xfs"),
        0x9123_683e => Some("btrfs"),
        0xef53 => Some("ext4"),
        0x0102_1994 => Some("tmpfs"),
        0x794c_7630 => Some("overlayfs"),
        0x2fc1_2fc1 => Some("zfs"),
        0xca45_1a4e => Some("bcachefs"),
        0xf2f5_2010 => Some("f2fs"),
        0x7461_636f => Some("ocfs2"),
        0x6969 => Some("nfs"),
        0x6573_5546 => Some("fuse"),
        _ => None,
    };
    let [total_bytes, free_bytes] =
        [facts.f_blocks, facts.f_bavail].map(|blocks| blocks.saturating_mul(facts.f_frsize as u64));
    Ok(FileSystem { name, total_bytes, free_bytes })
}

/// Whether a switch of OpenZFS's module is on. `None` if it has no such switch, or this process cannot see it.
pub fn zfs_setting(name: &str) -> Option<bool> {
    std::fs::read_to_string(Path::new("/sys/module/zfs/parameters").join(name)).ok().map(|value| value.trim() != "0")
}

/// The release of OpenZFS's module, as in `[2, 3]`. `None` if this process cannot see it.
pub fn zfs_release() -> Option<[u32; 2]> {
    first_numbers(&std::fs::read_to_string("/sys/module/zfs/version").ok()?)
}

fn first_numbers(release: &str) -> Option<[u32; 2]> {
    let mut numbers = release.trim().split(['.', '-']).map(|part| part.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

/// Appends the start of `range` to `target`, which has been written up to there, and returns how many bytes that was.
/// No block is shared, as one could be by `copy_file_range`.
pub fn copy(source: &File, target: &File, range: Range<u64>) -> std::io::Result<usize> {
    let (mut at, length) = (range.start, (range.end - range.start) as usize);
    Ok(rustix::io::retry_on_intr(|| rustix::fs::sendfile(target, source, Some(&mut at), length))?)
}

/// Only a hint.
pub fn read_ahead(file: &File, range: Range<u64>) {
    let _ = rustix::fs::fadvise(file, range.start, (range.end - range.start).try_into().ok(), Advice::WillNeed);
}

/// Drops the file's clean pages from the page cache.
pub fn forget_cache(file: &File) -> Result<()> {
    rustix::fs::fadvise(file, 0, None, Advice::DontNeed)
}

/// Only a hint. It waits for nothing, so it takes no write error away from whoever syncs the file. `0..0` is all of it.
#[allow(unsafe_code)]
pub fn start_writeback(file: &File, range: Range<u64>) {
    let (start, length) = (range.start as i64, (range.end - range.start) as i64);
    // SAFETY: the call takes an open descriptor and no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), start, length, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Writes the file's data back, and fails as `fsync` would if any has been lost. It spares the journal and the disk's cache.
#[allow(unsafe_code)]
pub fn finish_writeback(file: &File) -> std::io::Result<()> {
    // SAFETY: the call takes an open descriptor and no pointer.
    let status = unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, WRITE_AND_WAIT) };
    if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

/// Makes durable what `fsync` has left in the disk's cache, which here is nothing.
pub fn flush_disk(_folder: &File) -> Result<()> {
    Ok(())
}

pub fn syncfs(folder: &File) -> Result<()> {
    rustix::fs::syncfs(folder)
}

/// What the kernel has yet to write, to any disk. `None` before Linux 5.8, whose `syncfs` reports no errors.
pub fn syncfs_backlog() -> Option<u64> {
    if first_numbers(&rustix::system::uname().release().to_string_lossy())? < [5, 8] {
        return None;
    }
    let facts = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes =
        |field| facts.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse::<u64>().ok());
    Some((kibibytes("Dirty:")? + kibibytes("Writeback:")?) << 10)
}

pub fn exchange(one: &Path, other: &Path) -> Result<()> {
    require(Capability::Exchange)?;
    rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}

pub fn create_nameless(folder: &Path) -> Result<File> {
    rustix::fs::open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR).map(File::from)
}

/// Only a hint, that reading through this descriptor is not to count as an access.
pub fn keep_access_time(file: &File) {
    let _ = rustix::fs::fcntl_setfl(file, OFlags::NOATIME);
}
