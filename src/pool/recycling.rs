//! A drop leaves its folder to the pool, and a clone takes one out.

use std::fs;
use std::path::Path;

use clone_format::file_name::RELATION_MAP;
use cowfs::mirror::{Mirror, Options};
use cowfs::{Context, Volume};

use super::held::Held;
use super::limits;
use super::notes::{self, Notes};
use super::spare::{Origin, Spare, State};
use super::state::{self, Pool};
use crate::fault;
use crate::folders::marker;
use crate::folders::state::FolderState;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::server::settings;

/// With this many folders waiting to be removed, a drop removes its own.
const MOST_TO_REMOVE: usize = 1000;

/// Whether a clone of this source can take a spare, and leave one.
pub fn is_on_for(source: DatabaseOid) -> Result<bool> {
    let is_wanted = state::with(|pool| settings::max_spare_folders() > 0 || pool.requested(source) > 0);
    Ok(is_wanted && Volume::of(&TablespaceOid::DEFAULT.root())?.suits_reuse())
}

/// The spares that a clone of this origin can take, the best first: its source's, and then those of its relatives that
/// nobody has asked for.
fn serving(pool: &mut Pool, origin: Origin) -> Vec<Spare> {
    let all = pool.spares();
    let own = all.iter().filter(|spare| spare.origin.source == origin.source && spare.state != State::Discarded);
    let (unasked, surplus) = (limits::unasked(pool), all.iter().filter(|spare| spare.state == State::Surplus));
    let candidates = own.chain(&unasked).chain(surplus);
    candidates.filter(|spare| spare.holder.is_none() && spare.origin.serves(origin)).copied().collect()
}

pub fn has_only_copies(source: DatabaseOid) -> bool {
    let has = |is_copy| {
        let origin = notes::origin_of(source, is_copy);
        state::with(|pool| !serving(pool, origin).is_empty())
    };
    has(true) && !has(false)
}

/// Moves the best spare for this source and method to `path`.
pub fn take(origin: Origin, path: &Path, options: Options) -> Result<Option<(Spare, Mirror)>> {
    let source = origin.source;
    while let Some(mut held) = Held::take(|pool| serving(pool, origin)) {
        let Origin { source: last, family, .. } = held.spare.origin;
        if let Some(mut mirror) = held.open(source, options)? {
            let spare = held.move_out(&mut mirror, path)?;
            pgrx::debug1!("pg_clone reuses a folder of database {last}, of the family of {family}");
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
        if notes.as_ref().is_some_and(|notes| limits::make_room(pool, origin, is_affordable(notes))) {
            return Some(State::Used);
        }
        let to_remove = pool.spares().iter().filter(|spare| !spare.is_kept()).count();
        (to_remove < MOST_TO_REMOVE).then_some(if notes.is_some() { State::Surplus } else { State::Discarded })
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
    match notes {
        Some(notes) => held.give_back(&notes.manifest)?,
        None => drop(held),
    }
    fault::point("drop_kept");
    state::call_preparer();
    Ok(true)
}
