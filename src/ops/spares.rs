//! Keeps the folder of a dropped clone for the next clone of the same source.
//!
//! A test changes a few of its database's hundreds of files, and creating files is most of what a small clone costs.
//! Every file that was written to is removed when the clone is dropped. What is known of the rest counts only until the
//! server restarts.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clone_format::file_name::{belongs_in_clone, positive};
use cowfs::mirror::{Listing, Mirror, Options};
use cowfs::{Context, Volume};

use super::claims::{self, Claim};
use super::removal;
use crate::error::Result;
use crate::fault;
use crate::pg::database::DatabaseOid;
use crate::pg::tablespace::TablespaceOid;
use crate::pg::{settings, shared};

const SPARES: &str = "base/pgsql_tmp_clone_spares";
const MANIFEST: &str = "pgsql_tmp_manifest";
/// The name of a spare that is being removed.
const DOOMED: &str = "doomed";

const LONGEST_IDLE: Duration = Duration::from_secs(600);
const OPTIONS: Options = Options { durable: true, reusable: true };

/// A folder named `SOURCE_METHOD_CLONE`.
pub struct Spare {
    pub path: PathBuf,
    pub source: DatabaseOid,
    pub is_copy: bool,
}

pub fn all() -> Result<Vec<Spare>> {
    let parse = |name: &String| {
        let mut parts = name.split('_');
        let source = DatabaseOid(positive(parts.next()?.as_bytes())?);
        Some(Spare { path: Path::new(SPARES).join(name), source, is_copy: parts.next()? == "copy" })
    };
    Ok(cowfs::names(SPARES.as_ref())?.iter().filter_map(parse).collect())
}

/// Notes, for the day it is dropped, what a new clone's only folder holds.
pub fn prepare(clone: DatabaseOid, source: DatabaseOid, mirror: &Mirror) -> Result<()> {
    let Some(shared) = shared::get() else { return Ok(()) };
    Claim::on(clone).write_notes(&[&source.0.to_ne_bytes()[..], &mirror.manifest(shared.token)].concat())
}

/// Takes the files out of a dropped database's folder, if they can serve again.
pub fn keep(dropped: DatabaseOid) -> Result<()> {
    let notes = Claim::on(dropped).notes();
    let (Some(shared), Some((source, manifest))) = (shared::get(), notes.split_first_chunk()) else { return Ok(()) };
    let source = DatabaseOid(u32::from_ne_bytes(*source));
    let (folder, aside) = (TablespaceOid::DEFAULT.folder(dropped), claims::aside(TablespaceOid::DEFAULT, dropped));
    if all()?.len() >= settings::max_spare_folders() || removal::tablespaces_of(dropped)? != [TablespaceOid::DEFAULT] {
        return Ok(());
    }
    let Some(mut mirror) = Mirror::resume(&folder, manifest, shared.token, OPTIONS)? else { return Ok(()) };
    if !mirror.discard_changes()? {
        return Ok(());
    }
    let bytes: u64 = mirror.files().map(|(_, size)| size).sum();
    if mirror.has_copies() && (mirror.has_reflinks() || bytes > Volume::of(&folder)?.free_bytes / 10) {
        return Ok(());
    }

    // Recovery needs a folder under the old name at every moment.
    fs::create_dir(&aside).at("create folder", &aside)?;
    cowfs::exchange(&folder, &aside)?;
    fault::point("drop_exchanged");
    fs::write(aside.join(MANIFEST), mirror.manifest(shared.token)).at("write a file in", &aside)?;
    if !Path::new(SPARES).exists() {
        claims::make_folder(SPARES.as_ref())?;
    }
    let method = if mirror.has_copies() { "copy" } else { "reflink" };
    Ok(fs::rename(&aside, format!("{SPARES}/{source}_{method}_{dropped}")).at("rename folder", &aside)?)
}

/// Moves a spare folder of this source to `path`. Renaming decides between backends that want the same one.
pub fn take(source: DatabaseOid, is_copy: bool, path: &Path, options: Options) -> Result<Option<Mirror>> {
    let mut suitable = all()?.into_iter().filter(|spare| spare.source == source && spare.is_copy == is_copy);
    if !suitable.any(|spare| fs::rename(spare.path, path).is_ok()) {
        return Ok(None);
    }
    let mirror = resume(path, options)?.filter(|_| fs::remove_file(path.join(MANIFEST)).is_ok());
    if mirror.is_none() {
        cowfs::remove_folder(path)?;
    }
    Ok(mirror)
}

fn resume(path: &Path, options: Options) -> Result<Option<Mirror>> {
    let (Some(shared), Ok(manifest)) = (shared::get(), fs::read(path.join(MANIFEST))) else { return Ok(None) };
    Ok(Mirror::resume(path, &manifest, shared.token, options)?)
}

/// Removes the spares that are surplus, long unused, from before a restart, or of a source that has changed or gone.
pub fn sweep() -> Result<()> {
    remove_doomed()?;
    for (index, spare) in all()?.into_iter().enumerate() {
        if index >= settings::max_spare_folders() || !spare.is_useful().unwrap_or(false) {
            spare.give_up()?;
        }
    }
    Ok(())
}

impl Spare {
    fn is_useful(&self) -> Result<bool> {
        let kept_at = fs::metadata(self.path.join(MANIFEST)).and_then(|manifest| manifest.modified());
        let Some(mirror) = resume(&self.path, OPTIONS)? else { return Ok(false) };
        let source = Listing::of(&TablespaceOid::DEFAULT.folder(self.source), belongs_in_clone, &mut || ())?;
        Ok(kept_at.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle < LONGEST_IDLE))
            && source.is_some_and(|source| !source.files.is_empty() && mirror.matches(&source)))
    }

    /// Renames it first, so that no clone takes a folder that is being emptied.
    fn give_up(&self) -> Result<()> {
        let name = self.path.file_name().unwrap_or_default().display();
        fs::rename(&self.path, format!("{SPARES}/{DOOMED}_{name}")).if_found("rename folder", || self.path.clone())?;
        remove_doomed()
    }
}

fn remove_doomed() -> Result<()> {
    let names = cowfs::names(SPARES.as_ref())?;
    Ok(names
        .iter()
        .filter(|name| name.starts_with(DOOMED))
        .try_for_each(|name| cowfs::remove_folder(&Path::new(SPARES).join(name)))?)
}
