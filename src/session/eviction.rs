//! Gets a database's sessions out of the way, before it is dropped or replaced.

use std::time::{Duration, Instant};

use super::progress::Reporter;
use super::sessions;
use crate::pg::base::error::{Error, Result};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::backends::{self, Backend};
use crate::pg::process::lock::{Lock, LockedDatabase};

/// As long as `DROP DATABASE` waits for sessions to end.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Waits for the sessions of a locked database to end, after ending them if `force` says so.
pub fn evict(database: &Database, force: bool) -> Result<()> {
    wait_for_sessions(database, force, || backends::in_database(database.oid).collect())
}

/// The same for only those sessions that hold `lock`. Waiting for the lock first would wait for them without limit.
pub fn evict_holders(database: &Database, lock: Lock, force: bool) -> Result<()> {
    if lock.try_acquire() {
        lock.release();
        return Ok(());
    }
    wait_for_sessions(database, force, || {
        let holders = lock.holders();
        backends::in_database(database.oid).filter(|session| holders.contains(&session.pid)).collect()
    })
}

fn wait_for_sessions(database: &Database, force: bool, find: impl Fn() -> Vec<Backend>) -> Result<()> {
    let name = &database.name;
    if force {
        terminate(database, &find())?;
    }
    let have_left = || {
        let sessions = find();
        sessions.iter().for_each(Backend::dismiss_autovacuum);
        sessions.is_empty()
    };
    if reporter(database).wait_until("its sessions to end", Instant::now() + PATIENCE, have_left) {
        return Ok(());
    }
    Err(Error::in_use(format!("database \"{name}\" is being accessed by other users"))
        .detail(format!("Connected: {}.", sessions::describe(&find())))
        .hint("End those sessions and prepared transactions. force => true ends sessions."))
}

/// Ends all of the sessions or none. Unlike `DROP DATABASE … WITH (FORCE)`, this needs no privilege for autovacuum.
pub fn terminate(database: &Database, sessions: &[Backend]) -> Result<()> {
    let describe = |wanted: fn(&Backend) -> bool| {
        let found: Vec<_> = sessions.iter().copied().filter(wanted).collect();
        (!found.is_empty()).then(|| sessions::describe(&found))
    };
    if let Some(prepared) = describe(|session| session.pid == 0) {
        return Err(Error::in_use(format!("database \"{}\" is being used by prepared transactions", database.name))
            .detail(format!("Open: {prepared}."))
            .hint("Use COMMIT PREPARED or ROLLBACK PREPARED first."));
    }
    if let Some(others) = describe(|session| !session.is_autovacuum() && !roles::may_terminate(session.role)) {
        return Err(Error::permission_denied("permission denied to terminate process")
            .detail(format!("Connected as other roles: {others}."))
            .hint("Ending another role's session needs its privileges or pg_signal_backend. Only a superuser ends a superuser's."));
    }
    sessions.iter().for_each(|session| backends::terminate(session.pid));
    Ok(())
}

/// The database's row, once no open transaction has altered the database. None can from then on.
pub fn lock_row(database: &Database) -> Result<Database> {
    let locked = LockedDatabase::acquire(database.oid);
    outwait_alteration(database, || Database::try_lock_row(locked))
}

/// The row of a locked snapshot, once nobody is altering it and `check` has passed again. Only jobs may still be connected:
/// a rename does not disturb them.
pub fn vacate(database: &Database, check: impl Fn(&Database) -> Result<()>) -> Result<Database> {
    wait_for_sessions(database, false, || backends::in_database(database.oid).filter(|it| !it.is_job()).collect())?;
    let database = lock_row(database)?;
    check(&database).map(|()| database)
}

pub fn until_unaltered(database: &Database) -> Result<()> {
    outwait_alteration(database, || (!database.is_being_altered()).then_some(()))
}

/// Waits for `attempt`, which fails while another transaction is altering the database.
pub fn outwait_alteration<T>(database: &Database, attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    reporter(database)
        .wait_for("a transaction that has altered it", deadline, attempt)
        .ok_or_else(|| being_altered(database))
}

pub fn being_altered(database: &Database) -> Error {
    Error::in_use(format!("database \"{}\" is being altered by another transaction", database.name))
        .detail("That transaction has changed the database's settings, limits, owner or privileges, and has not ended.")
        .hint("Try again when it has committed or rolled back.")
}

fn reporter(database: &Database) -> Reporter {
    Reporter::new(format!("changing database \"{}\"", database.name))
}
