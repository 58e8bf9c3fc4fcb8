//! How many spares there may be, and how much of the disk they may take.

use std::collections::HashMap;

use clone_format::file_name::RELATION_MAP;
use clone_format::places::{self, Place};
use cowfs::Volume;

use super::spare::{Origin, Spare, State};
use super::state::{self, Pool};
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
    pool.spares().into_iter().filter(|spare| spare.is_kept() && !is_asked(spare)).collect()
}

/// Whether the source may have one more spare, perhaps in the place of another family's, which is discarded.
pub fn make_room(pool: &mut Pool, Origin { source, family, .. }: Origin, is_affordable: bool) -> bool {
    if pool.spares().iter().filter(|spare| spare.counts_for(source)).count() < pool.requested(source) {
        return true;
    }
    let unasked = unasked(pool);
    let families: Vec<_> = unasked.iter().map(|spare| spare.origin.family).collect();
    match places::find(&family, &families, settings::max_spare_folders()) {
        _ if !is_affordable => false,
        Place::Free => true,
        Place::TakenFrom(index) => {
            let worst = unasked.iter().rfind(|spare| spare.is_available() && spare.origin.family == families[index]);
            worst.map(|&spare| pool.update(Spare { state: State::Discarded, ..spare })).is_some()
        }
        Place::None => false,
    }
}

/// Whether the spare is as good as it need be, even if its source has changed. It holds nothing of a dropped clone, and in
/// a family that is branching, the next clone is likely to be of another source.
pub fn waits_for_a_relative(spare: &Spare) -> bool {
    matches!(spare.state, State::Refreshed(_)) && state::last_branched(spare.origin).is_some()
}

/// Whether this source was the last to be cloned in a family that has too few spares for its demand.
pub fn has_demand_for_more(pool: &mut Pool, source: DatabaseOid) -> bool {
    let Some(demand) = pool.demands.all().find(|demand| demand.origin.source == source) else { return false };
    let is_relative = |spare: &&Spare| spare.origin.serves(demand.origin) && spare.state != State::Discarded;
    // The last place is left for a dropped clone, whose folder is cheaper to reuse than a new one is to make.
    pool.spares().iter().filter(is_relative).count() < demand.folders()
        && unasked(pool).len() + 1 < settings::max_spare_folders()
}
