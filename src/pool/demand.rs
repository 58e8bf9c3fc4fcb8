//! Notices the families that are being cloned again and again, which get spare folders without being asked.

use super::spare::{Origin, connections_to};
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;

/// It takes this many clones, each within so many microseconds of the last.
const REPEATED_CLONES: usize = 3;
const REPEATED_WITHIN: i64 = 60_000_000;

/// For one source. A clone can take one while the other, from the last drop, is being refreshed.
const FOLDERS_FOR_ONE_SOURCE: usize = 2;

/// A run of clones in one family.
#[derive(Clone, Copy)]
pub struct Demand {
    /// That of the last clone.
    pub origin: Origin,
    clones: usize,
    connections: u64,
    last_at: i64,
    /// When a clone last had another source than the one before it.
    branched_at: Option<i64>,
}

impl Demand {
    /// How many spares the family should have. Branches mostly stay, and leave none, so a longer run gets more.
    pub fn folders(&self) -> usize {
        if self.is_branching() { self.clones - 1 } else { FOLDERS_FOR_ONE_SOURCE }
    }

    fn is_branching(&self) -> bool {
        self.branched_at.is_some_and(is_recent)
    }

    /// A run of one source ends as soon as that can have changed, since a database in use should share its blocks with no
    /// folder that nobody has asked for.
    fn goes_on(&self) -> bool {
        self.is_branching() || is_recent(self.last_at) && self.connections == connections_to(self.origin.source)
    }
}

fn is_recent(time: i64) -> bool {
    clock::now() - time < REPEATED_WITHIN
}

/// By a hash of the family.
#[derive(Clone, Copy)]
pub struct Demands([Option<Demand>; 64]);

impl Demands {
    pub const NONE: Self = Self([None; _]);

    /// Returns whether the family is to have spares.
    pub fn count_clone(&mut self, origin: Origin) -> bool {
        let demand = &mut self.0[origin.family.0 as usize % self.0.len()];
        let (connections, last_at) = (connections_to(origin.source), clock::now());
        let earlier = demand.filter(|earlier| earlier.origin.is_related_to(origin) && is_recent(earlier.last_at));
        let (clones, branched_at) = match earlier {
            Some(earlier) if earlier.origin.source != origin.source => (earlier.clones + 1, Some(last_at)),
            Some(earlier) if earlier.goes_on() => (earlier.clones + 1, earlier.branched_at),
            _ => (1, None),
        };
        *demand = Some(Demand { origin, clones, connections, last_at, branched_at });
        clones >= REPEATED_CLONES
    }

    pub fn all(&self) -> impl Iterator<Item = Demand> {
        self.0.iter().flatten().copied().filter(|demand| demand.clones >= REPEATED_CLONES && demand.goes_on())
    }

    /// The source of the last clone in this origin's family, while that is branching.
    pub fn last_branched(&self, origin: Origin) -> Option<DatabaseOid> {
        let demand = self.all().find(|demand| demand.origin.is_related_to(origin) && demand.is_branching());
        demand.map(|demand| demand.origin.source)
    }
}
