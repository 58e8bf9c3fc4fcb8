//! Gives a clone or a branch the present contents of a source.

use std::cell::OnceCell;
use std::ffi::CStr;

use clone_format::lineage::{Kind, Limits, Lineage, SizeLimit};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::make::{self, Handing, Recipients};
use crate::capture::source::{CloneOptions, Report, Source};
use crate::capture::{self, NewDatabase};
use crate::clone::limits;
use crate::clone::replace::{self, Replacement};
use crate::draft::{self, Draft};
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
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
        if !needs_handover(&target) {
            return caller::run(FUNCTION, |caller| self.reset_clone(caller));
        }
        Permission::to_branch(&source)?;
        Ok(draft::call(FUNCTION, self)?.pop().expect("the job replies"))
    }

    fn reset_clone(&self, caller: &Caller) -> Result<Report> {
        let (target, source) =
            self.open(false, |name| Source::open(caller, name, CloneOptions::DEFAULT, &self.names()))?;
        let clone = capture::clone_files(&source)?;
        crate::clone::dblink::require_restrictable_as(&clone, &target)?;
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
            let shared_with = lineage::of(target.oid).shared_with.map(Oid::from).filter(|&role| roles::lock(role));
            let recipients = Recipients { owner: target.owner, shared_with, login: self.login };
            handover.draft(source, &self.names(), recipients, leaving).map(Some)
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
        if needs_handover(&target) != is_branch {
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
        let (limits, expires) = renewed(&before, &fresh);
        limits::warn_if_sooner(&self.target, before.expires, expires);
        let (origin, deed) = (
            fresh.origin.clone().expect("a clone has one"),
            format!("reset database \"{}\" from \"{source}\"", self.target),
        );
        let mut lineage = Lineage { identity: before.identity, inherited: before.inherited, expires, limits, ..fresh };
        limits::start_from(new.report(), &mut lineage);
        Replacement { old, origin, keep_as: self.keep_as.as_ref(), changes: Default::default(), deed }.by(new, lineage)
    }

    fn changed_meanwhile(&self) -> Error {
        Error::in_use(format!("database \"{}\" was replaced or given away during the reset", self.target))
            .hint("Try again.")
    }
}

/// A grantee's kept rehearsal becomes a branch, since all that is under a grant must have been handed over.
fn needs_handover(target: &Database) -> bool {
    let lineage = lineage::of(target.oid);
    lineage.is_branch || lineage.limits.is_some()
}

/// The limits and the expiry after a reset. A branch gets as long again as it had, as far as its grant allows.
fn renewed(before: &Lineage, fresh: &Lineage) -> (Option<Limits>, Option<i64>) {
    // A reset by a role that needs no grant lifts no limit.
    let kept = |limits: Limits| Limits { size: limits.size.map(|size| SizeLimit { start_bytes: 0, ..size }), ..limits };
    let limits = fresh.limits.or(before.limits.map(kept));
    let until = |limits: Option<Limits>| limits.and_then(|limits| limits.until);
    let created = |lineage: &Lineage| lineage.origin.as_ref().map(|origin| origin.created).filter(|&time| time != 0);
    let age = created(fresh).zip(created(before)).map_or(0, |(now, then)| (now - then).max(0));
    let chosen = before.expires.filter(|_| before.expires != until(before.limits));
    let chosen = chosen.map(|time| if before.is_branch { time.saturating_add(age) } else { time });
    (limits, chosen.into_iter().chain(until(limits)).min())
}
