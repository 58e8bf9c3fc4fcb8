//! What a tablespace can do, and what its databases take together.

use std::path::PathBuf;
use std::sync::Mutex;

use clone_format::file_name::KEPT_FOLDERS;
use cowfs::extents::{self, Footprint, Usage, Writeback, measure_folder};
use cowfs::reflink::{self, Refusal};
use cowfs::{PageCache, Volume};

use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::TablespaceOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::visibility;

/// 32 MB. With more separate shared ranges than half of this, the files are read more than once.
const MAX_RANGES: usize = 1 << 20;

pub struct Report {
    pub filesystem: Option<&'static str>,
    /// `None` if the attempt failed for another reason, such as a full disk.
    pub reflink: Option<bool>,
    pub fiemap: Option<bool>,
    /// `None` unless the caller may see every database in the tablespace.
    pub space: Option<Space>,
    pub advice: Option<String>,
}

pub struct Space {
    pub volume: Volume,
    pub usage: Usage,
    /// Each stored block once. `None` without extent maps.
    pub physical: Option<u64>,
}

/// `None` if the tablespace is gone.
pub fn report(tablespace: TablespaceOid) -> Result<Option<Report>> {
    let root = tablespace.root();
    let volume = match Volume::of(&root) {
        Err(error) if error.is_not_found() => return Ok(None),
        other => other?,
    };
    let space = visible_folders(tablespace).map(|folders| measure(volume, &folders)).transpose()?;
    let probed = reflink::probe(&root);
    let advice = match &probed {
        // Its files are never cloned.
        _ if tablespace == TablespaceOid::GLOBAL => None,
        Ok(Some(refusal)) => Some(advise_on_reflinks(*refusal)),
        Ok(None) => space.as_ref().and_then(advise_on_headroom),
        Err(error) => Some(format!("No file can be made here ({}): check the free space and the mount.", error.cause)),
    };
    let (reflink, fiemap) = (probed.ok().map(|refusal| refusal.is_none()), extents::probe(&root).ok());
    Ok(Some(Report { filesystem: volume.name(), reflink, fiemap, space, advice }))
}

fn visible_folders(tablespace: TablespaceOid) -> Option<Vec<PathBuf>> {
    if tablespace == TablespaceOid::GLOBAL {
        return visibility::is_monitor().then(|| vec![tablespace.root()]);
    }
    let mut folders = Vec::new();
    for database in Database::all() {
        let folder = tablespace.folder(database.oid);
        if folder.exists() {
            folders.push(visibility::may_see_database(&database).then_some(folder)?);
        }
    }
    Some(folders)
}

fn measure(volume: Volume, folders: &[PathBuf]) -> Result<Space> {
    let footprint = Mutex::new(Footprint::new(MAX_RANGES));
    let lock = || footprint.lock().expect("adding an extent does not panic");
    loop {
        let in_folder = |folder: &PathBuf| {
            measure_folder(folder, Writeback::Skip, PageCache::Unknown, &mut check_for_interrupts, Some(&footprint))
        };
        let usage = folders.iter().map(in_folder).sum::<cowfs::Result<Usage>>()?;
        // What a snapshot keeps aside takes space, and is no part of its size.
        for folder in folders.iter().flat_map(|folder| KEPT_FOLDERS.map(|name| folder.join(name))) {
            in_folder(&folder)?;
        }
        if let Some(physical) = lock().finish_pass() {
            return Ok(Space { volume, usage, physical: usage.sharing.map(|_| physical) });
        }
    }
}

fn advise_on_reflinks(refusal: Refusal) -> String {
    let remedy = refusal.cure().unwrap_or_else(|| "move the databases to XFS made with reflink=1, or to btrfs".into());
    format!("Clones here are full copies, because {refusal}: {remedy}.")
}

/// Warns if the clones could outgrow the disk. Overwriting a shared block takes a new one, so all that sharing saves
/// may be needed again.
fn advise_on_headroom(space: &Space) -> Option<String> {
    let (saved, free) = (space.usage.logical.saturating_sub(space.physical?), space.volume.free_bytes);
    (saved > free).then(|| {
        format!(
            "The clones could outgrow the free space as they diverge, since sharing saves {} MB and {} MB is free: \
             drop clones or add space.",
            saved.div_ceil(1 << 20),
            free >> 20
        )
    })
}
