//! Step 1: checks that the caller may copy the source, and locks it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::method::{Method, Reflink};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::Mode;
use crate::pg::server::queue::Turn;
use crate::policy::branches::Permission;
use crate::policy::{check_source, require_createdb};
use crate::session::caller::Caller;
use crate::session::names;
use crate::session::progress::Reporter;

#[derive(Clone, Copy)]
pub struct CloneOptions {
    pub reflink: Reflink,
    /// The longest wait for other backends.
    pub wait: Duration,
    /// Whether to warn of a copy. The intercept does not, since `CREATE DATABASE` is expected to copy.
    pub warns_of_copy: bool,
    /// Whether a grant can stand for CREATEDB and ownership. The clone must then be handed over before it is opened.
    pub is_for_branch: bool,
    /// Whether the clone restores a database, which a short disk must not prevent.
    pub is_restore: bool,
    /// Whether the clone becomes a snapshot that has its source's data, and so can be rolled forward.
    pub is_for_snapshot: bool,
    /// Whether the clone is going to be rolled forward, which empties its unlogged relations.
    pub is_for_later_moment: bool,
}

impl CloneOptions {
    pub const DEFAULT: Self = Self {
        reflink: Reflink::Auto,
        wait: Duration::from_secs(5),
        warns_of_copy: true,
        is_for_branch: false,
        is_restore: false,
        is_for_snapshot: false,
        is_for_later_moment: false,
    };

    /// Whether the caller may copy the database as this row describes it.
    pub(super) fn check(self, source: &Database) -> Result<()> {
        if self.is_for_branch { Permission::to_branch(source).map(drop) } else { check_source(source) }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Report {
    pub method: Method,
    pub files: u64,
    pub logical_bytes: u64,
    pub copied_bytes: u64,
    /// The longest time for which writers were held.
    pub paused: Duration,
}

/// A database that the caller may copy, and that cannot be dropped or renamed until the transaction ends.
pub struct Source {
    pub database: Database,
    pub(super) options: CloneOptions,
    pub(super) deadline: Instant,
    pub(super) reporter: Reporter,
    _turn: Option<Turn>,
}

impl Source {
    /// `names` are reserved first, in the order that [`names`] explains.
    pub fn open(caller: &Caller, name: &Name, options: CloneOptions, names: &[(&Name, Mode)]) -> Result<Self> {
        let check = |source: &Database| options.check(source);
        if options.is_for_branch {
            // Any role can get here, and must not lock names without a right to some source.
            check(&Database::named(name)?)?;
        } else {
            require_createdb()?;
            Database::find(name).as_ref().map(check).transpose()?;
        }
        let reporter = Reporter::new(format!("cloning database \"{name}\""));
        let _turn = Turn::wait(|| reporter.tick(|| "waiting for its turn".into()));
        let deadline = Instant::now() + options.wait;
        names::reserve_by(names, deadline)?;
        // `CREATE DATABASE` takes a share lock, which would hold new connections until the caller commits.
        let database = Database::lock_named(name, Mode::AccessShare, check, |lock| {
            lock.acquire_by(deadline, || {
                names::held_up(format!("database \"{name}\" is being dropped, moved or renamed"))
            })
        })?;
        database.require_matching_encoding();
        if caller.has_written && database.oid == DatabaseOid::current() {
            let message = format!("cannot clone database \"{name}\" in a transaction that has written in it");
            return Err(Error::new(Code::ERRCODE_ACTIVE_SQL_TRANSACTION, message)
                .detail("The transaction's outcome would show in the clone too.")
                .hint("Commit first, or clone before you write."));
        }
        Ok(Self { database, options, deadline, reporter, _turn })
    }
}
