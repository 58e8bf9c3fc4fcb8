//! Drops databases, inside the caller's transaction. Their files go when it commits (`pending`).

use std::time::{Duration, Instant};

use clone_format::lineage::{Kind, Lineage};

use super::pending::{self, Work};
use super::progress::Reporter;
use super::{lineage, sessions};
use crate::error::{Code, Error, Result};
use crate::pg::database::{Database, DatabaseOid};
use crate::pg::lock::{Lock, Mode};
use crate::pg::settings::{self, Records};
use crate::pg::text::{Name, Text};
use crate::pg::{backends, lifecycle, replication, roles};

/// As long as `DROP DATABASE` waits for sessions to end.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns false if there is no such database, and `if_exists` allows that.
pub fn drop_clone(name: &Name, force: bool, if_exists: bool) -> Result<bool> {
    Lock::name(name).acquire();
    if if_exists && Database::find(name).is_none() {
        // This takes no privilege, so it must not keep others from using the name.
        Lock::name(name).release();
        return Ok(false);
    }
    let database = lock(name, "drop", |database| require_clone(database).map(drop))?;
    evict(&database, force)?;
    remove(&database);
    if settings::records() == Records::Stock {
        drop_replaced();
    }
    Ok(true)
}

pub fn require_clone(database: &Database) -> Result<Lineage> {
    let lineage = lineage::of(database.oid);
    if lineage.kind == Kind::Database {
        return Err(Error::new(
            Code::ERRCODE_WRONG_OBJECT_TYPE,
            format!("database \"{}\" is not a clone or a snapshot", database.name),
        )
        .hint("pg_clone_databases lists those that are. Any other database is dropped with DROP DATABASE."));
    }
    Ok(lineage)
}

pub fn require_owner(database: &Database) -> Result<()> {
    if roles::acts_as(database.owner) {
        return Ok(());
    }
    Err(Error::permission_denied(format!("must be owner of database \"{}\"", database.name))
        .hint("Ask its owner, or a superuser."))
}

/// Takes the exclusive lock of a database that the caller may do away with. `verb` is for errors.
pub fn lock(name: &Name, verb: &str, also_check: impl Fn(&Database) -> Result<()>) -> Result<Database> {
    Database::lock_named(
        name,
        Mode::AccessExclusive,
        |database| check(database, verb).and_then(|()| also_check(database)),
        Lock::wait,
    )
}

/// The conditions of `DROP DATABASE`, apart from sessions.
pub fn check(database: &Database, verb: &str) -> Result<()> {
    require_owner(database)?;
    let refuse =
        |code, reason: &str| Error::new(code, format!("cannot {verb} database \"{}\": {reason}", database.name));
    let in_use = Code::ERRCODE_OBJECT_IN_USE;
    if database.is_template {
        Err(refuse(Code::ERRCODE_WRONG_OBJECT_TYPE, "it is a template")
            .hint("Use ALTER DATABASE ... IS_TEMPLATE false first."))
    } else if database.oid == DatabaseOid::current() {
        Err(refuse(in_use, "it is the currently open database")
            .hint("Connect to another database, and call the function there."))
    } else if replication::slots(database.oid).active > 0 {
        Err(refuse(in_use, "it is used by an active logical replication slot").hint("Stop the slot's consumer first."))
    } else if replication::subscriptions(database.oid) > 0 {
        Err(refuse(in_use, "it has a logical replication subscription").hint("Drop the subscription first."))
    } else {
        Ok(())
    }
}

/// Waits for the sessions of a locked database to end, after ending them if `force` says so.
pub fn evict(database: &Database, force: bool) -> Result<()> {
    let (name, sessions) = (&database.name, || backends::in_database(database.oid).collect::<Vec<_>>());
    if force {
        backends::terminate_all(database.oid);
    }
    let is_empty = Reporter::new(format!("closing database \"{name}\"")).wait_until(
        "its sessions to end",
        Instant::now() + PATIENCE,
        || {
            let sessions = sessions();
            sessions.iter().for_each(|session| session.dismiss_autovacuum());
            sessions.is_empty()
        },
    );
    if is_empty {
        return Ok(());
    }
    Err(Error::in_use(format!("database \"{name}\" is being accessed by other users"))
        .detail(format!("Connected: {}.", sessions::describe(&sessions())))
        .hint("End those sessions and prepared transactions. force => true ends sessions."))
}

/// The database must be locked, and have no sessions.
pub fn remove(database: &Database) {
    let records = settings::records();
    // A commit that fails must not lose both it and what was to take its place.
    let is_needed = [Work::ClonedFrom, Work::Retired].into_iter().any(|work| pending::has(work(database.oid)));
    if records == Records::Stock && is_needed {
        return leave_for_later(database);
    }
    pending::add(Work::Dropped(database.oid, records));
    lifecycle::delete(database.oid);
}

/// Does away with a database that something else replaces, such that it is whole if the transaction fails.
pub fn retire(database: &Database) {
    if settings::records() == Records::Own {
        return remove(database);
    }
    drop_replaced();
    leave_for_later(database);
}

/// With stock records a drop has to destroy the files before the commit. This only sets the database aside as invalid,
/// and a later transaction drops it.
fn leave_for_later(database: &Database) {
    let name = Name::new(Text::new(format!("pg_clone_replaced_{}", database.oid))).expect("the name is short");
    lifecycle::set_aside(database, name, true);
    lineage::store(&Lineage { kind: Kind::Replaced, expires: Some(0), ..Lineage::of_plain_database(database.oid.0) });
    pending::add(Work::Retired(database.oid));
}

fn drop_replaced() {
    drop_unused(|_, lineage| lineage.kind == Kind::Replaced);
}

/// Drops the wanted databases that the caller may drop and that nobody uses, without waiting. Returns their names.
pub fn drop_unused(is_wanted: impl Fn(&Database, &Lineage) -> bool) -> Vec<Name> {
    let may_go = |database: &Database, lineage: &Lineage| {
        is_wanted(database, lineage)
            && !pending::has(Work::Retired(database.oid))
            && check(database, "drop").is_ok()
            && backends::in_database(database.oid).all(|session| session.is_autovacuum())
    };
    let try_to_drop = |oid| {
        let lock = Lock::database(oid, Mode::AccessExclusive);
        if !lock.try_acquire() {
            return None;
        }
        let unused = Database::by_oid(oid)
            .filter(|database| may_go(database, &lineage::of(oid)) && evict(database, false).is_ok());
        match &unused {
            Some(database) => remove(database),
            None => lock.release(),
        }
        unused.map(|database| database.name)
    };
    let candidates = lineage::of_all().into_iter().filter(|(database, lineage)| may_go(database, lineage));
    candidates.filter_map(|(database, _)| try_to_drop(database.oid)).collect()
}
