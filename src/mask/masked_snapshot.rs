//! Makes a snapshot that lacks what a script, and the emptying of tables, take out of it.

use std::ffi::CStr;
use std::time::Duration;

use clone_format::schedule::Rules;
use serde::{Deserialize, Serialize};

use super::job::Mask;
use super::snapshot_draft::SnapshotDraft;
use crate::capture::source::{CloneOptions, Report};
use crate::clone::snapshot;
use crate::draft;
use crate::folders::pending;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::Result;
use crate::pg::base::text::Name;

#[derive(Serialize, Deserialize)]
pub struct MaskedSnapshot {
    pub source: Name,
    pub name: Name,
    pub rules: Rules,
    pub replaces: bool,
    pub expires: Option<i64>,
    pub wait: Duration,
}

export_job!(pg_clone_masked_snapshot => MaskedSnapshot);

impl Job for MaskedSnapshot {
    type Reply = Report;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"mask_database()";

    fn run(self, caller: &Link<Report>) -> Result<()> {
        let Self { source, name, rules, replaces, expires, wait } = self;
        let options = CloneOptions { wait, ..CloneOptions::DEFAULT };
        caller.reply(&draft::run(|steps| {
            let mask = Mask { rules, published: None };
            let mut draft = SnapshotDraft::take(steps, &source, &name, replaces, options, Some(&mask));
            draft.clone.lineage.expires = expires;
            steps.transaction(|_| {
                draft.reserve_names()?;
                pending::log(format!("masked database \"{source}\" as snapshot \"{name}\""));
                draft.publish(|old, new| {
                    snapshot::discard(old, new.expires);
                    Ok(())
                })
            })
        }));
        Ok(())
    }
}
