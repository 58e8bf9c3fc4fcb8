//! A snapshot that is committed, and perhaps masked, before it gets its name.
//!
//! No name is locked until then. So the source can be restored, and the snapshot of that name be cloned, however long the
//! masking takes.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use clone_format::lineage::Kind;
use pgrx::PgLogLevel;
use serde::{Deserialize, Serialize};

use super::job::Mask;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::clone::snapshot;
use crate::draft::{self, Draft};
use crate::folders::pending;
use crate::inherit;
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Name;
use crate::pg::catalog::{roles, statistics};
use crate::pg::process::lock::Mode;
use crate::session::caller::Caller;
use crate::session::names;
use crate::store::lineage;

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub source: Name,
    pub name: Name,
    /// A schedule need not mask.
    pub mask: Option<Mask>,
    pub replaces: bool,
    pub expires: Option<i64>,
    pub wait: Duration,
}

export_job!(pg_clone_masked_snapshot => Snapshot);

impl Job for Snapshot {
    type Reply = Report;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"mask_database()";

    fn wait(&self) -> Option<Duration> {
        Some(self.wait)
    }

    fn run(self, caller: &Link<Report>) -> Result<()> {
        caller.reply(&self.take(|draft| {
            pending::log(format!("masked database \"{}\" as snapshot \"{}\"", self.source, self.name));
            draft.publish_snapshot(&self.name, self.replaces, self.wait, snapshot::discard)
        }));
        Ok(())
    }
}

impl Snapshot {
    /// `finish` runs with both names reserved, and calls [`Draft::publish_snapshot`].
    pub fn take<T>(&self, finish: impl FnOnce(Draft) -> Result<T>) -> T {
        let work = |draft: &mut Draft| {
            let (Some(mask), owner) = (&self.mask, draft.row().owner) else { return Ok(()) };
            if owner != roles::current() {
                let (owner, source) = (roles::describe(owner), &self.source);
                Error::news(format!("masking runs as role \"{owner}\", which owns \"{source}\""))
                    .report(PgLogLevel::NOTICE);
            }
            draft.run(mask);
            Ok(())
        };
        let finish = |draft: Draft| {
            let names = [(&self.name, Mode::AccessExclusive), (&draft.source.name, Mode::AccessShare)];
            names::reserve_by(&names, Instant::now() + self.wait)?;
            finish(draft)
        };
        draft::make(|caller| self.begin(caller).map(Some), work, finish).expect("it always makes a draft")
    }

    fn begin(&self, caller: &Caller) -> Result<Draft> {
        let options = CloneOptions { wait: self.wait, is_for_snapshot: self.mask.is_none(), ..CloneOptions::DEFAULT };
        let source = Source::open(caller, &self.source, options, &[])?;
        let of_source = lineage::of(source.database.oid);
        let masked_from = self.mask.as_ref().map(|_| of_source.identity).or(of_source.masked_from);
        snapshot::find_replaced(&self.name, self.replaces)?
            .map(|old| snapshot::check_replaced(&old, &source.database, masked_from.is_some()))
            .transpose()?;
        let draft = Draft::of(source, &[], |row, lineage| {
            (lineage.kind, lineage.masked_from, lineage.expires) = (Kind::Snapshot, masked_from, self.expires);
            match self.mask {
                Some(_) => draft::attributes_for_script(row),
                None => Ok(inherit::for_clone(row, self.name.clone(), None)),
            }
        })?;
        // Autovacuum would get in the job's way, and unshare tables that are not masked.
        statistics::forget(draft.oid);
        Ok(draft)
    }
}
