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
    let its = lineage::of(root.oid);
    let is_grantor = branches::may_grant(&root) && !its.is_unproven();
    let mut family = Family { root: its.identity, gone: vec![its.identity], kept: Vec::new() };
    family.note_kept(&lineage::of_all());
    drop::remove(&root);
    let mut dropped = Vec::new();
    loop {
        let all = lineage::of_all();
        family.note_kept(&all);
        let found = Vec::from_iter(all.iter().filter(|(_, lineage)| family.is_to_go(lineage, &all)));
        if found.is_empty() {
            // What resets have left behind can have the same contents.
            roles::while_being(roles::BOOTSTRAP, drop::drop_replaced);
            report(name, &dropped);
            family.warn_of_rest(name, &all);
            return Ok(true);
        }
        // Whoever could give a grant can take back what was made under it.
        let is_recalled =
            |lineage: &Lineage| is_grantor && (lineage.limits.is_some() || lineage.kind == Kind::Unfinished);
        // No session is ended for a call that is known to fail.
        found.iter().try_for_each(|(database, lineage)| check(database, is_recalled(lineage)))?;
        for (database, lineage) in found {
            dropped.extend(drop_one(database, force, is_recalled)?);
            family.gone.push(lineage.identity);
        }
    }
}

/// What has come from one database, by identity.
struct Family {
    root: u32,
    gone: Vec<u32>,
    /// Those that have the name under which another database was copied. A clone takes the real database's place by a
    /// rename, or by being made under its name, and its snapshots are then the real one's. No grant can do that.
    kept: Vec<u32>,
}

impl Family {
    fn note_kept(&mut self, all: &[(Database, Lineage)]) {
        let origins = || all.iter().filter_map(|(_, lineage)| lineage.origin.as_ref());
        let is_in_place = |(database, lineage): &&(Database, Lineage)| {
            matches!(lineage.kind, Kind::Clone | Kind::Database)
                && lineage.limits.is_none()
                && origins().any(|origin| {
                    origin.source_name == database.name.text().as_bytes() && origin.source_identity != lineage.identity
                })
        };
        let descendants = all.iter().filter(|(_, lineage)| sources::ancestors(lineage, all).contains(&self.root));
        self.kept.extend(Vec::from_iter(descendants.filter(is_in_place).map(|(_, lineage)| lineage.identity)));
    }

    fn is_to_go(&self, lineage: &Lineage, all: &[(Database, Lineage)]) -> bool {
        let path = sources::ancestors(lineage, all).into_iter().chain([lineage.identity]);
        let since_root = Vec::from_iter(path.skip_while(|&identity| identity != self.root));
        !matches!(lineage.kind, Kind::Database | Kind::Replaced)
            && since_root.len() > 1
            && !since_root.iter().any(|identity| self.kept.contains(identity))
    }

    fn warn_of_rest(&self, root: &Name, all: &[(Database, Lineage)]) {
        for (database, lineage) in all {
            let (name, ancestors) = (&database.name, sources::ancestors(lineage, all));
            let stays = || Error::warning(format!("database \"{name}\" came from \"{root}\", and stays"));
            if self.kept.contains(&lineage.identity) {
                stays()
                    .detail("It has taken the name of another database. What has come from it stays too.")
                    .hint("drop_clone drops a clone by its own name.")
                    .warn();
            } else if lineage.kind == Kind::Database && ancestors.contains(&self.root) {
                stays().detail("It has been promoted. Its later clones and snapshots stay too.").warn();
            } else if lineage.ancestors.is_empty()
                && ancestors.first().is_some_and(|first| *first != self.root && self.gone.contains(first))
            {
                Error::warning(format!("database \"{name}\" may have come from \"{root}\", and stays"))
                    .detail("Release 0.2.0 has made it from a database that was reset later.")
                    .warn();
            }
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

fn report(root: &Name, dropped: &[Name]) {
    if !dropped.is_empty() {
        let names = Vec::from_iter(dropped.iter().map(|name| format!("\"{name}\""))).join(", ");
        pending::log(format!("dropped database \"{root}\" and what came from it: {names}"));
        Error::news(format!("drop cascades to {names}")).report(PgLogLevel::NOTICE);
    }
}
