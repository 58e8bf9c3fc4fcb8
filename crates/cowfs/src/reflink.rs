//! Finds out whether a folder allows reflinks.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

pub use crate::refusal::Refusal;
use crate::{Capability, Context, Result, Volume, sys};

/// Tries to reflink `sample`, which must not be empty, into `folder`, and leaves nothing behind. `None` means that it works.
pub fn probe_with(sample: &File, folder: &Path) -> Result<Option<Refusal>> {
    let handle = File::open(folder).at("open folder", folder)?;
    let volume = Volume::of_open(&handle, folder)?;
    if let Some(refusal) = known_refusal(volume).or_else(|| hidden_refusal(volume, sample)) {
        return Ok(Some(refusal));
    }
    let tried = if !volume.has(Capability::RangeReflink) {
        let name = CString::new(probe_name()).expect("the name has no zero byte");
        let remove = || _ = rustix::fs::unlinkat(&handle, &name, AtFlags::empty());
        remove();
        let tried = sys::reflink_file(sample, &handle, &name);
        remove();
        tried
    } else if volume.has(Capability::DirtyReflink) {
        let size = sample.metadata().at("examine a file for", folder)?.len();
        sys::reflink_range(sample, &nameless_file(folder)?, 0..size.min(64 << 10))
    } else {
        // A range with data could be refused for now, or wait for a transaction group. ZFS rejects one that lies past the
        // end of the file only after it has found that it could share blocks between the two files.
        const NOWHERE: u64 = 1 << 40;
        let tried = sys::reflink_range(sample, &nameless_file(folder)?, NOWHERE..NOWHERE + (64 << 10));
        tried.or_else(|errno| if errno == Errno::INVAL { Ok(()) } else { Err(errno) })
    };
    let Err(errno) = tried else { return Ok(None) };
    Refusal::from_errno(errno, folder).map(Some).ok_or(errno).at("try a reflink in", folder)
}

/// Whether files in `folder` can share blocks with each other. This writes one block, and leaves nothing behind.
pub fn probe(folder: &Path) -> Result<Option<Refusal>> {
    const BLOCK: &[u8] = &[1; 8192];
    let volume = Volume::of(folder)?;
    if volume.has(Capability::Reflink) && !volume.has(Capability::RangeReflink) {
        // macOS does not promise to clone a file that has no name.
        let path = folder.join(probe_name() + "_sample");
        let sample = std::fs::write(&path, BLOCK).and_then(|()| File::open(&path)).at("write a file in", folder);
        let found = sample.and_then(|sample| probe_with(&sample, folder));
        let _ = std::fs::remove_file(&path);
        return found;
    }
    let mut sample = nameless_file(folder)?;
    sample.write_all(BLOCK).at("write a file in", folder)?;
    probe_with(&sample, folder)
}

/// Why reflinks are not worth trying, if they are not.
pub(crate) fn known_refusal(volume: Volume) -> Option<Refusal> {
    // `mirror::records` relies on this setting to have a file's transaction group written.
    const WAITS: &str = "zfs_dmu_offset_next_sync";
    if !volume.has(Capability::Reflink) {
        Some(Refusal::unsupported(volume.name()))
    } else if volume.name() != Some("zfs") {
        None
    } else if sys::zfs_release().is_none_or(|release| release < [2, 3]) {
        // In 2.2, writing or reflinking over a record that has just been reflinked or written can crash the kernel.
        Some(Refusal::ZfsRelease)
    } else {
        (sys::zfs_setting(WAITS) == Some(false)).then_some(Refusal::ZfsSetting(WAITS))
    }
}

/// overlayfs passes a reflink on to the file system that has the file, and an extent map too, which ZFS lacks.
pub(crate) fn hidden_refusal(volume: Volume, file: &File) -> Option<Refusal> {
    let may_be_zfs = volume.name() == Some("overlayfs") && sys::extent_map(file.as_fd(), &(0..1), false).is_err();
    may_be_zfs.then_some(Refusal::MayHideZfs)
}

pub(crate) fn nameless_file(folder: &Path) -> Result<File> {
    let file = match sys::create_nameless(folder) {
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
            let (path, flags) = (folder.join(probe_name()), OFlags::CREATE | OFlags::TRUNC | OFlags::RDWR);
            let file = rustix::fs::open(&path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
            file.and_then(|file| rustix::fs::unlink(&path).map(|()| file.into()))
        }
        other => other,
    };
    file.at("create a file in", folder)
}

/// PostgreSQL's tools skip names with this prefix, should a crash leave the file.
fn probe_name() -> String {
    format!("pgsql_tmp_probe_{}", std::process::id())
}
