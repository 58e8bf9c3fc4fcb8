//! Rolls the clone of a snapshot forward, to what recovery of the snapshot's source would give at a later moment.

use clone_format::lineage::Origin;
use roaring::RoaringBitmap;

use super::edits::{Edits, Files};
use super::source::Source;
use super::uncommitted::{self, OtherTable, Scope};
use super::{UnpublishedClone, kept_wal, obstacle, subscribed_tables, unedited, writers};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::catalog::database::Database;
use crate::policy::contents::Contents;
use crate::redo::Plan;
use crate::store::lineage;

impl UnpublishedClone {
    /// This is a clone of `snapshot`, and becomes one of `original` at the plan's moment, which is `time`. With `is_edited`, the
    /// snapshot's files are kept as they were captured.
    pub fn roll_forward(
        mut self,
        (snapshot, is_edited): (&Source, bool),
        original: &Database,
        plan: Plan,
        time: i64,
    ) -> Result<Self> {
        let (tablespace, outcome) =
            (self.source.tablespace, format!("cannot clone database \"{}\" as it was", original.name));
        let mut edits = Edits::begin(self.oid, tablespace)?;
        let open = if is_edited { unedited::put_back(&self.source, &mut edits)? } else { RoaringBitmap::new() };
        let (lsn, open) =
            edits.replay(snapshot, &Plan { open, ..plan })?.map_err(|refusal| refusal.explain(&outcome))?;
        kept_wal::release();
        if !writers::outlast_commits(snapshot, original.oid).is_empty() {
            return Err(obstacle::unfinished_commit(snapshot));
        }
        if !open.is_empty() {
            let found =
                uncommitted::find(snapshot, &edits, &Scope::Edited, |id| open.contains(id))?.map_err(|OtherTable| {
                    Error::new(
                        Code::ERRCODE_FEATURE_NOT_SUPPORTED,
                        format!("{outcome}: a transaction was open at that moment"),
                    )
                    .detail("It cannot be left out, because the database has a table whose access method is not heap.")
                    .hint("Choose a moment with no open writer.")
                })?;
            found.cancel(snapshot, &mut edits)?;
        }
        edits.log(snapshot, &mut self.report)?;
        self.report.copied_bytes += subscribed_tables::remove(self.oid, tablespace, || Ok(()))?;

        let lineage = lineage::of(original.oid);
        let origin = Origin {
            source_name: original.name.text().as_bytes().into(),
            source_oid: original.oid.0,
            source_identity: lineage.identity,
            created: time,
            lsn,
            unlogged_versions: None,
            has_left_out: true,
        };
        let has_unlogged = Files::of(self.oid)?.values().any(Files::is_unlogged);
        let (source, mut contents) = (original.with_contents_of(&self.source), Contents::of(&lineage));
        contents.was_replayed = true;
        Ok(Self { source, origin, contents, has_unlogged, ..self })
    }
}
