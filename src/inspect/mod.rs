//! What relations, databases and tablespaces take on disk, and what they share. All of it works on a standby.

pub mod databases;
pub mod diff;
pub mod extents;
pub mod fragmentation;
pub mod reclaimable;
pub mod relations;
pub mod reshare;
mod spares;
mod sql;
pub mod storage;

use std::collections::HashMap;
use std::hash::Hash;

use cowfs::extents::{Writeback, is_unsupported};

use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::ids::{BLOCK_BYTES, PageAddress};
use crate::pg::storage::buffers;

/// The bytes in dirty shared buffers, by whatever they belong to. Counting them takes one pass over all buffers, so a
/// view does it once for all of its rows.
pub struct DirtyBytes<Owner>(HashMap<Owner, u64>);

impl<Owner: Hash + Eq> DirtyBytes<Owner> {
    fn count(owner: impl Fn(&PageAddress) -> Owner) -> Self {
        let mut bytes = HashMap::new();
        for page in buffers::dirty_pages() {
            *bytes.entry(owner(&page.address)).or_default() += BLOCK_BYTES;
        }
        Self(bytes)
    }

    fn of(&self, owner: &Owner) -> u64 {
        self.0.get(owner).copied().unwrap_or(0)
    }
}

/// A change shows in an extent map only after two steps: from shared buffers to the page cache, and from there to disk.
/// If `flush` is set, this takes the first step for the wanted pages, and returns the order to take the second.
fn flush_if(flush: bool, wanted: impl FnMut(&PageAddress) -> bool) -> Writeback {
    if !flush {
        return Writeback::Skip;
    }
    buffers::flush(wanted, check_for_interrupts);
    Writeback::Force
}

/// The error for a function that has no answer at all without extent maps.
fn map_error(error: cowfs::Error) -> Error {
    if !is_unsupported(&error.cause) {
        return error.into();
    }
    Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "the file system does not tell where files lie on disk")
        .detail(format!("It refused FIEMAP for \"{}\".", error.path.display()))
        .hint("XFS, btrfs and ext4 do. The view pg_clone_storage shows what each tablespace supports.")
}
