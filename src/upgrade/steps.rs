//! The call before pg_upgrade, and the call after it.

use std::ffi::CStr;

use clone_format::lineage::Kind;
use serde::{Deserialize, Serialize};

use crate::capture::unlogged_copy;
use crate::clone::expiry;
use crate::folders::pending::{self, Work};
use crate::follow;
use crate::job::worker::export_job;
use crate::job::{self, Job, Link, Rights};
use crate::pg::base::error::{Error, Result};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{foreign, lifecycle, roles, visit};
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::process::{backends, worker};
use crate::session::eviction;
use crate::store::{carried, lineage, schedules};

/// pg_upgrade stops at a database that is invalid or closed. Snapshots are opened to superusers alone.
pub fn prepare() -> Result<()> {
    require_superuser()?;
    follow::refresh::before_upgrade()?;
    expiry::drop_expired();
    lineage::repair_all();
    for database in Database::all().iter().filter_map(hold) {
        let database = database?;
        let kind = lineage::of(database.oid).kind;
        if matches!(kind, Kind::Unfinished | Kind::Replaced) {
            return Err(Error::in_use(format!("pg_clone is still working on database \"{}\"", database.name))
                .hint("Try again when the call or the scheduled run that it belongs to has ended."));
        }
        unlogged_copy::refill(&database)?;
        visit(&database, Visit::Before)?;
        // After an upgrade that has not been finished, the setting is all there is of the protected rows.
        let closed_with_limit = carried::carried(database.oid).and_then(|earlier| earlier.closed_with_limit);
        carried::unpack(database.oid);
        if kind == Kind::Snapshot && !database.allows_connections {
            carried::pack(database.oid, Some(database.connection_limit));
            lifecycle::set_access(&database, true, 0);
        } else {
            carried::pack(database.oid, closed_with_limit);
        }
    }
    Ok(())
}

/// In the old cluster, this undoes [`prepare`].
pub fn finish() -> Result<()> {
    require_superuser()?;
    lineage::repair_all();
    for database in Database::all().iter().filter_map(hold) {
        let database = database?;
        if let Some(limit) = carried::carried(database.oid).and_then(|carried| carried.closed_with_limit) {
            lifecycle::set_access(&database, false, limit);
        }
        carried::unpack(database.oid);
        visit(&database, Visit::After)?;
        let lineage = lineage::of(database.oid);
        let is_closed = backends::in_database(database.oid).next().is_none();
        if lineage.kind == Kind::Snapshot && is_closed && !unlogged_copy::is_emptied(&lineage)? {
            unlogged_copy::keep(database.oid, database.tablespace)?;
        }
    }
    pending::add(Work::Requests);
    Ok(())
}

/// Mends in one database what pg_upgrade could not create again.
#[derive(Serialize, Deserialize)]
enum Visit {
    Before,
    After,
}

#[derive(Serialize, Deserialize)]
struct Mend {
    visit: Visit,
    is_snapshot: bool,
}

export_job!(pg_clone_mend_for_upgrade => Mend);

impl Job for Mend {
    type Reply = ();
    const RIGHTS: Rights = Rights::Superuser;
    const ACTIVITY: &'static CStr = c"pg_clone: taking a database through pg_upgrade";

    fn run(self, _: &Link<()>) -> Result<()> {
        if self.is_snapshot {
            visit::leave_no_statistics();
        }
        worker::in_transaction(|| match self.visit {
            Visit::Before => {
                foreign::forget_others_subscriptions();
                foreign::set_validators_aside();
            }
            Visit::After => foreign::put_validators_back(),
        });
        Ok(())
    }
}

/// A promoted clone has no lineage that would tell it from any other database.
fn visit(database: &Database, visit: Visit) -> Result<()> {
    let is_snapshot = lineage::of(database.oid).kind == Kind::Snapshot;
    if (database.allows_connections || is_snapshot) && !database.is_invalid() {
        job::caller::run(database.oid, &Mend { visit, is_snapshot })?;
    }
    Ok(())
}

fn require_superuser() -> Result<()> {
    if roles::is_superuser() {
        return Ok(());
    }
    Err(Error::permission_denied("must be superuser to take pg_clone through an upgrade").hint("Ask a superuser."))
}

/// Keeps pg_clone's other callers from the database's rows, and reads its row again. `None` if it has gone.
fn hold(database: &Database) -> Option<Result<Database>> {
    Lock::name(&database.name, Mode::AccessExclusive).acquire();
    schedules::Locked::of(database.oid)?;
    let settled = eviction::until_unaltered(database);
    Database::by_oid(database.oid).map(|now| settled.map(|()| now))
}
