//! Decides whether the caller may compare a database, and makes a job ready to read it.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;

use clone_format::lineage::{Kind, Lineage};
use pgrx::PgTryBuilder;
use serde::{Deserialize, Serialize};

use crate::capture::unlogged_copy;
use crate::job::Job;
use crate::job::caller::Running;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::scoped;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{roles, visit};
use crate::policy;
use crate::policy::reading::{self, BranchRight, Right};
use crate::store::{lineage, sources};

/// A database that the caller may read.
pub struct Side {
    pub(super) oid: DatabaseOid,
    pub(super) name: Name,
    pub(super) visit: Visit,
    /// Whether it can have been made after the snapshot of the caller's statement.
    pub(super) is_recent: bool,
    pub(super) lineage: Lineage,
    right: Right,
    /// Whether it is a branch whose policies bind the caller.
    is_visited_branch: bool,
    /// Set when its name or the caller's right turns out to have changed, which is before anything is read.
    is_outdated: Cell<bool>,
}

/// Runs `work` on the databases that `find` names, and again if one is outdated by the time that its job has connected.
pub fn with<const N: usize, T>(
    find: impl Fn() -> Result<[Side; N]>,
    mut work: impl FnMut([&Side; N]) -> Result<T>,
) -> Result<T> {
    loop {
        let mut sides = find()?;
        // Both sides must hide the same rows, so a reviewer with a grant of its own does not read the source as an owner.
        if sides.iter().any(|side| side.is_visited_branch) {
            sides.iter_mut().flat_map(|side| &mut side.visit.right).for_each(|right| right.is_owner = false);
        }
        let outcome = work(sides.each_ref());
        if !sides.iter().any(|side| side.is_outdated.get()) {
            return outcome;
        }
    }
}

/// Whether one is a snapshot that has nothing but what the other has had.
pub(super) fn have_snapshot_in_common([a, b]: [&Side; 2]) -> bool {
    [(a, b), (b, a)].into_iter().any(|(Side { oid, lineage, .. }, other)| {
        // What `keep_as` has kept has an identity apart from its OID, and was no snapshot all along.
        let is_of_other = lineage.origin.as_ref().is_some_and(|origin| origin.source_oid == other.oid.0);
        lineage.kind == Kind::Snapshot
            && lineage.identity == lineage.oid
            && (is_of_other && lineage.masked_from == other.lineage.masked_from
                || sources::path_to(&other.lineage, *oid).is_some())
    })
}

impl Side {
    pub fn named(name: &Name) -> Result<Self> {
        Self::check(Database::named(name)?)
    }

    pub fn current() -> Result<Self> {
        Self::check(Database::current())
    }

    /// A job passes every check that a login makes, so these stand in for them.
    fn check(database: Database) -> Result<Self> {
        let (name, right) = (&database.name, reading::require_right(&database)?);
        policy::require_finished(&database)?;
        if database.is_invalid() {
            return Err(Error::wrong_state(format!("cannot read invalid database \"{name}\""))
                .hint("Use DROP DATABASE to drop invalid databases."));
        }
        if database.is_uncommitted() {
            let message = format!("cannot read database \"{name}\" in the transaction that has made or altered it");
            return Err(Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, message).hint("Commit first."));
        }
        let mut settings = scoped::custom_of_session();
        settings.push((Text::new("lc_monetary"), scoped::value_of(c"lc_monetary")));
        let lineage = lineage::of(database.oid);
        let (is_snapshot, is_emptied) = (lineage.kind == Kind::Snapshot, unlogged_copy::is_emptied(&lineage)?);
        let visit =
            Visit { is_snapshot, is_emptied, hides_options: !right.as_session, right: right.as_branch, settings };
        let is_visited_branch = lineage.is_branch && right.as_branch.is_none() && !roles::acts_as(database.owner);
        let (oid, is_recent) = (database.oid, database.may_be_newer_than_snapshot());
        Ok(Self {
            oid,
            name: database.name,
            visit,
            is_recent,
            lineage,
            right,
            is_visited_branch,
            is_outdated: Cell::new(false),
        })
    }

    /// A job can wait for long, for a worker and for whoever is replacing its database. So once it has connected, this
    /// checks the name and the caller's right again. Holding a lock instead would have the job wait for its own caller.
    pub(super) fn first_reply<J: Job>(&self, job: &mut Running<J>) -> Result<J::Reply> {
        // The database can have gone, or be marked as invalid on its way out.
        let reply = PgTryBuilder::new(AssertUnwindSafe(|| Ok(job.next())))
            .catch_when(Code::ERRCODE_INVALID_CATALOG_NAME, |error| Err(Box::new(error)))
            .catch_when(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, |error| Err(Box::new(error)))
            .execute();
        let Some(database) = Database::find(&self.name).filter(|database| database.oid == self.oid) else {
            self.is_outdated.set(true);
            return Err(Error::in_use(format!("database \"{}\" has been replaced", self.name)));
        };
        self.is_outdated.set(reading::require_right(&database)? != self.right);
        if self.is_outdated.get() {
            return Err(Error::in_use(format!("the privileges on database \"{}\" have changed", self.name)));
        }
        Ok(reply.unwrap_or_else(|error| error.rethrow()).expect("the job replies"))
    }
}

/// The job's part of a [`Side`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Visit {
    is_snapshot: bool,
    /// Whether it is a snapshot whose unlogged tables no longer have their rows.
    pub is_emptied: bool,
    /// Those of foreign servers, wrappers and user mappings, which a branch does not get.
    pub hides_options: bool,
    pub right: Option<BranchRight>,
    /// The caller's `lc_monetary`, and the custom settings that policies may read.
    settings: Vec<(Text, Text)>,
}

impl Visit {
    /// The job's first call.
    pub fn begin(&self) {
        if self.is_snapshot {
            visit::leave_no_statistics();
        }
    }

    /// Runs `work`, within a transaction, so that both sides print alike.
    pub fn canonically<T>(&self, work: impl FnOnce() -> T) -> T {
        let callers = self.settings.iter().map(|(name, value)| (name.as_c_str(), value.as_c_str()));
        scoped::with(&Vec::from_iter(callers.chain(scoped::CANONICAL)), work)
    }
}
