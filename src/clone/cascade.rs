//! Drops a clone or a snapshot together with all that has come from it, or drops nothing.
//!
//! Whoever is cloning a database holds its lock. So once a database is dropped, all of its clones have committed, and the
//! search is repeated until it finds no more.

use std::time::Instant;

use clone_format::lineage::{Kind, Lineage};
use pgrx::PgLogLevel;

use super::drop;
use crate::folders::pending;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, Mode};
use crate::policy::{self, branches};
use crate::session::eviction;
use crate::session::progress::Reporter;
use crate::store::{lineage, sources};

/// As [`drop::drop_clone`].
pub fn drop_all(name: &Name, force: bool, if_exists: bool) -> Result<bool> {
    let Some(root) = drop::vacate(name, force, if_exists)? else { return Ok(false) };
    let (identity, is_grantor) = (lineage::of(root.oid).identity, branches::may_grant(&root));
    drop::remove(&root);
    let mut dropped = Vec::new();
    loop {
        let descends = |(_, lineage): &(Database, Lineage)| {
            lineage.kind != Kind::Replaced && sources::ancestors(lineage).contains(&identity)
        };
        let (promoted, found): (Vec<_>, Vec<_>) =
            lineage::of_all().into_iter().filter(descends).partition(|(_, lineage)| lineage.kind == Kind::Database);
        if found.is_empty() {
            // What resets have left behind can have the same contents.
            roles::while_being(roles::BOOTSTRAP, drop::drop_replaced);
            report(name, &dropped, &promoted);
            return Ok(true);
        }
        // Whoever could give a grant can take back what was made under it.
        let is_recalled =
            |lineage: &Lineage| is_grantor && (lineage.limits.is_some() || lineage.kind == Kind::Unfinished);
        // No session is ended for a call that is known to fail.
        found.iter().try_for_each(|(database, lineage)| check(database, is_recalled(lineage)))?;
        for (database, _) in found {
            dropped.extend(drop_one(&database, force, is_recalled)?);
        }
    }
}

fn check(database: &Database, is_recalled: bool) -> Result<()> {
    if !is_recalled {
        return policy::check_drop(database, "drop");
    }
    let Some(now) = Database::by_oid(database.oid) else { return Ok(()) };
    roles::while_being(roles::BOOTSTRAP, || policy::check_drop(&Database { is_template: false, ..now }, "drop"))
}

/// Returns its name, unless it has gone or been promoted meanwhile.
fn drop_one(database: &Database, force: bool, is_recalled: impl Fn(&Lineage) -> bool) -> Result<Option<Name>> {
    let lock = Lock::database(database.oid, Mode::AccessExclusive);
    if force && is_recalled(&lineage::of(database.oid)) {
        drop::end_owners_locks(database);
    }
    let deadline = Instant::now() + eviction::PATIENCE;
    if lineage::of(database.oid).kind == Kind::Unfinished {
        // In the lock's queue, this would keep out the jobs that the draft's maker waits for.
        let is_free = || lock.holders().is_empty() || lineage::of(database.oid).kind != Kind::Unfinished;
        Reporter::new(format!("dropping database \"{}\"", database.name)).wait_until("its maker", deadline, is_free);
    }
    lock.acquire_by(deadline, || {
        Error::in_use(format!("cannot drop database \"{}\": it is in use by another transaction", database.name))
            .hint("Try again when that transaction has ended, or pass force => true.")
    })?;
    let lineage = lineage::of(database.oid);
    let is_wanted = !matches!(lineage.kind, Kind::Database | Kind::Replaced);
    let Some(database) = Database::by_oid(database.oid).filter(|_| is_wanted) else { return Ok(None) };
    check(&database, is_recalled(&lineage))?;
    drop::evict(&database, force, is_recalled(&lineage))?;
    let database = eviction::lock_row(&database)?;
    check(&database, is_recalled(&lineage))?;
    drop::remove(&database);
    Ok(Some(database.name))
}

fn report(root: &Name, dropped: &[Name], promoted: &[(Database, Lineage)]) {
    if !dropped.is_empty() {
        let names = Vec::from_iter(dropped.iter().map(|name| format!("\"{name}\""))).join(", ");
        pending::log(format!("dropped database \"{root}\" and what came from it: {names}"));
        Error::news(format!("drop cascades to {names}")).report(PgLogLevel::NOTICE);
    }
    for (database, _) in promoted {
        Error::warning(format!("database \"{}\" came from \"{root}\", and stays", database.name))
            .detail("It has been promoted. Its later clones and snapshots stay too.")
            .warn();
    }
}
