//! Puts a grant's limits on what is made under it, and tells when that was last used.

use std::sync::atomic::Ordering::SeqCst;

use clone_format::lineage::{Kind, Limits, Lineage, SizeLimit};
use cowfs::PageCache;
use cowfs::extents::{Usage, Writeback, measure_folder};

use crate::capture::method::Method;
use crate::capture::source::Report;
use crate::folders::pending;
use crate::inspect::reclaimable;
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::backends;
use crate::pg::server::shared::{self, Shared};
use crate::policy::branches::Permission;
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

/// What a database takes, in all tablespaces. This needs no transaction.
pub fn measure(database: DatabaseOid) -> Result<Usage> {
    let measure = |tablespace: TablespaceOid| {
        let folder = tablespace.folder(database);
        measure_folder(&folder, Writeback::Skip, PageCache::Unknown, &mut clock::check_for_interrupts, None)
    };
    Ok(TablespaceOid::on_disk()?.into_iter().map(measure).sum::<cowfs::Result<_>>()?)
}

pub fn is_full(database: DatabaseOid, limit: SizeLimit) -> Result<bool> {
    measure(database).map(|usage| limit.is_exceeded(usage.logical, usage.sharing.map(|sharing| sharing.exclusive)))
}

/// A copy shares the blocks that its source has written, which then count for neither of them. So what the databases of one
/// role and grant share only with each other is limited too, to `max_bytes` for each.
pub fn require_space(permission: &Permission, source: &Database) -> Result<()> {
    let Some(limits) = permission.inherited() else { return Ok(()) };
    let Some(size) = limits.size.filter(|size| !size.is_copy) else { return Ok(()) };
    let counts = |(_, other): &(Database, Lineage)| other.limits.map(Limits::allowance) == Some(limits.allowance());
    let family = Vec::from_iter(lineage::of_all().into_iter().filter(counts).map(|(database, _)| database.oid));
    let Some(mut bytes) = reclaimable::of(|database| family.contains(&database))? else { return Ok(()) };
    for &database in &family {
        let sharing = measure(database)?.sharing.unwrap_or_default();
        let stays_own = if database == source.oid { 0 } else { sharing.exclusive };
        bytes = bytes.saturating_sub(stays_own + sharing.reserved);
    }
    let most = size.max_bytes.saturating_mul(family.len() as u64);
    if bytes <= most {
        return Ok(());
    }
    let message = format!("cannot copy database \"{}\": it has outgrown its grant's max_bytes", source.name);
    Err(Error::new(Code::ERRCODE_DISK_FULL, message)
        .detail(format!(
            "Its owner's branches and snapshots would share {bytes} bytes of their own, and may share {most}."
        ))
        .hint("Drop or truncate tables in them, or call reset_clone or drop_clone."))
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
