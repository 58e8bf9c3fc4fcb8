//! Clones that are dropped when their time is up.

use clone_format::lineage::{Kind, Lineage};

use super::{drop, lineage};
use crate::error::Result;
use crate::pg::clock;
use crate::pg::database::Database;
use crate::pg::lock::{Lock, Mode};
use crate::pg::text::Name;

pub fn set(name: &Name, expires: Option<i64>) -> Result<()> {
    Lock::name(name).acquire();
    let database = Database::lock_named(name, Mode::AccessShare, drop::require_owner, Lock::wait)?;
    lineage::store(&Lineage { expires, ..drop::require_clone(&database)? });
    Ok(())
}

/// Drops the expired clones that the caller owns and that nobody is connected to.
pub fn drop_expired() -> Vec<Name> {
    let now = clock::now();
    drop::drop_unused(|_, lineage| expiry(lineage).is_some_and(|time| time <= now))
}

/// When the next clone expires. It can be in the past.
pub fn next() -> Option<i64> {
    lineage::of_all().iter().filter_map(|(_, lineage)| expiry(lineage)).min()
}

fn expiry(lineage: &Lineage) -> Option<i64> {
    lineage.expires.filter(|_| lineage.kind != Kind::Database)
}
