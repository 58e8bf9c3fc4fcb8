//! Stores what a follower follows, in the protected row of its schedules, where it replicates and is dropped with it.

use clone_format::follower::Follower;

use super::rows::Row;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::lock::Lock;

const FOLLOWER: &str = "pg_clone.follower";

pub fn of(database: DatabaseOid) -> Option<Follower> {
    Follower::parse(Row::SCHEDULES.of(database).get(FOLLOWER)?)
}

pub fn all() -> Vec<(DatabaseOid, Follower)> {
    Row::SCHEDULES.of_all().filter_map(|row| Some((row.database, Follower::parse(row.get(FOLLOWER)?)?))).collect()
}

/// The database must be locked.
pub fn store(database: DatabaseOid, follower: Option<&Follower>) {
    Lock::schedules_of(database).acquire();
    Row::SCHEDULES.of(database).put(FOLLOWER, follower.map(Follower::to_string).as_ref().map(String::as_bytes));
}

/// A follower that is restored stays one, or its schedules would go on with data that is never refreshed.
pub(super) fn hand_over(old: DatabaseOid, new: DatabaseOid) {
    if let Some(follower) = of(old) {
        store(new, Some(&Follower { refreshed: 0, ..follower }));
        store(old, None);
    }
}
