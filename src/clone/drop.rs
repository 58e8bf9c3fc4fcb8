//! Drops databases, inside the caller's transaction. `cleanup::finish` removes their files when it commits.

use std::time::Duration;

use clone_format::lineage::{Kind, Lineage};

use crate::folders::pending::{self, Work};
use crate::folders::wal_mode::WalMode;
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{lifecycle, roles};
use crate::pg::process::backends::{self, Backend};
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};
use crate::policy;
use crate::session::{eviction, names, sessions};
use crate::store::lineage;

/// Returns false if there is no such database, and `if_exists` allows that.
pub fn drop_clone(name: &Name, force: bool, if_exists: bool) -> Result<bool> {
    let Some(database) = vacate(name, force, if_exists)? else { return Ok(false) };
    remove(&database);
    if WalMode::current().drops_before_commit() {
        drop_replaced();
    }
    Ok(true)
}

/// Makes the clone of this name ready for [`remove`].
pub(super) fn vacate(name: &Name, force: bool, if_exists: bool) -> Result<Option<Database>> {
    let check = |database: &Database| {
        policy::check_drop(database, "drop").and_then(|()| policy::require_clone(database).map(drop))
    };
    let acquire = |lock| {
        if let Some(database) = Database::find(name) {
            check(&database)?;
            eviction::evict_holders(&database, lock, force)?;
        }
        lock.wait()
    };
    let reservation = Lock::name(name, Mode::AccessExclusive);
    acquire(reservation)?;
    if if_exists && Database::find(name).is_none() {
        // Any role can get here, so keeping the lock would let it block the use of any name.
        reservation.release();
        return Ok(None);
    }
    let database = Database::lock_named(name, Mode::AccessExclusive, check, acquire)?;
    evict(&database, force, false)?;
    let database = eviction::lock_row(&database)?;
    check(&database).map(|()| Some(database))
}

/// [`eviction::evict`], where `force` also ends the sessions of those with whom a branch is shared, or in a database that
/// `is_recalled` those of any role. It never ends a superuser's for another role.
pub(super) fn evict(database: &Database, force: bool, is_recalled: bool) -> Result<()> {
    let shared_with = lineage::of(database.oid).shared_with;
    let is_guest =
        || (is_recalled || shared_with.is_some_and(|role| roles::acts_as(role.into()))) && !roles::is_superuser();
    let may_end =
        |it: Backend| it.is_autovacuum() || roles::may_terminate(it.role) || roles::while_being(it.role, is_guest);
    let may_end_all = force && backends::in_database(database.oid).all(may_end);
    roles::while_being(if may_end_all { roles::BOOTSTRAP } else { roles::current() }, || {
        eviction::evict(database, force)
    })
}

/// The database must have no sessions, and its row must be locked.
pub fn remove(database: &Database) {
    let (wal_mode, lineage) = (WalMode::current(), lineage::of(database.oid));
    if lineage.has_cut_off_contents() {
        // Its base may no longer be needed.
        pending::add(Work::Lineage { expires: Some(0) });
    }
    // A failed commit must not lose both this database and the clone that was to take its place.
    let is_needed = [Work::ClonedFrom, Work::Retired].into_iter().any(|work| pending::has(work(database.oid)));
    if wal_mode.drops_before_commit() && is_needed {
        return leave_for_later(database);
    }
    pending::add(Work::Dropped(LockedDatabase::acquire(database.oid), wal_mode));
    lifecycle::delete(database);
}

/// Drops a database that another one replaces, in such a way that it is whole if the transaction fails.
pub fn retire(database: &Database) {
    if !WalMode::current().drops_before_commit() {
        return remove(database);
    }
    drop_replaced();
    leave_for_later(database);
}

/// Renames the database and marks it invalid, for a later transaction to drop. With PostgreSQL's records, dropping it
/// now would destroy its files before the commit.
fn leave_for_later(database: &Database) {
    lifecycle::rename_and_close(database, names::replaced(database.oid), true);
    lineage::store(&Lineage { kind: Kind::Replaced, expires: Some(0), ..Lineage::of_plain_database(database.oid.0) });
    pending::add(Work::Retired(database.oid));
}

pub(super) fn drop_replaced() {
    drop_unused(|lineage| lineage.kind == Kind::Replaced);
}

/// Drops the wanted databases that the caller may drop and that nobody uses, without waiting. Returns their names.
pub fn drop_unused(is_wanted: impl Fn(&Lineage) -> bool) -> Vec<Name> {
    let is_candidate = |(database, lineage): &(Database, Lineage)| {
        is_wanted(lineage)
            && !pending::has(Work::Retired(database.oid))
            && policy::check_drop(database, "drop").is_ok()
            && (is_forced(database) || backends::in_database(database.oid).all(|session| session.is_autovacuum()))
    };
    let candidates = lineage::of_all().into_iter().filter(is_candidate);
    candidates
        .filter_map(|(database, _)| try_drop(&database, &is_wanted).unwrap_or(false).then_some(database.name))
        .collect()
}

/// Drops a database without waiting for any client, or says what is in the way. False if it has gone, or is no longer wanted.
pub fn try_drop(database: &Database, is_wanted: impl Fn(&Lineage) -> bool) -> Result<bool> {
    let force = is_forced(database);
    require_unused(database, force)?;
    let Some(locked) = lock_unless_in_use(database.oid) else {
        if force {
            end_owners_locks(database);
        }
        return Err(Error::in_use(format!("database \"{}\" is locked by another transaction", database.name)));
    };
    let attempt = || {
        if Database::by_oid(database.oid).is_none() || !is_wanted(&lineage::of(database.oid)) {
            return Ok(false);
        }
        let force = is_forced(database);
        require_unused(database, force)?;
        eviction::evict(database, force)?;
        let database = Database::try_lock_row(locked).ok_or_else(|| eviction::being_altered(database))?;
        policy::check_drop(&database, "drop")?;
        remove(&database);
        Ok(true)
    };
    let outcome = attempt();
    if !matches!(outcome, Ok(true)) {
        Lock::database(database.oid, Mode::AccessExclusive).release();
    }
    outcome
}

/// Waits only for the preparer, which is connected to no database, and locks a source while it lists its files.
fn lock_unless_in_use(database: DatabaseOid) -> Option<LockedDatabase> {
    let is_only_listed = || {
        let holders = Lock::database(database, Mode::AccessExclusive).holders();
        let unconnected: Vec<_> = backends::all().filter(|it| it.database == DatabaseOid(0)).map(|it| it.pid).collect();
        !holders.is_empty() && holders.iter().all(|pid| unconnected.contains(pid))
    };
    LockedDatabase::try_acquire(database).or_else(|| {
        while is_only_listed() {
            clock::nap(Duration::from_millis(1));
        }
        LockedDatabase::try_acquire(database)
    })
}

/// Staying connected must not lift a grant's limit on age.
fn is_forced(database: &Database) -> bool {
    roles::is_superuser() && policy::is_over_age(database)
}

/// Nor must an open transaction in another database, or a rehearsal that never ends.
pub(super) fn end_owners_locks(database: &Database) {
    let holders = Lock::database(database.oid, Mode::AccessExclusive).holders();
    let is_member = || roles::acts_as(database.owner) || roles::may_become(database.owner);
    let is_owners = |role| roles::while_being(role, || is_member() && !roles::is_superuser());
    let sessions =
        backends::all().filter(|session| holders.contains(&session.pid) && roles::name(session.role).is_some());
    let is_draft = lineage::of(database.oid).kind == Kind::Unfinished;
    sessions
        .filter(|session| is_owners(session.role) || is_draft && session.is_job())
        .for_each(|session| backends::terminate(session.pid));
}

fn require_unused(database: &Database, force: bool) -> Result<()> {
    policy::check_drop(database, "drop")?;
    let users: Vec<_> = backends::in_database(database.oid).filter(|session| !session.is_autovacuum()).collect();
    if users.is_empty() || force {
        return Ok(());
    }
    Err(Error::in_use(format!("database \"{}\" is being accessed by other users", database.name))
        .detail(format!("Connected: {}.", sessions::describe(&users))))
}
