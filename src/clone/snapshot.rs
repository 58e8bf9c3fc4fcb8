//! A snapshot is a clone that refuses connections, so that it stays as it is.

use std::time::{Duration, Instant};

use clone_format::lineage::{Kind, Lineage};

use super::{base, drop, limits};
use crate::capture::method::Reflink;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::capture::{self, NewDatabase, unlogged_copy};
use crate::folders::pending;
use crate::inherit::{self, migrated};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::TablespaceOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::shared;
use crate::policy::branches::Permission;
use crate::policy::{self, masked};
use crate::session::caller::Caller;
use crate::session::progress::Reporter;
use crate::session::{eviction, names};
use crate::store::{self, lineage, series, sources};

/// Less than a call waits for its source by default.
const LONGEST_IN_QUEUE: Duration = Duration::from_secs(3);

pub fn snapshot(
    caller: &Caller,
    source: &Name,
    name: &Name,
    replace: bool,
    options: CloneOptions,
    expires: Option<i64>,
) -> Result<Report> {
    let is_granted = is_under_grant(source)?;
    if is_granted {
        names::require_not_reserved(name)?;
        if matches!(options.reflink, Reflink::Never) {
            return Err(Error::permission_denied("a grant allows no full copy of a branch").hint("Leave out reflink."));
        }
    }
    let reserved = [(name, Mode::AccessExclusive), (source, Mode::AccessShare)];
    let options = CloneOptions { is_for_branch: is_granted, is_for_snapshot: !is_granted, ..options };
    let source = Source::open(caller, source, options, if replace { &reserved } else { &reserved[..1] })?;
    let is_masked = lineage::of(source.database.oid).masked_from.is_some();
    let check = |old: &Database| check_replaced(old, &source.database, is_masked);
    let old = find_replaced(name, replace)?.map(|_| lock_replaced(name, check, options.wait)).transpose()?;
    let leaving =
        old.as_ref().map(|old| old.oid).filter(|&old| is_granted && !sources::has_branches(&lineage::of(old)));
    let permission = Permission::to_copy(&source.database)?;
    permission.require_room(permission.limits(roles::of_session())?, leaving)?;
    limits::require_space(&permission, &source.database)?;

    let clone = capture::clone_files(&source)?;
    let permission = Permission::to_copy(&clone.source)?;
    let limits = permission.limits(roles::of_session())?;
    permission.take_room(limits, leaving)?;
    let attributes = inherit::for_clone(&clone.source, name.clone(), None);
    let (inherited, expires) =
        (migrated::baseline(&clone.source, &attributes), limits::expiry_within(name, expires, limits));
    let mut lineage = Lineage { inherited, limits, ..clone.lineage(Kind::Snapshot, expires) };
    limits::start_from(clone.report, &mut lineage);
    limits::note_use(&lineage);
    let old = old.map(|old| eviction::vacate(&old, check)).transpose()?;
    let tablespace = clone.has_unlogged.then_some(clone.source.tablespace);
    publish(clone, tablespace, attributes, lineage, old, discard)
}

/// Whether the caller may copy this database only because it was made under one of the caller's grants. Such a caller opens
/// it as for a branch, and so must ask [`Permission::to_copy`] again once it is locked.
pub fn is_under_grant(name: &Name) -> Result<bool> {
    let limited = Database::find(name).filter(|database| lineage::of(database.oid).limits.is_some());
    limited.map_or(Ok(false), |database| Ok(Permission::to_copy(&database)?.is_granted()))
}

/// Gives a new snapshot its name. `set_aside` must take that from the `old` one, which is vacated. `tablespace` is the new
/// one's default, or `None` if it is known to have no unlogged relation.
pub fn publish(
    new: impl NewDatabase,
    tablespace: Option<TablespaceOid>,
    attributes: Attributes,
    mut lineage: Lineage,
    old: Option<Database>,
    set_aside: impl FnOnce(&Database, &Lineage) -> Result<()>,
) -> Result<Report> {
    if let Some(old) = old {
        store::hand_over(old.oid, new.oid());
        set_aside(&old, &lineage)?;
    }
    let kept = tablespace.map_or(Ok(None), |tablespace| unlogged_copy::keep(new.oid(), tablespace))?;
    lineage.unlogged_bytes = lineage.unlogged_bytes.max(kept);
    new.publish_as(Attributes { allows_connections: false, ..attributes }, &lineage)
}

/// The database that has the name now.
pub fn find_replaced(name: &Name, replace: bool) -> Result<Option<Database>> {
    match Database::find(name) {
        Some(_) if !replace => Err(names::already_exists(name).hint("Choose another name, or pass replace => true.")),
        found => Ok(found),
    }
}

/// Whether a new snapshot of `source` may take the name of `old`.
pub fn check_replaced(old: &Database, source: &Database, is_masked: bool) -> Result<()> {
    if !series::is_newest_before_promotion(old, source.oid) {
        policy::require_snapshot_of(old, source)?;
    }
    policy::check_drop(old, "replace")?;
    masked::require_stays_masked(old, is_masked)
}

/// Whoever has cloned or restored the old snapshot keeps it until their transaction ends.
fn lock_replaced(name: &Name, check: impl Fn(&Database) -> Result<()>, wait: Duration) -> Result<Database> {
    let deadline = Instant::now() + wait;
    Database::lock_named(name, Mode::AccessExclusive, check, |lock| {
        lock.acquire_by(deadline, || names::held_up(format!("snapshot \"{name}\" is in use by another transaction")))
    })
}

/// For a new snapshot of `source` that is whole already: locks and vacates the one that has its name now.
pub fn vacate_replaced(
    name: &Name,
    replace: bool,
    source: &Database,
    is_masked: bool,
    wait: Duration,
) -> Result<Option<Database>> {
    let check = |old: &Database| check_replaced(old, source, is_masked);
    let vacate = |old: Database| eviction::vacate(&lock_replaced(name, check, outwait_users(&old, wait))?, check);
    find_replaced(name, replace)?.map(vacate).transpose()
}

/// Waits for those who are cloning the snapshot now, outside the queue for its lock, where newcomers would wait too.
/// Returns how long to wait in that queue.
fn outwait_users(old: &Database, wait: Duration) -> Duration {
    let (lock, deadline) = (Lock::database(old.oid, Mode::AccessExclusive), Instant::now() + wait);
    let mut users = lock.holders();
    Reporter::new(format!("replacing snapshot \"{}\"", old.name)).wait_until("its clones to commit", deadline, || {
        let holders = lock.holders();
        users.retain(|user| holders.contains(user));
        users.is_empty()
    });
    deadline.saturating_duration_since(Instant::now()).min(LONGEST_IN_QUEUE)
}

/// Drops a snapshot that has been vacated, now or once it is no longer needed.
pub fn discard(old: &Database, new: &Lineage) -> Result<()> {
    let name = &old.name;
    pending::log(format!("replaced snapshot \"{name}\", which had OID {}", old.oid));
    if let (Some(time), None) = (lineage::of(old.oid).expires, new.expires) {
        Error::warning(format!("snapshot \"{name}\" no longer expires"))
            .detail(format!("The snapshot that it replaces was to expire at {}.", clock::describe(time)))
            .hint("Pass expires_in with every replacement, or call set_clone_expiry.")
            .warn();
    }
    if !base::set_aside(old)? {
        drop::retire(old);
    }
    if shared::get().is_none() {
        // No worker does this here.
        drop::drop_unused(base::is_no_longer_needed);
    }
    Ok(())
}
