//! Finds the snapshots from which a database's past can be reached.

use std::ops::ControlFlow;

use clone_format::lineage::{History, Kind, Lineage};

use crate::capture::unedited;
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::storage::buffers;
use crate::pg::wal::reader::{self, Change};
use crate::pg::wal::records::{self, Gap, Subject};
use crate::pg::wal::segments::{Segments, WalFiles};
use crate::pg::wal::{self, Lsn};

/// A snapshot that can be rolled forward.
pub struct Start {
    pub snapshot: Database,
    pub source: DatabaseOid,
    pub schedule: Option<Vec<u8>>,
    pub created: i64,
    /// Of its capture point.
    pub lsn: Lsn,
    pub history: History,
}

/// Of every database, the oldest first. A restore or a promotion gives a database another OID, and so ends its history.
pub fn all(lineages: Vec<(Database, Lineage)>) -> Vec<Start> {
    let sources: std::collections::HashMap<_, _> =
        lineages.iter().map(|(_, it)| (it.oid, (it.identity, it.masked_from))).collect();
    let start = |(snapshot, lineage): (Database, Lineage)| {
        let (origin, history) = (lineage.origin?, lineage.history?);
        let is_true_copy = sources.get(&origin.source_oid) == Some(&(origin.source_identity, lineage.masked_from));
        let is_whole = !snapshot.is_invalid() && (!history.is_edited || unedited::is_kept(&snapshot));
        let (source, schedule) = (DatabaseOid(origin.source_oid), lineage.schedule);
        (lineage.kind == Kind::Snapshot && is_true_copy && is_whole).then_some(Start {
            snapshot,
            source,
            schedule,
            created: origin.created,
            lsn: origin.lsn,
            history,
        })
    };
    let mut starts: Vec<_> = lineages.into_iter().filter_map(start).collect();
    starts.sort_by_key(|start| start.lsn);
    starts
}

/// Those that the caller may copy, and whose WAL is in `pg_wal` or may be in the archive.
pub fn within_reach(files: &WalFiles) -> Vec<Start> {
    let mut starts = all(crate::store::lineage::of_all());
    starts.retain(|start| {
        roles::acts_as(start.snapshot.owner) && (files.has_archive() || files.is_in_pg_wal(start.history.checkpoint))
    });
    starts
}

/// What has been done in a snapshot since it was made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// At most hint bits have been set.
    None,
    /// A reader, such as a diff, has removed dead rows from pages.
    Pruned,
    /// By a VACUUM that prevents wraparound, or by somebody who has opened it.
    Written,
}

impl Start {
    /// Up to `end`, which must be the WAL's end at some time before the call.
    pub fn use_until(&self, files: &WalFiles, end: Lsn) -> Result<Result<Use, Gap>> {
        buffers::flush(|page| page.database == self.snapshot.oid, clock::check_for_interrupts);
        if self.history.versions.is_some() && unedited::versions(self.snapshot.oid)? == self.history.versions {
            return Ok(Ok(Use::None));
        }
        Ok(self.use_between(files, self.history.finished, end))
    }

    pub fn use_between(&self, files: &WalFiles, start: Lsn, end: Lsn) -> Result<Use, Gap> {
        let (snapshot, mut worst) = (self.snapshot.oid, Use::None);
        wal::flush(end);
        records::read(&mut Segments::new(files.clone(), end), start, |record| {
            let uses = reader::changes(record, |database| database == snapshot).map(|change| match change {
                // The commit that makes a snapshot can drop the relations of open transactions. Any other changes pg_class.
                Change::Hinted(_) | Change::Dropped(..) => Use::None,
                Change::Pruned(_) => Use::Pruned,
                _ => Use::Written,
            });
            let is_moved = matches!(record.subject(), Subject::Folders(database) if database == snapshot);
            worst = uses.chain(is_moved.then_some(Use::Written)).fold(worst, Use::max);
            if worst == Use::Written { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(worst)
    }
}
