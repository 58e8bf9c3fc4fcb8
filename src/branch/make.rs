//! Makes a branch: a clone that is handed over to one role before anybody can connect to it.

use std::cell::Cell;
use std::ffi::CStr;
use std::time::Duration;

use clone_format::lineage::Limits;
use pgrx::PgLogLevel;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::handover::Handover;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::draft::{self, Draft};
use crate::folders::pending;
use crate::inherit;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, Mode};
use crate::policy;
use crate::policy::branches::{Permission, require_enforced_age};
use crate::session::caller::Caller;
use crate::session::names;
use crate::store::{lineage, sources};

/// While a call waits, the source cannot be dropped, renamed or restored.
const LONGEST_GRANTED_WAIT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub source: Name,
    pub target: Name,
    pub owner: Option<Name>,
    pub expires: Option<i64>,
    pub if_not_exists: bool,
    pub wait: Duration,
    /// The role that the caller has logged in as.
    pub login: Oid,
}

export_job!(pg_clone_branch => Branch);

impl Job for Branch {
    type Reply = Report;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"pg_clone: making a branch";

    fn wait(&self) -> Option<Duration> {
        Some(self.wait)
    }

    fn run(self, caller: &Link<Report>) -> Result<()> {
        let (handover, given) = (Handing::default(), Cell::new(None));
        let begin = |caller: &Caller| {
            let owner = self.owner.as_ref().map_or(Ok(roles::current()), policy::named_owner)?;
            let names = [(&self.target, Mode::AccessExclusive)];
            let source = open(caller, &self.source, self.wait, &names)?;
            match Database::find(&self.target) {
                None => {}
                Some(found) if self.if_not_exists => {
                    return require_same(&found, &source.database, owner).map(|()| None);
                }
                Some(_) => return Err(names::already_exists(&self.target)),
            }
            given.replace(Some(inherit::for_branch(&source.database, self.target.clone(), owner)));
            handover.draft(source, &names, owner, self.login, None).map(Some)
        };
        let finish = |mut draft: Draft| {
            let attributes = given.take().expect("the draft has begun");
            let (source, target, owner) = (&self.source, &self.target, roles::describe(attributes.owner));
            pending::log(format!("branched database \"{source}\" as \"{target}\" for role \"{owner}\""));
            draft.lineage.expires = self.expiry(draft.lineage.limits);
            draft.publish(attributes)
        };
        draft::make(begin, |draft| handover.run(draft), finish).inspect(|report| caller.reply(report));
        Ok(())
    }
}

impl Branch {
    /// `None` if the branch was there already.
    pub fn call(&self) -> Result<Option<Report>> {
        // A role with no right to the source must not take a background worker.
        Permission::to_branch(&Database::named(&self.source)?)?;
        Ok(draft::call(c"branch_database()", self)?.pop())
    }

    fn expiry(&self, limits: Option<Limits>) -> Option<i64> {
        let Some(until) = limits.and_then(|limits| limits.until) else { return self.expires };
        if self.expires.is_some_and(|wanted| wanted > until) {
            Error::warning(format!("branch \"{}\" expires at {}", self.target, clock::describe(until)))
                .detail("Its grant's max_age is shorter than expires_in.")
                .warn();
        }
        Some(self.expires.map_or(until, |wanted| wanted.min(until)))
    }
}

/// A database of this name that somebody else has made must not pass for the caller's branch.
fn require_same(found: &Database, source: &Database, owner: Oid) -> Result<()> {
    let lineage = lineage::of(found.oid);
    if !lineage.is_branch || found.owner != owner || sources::of(&lineage).is_none_or(|its| its.oid != source.oid) {
        let (source, owner) = (&source.name, roles::describe(owner));
        return Err(names::already_exists(&found.name)
            .detail(format!("It is not a branch of \"{source}\" that belongs to role \"{owner}\".")));
    }
    Error::news(format!("branch \"{}\" already exists, skipping", found.name)).report(PgLogLevel::NOTICE);
    Ok(())
}

pub(super) fn open(caller: &Caller, name: &Name, wait: Duration, names: &[(&Name, Mode)]) -> Result<Source> {
    names.iter().try_for_each(|(name, _)| names::require_not_reserved(name))?;
    let is_granted = Permission::to_branch(&Database::named(name)?)?.is_granted();
    let wait = if is_granted { wait.min(LONGEST_GRANTED_WAIT) } else { wait };
    Source::open(caller, name, CloneOptions { wait, is_for_branch: true, ..CloneOptions::DEFAULT }, names)
}

/// The first two steps of a branch's draft, and the handover that the first one settles on.
#[derive(Default)]
pub(super) struct Handing(Cell<Option<Handover>>);

impl Handing {
    /// The draft belongs to the first superuser, since an owner could open it. `leaving` is a database that will be dropped
    /// when the draft gets its name.
    pub fn draft(
        &self,
        source: Source,
        names: &[(&Name, Mode)],
        owner: Oid,
        login: Oid,
        leaving: Option<DatabaseOid>,
    ) -> Result<Draft> {
        let permission = Permission::to_branch(&source.database)?;
        let limits = permission.limits(login);
        limits.and_then(|limits| limits.until).map(|_| require_enforced_age()).transpose()?;
        permission.require_room(limits, leaving)?;
        self.0.set(Some(Handover { to: owner, by: permission.by }));
        Draft::of(source, names, |row, lineage| {
            // Only now, so that a role's calls make their files side by side.
            limits.inspect(|limits| Lock::branches_of(limits.role.into()).acquire());
            permission.require_room(limits, leaving)?;
            (lineage.is_branch, lineage.is_cut_off, lineage.limits) = (true, true, limits);
            Ok(Attributes::plain(row.name.clone(), roles::BOOTSTRAP))
        })
    }

    pub fn run(&self, draft: &Draft) -> Result<()> {
        draft.run(&self.0.take().expect("the draft has begun"));
        Ok(())
    }
}
