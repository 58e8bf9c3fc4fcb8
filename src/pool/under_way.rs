//! Lets a clone wait for the preparer's pass over its source, when that source is in use.
//!
//! The clone would have to do the same work again, and two reflinks of one file hold each other up. No safety rests on this.

use std::time::Duration;

use super::spare::Origin;
use super::state::{self, Pool, UnderWay};
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;

/// A pass that shows no progress for this long is not waited for. One system call can take a good part of it.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// For a waiting clone to take the folder before the next pass does.
const HANDOVER: Duration = Duration::from_secs(1);

/// Runs one of the preparer's passes, which must call [`tick`].
pub(super) fn announce<R>(source: DatabaseOid, pass: impl FnOnce() -> R) -> R {
    let began = clock::monotonic();
    state::with(|pool| pool.under_way = Some(UnderWay { source, began, ticked: began, is_awaited: false }));
    let outcome = pass();
    let is_awaited = state::with(|pool| pool.under_way.take()).is_some_and(|pass| pass.is_awaited);
    let until = clock::monotonic() + HANDOVER;
    while is_awaited && state::with(|pool| is_served(pool, source)) && clock::monotonic() < until {
        clock::nap(Duration::from_millis(1));
    }
    outcome
}

pub(super) fn tick() {
    clock::check_for_interrupts();
    state::with(|pool| pool.under_way.iter_mut().for_each(|pass| pass.ticked = clock::monotonic()));
}

/// Waits for one pass at most, and only while no other folder follows the source.
pub fn wait(origin: Origin, mut tick: impl FnMut()) {
    let first = state::with(|pool| awaited(pool, origin));
    while first.is_some() && state::with(|pool| awaited(pool, origin)) == first {
        tick();
        clock::nap(Duration::from_millis(1));
    }
}

/// When the pass began.
fn awaited(pool: &mut Pool, origin: Origin) -> Option<Duration> {
    pool.under_way.filter(|pass| pass.source == origin.source && !origin.is_copy)?;
    let is_served = is_served(pool, origin.source);
    let pass =
        pool.under_way.as_mut().filter(|pass| !is_served && clock::monotonic() < pass.ticked + LONGEST_SILENCE)?;
    pass.is_awaited = true;
    Some(pass.began)
}

fn is_served(pool: &mut Pool, source: DatabaseOid) -> bool {
    pool.spares().iter().any(|spare| spare.counts_for(source) && spare.is_available() && spare.refreshed_at.is_some())
}
