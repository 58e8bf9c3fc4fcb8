//! Why blocks cannot be shared, and what would cure that.

use std::fmt;
use std::path::Path;

use rustix::io::Errno;

use crate::{Error, Volume, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The file system, named if it is known, has no reflinks.
    Unsupported(Option<&'static str>),
    /// It has reflinks, but cannot move a file onto other blocks, or tell where they are.
    NoDeduplication,
    /// OpenZFS is older than 2.3, or its release cannot be seen.
    ZfsRelease,
    /// OpenZFS has this module parameter at 0.
    ZfsSetting(&'static str),
    /// OpenZFS allows block cloning, and the pool does not.
    ZfsPoolFeature,
    /// The file system shows the files of another, which may be ZFS.
    MayHideZfs,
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
                Some(Self::unsupported(Volume::of(folder).ok().and_then(|volume| volume.name())))
            }
            Errno::XDEV => Some(Self::OtherFileSystem),
            Errno::INVAL | Errno::AGAIN | Errno::PERM | Errno::TXTBSY => Some(Self::Rejected(errno)),
            _ => None,
        }
    }

    pub(crate) fn unsupported(file_system: Option<&'static str>) -> Self {
        const SWITCH: &str = "zfs_bclone_enabled";
        match file_system.filter(|&name| name == "zfs").and_then(|_| sys::zfs_setting(SWITCH)) {
            Some(false) => Self::ZfsSetting(SWITCH),
            Some(true) => Self::ZfsPoolFeature,
            None if matches!(file_system, None | Some("nfs" | "fuse")) => Self::MayHideZfs,
            None => Self::Unsupported(file_system),
        }
    }

    /// What to do, as a clause without a full stop. `None` if the cure is another file system.
    pub fn cure(self) -> Option<String> {
        match self {
            Self::ZfsRelease => Some("use OpenZFS 2.3 or later, and let the server read /sys/module/zfs".into()),
            Self::ZfsSetting(name) => Some(format!("write 1 to /sys/module/zfs/parameters/{name}")),
            Self::ZfsPoolFeature => Some("run zpool set feature@block_cloning=enabled on the pool".into()),
            _ if cfg!(target_os = "freebsd") => None,
            Self::Unsupported(_) if cfg!(target_os = "macos") => Some("move the databases to APFS".into()),
            Self::Unsupported(Some("zfs")) => Some("use OpenZFS 2.3 or later with zfs_bclone_enabled=1".into()),
            _ => None,
        }
    }
}

impl Error {
    /// Whether the file system does not do this with these files, as opposed to having failed at it.
    pub fn is_refusal(&self) -> bool {
        let errno = Errno::from_io_error(&self.cause);
        errno.is_some_and(|errno| Refusal::from_errno(errno, &self.path).is_some())
    }
}

/// A clause without a full stop.
impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(Some("xfs")) => write!(out, "this xfs file system was made without reflinks (reflink=0)"),
            Self::Unsupported(Some("zfs")) if cfg!(target_os = "freebsd") => {
                write!(out, "on FreeBSD, pg_clone cannot tell whether reflinks on ZFS are safe")
            }
            Self::Unsupported(Some(name)) => write!(out, "the file system, {name}, does not support reflinks"),
            Self::Unsupported(None) => write!(out, "the file system does not support reflinks"),
            Self::NoDeduplication => write!(out, "the file system does not support both"),
            Self::ZfsRelease => write!(out, "OpenZFS is not known to be 2.3 or later, and older releases can crash"),
            Self::ZfsSetting(name) => write!(out, "the ZFS module parameter {name} is 0"),
            Self::ZfsPoolFeature => write!(out, "the ZFS pool lacks the feature block_cloning"),
            Self::MayHideZfs => write!(out, "the file system can hide a ZFS, whose reflinks may not be safe"),
            Self::OtherFileSystem => {
                write!(out, "the source's files are on another file system than the clone's folder")
            }
            Self::Rejected(errno) => write!(out, "the file system refused a reflink: {errno}"),
            Self::ShortFile => write!(out, "the file system left a reflinked file short"),
        }
    }
}
