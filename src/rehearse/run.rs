//! Runs a script on a throw-away clone, and reports what each statement does.

use std::ffi::CStr;

use clone_format::lineage::Lineage;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::effects::{Effects, Observer};
use crate::capture::NewDatabase;
use crate::capture::source::{CloneOptions, Source};
use crate::draft::{self, Steps, UnfinishedClone};
use crate::inherit;
use crate::job::script::Session;
use crate::job::worker::export_job;
use crate::job::{self, Job, Link, Rights, confine};
use crate::pg::base::error::{Error, Result, or_raise};
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::{foreign, roles};
use crate::pg::process::lock::Mode;
use crate::pg::process::worker;
use crate::policy;
use crate::session::caller::Caller;
use crate::session::names;

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub statement: Text,
    pub effects: Effects,
}

#[derive(Serialize, Deserialize)]
pub struct Rehearsal {
    pub source: Name,
    pub script: Text,
    pub keep_as: Option<Name>,
}

export_job!(pg_clone_rehearse => Rehearsal);

impl Job for Rehearsal {
    type Reply = Step;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"pg_clone: rehearsing a script";

    fn run(self, caller: &Link<Step>) -> Result<()> {
        draft::run(|steps| {
            let (clone, attributes) = steps.transaction(|caller| self.clone_source(steps, caller));
            let has_lost = steps.transaction(|_| job::caller::run(clone.oid, &CutOff)) == [true];
            let script = RunScript(self.script.clone());
            let run = || or_raise(|| job::caller::run(clone.oid, &script));
            let report = steps.transaction(|_| Ok(roles::while_being(attributes.owner, run)));
            report.iter().for_each(|step| caller.reply(step));
            if let Some(name) = &self.keep_as {
                let lineage = Lineage { is_cut_off: has_lost || clone.lineage.is_cut_off, ..clone.lineage.clone() };
                steps.transaction(|_| names::require_free(name).and_then(|()| clone.publish_as(attributes, &lineage)));
            }
        });
        Ok(())
    }
}

impl Rehearsal {
    pub fn call(&self) -> Result<Vec<Step>> {
        // A role with no right to the source must not take a background worker.
        policy::check_source(&Database::named(&self.source)?)?;
        draft::call(c"rehearse()", self)
    }

    /// Also returns what the clone has if it is kept.
    fn clone_source(&self, steps: &Steps, caller: &Caller) -> Result<(UnfinishedClone, Attributes)> {
        let names = Vec::from_iter(self.keep_as.iter().map(|name| (name, Mode::AccessExclusive)));
        let source = Source::open(caller, &self.source, CloneOptions::DEFAULT, &names)?;
        self.keep_as.iter().try_for_each(names::require_free)?;
        let mut kept = None;
        let clone = steps.clone(&source, &names, |row, lineage| {
            let attributes = || inherit::for_clone(row, self.keep_as.as_ref().unwrap_or(&row.name).clone(), None);
            or_raise(|| require_no_gain(row, kept.insert(attributes()).owner));
            (attributes(), lineage)
        })?;
        Ok((clone, kept.expect("the clone has been described")))
    }
}

/// The script runs as the clone's owner, and so do the triggers and functions that the source's owner has written.
fn require_no_gain(source: &Database, role: Oid) -> Result<()> {
    if role == source.owner || roles::while_being(source.owner, roles::is_superuser) {
        return Ok(());
    }
    let owner = roles::name(source.owner).unwrap_or(Text::new(""));
    Err(Error::permission_denied(format!("must be able to SET ROLE \"{owner}\""))
        .detail(format!("The script runs as the owner of database \"{}\".", source.name))
        .hint("Clone the database, and rehearse on that clone if you trust its functions and triggers."))
}

#[derive(Serialize, Deserialize)]
struct CutOff;

export_job!(pg_clone_cut_off => CutOff);

impl Job for CutOff {
    /// Whether there was anything to take away.
    type Reply = bool;
    const RIGHTS: Rights = Rights::Superuser;
    const ACTIVITY: &'static CStr = c"pg_clone: cutting a clone off from foreign servers";

    fn run(self, caller: &Link<bool>) -> Result<()> {
        caller.reply(&worker::in_transaction(foreign::cut_off));
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct RunScript(Text);

export_job!(pg_clone_rehearse_script => RunScript);

impl Job for RunScript {
    type Reply = Step;
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"pg_clone: reading a script";

    fn run(self, caller: &Link<Step>) -> Result<()> {
        confine::to_this_database();
        let session = Session::begin(caller);
        let mut observer = Observer::new(&session);
        for statement in session.split_until_error(&self.0) {
            let effects = observer.run(&statement);
            let has_failed = effects.error.is_some();
            caller.reply(&Step { statement, effects });
            if has_failed {
                break;
            }
        }
        if session.is_in_block() {
            Error::warning("the script ends in an open transaction, which is rolled back")
                .hint("End it with COMMIT.")
                .warn();
        }
        Ok(())
    }
}
