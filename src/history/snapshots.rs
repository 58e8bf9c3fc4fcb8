//! Finds the snapshots from which a database's past can be reached.

use std::collections::{HashMap, HashSet};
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
use crate::store::lineage;

/// A snapshot that can be rolled forward.
pub struct Start {
    pub snapshot: Database,
    pub source: DatabaseOid,
    /// The OID that the source had then, and if it has been replaced since, until when.
    pub former_oid: DatabaseOid,
    pub until: Option<i64>,
    pub schedule: Option<Vec<u8>>,
    pub created: i64,
    /// Of its capture point.
    pub lsn: Lsn,
    pub history: History,
}

/// Of every database, the oldest first.
pub fn all(lineages: Vec<(Database, Lineage)>) -> Vec<Start> {
    let sources: HashMap<_, _> = lineages.iter().map(|(_, lineage)| (lineage.identity, lineage.clone())).collect();
    let start = |(snapshot, lineage): (Database, Lineage)| {
        let (origin, history) = (lineage.origin.as_ref()?, lineage.history?);
        let source = sources.get(&origin.source_identity)?;
        let until = match source.oid == origin.source_oid {
            true => None,
            false => Some(source.former_oids.iter().rfind(|&&(oid, _)| oid == origin.source_oid)?.1),
        };
        // A reset can have put contents of another sort in the source's place.
        let [own, sources] = [&lineage, source].map(|it| (it.masked_from, it.has_cut_off_contents()));
        let is_whole = history.system == wal::system()
            && !snapshot.is_invalid()
            && (!history.is_edited || unedited::is_kept(&snapshot));
        (lineage.kind == Kind::Snapshot && own == sources && is_whole).then(|| Start {
            snapshot,
            source: DatabaseOid(source.oid),
            former_oid: DatabaseOid(origin.source_oid),
            until,
            schedule: lineage.schedule.clone(),
            created: origin.created,
            lsn: origin.lsn,
            history,
        })
    };
    let mut starts: Vec<_> = lineages.into_iter().filter_map(start).collect();
    starts.sort_by_key(|start| start.lsn);
    starts
}

/// The first of each range of moments. A source has one range for each OID.
pub fn earliest(starts: &[Start]) -> Vec<&Start> {
    let mut seen = HashSet::new();
    starts.iter().filter(|start| seen.insert(start.former_oid)).collect()
}

/// Those that the caller may copy, and whose WAL is in `pg_wal` or may be in the archive.
pub fn within_reach(files: &WalFiles) -> Vec<Start> {
    let mut starts = all(lineage::of_all());
    starts.retain(|start| {
        roles::acts_as(start.snapshot.owner) && (files.has_archive() || files.is_in_pg_wal(start.history.checkpoint))
    });
    starts
}

/// What has been done in a snapshot since it was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    None,
    /// A reader, such as a diff, may have pruned pages or marked index entries as dead. The latter need leave no WAL.
    Read,
    /// By a VACUUM that prevents wraparound, or by somebody who has opened it.
    Written,
}

impl Start {
    pub fn latest(&self) -> i64 {
        self.until.unwrap_or_else(clock::now)
    }

    /// Since `since`, where the WAL showed no change to it, or else since it was made. Returns where the WAL has ended too.
    pub fn use_since(&self, since: Option<Lsn>, files: &WalFiles) -> Result<Result<(Use, Lsn), Gap>> {
        let end = wal::end();
        buffers::flush(|page| page.database == self.snapshot.oid, clock::check_for_interrupts);
        if self.history.versions.is_some() && unedited::versions(self.snapshot.oid)? == self.history.versions {
            return Ok(Ok((Use::None, end)));
        }
        let is_written = self.is_written(files, since.unwrap_or(self.history.finished), end);
        Ok(is_written.map(|is_written| (if is_written { Use::Written } else { Use::Read }, end)))
    }

    fn is_written(&self, files: &WalFiles, start: Lsn, end: Lsn) -> Result<bool, Gap> {
        let snapshot = self.snapshot.oid;
        wal::flush(end);
        let found = records::read(&mut Segments::new(files.clone(), end), start, |record| {
            // The commit that makes a snapshot can drop the relations of open transactions. Any other changes pg_class.
            let is_harmless = |change| matches!(change, Change::Hinted(_) | Change::Pruned(_) | Change::Dropped(..));
            let is_moved = matches!(record.subject(), Subject::Folders(database) if database == snapshot);
            let is_same = !is_moved && reader::changes(record, |database| database == snapshot).all(is_harmless);
            if is_same { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        Ok(found?.is_some())
    }
}
