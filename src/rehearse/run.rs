//! Runs a script on a throw-away clone, and reports what each statement does.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use super::effects::{Effects, Observer};
use crate::capture::source::{CloneOptions, Source};
use crate::draft::{self, Draft};
use crate::job::script::Session;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights, confine};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::foreign;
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
        let begin = |caller: &Caller| {
            let names = Vec::from_iter(self.keep_as.iter().map(|name| (name, Mode::AccessExclusive)));
            let source = Source::open(caller, &self.source, CloneOptions::DEFAULT, &names)?;
            self.keep_as.iter().try_for_each(names::require_free)?;
            Draft::of(source, &names, |row, _| draft::attributes_for_script(row)).map(Some)
        };
        let work = |draft: &mut Draft| {
            draft.lineage.is_cut_off |= draft.run(&CutOff) == [true];
            draft.run(&RunScript(self.script.clone())).iter().for_each(|step| caller.reply(step));
            Ok(())
        };
        draft::make(begin, work, |draft| {
            let attributes = self.keep_as.as_ref().map(|name| draft.attributes(name));
            attributes.map(|attributes| draft.publish(attributes)).transpose()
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
