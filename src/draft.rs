//! The steps of a function that has to work inside its new database, which must be committed first.
//!
//! A SQL function cannot commit, so a job does: it commits a closed clone under a name of pg_clone's, has other jobs work
//! in it, and then commits its real name. After an error or a cancel the job drops the clone. The job keeps it locked, so
//! an unfinished clone that is not locked has been left by a crash.

use std::cell::Cell;
use std::ffi::CStr;

use clone_format::lineage::{Kind, Lineage};
use pgrx::pg_sys::Oid;

use crate::capture::source::{Report, Source};
use crate::capture::{self, NewDatabase};
use crate::clone::drop;
use crate::fault;
use crate::inherit::migrated;
use crate::job::{self, Job};
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{lifecycle, roles, statistics};
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};
use crate::pg::process::{transaction, worker};
use crate::session::caller::{self, Caller};
use crate::session::{self, eviction};
use crate::store::lineage;

/// For the SQL function: runs its job, which has `Rights::Commits`, and returns the replies.
pub fn call<J: Job>(function: &CStr, job: &J) -> Result<Vec<J::Reply>> {
    transaction::require_writable(function);
    transaction::require_no_block(function);
    if transaction::id().is_some() {
        let message = format!("{} cannot run in a transaction that has written", function.to_string_lossy());
        return Err(Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, message)
            .detail("It commits by itself, and a rollback would not undo it.")
            .hint("Call it in a statement of its own."));
    }
    job::caller::run(DatabaseOid::current(), job)
}

/// For that job: runs `work`, and drops the clone if that has not published it.
pub fn run<T>(work: impl FnOnce(&Steps) -> T) -> T {
    let steps = Steps { made: Cell::new(None) };
    let outcome = worker::try_transactions(|| {
        worker::in_transaction(drop_abandoned);
        work(&steps)
    });
    worker::ignore_cancels();
    if let Some(oid) = steps.made.get() {
        worker::try_transactions(|| steps.transaction(|_| discard(oid))).unwrap_or_else(|error| error.log());
    }
    outcome.unwrap_or_else(|error| error.raise())
}

/// A script runs as `role`, the clone's owner, and so do the triggers and functions that the source's owner has written.
pub fn require_no_gain(source: &Database, role: Oid) -> Result<()> {
    if role == source.owner || roles::while_being(source.owner, roles::is_superuser) {
        return Ok(());
    }
    Err(Error::permission_denied(format!("must be able to SET ROLE \"{}\"", roles::describe(source.owner)))
        .detail(format!("The script runs as the owner of database \"{}\".", source.name))
        .hint("Clone the database, and use that clone if you trust its functions and triggers."))
}

/// Drops the unfinished clones that a crash has left, whoever was making them.
pub fn drop_abandoned() {
    roles::while_being(roles::BOOTSTRAP, || drop::drop_unused(|lineage| lineage.kind == Kind::Unfinished));
}

fn discard(oid: DatabaseOid) -> Result<()> {
    LockedDatabase::acquire(oid);
    let Some(database) = Database::by_oid(oid).filter(|_| lineage::of(oid).kind == Kind::Unfinished) else {
        return Ok(());
    };
    roles::while_being(roles::BOOTSTRAP, || eviction::evict(&database, true))?;
    eviction::lock_row(&database).map(|database| drop::remove(&database))
}

pub struct Steps {
    made: Cell<Option<DatabaseOid>>,
}

impl Steps {
    /// Commits `step`, or raises its error.
    pub fn transaction<T>(&self, step: impl FnOnce(&Caller) -> Result<T>) -> T {
        worker::in_transaction(|| or_raise(|| caller::run(c"pg_clone", step)))
    }

    /// Clones the source, at most once for a job. The transaction must have reserved `names`, which then stay reserved.
    /// `describe` gets the source's row and a clone's lineage, and gives what the clone has until it is published.
    pub fn clone(
        &self,
        source: &Source,
        names: &[(&Name, Mode)],
        describe: impl FnOnce(&Database, Lineage) -> (Attributes, Lineage),
    ) -> Result<UnfinishedClone> {
        let clone = capture::clone_files(source)?;
        let oid = clone.oid;
        let (attributes, lineage) = describe(&clone.source, clone.lineage(Kind::Clone, None));
        let lineage = Lineage { inherited: migrated::baseline(&clone.source, &attributes), ..lineage };
        let name = session::names::unfinished(oid);
        let closed =
            Attributes { name, allows_connections: false, is_template: false, connection_limit: -1, ..attributes };
        let unfinished = Lineage { kind: Kind::Unfinished, expires: Some(0), ..lineage.clone() };
        self.made.set(Some(oid));
        Lock::database(oid, Mode::AccessShare).keep_for_session();
        names.iter().for_each(|&(name, mode)| Lock::name(name, mode).keep_for_session());
        let report = clone.publish(closed, &unfinished);
        Ok(UnfinishedClone { oid, lineage, report })
    }
}

pub struct UnfinishedClone {
    pub oid: DatabaseOid,
    /// As `describe` gave it.
    pub lineage: Lineage,
    pub report: Report,
}

impl UnfinishedClone {
    pub fn database(&self) -> Database {
        Database::by_oid(self.oid).expect("the job keeps it locked")
    }
}

impl NewDatabase for UnfinishedClone {
    fn oid(&self) -> DatabaseOid {
        self.oid
    }

    fn report(&self) -> Report {
        self.report
    }

    fn publish_as(self, attributes: Attributes, lineage: &Lineage) -> Result<Report> {
        fault::point("finished");
        let database = eviction::lock_row(&self.database())?;
        roles::while_being(roles::BOOTSTRAP, || lifecycle::change(&database, attributes));
        lineage::store(lineage);
        if lineage.kind == Kind::Snapshot {
            statistics::forget(self.oid);
        }
        Ok(self.report)
    }
}
