//! What the caller should know about a clone that has been made.

use std::collections::HashMap;
use std::ffi::CStr;
use std::time::Duration;

use clone_format::file_name::belongs_in_clone;
use cowfs::Volume;
use cowfs::mirror::{Listing, Mirror};

use super::method::{Method, WhyCopy};
use super::source::{Report, Source};
use super::staged::StagedClone;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::session::progress::size;

/// `put_back` has the unlogged relations' files that were added afterwards, or replaced those of the same name.
pub fn of(staged: &StagedClone, put_back: &[(TablespaceOid, Mirror)], paused: Duration) -> Report {
    let added = || put_back.iter().map(|(tablespace, mirror)| (*tablespace, mirror));
    let added_sizes: HashMap<_, _> = added().flat_map(files_in).collect();
    let sizes = || {
        let others = staged.mirrors().flat_map(files_in).filter(|(file, _)| !added_sizes.contains_key(file));
        others.map(|(_, size)| size).chain(added_sizes.values().copied())
    };
    let mirrors = || staged.mirrors().chain(added()).map(|(_, mirror)| mirror);
    let logical_bytes = sizes().sum();
    let copied_bytes = staged.copied_bytes() + added().map(|(_, mirror)| mirror.copied_bytes()).sum::<u64>();
    let method = match (mirrors().any(Mirror::has_reflinks), mirrors().any(Mirror::has_copies)) {
        // The reflinks of a source in use include copies of the pages that changed meanwhile.
        (_, false) if copied_bytes <= logical_bytes / 2 => Method::Reflink,
        (false, true) => Method::Copy,
        _ => Method::Mixed,
    };
    Report { method, files: sizes().count() as u64, logical_bytes, copied_bytes, paused }
}

/// For a clone whose files have been edited, by writing this many bytes.
pub fn recount(report: &mut Report, clone: DatabaseOid, written: u64) -> Result<()> {
    (report.files, report.logical_bytes) = (0, 0);
    for tablespace in TablespaceOid::on_disk()? {
        let Some(listing) = Listing::of(&tablespace.folder(clone), belongs_in_clone, &mut check_for_interrupts)? else {
            continue;
        };
        report.files += listing.files.len() as u64;
        report.logical_bytes += listing.bytes();
    }
    report.copied_bytes = (report.copied_bytes + written).min(report.logical_bytes);
    if report.method == Method::Reflink && report.copied_bytes > report.logical_bytes / 2 {
        report.method = Method::Mixed;
    }
    Ok(())
}

fn files_in((tablespace, mirror): (TablespaceOid, &Mirror)) -> impl Iterator<Item = ((TablespaceOid, &CStr), u64)> {
    mirror.files().map(move |(name, size)| ((tablespace, name), size))
}

pub fn warn(source: &Source, staged: &StagedClone, report: &Report) -> Result<()> {
    let name = &source.database.name;

    if let Some(WhyCopy::Refused(refusal)) = staged.why_copy
        && source.options.warns_of_copy
        && report.method != Method::Reflink
    {
        let part = if report.method == Method::Mixed { "part of " } else { "" };
        let cure = refusal.cure().map_or("On XFS or btrfs a clone shares its source's blocks".into(), |cure| {
            format!("To share blocks, {cure}")
        });
        Error::warning(format!("{part}database \"{name}\" was copied, not reflinked: {refusal}"))
            .hint(format!("{cure}. Pass reflink => 'never' to copy without this warning."))
            .warn();
    }

    if staged.wal_mode.replays_by_copying() {
        for (_, mirror) in staged.mirrors().filter(|(_, mirror)| mirror.has_reflinks()) {
            let (bytes, free) = (mirror.files().map(|(_, size)| size).sum(), Volume::of(mirror.path())?.free_bytes);
            if bytes > free {
                Error::warning("replaying this clone makes a full copy, which would not fit on a disk like this one")
                    .detail(format!(
                        "Recovery from a crash during a clone needs {}, and {} are free.",
                        size(bytes),
                        size(free)
                    ))
                    .hint("Put pg_clone in shared_preload_libraries, and restart the server.")
                    .warn();
            }
        }
    }
    Ok(())
}
