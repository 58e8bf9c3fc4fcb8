//! Puts a grant's limits on what is made under it, and tells when that was last used.

use std::sync::atomic::Ordering::SeqCst;

use clone_format::lineage::{Kind, Limits, Lineage};

use crate::capture::method::Method;
use crate::capture::source::Report;
use crate::folders::pending;
use crate::pg::base::clock;
use crate::pg::base::error::Error;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::process::backends;
use crate::pg::server::shared::{self, Shared};
use crate::store::lineage;

/// Has `max_bytes` count from the files that have been made.
pub fn start_from(report: Report, lineage: &mut Lineage) {
    if let Some(size) = lineage.limits.as_mut().and_then(|limits| limits.size.as_mut()) {
        size.is_copy = report.method != Method::Reflink;
        if size.start_bytes == 0 {
            size.start_bytes = report.logical_bytes;
        }
    }
}

/// The `wanted` expiry of a new database, as far as its grant allows.
pub fn expiry_within(name: &Name, wanted: Option<i64>, limits: Option<Limits>) -> Option<i64> {
    let Some(until) = limits.and_then(|limits| limits.until) else { return wanted };
    if wanted.is_some_and(|wanted| wanted > until) {
        Error::warning(format!("database \"{name}\" expires at {}", clock::describe(until)))
            .detail("Its grant's max_age leaves less time than expires_in.")
            .warn();
    }
    Some(wanted.map_or(until, |wanted| wanted.min(until)))
}

/// Tells the caller if new contents bring a database's expiry forward.
pub fn warn_if_sooner(name: &Name, before: Option<i64>, now: Option<i64>) {
    if let Some(time) = now.filter(|&time| before.is_none_or(|before| time < before)) {
        Error::warning(format!("branch \"{name}\" now expires at {}", clock::describe(time)))
            .detail("A grant limits the age of its new contents.")
            .warn();
    }
}

/// For what no session has been in, and yet must not count as idle.
pub fn note_use(lineage: &Lineage) {
    if let Some((shared, limits)) = shared::get().zip(lineage.limits).filter(|(_, limits)| limits.max_idle.is_some()) {
        shared.branches.enter(DatabaseOid(lineage.oid), limits.size);
    }
}

/// `None` if a branch has not been used since the server started.
pub fn last_used(database: DatabaseOid) -> Option<i64> {
    shared::get()?.branches.last_used(database)
}

/// When its `max_idle` is up, unless it is used before. Nobody knows of any use before the server's start or promotion, so
/// the time counts from then.
pub fn idle_at(lineage: &Lineage) -> Option<i64> {
    let (max_idle, database) = (lineage.limits?.max_idle?, DatabaseOid(lineage.oid));
    let start = Some(shared::get()?.writable_since.load(SeqCst)).filter(|&start| start != 0)?;
    let created = lineage.origin.as_ref().map_or(0, |origin| origin.created);
    let (due, now) = (last_used(database).unwrap_or(0).max(start).max(created).saturating_add(max_idle), clock::now());
    let is_in_use = || {
        backends::in_database(database).any(|session| !session.is_autovacuum())
            || lineage.kind == Kind::Snapshot && is_needed(lineage, &lineage::of_all())
    };
    Some(if due <= now && is_in_use() { now.saturating_add(max_idle) } else { due })
}

/// Nobody connects to a snapshot, so it is in use while the branch that it is of, or one that began as it, exists.
fn is_needed<T>(snapshot: &Lineage, all: &[(T, Lineage)]) -> bool {
    let source = snapshot.origin.as_ref().map(|origin| origin.source_identity);
    all.iter().any(|(_, other)| {
        other.kind == Kind::Clone && (Some(other.identity) == source || other.base() == Some(snapshot.identity))
    })
}

/// Brings shared memory up to date with the catalogs.
pub fn refresh(shared: &Shared) {
    for entry in shared.branches.entries() {
        let database = entry.database();
        let is_stale = || matches!(lineage::of(database), Lineage { is_branch: false, limits: None, .. });
        if pending::unless_in_progress(database, is_stale) == Some(true) {
            entry.remove();
        }
    }
    let all = lineage::of_all();
    let snapshots =
        all.iter().map(|(_, lineage)| lineage).filter(|it| it.kind == Kind::Snapshot && it.limits.is_some());
    snapshots.filter(|snapshot| is_needed(snapshot, &all)).for_each(note_use);
}
