//! Drops the clones that have expired, in the background.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;

use clone_format::lineage::{Kind, Lineage};
use pgrx::PgLogLevel;

use super::{drop, expiry, limits};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::guard::Caught;
use crate::pg::process::worker;
use crate::pg::server::shared::Shared;
use crate::store::lineage;

/// In microseconds: when to try again for an expired clone that could not be dropped.
pub const SOON: i64 = 5_000_000;

/// Drops each expired database in a transaction of its own, so that one that cannot go holds up no other.
pub fn drop_all(shared: &Shared) {
    // The first call after a start notes its time, whether or not anything is due.
    expiry::grace(0);
    let logged: HashSet<_> = shared.overdue.iter().map(|reason| reason.load(SeqCst)).collect();
    let mut reasons = Vec::new();
    worker::in_transaction(|| limits::refresh(shared));
    let due = || Vec::from_iter(lineage::of_all().into_iter().filter(|(_, lineage)| expiry::is_due(lineage)));
    for (database, lineage) in worker::in_transaction(due) {
        let name = &database.name;
        let attempt = || require_no_grace(&lineage).and_then(|()| drop::try_drop(&database, expiry::is_due));
        let (outcome, failure) = match worker::try_in_transaction(attempt) {
            Ok(outcome) => (outcome, None),
            Err(failure) => (Err(Error::news(failure.message())), Some(failure)),
        };
        match outcome {
            Ok(true) => Error::news(format!("pg_clone dropped expired database \"{name}\"")).report(PgLogLevel::LOG),
            Ok(false) => {}
            // Its job is still at work.
            Err(_) if lineage.kind == Kind::Unfinished => {}
            Err(obstacle) => {
                let reason = BuildHasherDefault::<DefaultHasher>::new().hash_one((
                    database.oid,
                    lineage.expires,
                    obstacle.to_string(),
                ));
                if reasons.len() < shared.overdue.len() && !logged.contains(&reason) {
                    obstacle
                        .explaining(format!("pg_clone keeps expired database \"{name}\" for now"))
                        .report(PgLogLevel::LOG);
                    failure.inspect(Caught::log);
                }
                reasons.push(reason);
            }
        }
    }
    let padded = reasons.into_iter().chain(std::iter::repeat(0));
    shared.overdue.iter().zip(padded).for_each(|(slot, reason)| slot.store(reason, SeqCst));

    let next = || lineage::of_all().iter().filter_map(|(_, lineage)| grace(lineage).or(expiry::due_at(lineage))).min();
    if let Some(next) = worker::in_transaction(next) {
        let now = clock::now();
        shared.next_expiry.fetch_min(if next > now { next } else { now + SOON }, SeqCst);
    }
}

/// Nobody wants a replaced or an unfinished database back.
fn grace(lineage: &Lineage) -> Option<i64> {
    let expires = lineage.expires.filter(|_| matches!(lineage.kind, Kind::Clone | Kind::Snapshot))?;
    expiry::grace(expires.max(lineage.origin.as_ref()?.created))
}

fn require_no_grace(lineage: &Lineage) -> Result<()> {
    grace(lineage).map_or(Ok(()), |end| {
        Err(Error::news(format!("it expired before the server started, and is dropped at {}", clock::describe(end)))
            .hint("set_clone_expiry keeps it for longer."))
    })
}
