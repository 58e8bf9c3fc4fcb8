//! Runs a script on a throw-away clone, and reports what each statement does.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use super::inside::{self, Script, Step};
use crate::capture::source::{CloneOptions, Source};
use crate::draft::{self, Draft};
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::Result;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::Mode;
use crate::policy;
use crate::session::caller::Caller;
use crate::session::names;

#[derive(Serialize, Deserialize)]
pub struct Rehearsal {
    pub source: Name,
    pub script: Script,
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
            inside::run(draft, &self.script).iter().for_each(|step| caller.reply(step));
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
