//! Makes one file share another's blocks, and finds out whether a folder allows that.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{IFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::{Context, Result, Volume, lost_write};

/// Why blocks cannot be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The file system, named if it is known, has no reflinks.
    Unsupported(Option<&'static str>),
    OtherFileSystem,
    /// The file system has reflinks, but not for this file.
    Rejected(Errno),
    /// The file system reported success, and left the new file short.
    ShortFile,
}

impl Refusal {
    /// Tells a refusal, after which a copy can work, from a failure.
    pub(crate) fn from_errno(errno: Errno, folder: &Path) -> Option<Self> {
        match errno {
            Errno::OPNOTSUPP | Errno::NOTTY | Errno::NOSYS => {
                Some(Self::Unsupported(Volume::of(folder).ok().and_then(|volume| volume.name())))
            }
            Errno::XDEV => Some(Self::OtherFileSystem),
            Errno::INVAL | Errno::AGAIN | Errno::PERM | Errno::TXTBSY => Some(Self::Rejected(errno)),
            _ => None,
        }
    }
}

/// A clause without a full stop.
impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(Some("xfs")) => write!(out, "this xfs file system was made without reflinks (reflink=0)"),
            Self::Unsupported(Some(name)) => write!(out, "the file system, {name}, does not support reflinks"),
            Self::Unsupported(None) => write!(out, "the file system does not support reflinks"),
            Self::OtherFileSystem => {
                write!(out, "the source's files are on another file system than the clone's folder")
            }
            Self::Rejected(errno) => write!(out, "the file system refused a reflink: {errno}"),
            Self::ShortFile => write!(out, "the file system left a reflinked file short"),
        }
    }
}

/// Shares `range` of `source` with `target`, at the same offsets. It must be block-aligned, or end where `source` ends.
#[allow(unsafe_code)]
pub(crate) fn share(source: &File, target: &File, range: Range<u64>) -> rustix::io::Result<()> {
    let request = libc::file_clone_range {
        src_fd: source.as_raw_fd().into(),
        src_offset: range.start,
        src_length: range.end - range.start,
        dest_offset: range.start,
    };
    let attempt = || {
        rustix::io::retry_on_intr(|| {
            // SAFETY: FICLONERANGE reads one `file_clone_range`, and both descriptors are open.
            match unsafe { libc::ioctl(target.as_raw_fd(), libc::FICLONERANGE, &raw const request) } {
                0 => Ok(()),
                _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
            }
        })
        .inspect_err(|&errno| lost_write::consider(errno))
    };
    // btrfs shares blocks only between files that agree on `chattr +C`. An empty file can still change its mind.
    match attempt() {
        Err(Errno::INVAL) if range.start == 0 && copy_flags(source, target, IFlags::NOCOW) => attempt(),
        result => result,
    }
}

/// Makes `to` agree with `from` on these flags, and says whether that changed anything.
pub(crate) fn copy_flags(from: impl AsFd, to: impl AsFd, flags: IFlags) -> bool {
    let (Ok(wanted), Ok(present)) = (rustix::fs::ioctl_getflags(from), rustix::fs::ioctl_getflags(&to)) else {
        return false;
    };
    let merged = present.difference(flags) | (wanted & flags);
    merged != present && rustix::fs::ioctl_setflags(to, merged).is_ok()
}

/// Reflinks the start of `sample`, which must not be empty, into a nameless file in `folder`. `None` means that it works.
pub fn probe_with(sample: &File, folder: &Path) -> Result<Option<Refusal>> {
    // The file for a probe is a good part of what a clone into a reused folder costs.
    static HOPELESS_DEVICE: AtomicU64 = AtomicU64::new(0);
    const HOPELESS: Refusal = Refusal::Unsupported(Some("ext4"));
    let facts = sample.metadata().at("examine a file for", folder)?;
    if HOPELESS_DEVICE.load(Relaxed) == facts.dev() {
        return Ok(Some(HOPELESS));
    }
    let Err(errno) = share(sample, &nameless_file(folder)?, 0..facts.len().min(64 << 10)) else { return Ok(None) };
    let refusal = Refusal::from_errno(errno, folder).ok_or(errno).at("try a reflink in", folder)?;
    // Others, such as ZFS, can gain reflinks while they are mounted.
    if refusal == HOPELESS {
        HOPELESS_DEVICE.store(facts.dev(), Relaxed);
    }
    Ok(Some(refusal))
}

/// Whether files in `folder` can share blocks with each other. This writes one block, and leaves nothing behind.
pub fn probe(folder: &Path) -> Result<Option<Refusal>> {
    let mut sample = nameless_file(folder)?;
    sample.write_all(&[1; 8192]).at("write a file in", folder)?;
    probe_with(&sample, folder)
}

pub(crate) fn nameless_file(folder: &Path) -> Result<File> {
    let open =
        |path: &Path, flags| rustix::fs::open(path, flags | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
    let file = match open(folder, OFlags::TMPFILE) {
        // PostgreSQL's tools skip names with this prefix, should a crash leave the file.
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
            let path = folder.join(format!("pgsql_tmp_probe_{}", std::process::id()));
            open(&path, OFlags::CREATE | OFlags::TRUNC).and_then(|file| rustix::fs::unlink(&path).map(|()| file))
        }
        other => other,
    };
    Ok(file.at("create a file in", folder)?.into())
}
