//! FreeBSD. This has never been run.

use std::ffi::CStr;
use std::fs::File;
use std::path::Path;

use rustix::io::{Errno, Result};

/// ZFS would share blocks through `copy_file_range`, but without the care that `mirror::records` takes on Linux.
pub fn reflink_file(_source: &File, _folder: &File, _name: &CStr) -> Result<()> {
    Err(Errno::OPNOTSUPP)
}

/// `fsync` leaves nothing in the disk's cache that another call could flush.
pub fn flush_disk(_folder: &File) -> Result<()> {
    Ok(())
}

pub fn exchange(_one: &Path, _other: &Path) -> Result<()> {
    Err(Errno::OPNOTSUPP)
}
