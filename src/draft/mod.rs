//! Makes a database in several commits: branches, their resets, masked and scheduled snapshots, and rehearsals.
//!
//! Work inside a database needs it to be committed, and a SQL function cannot commit. So a job commits a closed clone under a
//! name of pg_clone's, has other jobs work in it, and then commits its real name. After an error or a cancel the job drops
//! the draft. The job keeps it locked, so a draft that is not locked has been left by a crash.

use std::cell::Cell;
use std::ffi::CStr;
use std::time::Duration;

use clone_format::lineage::{Kind, Lineage};

use crate::capture::source::{Report, Source};
use crate::capture::{self, NewDatabase, UnpublishedClone};
use crate::clone::{drop, limits, snapshot};
use crate::fault;
use crate::inherit::{self, migrated};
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
use crate::session::{eviction, names};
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

thread_local! {
    /// The draft of this process, from before its first commit.
    static MADE: Cell<Option<DatabaseOid>> = const { Cell::new(None) };
}

/// For that job: commits each of the three steps in turn, and raises the error of any. `None` if `begin` makes no draft. A
/// draft that `finish` does not publish is dropped.
pub fn make<T>(
    begin: impl FnOnce(&Caller) -> Result<Option<Draft>>,
    work: impl FnOnce(&mut Draft) -> Result<()>,
    finish: impl FnOnce(Draft) -> Result<T>,
) -> Option<T> {
    make_prepared(begin, |_| Ok(()), work, finish)
}

/// The same with one more commit, for work that must see what `prepare` has changed.
pub fn make_prepared<T>(
    begin: impl FnOnce(&Caller) -> Result<Option<Draft>>,
    prepare: impl FnOnce(&mut Draft) -> Result<()>,
    work: impl FnOnce(&mut Draft) -> Result<()>,
    finish: impl FnOnce(Draft) -> Result<T>,
) -> Option<T> {
    let outcome = worker::try_transactions(|| {
        // A crash can have left drafts of any role.
        let is_draft = |lineage: &Lineage| lineage.kind == Kind::Unfinished;
        worker::in_transaction(|| roles::while_being(roles::BOOTSTRAP, || drop::drop_unused(is_draft)));
        let mut draft = commit(begin)?;
        commit(|_| prepare(&mut draft));
        commit(|_| work(&mut draft));
        Some(commit(|_| finish(draft)))
    });
    worker::ignore_cancels();
    if let Some(oid) = MADE.take() {
        worker::try_transactions(|| commit(|_| discard(oid))).unwrap_or_else(|error| error.log());
    }
    outcome.unwrap_or_else(|error| error.raise())
}

fn commit<T>(step: impl FnOnce(&Caller) -> Result<T>) -> T {
    worker::in_transaction(|| or_raise(|| caller::run(c"pg_clone", step)))
}

fn discard(oid: DatabaseOid) -> Result<()> {
    LockedDatabase::acquire(oid);
    let Some(database) = Database::by_oid(oid).filter(|_| lineage::of(oid).kind == Kind::Unfinished) else {
        return Ok(());
    };
    roles::while_being(roles::BOOTSTRAP, || eviction::evict(&database, true))?;
    eviction::lock_row(&database).map(|database| drop::remove(&database))
}

pub struct Draft {
    pub oid: DatabaseOid,
    /// What it has once it is published.
    pub lineage: Lineage,
    pub source: Database,
    report: Report,
}

impl Draft {
    /// Clones the source. The transaction must have reserved `names`, which then stay reserved. `describe` gets the source's
    /// row at the capture point, and a clone's lineage to change. It returns the draft's attributes.
    pub fn of(
        source: Source,
        names: &[(&Name, Mode)],
        describe: impl FnOnce(&Database, &mut Lineage) -> Result<Attributes>,
    ) -> Result<Self> {
        Self::from(capture::clone_files(&source)?, source.database, names, describe)
    }

    /// The same for files that have been cloned from `source` already.
    pub fn from(
        clone: UnpublishedClone,
        source: Database,
        names: &[(&Name, Mode)],
        describe: impl FnOnce(&Database, &mut Lineage) -> Result<Attributes>,
    ) -> Result<Self> {
        let (oid, mut lineage) = (clone.oid, clone.lineage(Kind::Clone, None));
        let attributes = describe(&clone.source, &mut lineage)?;
        lineage.inherited = migrated::baseline(&clone.source, &attributes);
        limits::note_use(&lineage::of(source.oid));
        limits::start_from(clone.report, &mut lineage);
        MADE.set(Some(oid));
        Lock::database(oid, Mode::AccessShare).keep_for_session();
        names.iter().for_each(|&(name, mode)| Lock::name(name, mode).keep_for_session());
        let report = clone
            .publish(closed(oid, attributes), &Lineage { kind: Kind::Unfinished, expires: Some(0), ..lineage.clone() });
        Ok(Self { oid, lineage, source, report })
    }

    /// Gives it other attributes. It stays closed and unfinished.
    pub fn change(&self, attributes: Attributes) -> Result<()> {
        let database = eviction::lock_row(&self.row())?;
        roles::while_being(roles::BOOTSTRAP, || lifecycle::change(&database, closed(self.oid, attributes)));
        lineage::repair_setting(self.oid);
        Ok(())
    }

    /// Runs a job in it, as its owner.
    pub fn run<J: Job>(&self, job: &J) -> Vec<J::Reply> {
        roles::while_being(self.row().owner, || or_raise(|| job::caller::run(self.oid, job)))
    }

    /// Those that it has, as an open database of this name.
    pub fn attributes(&self, name: &Name) -> Attributes {
        let (name, connection_limit) = (name.clone(), self.source.connection_limit);
        Attributes { name, allows_connections: true, connection_limit, ..inherit::unchanged(&self.row()) }
    }

    pub fn publish(self, attributes: Attributes) -> Result<Report> {
        names::require_free(&attributes.name)?;
        let lineage = self.lineage.clone();
        self.publish_as(attributes, &lineage)
    }

    /// `set_aside` gets the snapshot that has the name now, and must take the name from it.
    pub fn publish_snapshot(
        self,
        name: &Name,
        replace: bool,
        wait: Duration,
        set_aside: impl FnOnce(&Database, &Lineage) -> Result<()>,
    ) -> Result<Report> {
        let old = snapshot::vacate_replaced(name, replace, &self.source, self.lineage.masked_from.is_some(), wait)?;
        let (row, attributes, lineage) = (self.row(), self.attributes(name), self.lineage.clone());
        eviction::evict(&row, false)?;
        snapshot::publish(self, Some(row.tablespace), attributes, lineage, old, set_aside)
    }

    pub fn row(&self) -> Database {
        Database::by_oid(self.oid).expect("the job keeps it locked")
    }
}

fn closed(draft: DatabaseOid, attributes: Attributes) -> Attributes {
    let name = names::unfinished(draft);
    Attributes { name, allows_connections: false, is_template: false, connection_limit: -1, ..attributes }
}

/// Those of a draft in which a script is to run. The script runs as the draft's owner, and so do the triggers and functions
/// that the source's owner has written.
pub fn attributes_for_script(source: &Database) -> Result<Attributes> {
    let attributes = inherit::for_clone(source, source.name.clone(), None);
    if attributes.owner == source.owner || roles::while_being(source.owner, roles::is_superuser) {
        return Ok(attributes);
    }
    Err(Error::permission_denied(format!("must be able to SET ROLE \"{}\"", roles::describe(source.owner)))
        .detail(format!("The script runs as the owner of database \"{}\".", source.name))
        .hint("Clone the database, and use that clone if you trust its functions and triggers."))
}

impl NewDatabase for Draft {
    fn oid(&self) -> DatabaseOid {
        self.oid
    }

    fn report(&self) -> Report {
        self.report
    }

    fn publish_as(self, attributes: Attributes, lineage: &Lineage) -> Result<Report> {
        fault::point("finished");
        let database = eviction::lock_row(&self.row())?;
        roles::while_being(roles::BOOTSTRAP, || lifecycle::change(&database, attributes));
        lineage::store(lineage);
        if lineage.kind == Kind::Snapshot {
            statistics::forget(self.oid);
        }
        Ok(self.report)
    }
}
