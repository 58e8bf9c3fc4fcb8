//! Clones that are dropped when their time is up.

use std::sync::atomic::Ordering::SeqCst;

use clone_format::lineage::{Kind, Limits, Lineage};

use super::{base, drop, limits};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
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
    if base::is_set_aside(&lineage) {
        return Err(Error::wrong_state(format!("snapshot \"{name}\" is kept only for as long as it has branches"))
            .hint("Rename it to keep it, or take a snapshot of it."));
    }
    let is_exceeded = |limits: &&mut Limits| match expires {
        Some(time) => limits.until.is_some_and(|until| time > until),
        None => limits.until.or(limits.max_idle).is_some(),
    };
    if let Some(limits) = lineage.limits.as_mut().filter(is_exceeded) {
        branches::require_may_lift(&database, *limits, "postpone the expiry of")?;
        (limits.until, limits.max_idle) = (expires, None);
    }
    lineage::store(&lineage);
    Ok(())
}

/// Drops the expired clones that the caller owns and that nobody is connected to.
pub fn drop_expired() -> Vec<Name> {
    drop::drop_unused(is_due)
}

pub fn is_due(lineage: &Lineage) -> bool {
    due_at(lineage).is_some_and(|time| time <= clock::now())
}

/// When it is to be dropped, as things stand. This needs a transaction.
pub fn due_at(lineage: &Lineage) -> Option<i64> {
    let unneeded = base::is_no_longer_needed(lineage).then_some(0);
    [of(lineage), limits::idle_at(lineage), unneeded].into_iter().flatten().min()
}

/// The server may have been restored from a backup, for the sake of something that was due to be dropped. So what was due
/// `since` before its start is kept until the returned time, if that lies ahead.
pub fn grace(since: i64) -> Option<i64> {
    let start = writable_since()?;
    Some(start + settings::expiry_grace()).filter(|&end| since < start && clock::now() < end)
}

/// When the server was started or promoted, if it is preloaded.
pub fn writable_since() -> Option<i64> {
    let since = &shared::get()?.writable_since;
    let _ = since.compare_exchange(0, clock::now(), SeqCst, SeqCst);
    Some(since.load(SeqCst))
}

pub fn of(lineage: &Lineage) -> Option<i64> {
    lineage.expires.filter(|_| lineage.kind != Kind::Database)
}
