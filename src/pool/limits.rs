//! How many spares there may be, and how much of the disk they may take.

use std::collections::HashMap;

use clone_format::file_name::RELATION_MAP;
use clone_format::places::{self, Place};
use cowfs::Volume;

use super::spare::{Spare, State};
use super::state::Pool;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::server::settings;

/// Whether the database has files in the default tablespace. This reads no catalog.
pub fn can_have_spares(source: DatabaseOid) -> bool {
    TablespaceOid::DEFAULT.folder(source).join(RELATION_MAP).exists()
}

/// Whether this many more bytes would leave the disk too full for spares.
pub fn is_short_after(volume: Volume, bytes: u64) -> bool {
    volume.is_short_after(bytes) || volume.free_bytes.saturating_sub(bytes) < settings::min_free_space()
}

/// A copy that nobody has asked for may take a tenth of the free space.
pub fn is_affordable(copied_bytes: u64, volume: Volume) -> bool {
    copied_bytes <= volume.free_bytes / 10
}

/// The spares that count against `pg_clone.max_spare_folders`: all but the best ones of each source of `keep_ready`.
pub fn unasked(pool: &mut Pool) -> Vec<Spare> {
    let mut asked: HashMap<_, _> = pool.requests().collect();
    let mut is_asked =
        |spare: &Spare| asked.get_mut(&spare.origin.source).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    pool.spares().into_iter().filter(|spare| spare.state != State::Discarded && !is_asked(spare)).collect()
}

/// Whether the source may have one more spare, perhaps in the place of another source's, which is discarded.
pub fn make_room(pool: &mut Pool, source: DatabaseOid, is_affordable: bool) -> bool {
    if pool.spares().iter().filter(|spare| spare.counts_for(source)).count() < pool.requested(source) {
        return true;
    }
    let unasked = unasked(pool);
    let sources: Vec<_> = unasked.iter().map(|spare| spare.origin.source).collect();
    match places::find(&source, &sources, settings::max_spare_folders()) {
        _ if !is_affordable => false,
        Place::Free => true,
        Place::TakenFrom(index) => {
            let worst = unasked.iter().rfind(|spare| spare.is_available() && spare.origin.source == sources[index]);
            worst.map(|&spare| pool.update(Spare { state: State::Discarded, ..spare })).is_some()
        }
        Place::None => false,
    }
}
