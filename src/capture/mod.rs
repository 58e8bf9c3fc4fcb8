//! Makes a clone's files, inside the caller's transaction. docs/how-it-works.md has the steps and why each is safe.
//!
//! | step | file |
//! |---|---|
//! | 1. Check privileges, and lock the source. | `source` |
//! | 2. Choose an OID, and mark its folders as pg_clone's. | `oid` |
//! | 3. Mirror a source that is in use, while its writers run. | `attempts`, `staged` |
//! | 4. Reach a point with no open writer. | `attempts`, `writers` |
//! | 5. Mirror the rest, write the WAL record, and prove that nothing changed meanwhile. | `point`, `record` |
//! | 6. Make the files durable, and log images of recent pages or begin a checkpoint. | `durability`, `images` |
//! | 7. Insert the catalog rows. | [`UnpublishedClone::publish`] |
//!
//! `beside_writers` takes the place of steps 4 and 5 if the writers do not finish, and `forward` brings the clone of a snapshot to
//! a later moment. Both apply the WAL to the files (`edits`), and take the open transactions out (`uncommitted`).
//!
//! `pool::prepare` does steps 3 and 6 ahead of time, for a spare folder.
//!
//! The caller's commit makes the clone visible, and an abort removes it: see `cleanup::finish`.

mod attempts;
mod beside_writers;
mod durability;
mod edits;
pub mod forward;
mod images;
mod kept_files;
pub mod kept_wal;
pub mod method;
mod obstacle;
mod oid;
pub mod outside;
mod point;
mod record;
mod report;
pub mod room;
pub mod source;
mod staged;
pub mod stock_record;
mod subscribed_tables;
mod uncommitted;
pub mod unedited;
pub mod unlogged_copy;
mod writers;
pub mod writes;

use std::time::{Duration, Instant};

use clone_format::lineage::{History, Kind, Lineage, Origin};
use cowfs::Volume;
use roaring::RoaringBitmap;

use self::point::{CapturePoint, Replayed};
use self::source::{Report, Source};
use self::staged::StagedClone;
use crate::fault;
use crate::folders::pending::{self, Work};
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::lifecycle::{self, Dependencies};
use crate::pg::catalog::statistics;
use crate::pg::server::shared;
use crate::pg::wal;
use crate::policy::contents::Contents;
use crate::store::lineage;
use crate::survey::{SourceFacts, classes};

/// Steps 2 to 6. When this returns, the files are whole and durable. They are removed unless the transaction commits.
pub fn clone_files(source: &Source) -> Result<UnpublishedClone> {
    room::require(source)?;
    let mut staged = StagedClone::new(source)?;
    let (mut point, paused) = attempts::capture(source, &mut staged)?;
    if !source.options.is_for_later_moment {
        kept_wal::release();
    }
    if point.replayed.is_none() {
        durability::run(source, &mut staged, &point)?;
    }
    pending::add(Work::ClonedFrom(source.database.oid));

    let lineage = lineage::of(source.database.oid);
    let is_emptied = !source.options.is_for_later_moment
        && point.facts.unlogged_bytes == Some(0)
        && unlogged_copy::is_emptied(&lineage)?;
    let put_back = if is_emptied { unlogged_copy::put_back(&source.database, staged.oid)? } else { Vec::new() };
    let mut report = report::of(&staged, &put_back, paused);
    report::warn(source, &staged, &report)?;
    let has_history = source.options.is_for_snapshot && shared::get().is_some() && wal::holds_every_change();
    let (has_left_out, is_edited) = edit(source, &staged, &mut point, has_history, &mut report)?;
    let history = has_history.then(|| history(source, staged.oid, &point, is_edited)).transpose()?;
    let CapturePoint {
        row,
        dependencies,
        facts: SourceFacts { unlogged_bytes, unlogged_versions, .. },
        record,
        is_to_be_replayed,
        ..
    } = point;
    let origin = Origin {
        source_name: row.name.text().as_bytes().into(),
        source_oid: row.oid.0,
        source_identity: lineage.identity,
        created: clock::now(),
        lsn: record.end,
        unlogged_versions,
        has_left_out,
    };
    let (mut contents, has_unlogged) = (Contents::of(&lineage), unlogged_bytes.is_some());
    contents.was_replayed |= is_to_be_replayed;
    Ok(UnpublishedClone { oid: staged.oid, source: row, dependencies, origin, history, contents, has_unlogged, report })
}

/// Takes out of the files what the clone must not have. Returns whether that includes a transaction, and whether the files are
/// also kept as they were.
fn edit(
    source: &Source,
    staged: &StagedClone,
    point: &mut CapturePoint,
    has_history: bool,
    report: &mut Report,
) -> Result<(bool, bool)> {
    let (clone, tablespace, bytes) = (staged.oid, point.row.tablespace, report.logical_bytes);
    let (mut has_left_out, mut is_kept) = (false, false);
    let mut keep = |open: &RoaringBitmap| {
        if !has_history || std::mem::replace(&mut is_kept, true) {
            return Ok(());
        }
        if let Some(why) = staged.why_copy {
            room::require_for_copy(source, Volume::of(&tablespace.root())?, bytes, why)?;
        }
        unedited::keep(clone, tablespace, open)
    };
    if let Some(Replayed { mut edits, uncommitted, .. }) = point.replayed.take() {
        has_left_out = !uncommitted.is_empty();
        if has_left_out {
            keep(&uncommitted.ids)?;
            uncommitted.cancel(source, &mut edits)?;
        }
        edits.log(source, report)?;
    }
    report.copied_bytes += subscribed_tables::remove(clone, tablespace, || keep(&RoaringBitmap::new()))?;
    Ok((has_left_out, is_kept))
}

/// For a snapshot whose files are whole.
fn history(source: &Source, snapshot: DatabaseOid, point: &CapturePoint, is_edited: bool) -> Result<History> {
    // A version counts once the clock has ticked.
    let deadline = Instant::now() + Duration::from_millis(20);
    let versions =
        source.reporter.wait_for("the clock", deadline, || unedited::versions(snapshot).transpose()).transpose()?;
    let (checkpoint, next_xid, is_inexact) = (point.checkpoint, point.next_id, point.is_inexact);
    Ok(History { system: wal::system(), checkpoint, finished: wal::end(), next_xid, versions, is_inexact, is_edited })
}

/// A clone that lacks only its catalog rows.
pub struct UnpublishedClone {
    pub oid: DatabaseOid,
    /// The source's row at the capture point.
    pub source: Database,
    dependencies: Dependencies,
    pub origin: Origin,
    history: Option<History>,
    pub contents: Contents,
    pub has_unlogged: bool,
    pub report: Report,
}

impl UnpublishedClone {
    pub fn lineage(&self, kind: Kind, expires: Option<i64>) -> Lineage {
        let origin = Some(self.origin.clone());
        self.contents.given_to(Lineage {
            kind,
            origin,
            expires,
            history: self.history,
            ..Lineage::of_plain_database(self.oid.0)
        })
    }

    /// Step 7.
    pub fn publish(self, attributes: Attributes, lineage: &Lineage) -> Report {
        lifecycle::insert(self.oid, &self.source, self.dependencies, attributes);
        lineage::store(lineage);
        // Autovacuum visits every database that has statistics, and would make a snapshot diverge.
        if lineage.kind != Kind::Snapshot {
            statistics::copy(self.source.oid, self.oid, || classes::tables(&self.source.tablespace.folder(self.oid)));
        }
        fault::point("published");
        self.report
    }
}

/// A database that is about to get its name, perhaps in the place of another.
pub trait NewDatabase {
    fn oid(&self) -> DatabaseOid;
    fn report(&self) -> Report;
    fn publish_as(self, attributes: Attributes, lineage: &Lineage) -> Result<Report>;
}

impl NewDatabase for UnpublishedClone {
    fn oid(&self) -> DatabaseOid {
        self.oid
    }

    fn report(&self) -> Report {
        self.report
    }

    fn publish_as(self, attributes: Attributes, lineage: &Lineage) -> Result<Report> {
        Ok(self.publish(attributes, lineage))
    }
}
