//! Decides whether the caller may compare a database, and makes a job ready to read it.

use clone_format::lineage::Kind;
use serde::{Deserialize, Serialize};

use crate::capture::unlogged_copy;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::scoped;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::visit;
use crate::policy;
use crate::policy::reading::{self, Right};
use crate::store::lineage;

/// A database that the caller may read.
pub struct Side {
    pub(super) oid: DatabaseOid,
    pub(super) name: Name,
    pub(super) visit: Visit,
    /// Whether it can have been made after the snapshot of the caller's statement.
    pub(super) is_recent: bool,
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
        let visit = Visit { is_snapshot, is_emptied, hides_options: right == Right::Grant, settings };
        Ok(Self { oid: database.oid, is_recent: database.may_be_newer_than_snapshot(), name: database.name, visit })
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
