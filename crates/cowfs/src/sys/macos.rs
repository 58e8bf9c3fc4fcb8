//! macOS. This has never been run.

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;

use rustix::fs::{CWD, CloneFlags, RenameFlags};
use rustix::io::{Errno, Result};

/// `fclonefileat` either shares every block or fails. It never copies.
pub fn reflink_file(source: &File, folder: &File, name: &CStr) -> Result<()> {
    // Unlike on Linux, these are two numbers.
    rustix::fs::fclonefileat(source, folder, name, CloneFlags::empty())
        .map_err(|errno| if errno == Errno::NOTSUP { Errno::OPNOTSUPP } else { errno })
}

/// `fsync` only hands data to the disk. `F_FULLFSYNC` makes the disk store all that it has been handed.
pub fn flush_disk(folder: &File) -> Result<()> {
    rustix::fs::fcntl_fullfsync(folder)
}

/// This is `renameatx_np` with `RENAME_SWAP`.
pub fn exchange(one: &Path, other: &Path) -> Result<()> {
    rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}
