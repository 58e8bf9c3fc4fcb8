//! The jobs that a rehearsal runs inside its draft.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use super::effects::{Effects, Observer};
use crate::draft::Draft;
use crate::job::script::Session;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights, confine};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Text;
use crate::pg::catalog::foreign;
use crate::pg::process::worker;

#[derive(Serialize, Deserialize)]
pub struct Script {
    pub text: Text,
    pub single_transaction: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub statement: Text,
    pub effects: Effects,
}

/// Cuts the draft off from foreign servers, and runs the script as the draft's owner.
pub fn run(draft: &mut Draft, script: &Script) -> Vec<Step> {
    draft.lineage.is_cut_off |= draft.run(&CutOff) == [true];
    draft.run(script)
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

export_job!(pg_clone_rehearse_script => Script);

impl Job for Script {
    type Reply = Step;
    const RIGHTS: Rights = Rights::Caller;
    const ACTIVITY: &'static CStr = c"pg_clone: reading a script";

    fn run(self, caller: &Link<Step>) -> Result<()> {
        confine::to_this_database();
        let session = Session::begin(caller);
        let mut observer = Observer::new(&session);
        let wrap = |command| self.single_transaction.then(|| Text::new(command));
        for statement in wrap("BEGIN").into_iter().chain(session.split_until_error(&self.text)).chain(wrap("COMMIT")) {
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
