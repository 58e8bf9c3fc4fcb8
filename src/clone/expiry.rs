//! Clones that are dropped when their time is up.

use std::sync::atomic::Ordering::SeqCst;

use clone_format::lineage::{Kind, Limits, Lineage};

use super::drop;
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::{settings, shared};
use crate::policy::{self, branches};
use crate::session::eviction;
use crate::store::lineage;

pub fn set(name: &Name, expires: Option<i64>) -> Result<()> {
    Database::find(name).as_ref().map(policy::require_owner).transpose()?;
    Lock::name(name, Mode::AccessExclusive).acquire();
    let database = Database::lock_named(name, Mode::AccessShare, policy::require_owner, Lock::wait)?;
    eviction::until_unaltered(&database)?;
    policy::require_owner(&Database::named(name)?)?;
    // A snapshot whose expiry somebody has chosen is no longer its schedule's to drop.
    let mut lineage = Lineage { expires, schedule: None, ..policy::require_clone(&database)? };
    let is_exceeded = |limits: &&mut Limits| limits.until.is_some_and(|until| expires.is_none_or(|time| time > until));
    if let Some(limits) = lineage.limits.as_mut().filter(is_exceeded) {
        branches::require_may_lift(&database, *limits, "postpone the expiry of")?;
        limits.until = expires;
    }
    lineage::store(&lineage);
    Ok(())
}

/// Drops the expired clones that the caller owns and that nobody is connected to.
pub fn drop_expired() -> Vec<Name> {
    drop::drop_unused(is_due)
}

pub fn is_due(lineage: &Lineage) -> bool {
    of(lineage).is_some_and(|time| time <= clock::now())
}

/// The server may have been restored from a backup, for the sake of something that was due to be dropped. So what was due
/// `since` before its start is kept until the returned time, if that lies ahead.
pub fn grace(since: i64) -> Option<i64> {
    let writable_since = &shared::get()?.writable_since;
    let _ = writable_since.compare_exchange(0, clock::now(), SeqCst, SeqCst);
    let start = writable_since.load(SeqCst);
    Some(start + settings::expiry_grace()).filter(|&end| since < start && clock::now() < end)
}

pub fn of(lineage: &Lineage) -> Option<i64> {
    lineage.expires.filter(|_| lineage.kind != Kind::Database)
}
