//! Removes the spares that are surplus, long unused, or of a source that has changed or gone, and all of them when the disk
//! is short. Also removes the folders that have no entry.

use std::collections::HashSet;
use std::fs;

use clone_format::file_name::is_useful_in_clone;
use cowfs::Volume;
use cowfs::mirror::{Listing, Mirror, Options};

use super::held::{Held, manifest_path};
use super::spare::{PREFIX, Spare, token};
use super::{limits, state};
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::TablespaceOid;
use crate::pg::server::settings;

/// In microseconds: how long a spare that nobody has asked for is kept unused.
const LONGEST_IDLE: i64 = 600_000_000;

pub fn run() -> Result<()> {
    let (all, unasked, has_preparer) =
        state::with(|pool| (pool.spares(), limits::unasked(pool), pool.running_preparer().is_some()));
    let is_short = !all.is_empty() && limits::is_short_after(Volume::of(&TablespaceOid::DEFAULT.root())?, 0);
    for spare in all.iter().filter(|spare| spare.holder.is_none()) {
        let may_stay = match unasked.iter().position(|other| other.number == spare.number) {
            _ if is_short => false,
            _ if !spare.is_kept() => has_preparer,
            _ if !spare.path().exists() || !limits::can_have_spares(spare.origin.source) => false,
            None => true,
            Some(place) => place < settings::max_spare_folders() && is_useful(spare).unwrap_or(false),
        };
        if !may_stay {
            Held::take_unchanged(spare).map(Held::remove).transpose()?;
        }
    }
    remove_strays()
}

/// Removes the folders that are waiting to be removed, for a clone that needs their space. False if there were none.
pub fn remove_unkept() -> Result<bool> {
    let mut has_removed = false;
    while let Some(held) = Held::take(|pool| pool.spares().into_iter().filter(|spare| !spare.is_kept()).collect()) {
        held.remove()?;
        has_removed = true;
        clock::check_for_interrupts();
    }
    Ok(has_removed)
}

fn is_useful(spare: &Spare) -> Result<bool> {
    if clock::now() - spare.since > LONGEST_IDLE {
        return Ok(false);
    }
    if spare.is_current() || limits::waits_for_a_relative(spare) {
        return Ok(true);
    }
    // Another process can have taken it meanwhile.
    let Ok(manifest) = fs::read(manifest_path(spare)) else { return Ok(true) };
    let mirror = Mirror::resume(&spare.path(), &manifest, token(), Options { durable: true, reusable: true })?;
    let listing = Listing::of(&TablespaceOid::DEFAULT.folder(spare.origin.source), is_useful_in_clone, &mut || ())?;
    Ok(mirror.zip(listing).is_some_and(|(mirror, listing)| mirror.matches(&listing)))
}

fn remove_strays() -> Result<()> {
    let root = TablespaceOid::DEFAULT.root();
    // The names are read first. A folder that is in use by then has its entry until it has lost its name.
    let names = cowfs::names(&root)?;
    let listed: HashSet<_> = state::spares().iter().map(Spare::path).collect();
    let folders = names.iter().filter(|name| name.starts_with(PREFIX)).map(|name| root.join(name));
    Ok(folders.filter(|folder| !listed.contains(folder)).try_for_each(|stray| cowfs::remove_folder(&stray))?)
}
