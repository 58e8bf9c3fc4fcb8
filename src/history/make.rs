//! Makes the clone or the snapshot, as a draft, since a job has to read its catalogs before it gets its name.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use clone_format::lineage::Kind;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::dependencies::RecordDependencies;
use super::moment::{self, Moment, Route};
use super::snapshots::Use;
use crate::capture::method::Reflink;
use crate::capture::source::{CloneOptions, Report, Source};
use crate::capture::{self, UnpublishedClone};
use crate::clone::snapshot;
use crate::draft::{self, Draft};
use crate::folders::pending;
use crate::inherit::{self, foreign_tables};
use crate::job::worker::export_job;
use crate::job::{Job, Link, Rights};
use crate::pg::base::clock;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::BLOCK_BYTES;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::statistics;
use crate::pg::process::lock::Mode;
use crate::pg::wal::segments::WalFiles;
use crate::policy;
use crate::redo::{Plan, Refusal};
use crate::session::caller::Caller;
use crate::session::names;
use crate::store::lineage;

#[derive(Serialize, Deserialize)]
pub struct Past {
    pub source: Name,
    pub name: Name,
    pub moment: Moment,
    pub target: Target,
    pub reflink: Reflink,
    pub wait: Duration,
    pub expires: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub enum Target {
    Clone { owner: Option<Name>, uses_foreign_tables: bool },
    Snapshot { replaces: bool },
}

export_job!(pg_clone_past => Past);

impl Job for Past {
    type Reply = Report;
    const RIGHTS: Rights = Rights::Commits;
    const ACTIVITY: &'static CStr = c"pg_clone: cloning an earlier moment";

    fn wait(&self) -> Option<Duration> {
        Some(self.wait)
    }

    fn run(self, caller: &Link<Report>) -> Result<()> {
        let work = |draft: &mut Draft| {
            draft.run(&RecordDependencies);
            Ok(())
        };
        let report = draft::make(|caller| self.begin(caller).map(Some), work, |draft| self.finish(draft));
        caller.reply(&report.expect("it always makes a draft"));
        Ok(())
    }
}

/// The past can hold what has been deleted since, so a template's is not for everybody.
pub fn check(source: &Database) -> Result<()> {
    policy::require_owner(source).and_then(|()| policy::check_source(source))
}

impl Past {
    fn begin(&self, caller: &Caller) -> Result<Draft> {
        let deadline = Instant::now() + self.wait;
        let source = Database::lock_named(&self.source, Mode::AccessShare, check, |lock| {
            lock.acquire_by(deadline, || {
                names::held_up(format!("database \"{}\" is being dropped, moved or renamed", self.source))
            })
        })?;
        let (kind, owner, uses_foreign_tables) = match &self.target {
            Target::Clone { owner, uses_foreign_tables } => {
                names::require_free(&self.name)?;
                (Kind::Clone, owner.as_ref().map(policy::named_owner).transpose()?, *uses_foreign_tables)
            }
            Target::Snapshot { replaces } => {
                let is_masked = lineage::of(source.oid).masked_from.is_some();
                let old = snapshot::find_replaced(&self.name, *replaces)?;
                old.map(|old| snapshot::check_replaced(&old, &source, is_masked)).transpose()?;
                (Kind::Snapshot, None, false)
            }
        };
        let clone = self.clone_files(caller, &source)?;
        let has_unlogged = clone.has_unlogged;
        if has_unlogged {
            Error::warning(format!("the unlogged tables of \"{}\" are empty", self.name))
                .detail("No WAL tells what they held at that moment.")
                .warn();
        }
        let draft = Draft::from(clone, source, &[], |row, lineage| {
            (lineage.kind, lineage.expires) = (kind, self.expires);
            // It counts as a snapshot that has lost those rows, so that no restore empties the source's unasked.
            lineage.unlogged_bytes = (has_unlogged && kind == Kind::Snapshot).then_some(BLOCK_BYTES);
            let mut attributes = inherit::for_clone(row, self.name.clone(), owner);
            if uses_foreign_tables {
                foreign_tables::allow(&mut attributes);
            }
            Ok(attributes)
        })?;
        if kind == Kind::Snapshot {
            statistics::forget(draft.oid);
        }
        Ok(draft)
    }

    fn clone_files(&self, caller: &Caller, source: &Database) -> Result<UnpublishedClone> {
        let options =
            CloneOptions { reflink: self.reflink, wait: self.wait, is_for_later_moment: true, ..CloneOptions::DEFAULT };
        let files = WalFiles::of_history();
        let (Route { start, checked, end, time }, mut snapshot) = loop {
            let route = moment::route(source, self.moment, &files)?;
            // A schedule can have renamed it meanwhile.
            let Some(now) = Database::by_oid(route.start.snapshot.oid) else { continue };
            let snapshot = Source::open(caller, &now.name, options, &[])?;
            if snapshot.database.oid == now.oid {
                break (route, snapshot);
            }
        };
        if matches!(self.target, Target::Snapshot { .. }) && snapshot.database.name == self.name {
            return Err(Error::wrong_state(format!(
                "cannot replace snapshot \"{}\" with a moment that it leads to",
                self.name
            ))
            .detail("No other moment could be reached from it afterwards.")
            .hint("Choose another name."));
        }
        // Messages name the database that the caller has named.
        snapshot.database.name = source.name.clone();
        let clone = capture::clone_files(&snapshot)?;
        let used = start.use_since(Some(checked), &files)?;
        let (used, _) = used.map_err(|gap| Refusal::Gap(gap).explain("cannot check the snapshot"))?;
        if used == Use::Written {
            return Err(moment::has_changed(source, &start.snapshot));
        }
        let history = start.history;
        let plan = Plan {
            source: start.former_oid,
            wal: files,
            checkpoint: history.checkpoint,
            taken: start.lsn,
            is_exact: !history.is_inexact && (history.is_edited || used == Use::None),
            end,
            time: matches!(self.moment, Moment::AsOf(_)).then_some(time),
            open: RoaringBitmap::new(),
            empties_unlogged: true,
        };
        let source = Database::by_oid(source.oid).expect("it is locked");
        check(&source)?;
        clone.roll_forward((&snapshot, history.is_edited), &source, plan, time)
    }

    fn finish(&self, draft: Draft) -> Result<Report> {
        let names = [(&self.name, Mode::AccessExclusive), (&draft.source.name, Mode::AccessShare)];
        names::reserve_by(&names, Instant::now() + self.wait)?;
        let time = clock::describe(draft.lineage.origin.as_ref().map_or(0, |origin| origin.created));
        pending::log(format!("cloned database \"{}\" as it was at {time} to \"{}\"", self.source, self.name));
        match self.target {
            Target::Clone { .. } => {
                let attributes = draft.attributes(&self.name);
                draft.publish(attributes)
            }
            Target::Snapshot { replaces } => draft.publish_snapshot(&self.name, replaces, self.wait, snapshot::discard),
        }
    }
}
