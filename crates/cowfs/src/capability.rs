//! What each kind of file system can do. The rest of pg_clone asks [`crate::Volume::has`], and not for the kind.

use std::sync::LazyLock;

use Capability::*;

/// Whether the first five work also depends on how a file system was made and mounted. Having one of those means that it
/// is worth trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// A new file can share all the blocks of another. Otherwise files are copied.
    Reflink,
    /// So can a range that is aligned to the file's block size. Otherwise a file that has changed is reflinked whole.
    RangeReflink,
    /// A reflink writes back what the kernel has yet to write. Otherwise see `mirror::records`.
    DirtyReflink,
    /// The kernel tells where a file's blocks are. Otherwise files are compared by reading, and sharing is unknown.
    ExtentMaps,
    /// A range can be moved onto equal blocks of another file. Otherwise nothing is defragmented.
    Deduplication,
    /// Every write sets the file's times, from this machine's clock. A network file system takes them from another clock,
    /// and it and FUSE may set them late. Otherwise no file version counts, and a source has to be idle.
    ReliableTimes,
    /// Two folders can swap their names in one step. Otherwise no folder is reused.
    Exchange,
    /// One `syncfs` makes everything durable. Otherwise each file is synced.
    Syncfs,
    /// Files are cached in the kernel's page cache, and `mincore` tells how much of them. ZFS has a cache of its own, and
    /// FreeBSD reports only the pages that the caller has touched. Otherwise the cached bytes are unknown.
    PageCache,
    /// So does `cachestat`, which is faster, and sees nothing through a stacked file system.
    Cachestat,
}

impl Capability {
    pub(crate) fn belongs_to(self, file_system: Option<&str>) -> bool {
        let all: &[Self] = match file_system {
            Some("apfs") if cfg!(target_os = "macos") => &[Reflink, DirtyReflink, PageCache],
            _ if !cfg!(target_os = "linux") => &[],
            Some("xfs" | "btrfs") => &[
                Reflink,
                RangeReflink,
                DirtyReflink,
                ExtentMaps,
                Deduplication,
                ReliableTimes,
                Exchange,
                Syncfs,
                PageCache,
                Cachestat,
            ],
            Some("ext4") => &[ExtentMaps, ReliableTimes, Exchange, Syncfs, PageCache, Cachestat],
            Some("tmpfs") => &[ReliableTimes, Exchange, Syncfs, PageCache],
            Some("zfs") => &[Reflink, RangeReflink, ReliableTimes],
            // It counts a reflinked range in whole clusters, and the kernel takes any other length for a failure.
            Some("ocfs2") => &[Reflink, DirtyReflink, ExtentMaps, PageCache],
            Some("overlayfs" | "f2fs" | "bcachefs") => {
                &[Reflink, RangeReflink, DirtyReflink, ExtentMaps, Deduplication, ReliableTimes, PageCache]
            }
            // NFS, SMB and FUSE hide the file system below them, which can be a ZFS whose reflinks are not safe.
            _ => &[ExtentMaps, PageCache],
        };
        all.contains(&self) && !lacks(self)
    }
}

/// Whether the process's environment takes a capability from every file system, as `PG_CLONE_WITHOUT=Exchange,Syncfs` does.
pub(crate) fn lacks(capability: Capability) -> bool {
    static LIST: LazyLock<String> = LazyLock::new(|| std::env::var("PG_CLONE_WITHOUT").unwrap_or_default());
    cfg!(feature = "fault-points") && !LIST.is_empty() && LIST.split(',').any(|name| name == format!("{capability:?}"))
}
