//! Runs a script on a throw-away clone, and reports what each statement does.

use std::cell::Cell;
use std::ffi::CStr;

use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::inside::{self, Script, Step};
use crate::branch::make::{self, Handing, Recipients};
use crate::capture::source::{CloneOptions, Source};
use crate::clone::limits;
use crate::draft::{self, Draft};
use crate::inherit;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::Result;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::Mode;
use crate::policy::branches::Permission;
use crate::session::caller::Caller;
use crate::session::names;

#[derive(Serialize, Deserialize)]
pub struct Rehearsal {
    pub source: Name,
    pub script: Script,
    pub keep_as: Option<Name>,
}

#[derive(Serialize, Deserialize)]
struct Rehearsing {
    rehearsal: Rehearsal,
    /// The role that the caller has logged in as.
    login: Oid,
}

export_job!(pg_clone_rehearse => Rehearsing);

impl Job for Rehearsing {
    type Reply = Step;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"pg_clone: rehearsing a script";

    fn run(self, caller: &Link<Step>) -> Result<()> {
        self.rehearsal.run(self.login, caller)
    }
}

impl Rehearsal {
    fn run(&self, login: Oid, caller: &Link<Step>) -> Result<()> {
        let (handover, given) = (Handing::default(), Cell::new(None));
        let begin = |caller: &Caller| {
            let names = Vec::from_iter(self.keep_as.iter().map(|name| (name, Mode::AccessExclusive)));
            let source = make::open(caller, &self.source, CloneOptions::DEFAULT.wait, &names)?;
            self.keep_as.iter().try_for_each(names::require_free)?;
            if !Permission::to_branch(&source.database)?.needs_handover() {
                return copy(source, &names, login).map(Some);
            }
            // A grantee's script runs in what a branch of its own would be.
            let (owner, name) = (roles::current(), self.keep_as.as_ref().unwrap_or(&self.source));
            given.replace(Some(inherit::for_branch(&source.database, name.clone(), owner, "the rehearsal")));
            handover.draft(source, &names, Recipients { owner, shared_with: None, login }, None).map(Some)
        };
        let prepare = |draft: &mut Draft| {
            given.take().map_or(Ok(()), |attributes| handover.run(draft).and_then(|()| draft.change(attributes)))
        };
        let work = |draft: &mut Draft| {
            inside::run(draft, &self.script).iter().for_each(|step| caller.reply(step));
            Ok(())
        };
        draft::make_prepared(begin, prepare, work, |mut draft| {
            draft.lineage.expires = draft.lineage.limits.and_then(|limits| limits.until);
            let attributes = self.keep_as.as_ref().map(|name| draft.attributes(name));
            attributes.map(|attributes| draft.publish(attributes)).transpose()
        });
        Ok(())
    }

    pub fn call(self) -> Result<Vec<Step>> {
        // A role with no right to the source must not take a background worker.
        Permission::to_branch(&Database::named(&self.source)?)?;
        draft::call(c"rehearse()", &Rehearsing { rehearsal: self, login: roles::of_session() })
    }
}

/// A draft whose objects stay as they are.
fn copy(source: Source, names: &[(&Name, Mode)], login: Oid) -> Result<Draft> {
    let permission = Permission::to_copy(&source.database)?;
    permission.require_room(permission.limits(login)?, None)?;
    limits::require_space(&permission, &source.database)?;
    Draft::of(source, names, |row, lineage| {
        let permission = Permission::to_copy(row)?;
        lineage.limits = permission.limits(login)?;
        permission.take_room(lineage.limits, None)?;
        draft::attributes_for_script(row)
    })
}
