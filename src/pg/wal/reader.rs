//! Reads back what the WAL says about one database.

use std::ops::{ControlFlow, Range};

use pgrx::pg_sys::RmgrIds;

use super::Lsn;
use super::records::{self, Record, Subject};
use super::segments::{Segments, WalFiles};
use crate::pg::base::ids::{DatabaseOid, PageAddress, TablespaceOid};
use crate::pg::base::{sys, version};
use crate::pg::wal;

pub enum Change {
    /// Hint bits were set. The page means what it meant, but has a new LSN.
    Hinted(PageAddress),
    /// Dead rows were removed from one heap page, which a reader may do. The page means what it meant.
    Pruned(PageAddress),
    Written(PageAddress),
    /// A catalog row was overwritten, as VACUUM and ANALYZE do to store a table's size.
    InPlace(PageAddress),
    /// A relation's fork was created or truncated.
    Resized(TablespaceOid, u32),
    /// A transaction has ended, and goes on to remove the relation's files.
    Dropped(TablespaceOid, u32),
    RelationMap,
}

impl Change {
    pub fn page(&self) -> Option<PageAddress> {
        match *self {
            Self::Hinted(page) | Self::Pruned(page) | Self::Written(page) | Self::InPlace(page) => Some(page),
            Self::Resized(..) | Self::Dropped(..) | Self::RelationMap => None,
        }
    }
}

/// Shows `visit` each change to `database` in `range`. False if it broke off, or if that part of the WAL is gone.
#[must_use]
pub fn read(range: Range<Lsn>, database: DatabaseOid, mut visit: impl FnMut(Change) -> ControlFlow<()>) -> bool {
    read_with_writers(range, database, |change, _| visit(change))
}

/// The same, and tells whether the change can be one of data. VACUUM has no transaction ID, and neither need `nextval`.
/// An index changes for its table's sake, or for its own upkeep.
#[must_use]
pub fn read_with_writers(
    range: Range<Lsn>,
    database: DatabaseOid,
    visit: impl FnMut(Change, bool) -> ControlFlow<()>,
) -> bool {
    read_about(range, |changed| changed == database, visit)
}

/// As `read`, for each page that a record names, in any database.
#[must_use]
pub fn read_pages(range: Range<Lsn>, mut visit: impl FnMut(PageAddress) -> ControlFlow<()>) -> bool {
    read_about(range, |_| true, |change, _| change.page().map_or(ControlFlow::Continue(()), &mut visit))
}

fn read_about(
    range: Range<Lsn>,
    is_wanted: impl Fn(DatabaseOid) -> bool + Copy,
    mut visit: impl FnMut(Change, bool) -> ControlFlow<()>,
) -> bool {
    if range.is_empty() {
        return true;
    }
    wal::flush(range.end);
    let mut segments = Segments::new(WalFiles::of_this_timeline(), range.end);
    let outcome = records::read(&mut segments, range.start, |record| {
        let is_data = match record.manager() {
            RmgrIds::RM_SEQ_ID => true,
            RmgrIds::RM_BTREE_ID..=RmgrIds::RM_BRIN_ID => false,
            _ => record.transaction().is_some(),
        };
        changes(record, is_wanted).try_for_each(|change| visit(change, is_data))
    });
    matches!(outcome, Ok(None))
}

/// What one record does to the wanted databases.
pub fn changes(record: &Record, is_wanted: impl Fn(DatabaseOid) -> bool + Copy) -> impl Iterator<Item = Change> {
    let (without_page, dropped) = match record.subject() {
        Subject::Creation(file) | Subject::Truncation(file) | Subject::MapTruncation(file)
            if is_wanted(file.database) =>
        {
            (Some(Change::Resized(file.tablespace, file.relfilenode)), Vec::new())
        }
        Subject::RelationMap(database) if is_wanted(database) => (Some(Change::RelationMap), Vec::new()),
        Subject::End(end) => (None, end.dropped),
        _ => (None, Vec::new()),
    };
    let operation = record.info() & sys::XLOG_HEAP_OPMASK;
    let change = match record.manager() {
        _ if record.is_for_hints() => Change::Hinted,
        RmgrIds::RM_HEAP2_ID if operation == version::HEAP2_PRUNE => Change::Pruned,
        RmgrIds::RM_HEAP_ID if operation == sys::XLOG_HEAP_INPLACE => Change::InPlace,
        _ => Change::Written,
    };
    let pages = record.blocks().map(|block| block.page).filter(move |page| is_wanted(page.database));
    let dropped = dropped.into_iter().filter(move |file| is_wanted(file.database));
    pages.map(change).chain(without_page).chain(dropped.map(|file| Change::Dropped(file.tablespace, file.relfilenode)))
}
