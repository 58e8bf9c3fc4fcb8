//! Makes a branch: a clone that is handed over to one role before anybody can connect to it.

use std::cell::Cell;
use std::ffi::CStr;
use std::time::Duration;

use clone_format::lineage::Limits;
use pgrx::PgLogLevel;
use pgrx::pg_sys::{self, AclMode, Oid};
use serde::{Deserialize, Serialize};

use super::handover::Handover;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::clone::limits;
use crate::draft::{self, Draft};
use crate::folders::pending;
use crate::inherit;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::acl::Privileges;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::Mode;
use crate::policy;
use crate::policy::branches::Permission;
use crate::session::caller::Caller;
use crate::session::names;
use crate::store::{lineage, sources};

/// While a call waits, the source cannot be dropped, renamed or restored.
const LONGEST_GRANTED_WAIT: Duration = Duration::from_secs(60);

const TO_USE: AclMode = (pg_sys::ACL_CONNECT | pg_sys::ACL_CREATE_TEMP) as AclMode;

#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub source: Name,
    pub target: Name,
    pub owner: Option<Name>,
    pub shared_with: Option<Name>,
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
            let shared_with =
                self.shared_with.as_ref().map(policy::named_role).transpose()?.filter(|&role| role != owner);
            let recipients = Recipients { owner, shared_with, login: self.login };
            let names = [(&self.target, Mode::AccessExclusive)];
            let source = open(caller, &self.source, self.wait, &names)?;
            match Database::find(&self.target) {
                None => {}
                Some(found) if self.if_not_exists => {
                    return require_same(&found, &source.database, recipients).map(|()| None);
                }
                Some(_) => return Err(names::already_exists(&self.target)),
            }
            let subject = format!("branch \"{}\"", self.target);
            let attributes = inherit::for_branch(&source.database, self.target.clone(), owner, &subject);
            let may_connect =
                |list: Privileges| shared_with.into_iter().fold(list, |list, role| list.granting(owner, role, TO_USE));
            given.replace(Some(Attributes { privileges: attributes.privileges.map(may_connect), ..attributes }));
            handover.draft(source, &names, recipients, None).map(Some)
        };
        let finish = |mut draft: Draft| {
            let attributes = given.take().expect("the draft has begun");
            let (source, target, owner) = (&self.source, &self.target, roles::describe(attributes.owner));
            pending::log(format!("branched database \"{source}\" as \"{target}\" for role \"{owner}\""));
            draft.lineage.expires = limits::expiry_within(target, self.expires, draft.lineage.limits);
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
}

/// A database of this name that somebody else has made must not pass for the caller's branch.
fn require_same(found: &Database, source: &Database, Recipients { owner, shared_with, .. }: Recipients) -> Result<()> {
    let lineage = lineage::of(found.oid);
    if !lineage.is_branch || found.owner != owner || sources::of(&lineage).is_none_or(|its| its.oid != source.oid) {
        let (source, owner) = (&source.name, roles::describe(owner));
        return Err(names::already_exists(&found.name)
            .detail(format!("It is not a branch of \"{source}\" that belongs to role \"{owner}\".")));
    }
    if let Some(role) = shared_with.filter(|role| lineage.shared_with != Some(role.to_u32())) {
        return Err(names::already_exists(&found.name)
            .detail(format!("It is not shared with role \"{}\".", roles::describe(role))));
    }
    Error::news(format!("branch \"{}\" already exists, skipping", found.name)).report(PgLogLevel::NOTICE);
    Ok(())
}

pub fn open(caller: &Caller, name: &Name, wait: Duration, names: &[(&Name, Mode)]) -> Result<Source> {
    names.iter().try_for_each(|(name, _)| names::require_not_reserved(name))?;
    let is_granted = Permission::to_branch(&Database::named(name)?)?.is_granted();
    let wait = if is_granted { wait.min(LONGEST_GRANTED_WAIT) } else { wait };
    Source::open(caller, name, CloneOptions { wait, is_for_branch: true, ..CloneOptions::DEFAULT }, names)
}

/// The roles that get a branch.
#[derive(Clone, Copy)]
pub struct Recipients {
    pub owner: Oid,
    pub shared_with: Option<Oid>,
    /// The role that the caller has logged in as.
    pub login: Oid,
}

/// The first two steps of a branch's draft, and the handover that the first one settles on.
#[derive(Default)]
pub struct Handing(Cell<Option<Handover>>);

impl Handing {
    /// The draft belongs to the first superuser, since an owner could open it. `leaving` is a database that will be dropped
    /// when the draft gets its name.
    pub fn draft(
        &self,
        source: Source,
        names: &[(&Name, Mode)],
        Recipients { owner, shared_with, login }: Recipients,
        leaving: Option<DatabaseOid>,
    ) -> Result<Draft> {
        if shared_with.is_some() && roles::while_being(owner, roles::is_superuser) {
            return Err(Error::invalid_argument("a superuser's branch cannot be shared")
                .detail("Nothing is handed over to a superuser, so its views and functions keep the rights of the source's roles.")
                .hint("Pass an owner that is no superuser."));
        }
        let permission = Permission::to_branch(&source.database)?;
        let limits = permission.limits(login)?;
        permission.require_room(limits, leaving)?;
        limits::require_space(&permission, &source.database)?;
        let earlier = lineage::of(source.database.oid).shared_with.map(Oid::from);
        let unshared = earlier.filter(|&role| Some(role) != shared_with && roles::name(role).is_some());
        self.0.set(Some(Handover { to: owner, by: permission.by, shared_with, unshared }));
        let allowance = |limits: Option<Limits>| limits.map(Limits::allowance);
        // Until it is published, a reset's draft counts against nobody if its branch does.
        let is_counted = leaving.is_some_and(|leaving| allowance(lineage::of(leaving).limits) == allowance(limits));
        let mut draft = Draft::of(source, names, |row, lineage| {
            permission.take_room(limits, leaving)?;
            lineage.limits = limits.map(|limits| Limits { role: if is_counted { 0 } else { limits.role }, ..limits });
            (lineage.is_branch, lineage.is_cut_off) = (true, true);
            (lineage.handed_to, lineage.shared_with) = (Some(owner.to_u32()), shared_with.map(Oid::to_u32));
            Ok(Attributes::plain(row.name.clone(), roles::BOOTSTRAP))
        })?;
        draft.lineage.limits =
            draft.lineage.limits.zip(limits).map(|(made, given)| Limits { role: given.role, ..made });
        Ok(draft)
    }

    pub fn run(&self, draft: &Draft) -> Result<()> {
        draft.run(&self.0.take().expect("the draft has begun"));
        Ok(())
    }
}
