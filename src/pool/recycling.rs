//! A drop leaves its folder to the pool, and a clone takes one out.

use std::fs;
use std::path::Path;

use clone_format::file_name::RELATION_MAP;
use cowfs::mirror::{Mirror, Options};
use cowfs::{Context, Volume};

use super::held::Held;
use super::notes::Notes;
use super::spare::{Origin, Spare, State};
use super::{limits, state};
use crate::fault;
use crate::folders::marker;
use crate::folders::state::FolderState;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::server::settings;

/// With this many folders waiting to be removed, a drop removes its own.
const MOST_DISCARDED: usize = 16;

/// Whether a clone of this source can take a spare, and leave one.
pub fn is_on_for(source: DatabaseOid) -> Result<bool> {
    let is_wanted = state::with(|pool| settings::max_spare_folders() > 0 || pool.requested(source) > 0);
    Ok(is_wanted && Volume::of(&TablespaceOid::DEFAULT.root())?.suits_reuse())
}

fn serves(spare: &Spare, source: DatabaseOid, is_copy: bool) -> bool {
    spare.is_available() && spare.origin.source == source && spare.origin.is_copy == is_copy
}

pub fn has_only_copies(source: DatabaseOid) -> bool {
    let all = state::spares();
    [false, true].map(|is_copy| all.iter().any(|spare| serves(spare, source, is_copy))) == [false, true]
}

/// Moves the source's best spare of this method to `path`.
pub fn take(source: DatabaseOid, is_copy: bool, path: &Path, options: Options) -> Result<Option<(Spare, Mirror)>> {
    while let Some(held) = Held::take(|spare| serves(spare, source, is_copy)) {
        if let Some(mut mirror) = held.open(options)? {
            let spare = held.move_out(&mut mirror, path)?;
            pgrx::debug1!("pg_clone reuses a folder of database {source}, of the family of {}", spare.origin.family);
            return Ok(Some((spare, mirror)));
        }
    }
    Ok(None)
}

/// Moves a dropped database's folder into the pool, to be reused or removed by the preparer, and leaves an empty one.
/// False if the caller has to remove the files.
///
/// This runs while the transaction commits. It does no work for each file, raises no error, and waits for no spare.
pub fn take_over(dropped: DatabaseOid) -> Result<bool> {
    let is_on = state::with(|pool| settings::max_spare_folders() > 0 || pool.requests().next().is_some());
    if !is_on || FolderState::of(dropped)?.placed_in != [TablespaceOid::DEFAULT] {
        return Ok(false);
    }
    let folder = TablespaceOid::DEFAULT.folder(dropped);
    let volume = Volume::of(&folder)?;
    if !volume.suits_reuse() || limits::is_short_after(volume, 0) {
        return Ok(false);
    }
    let notes = Notes::of(dropped);
    let origin =
        notes.as_ref().map_or(Origin { source: dropped, family: dropped, is_copy: false }, |notes| notes.origin);
    let held = Held::new(origin, |pool| {
        let is_affordable = |notes: &Notes| limits::is_affordable(notes.copied_bytes, volume);
        if notes.as_ref().is_some_and(|notes| limits::make_room(pool, origin.source, is_affordable(notes))) {
            return Some(State::Used);
        }
        let discarded = pool.spares().iter().filter(|spare| spare.state == State::Discarded).count();
        (discarded < MOST_DISCARDED).then_some(State::Discarded)
    });
    let Some(held) = held else { return Ok(false) };

    // Replaying a change to the relation map needs a folder under the old name. After a power cut, btrfs can have
    // exchanged only the folder that was synced.
    let (path, map_of) =
        (held.spare.path(), |oid| fs::read(TablespaceOid::DEFAULT.folder(oid).join(RELATION_MAP)).ok());
    fs::create_dir(&path).at("create folder", &path)?;
    if !notes.as_ref().is_some_and(|notes| notes.is_clone && map_of(origin.source) == map_of(dropped)) {
        marker::sync_folder(&path)?;
    }
    cowfs::exchange(&folder, &path)?;
    fault::point("drop_exchanged");
    match notes.filter(|_| held.spare.state == State::Used) {
        Some(notes) => held.give_back(&notes.manifest)?,
        None => drop(held),
    }
    fault::point("drop_kept");
    state::call_preparer();
    Ok(true)
}
