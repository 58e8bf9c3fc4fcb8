//! Gives a clone or a branch the present contents of a source.

use std::cell::OnceCell;
use std::ffi::CStr;

use clone_format::lineage::{Kind, Limits, Lineage};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::make::{self, Handing};
use crate::capture::source::{CloneOptions, Report, Source};
use crate::capture::{self, NewDatabase};
use crate::clone::replace::{self, Replacement};
use crate::draft::{self, Draft};
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::Mode;
use crate::policy::branches::Permission;
use crate::policy::{self, contents};
use crate::session::caller::{self, Caller};
use crate::session::names;
use crate::store::{lineage, sources};

const FUNCTION: &CStr = c"reset_clone()";

#[derive(Serialize, Deserialize)]
pub struct Reset {
    pub target: Name,
    /// `None` for the target's own.
    pub source: Option<Name>,
    pub force: bool,
    pub keep_as: Option<Name>,
    /// The role that the caller has logged in as.
    pub login: Oid,
}

export_job!(pg_clone_reset => Reset);

impl Job for Reset {
    type Reply = Report;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"pg_clone: resetting a branch";

    fn run(self, caller: &Link<Report>) -> Result<()> {
        self.reset_branch().inspect(|report| caller.reply(report));
        Ok(())
    }
}

impl Reset {
    pub fn call(&self) -> Result<Report> {
        let (target, source) = self.look_up()?;
        if !lineage::of(target.oid).is_branch {
            return caller::run(FUNCTION, |caller| self.reset_clone(caller));
        }
        Permission::to_branch(&source)?;
        Ok(draft::call(FUNCTION, self)?.pop().expect("the job replies"))
    }

    fn reset_clone(&self, caller: &Caller) -> Result<Report> {
        let (target, source) =
            self.open(false, |name| Source::open(caller, name, CloneOptions::DEFAULT, &self.names()))?;
        let clone = capture::clone_files(&source)?;
        let fresh = clone.lineage(Kind::Clone, None);
        self.replace(&target, &source.database.name, clone, fresh)
    }

    fn reset_branch(&self) -> Option<Report> {
        let (handover, replaced) = (Handing::default(), OnceCell::new());
        let begin = |caller: &Caller| {
            let wait = CloneOptions::DEFAULT.wait;
            let (target, source) = self.open(true, |name| make::open(caller, name, wait, &self.names()))?;
            let target = replaced.get_or_init(|| target);
            let leaving = self.keep_as.is_none().then_some(target.oid);
            handover.draft(source, &self.names(), target.owner, self.login, leaving).map(Some)
        };
        let finish = |draft: Draft| {
            let (source, fresh) = (draft.source.name.clone(), draft.lineage.clone());
            self.replace(replaced.get().expect("the draft has begun"), &source, draft, fresh)
        };
        draft::make(begin, |draft| handover.run(draft), finish)
    }

    fn names(&self) -> Vec<(&Name, Mode)> {
        self.keep_as.iter().chain([&self.target]).map(|name| (name, Mode::AccessExclusive)).collect()
    }

    /// The target and the source, as they are before any lock is taken.
    fn look_up(&self) -> Result<(Database, Database)> {
        let (target, name) = (Database::named(&self.target)?, &self.target);
        policy::check_replace(&target, "reset")?;
        let lineage = policy::require_kind_clone(&target)?;
        let source = match &self.source {
            Some(source) => Database::named(source)?,
            None => sources::of(&lineage).ok_or_else(|| {
                Error::new(Code::ERRCODE_INVALID_CATALOG_NAME, format!("the source of \"{name}\" no longer exists"))
                    .hint("Pass another source.")
            })?,
        };
        if source.oid == target.oid {
            return Err(
                Error::invalid_argument(format!("cannot reset \"{name}\" from itself")).hint("Pass another source.")
            );
        }
        contents::require_may_replace(&source, &target, true)?;
        Ok((target, source))
    }

    fn open(&self, is_branch: bool, open: impl FnOnce(&Name) -> Result<Source>) -> Result<(Database, Source)> {
        let (target, source) = self.look_up()?;
        replace::make_way(&target, &self.names(), self.force)?;
        let (source, (target, _)) = (open(&source.name)?, self.look_up()?);
        if lineage::of(target.oid).is_branch != is_branch {
            return Err(self.changed_meanwhile());
        }
        self.keep_as.as_ref().map(names::require_free).transpose()?;
        Ok((target, source))
    }

    /// `fresh` is the lineage that a new clone of the source would get.
    fn replace(&self, target: &Database, source: &Name, new: impl NewDatabase, fresh: Lineage) -> Result<Report> {
        let check = |now: &Database| {
            policy::check_replace(now, "reset")?;
            if (now.oid, now.owner) == (target.oid, target.owner) { Ok(()) } else { Err(self.changed_meanwhile()) }
        };
        let old = replace::close(&self.target, "reset", self.force, check)?;
        let before = lineage::of(old.oid);
        // A reset never makes a branch younger.
        let until = [before.limits, fresh.limits].into_iter().flatten().filter_map(|limits| limits.until).min();
        let limits = fresh.limits.or(before.limits).map(|limits| Limits { until, ..limits });
        let expires = before.expires.into_iter().chain(until).min();
        if let Some(time) = expires.filter(|_| expires != before.expires) {
            Error::warning(format!("branch \"{}\" now expires at {}", self.target, clock::describe(time)))
                .detail(format!("The grant to branch \"{source}\" limits its age."))
                .warn();
        }
        let (origin, deed) = (
            fresh.origin.clone().expect("a clone has one"),
            format!("reset database \"{}\" from \"{source}\"", self.target),
        );
        let lineage = Lineage { identity: before.identity, inherited: before.inherited, expires, limits, ..fresh };
        Replacement { old, origin, keep_as: self.keep_as.as_ref(), changes: Default::default(), deed }.by(new, lineage)
    }

    fn changed_meanwhile(&self) -> Error {
        Error::in_use(format!("database \"{}\" was replaced or given away during the reset", self.target))
            .hint("Try again.")
    }
}
