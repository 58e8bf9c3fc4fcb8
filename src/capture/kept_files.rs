//! Reflinks a snapshot's files into a subfolder, and out of it again.
//!
//! pg_checksums skips such a subfolder. So unless the files were kept with checksums, their copies get them if the cluster has.

use std::fs::File;
use std::path::Path;

use clone_format::file_name::RelationFile;
use cowfs::mirror::{Listing, Mirror, Options, Progress, Sharing};
use cowfs::{Context, Volume};

use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::GEOMETRY;
use crate::pg::server::settings;
use crate::pg::storage::pages;
use crate::pg::wal;

/// An empty file in a subfolder whose pages have checksums. Losing it only costs time.
const CHECKSUMS: &str = "checksums";

pub fn keep(folder: &Path, is_wanted: impl Fn(RelationFile) -> bool, subfolder: &Path) -> Result<()> {
    if copy(folder, is_wanted, subfolder)?.is_some() && pages::have_checksums() {
        File::create(subfolder.join(CHECKSUMS)).at("create a file in", subfolder)?;
    }
    Ok(())
}

/// `None` if there is no such subfolder.
pub fn take(subfolder: &Path, is_wanted: impl Fn(RelationFile) -> bool, to: &Path) -> Result<Option<Mirror>> {
    let mirror = copy(subfolder, is_wanted, to)?;
    let needs_checksums = pages::have_checksums() && !subfolder.join(CHECKSUMS).exists();
    for (name, size) in mirror.iter().filter(|_| needs_checksums).flat_map(|mirror| mirror.files()) {
        if Volume::of(to)?.free_bytes < size + settings::min_free_space() {
            return Err(Error::new(
                Code::ERRCODE_DISK_FULL,
                "the disk has no room to give a snapshot's pages checksums",
            )
            .hint("Free some disk space, or lower pg_clone.min_free_space."));
        }
        let file = RelationFile::parse(name.to_bytes()).expect("only those are copied");
        pages::set_checksums(&to.join(file.to_string()), size, GEOMETRY.block_at(file.segment, 0))?;
    }
    Ok(mirror)
}

/// `None` if there is no folder to copy from.
fn copy(from: &Path, is_wanted: impl Fn(RelationFile) -> bool, to: &Path) -> Result<Option<Mirror>> {
    let (tick, durable) = (&mut check_for_interrupts, wal::fsync_is_on());
    let Some(files) = Listing::of(from, |name| RelationFile::parse(name).is_some_and(&is_wanted), tick)? else {
        return Ok(None);
    };
    let mut mirror = Mirror::create(to, &files, Options { durable, reusable: false })?;
    mirror.refresh(&files, Sharing::WherePossible, &|_| None, &Progress::default(), tick)?;
    if durable {
        mirror.sync(to.parent(), tick)?;
    }
    Ok(Some(mirror))
}
