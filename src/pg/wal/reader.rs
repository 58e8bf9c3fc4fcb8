//! Reads back what the WAL says about one database.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::mem::MaybeUninit;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, RmgrIds};

use super::{Lsn, MANAGER_INFO};
use crate::pg::base::ids::{DatabaseOid, PageAddress, TablespaceOid};
use crate::pg::base::{clock, sys, version};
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
    let mut segments = Segments { end: range.end, timeline: wal::timeline(), open: None };
    let mut routine = pg_sys::XLogReaderRoutine { page_read: Some(read_page), segment_open: None, segment_close: None };
    // SAFETY: `segments` outlives the reader, which is given a record's start, and is freed here or with the
    // memory context. A record is looked at only until the next is read.
    unsafe {
        let reader =
            pg_sys::XLogReaderAllocate(pg_sys::wal_segment_size, null(), &raw mut routine, (&raw mut segments).cast());
        assert!(!reader.is_null(), "out of memory");
        pg_sys::XLogBeginRead(reader, wal::pages().after_header(range.start));
        let mut complaint = null_mut();
        let mut whole = true;
        while whole && (*reader).EndRecPtr < range.end {
            clock::check_for_interrupts();
            whole = pg_sys::XLogReadRecord(reader, &raw mut complaint).as_ref().is_some_and(|header| {
                let is_data = match header.xl_rmid.into() {
                    RmgrIds::RM_SEQ_ID => true,
                    RmgrIds::RM_BTREE_ID..=RmgrIds::RM_BRIN_ID => false,
                    _ => header.xl_xid != pg_sys::TransactionId::INVALID,
                };
                changes(&*(*reader).record, reader, is_wanted)
                    .try_for_each(|change| visit(change, is_data))
                    .is_continue()
            });
        }
        pg_sys::XLogReaderFree(reader);
        whole
    }
}

/// # Safety
/// `record` must be the one that `reader` has just read.
unsafe fn changes(
    record: &pg_sys::DecodedXLogRecord,
    reader: *mut pg_sys::XLogReaderState,
    is_wanted: impl Fn(DatabaseOid) -> bool + Copy,
) -> impl Iterator<Item = Change> {
    let (manager, info) = (u32::from(record.header.xl_rmid), u32::from(record.header.xl_info & MANAGER_INFO));
    let data = match record.main_data_len {
        0 => &[][..],
        // SAFETY: the record has been read whole, and has that much data.
        length => unsafe { std::slice::from_raw_parts(record.main_data.cast(), length as usize) },
    };
    let resized = |file| {
        let file = version::page_in(file, 0, 0);
        is_wanted(file.database).then_some(Change::Resized(file.tablespace, file.relfilenode))
    };
    // SAFETY: these records consist of numbers.
    let without_page = unsafe {
        match (manager, info) {
            (RmgrIds::RM_SMGR_ID, sys::XLOG_SMGR_TRUNCATE) => {
                start_of(data).and_then(|record: sys::xl_smgr_truncate| resized(version::file_of!(record)))
            }
            (RmgrIds::RM_SMGR_ID, _) => {
                start_of(data).and_then(|record: sys::xl_smgr_create| resized(version::file_of!(record)))
            }
            (RmgrIds::RM_RELMAP_ID, _) => start_of(data)
                .and_then(|record: sys::xl_relmap_update| is_wanted(record.dbid.into()).then_some(Change::RelationMap)),
            _ => None,
        }
    };
    let change = match manager {
        RmgrIds::RM_XLOG_ID if info == pg_sys::XLOG_FPI_FOR_HINT => Change::Hinted,
        RmgrIds::RM_HEAP2_ID if info & sys::XLOG_HEAP_OPMASK == version::HEAP2_PRUNE => Change::Pruned,
        RmgrIds::RM_HEAP_ID if info & sys::XLOG_HEAP_OPMASK == sys::XLOG_HEAP_INPLACE => Change::InPlace,
        _ => Change::Written,
    };
    let page = move |id| {
        let (mut file, mut fork, mut block) = (MaybeUninit::uninit(), 0, 0);
        // SAFETY: the caller's promise. A true result means that all three have been filled in.
        unsafe {
            pg_sys::XLogRecGetBlockTagExtended(
                reader,
                id as u8,
                file.as_mut_ptr(),
                &raw mut fork,
                &raw mut block,
                null_mut(),
            )
            .then(|| version::page_in(file.assume_init(), fork, block))
        }
    };
    // SAFETY: the caller's promise.
    let dropped = unsafe { dropped_files(record) }.iter().map(|&file| version::page_in(file, 0, 0));
    let dropped = dropped.filter(move |file| is_wanted(file.database));
    (0..=record.max_block_id)
        .filter_map(page)
        .filter(move |page| is_wanted(page.database))
        .map(change)
        .chain(without_page)
        .chain(dropped.map(|file| Change::Dropped(file.tablespace, file.relfilenode)))
}

/// `None` if the data is too short.
///
/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn start_of<T>(data: &[u8]) -> Option<T> {
    // SAFETY: the data is long enough, and the caller's promise.
    (data.len() >= size_of::<T>()).then(|| unsafe { data.as_ptr().cast::<T>().read_unaligned() })
}

/// The relations that a commit or an abort removes. None for any other record.
///
/// # Safety
/// `record` must have been read whole.
unsafe fn dropped_files(record: &pg_sys::DecodedXLogRecord) -> &[version::FileLocator] {
    let (info, data) = (record.header.xl_info, record.main_data);
    // SAFETY: each parser gets its own kind of record, and points into the record's data.
    unsafe {
        let (files, count) = match (record.header.xl_rmid.into(), u32::from(info) & pg_sys::XLOG_XACT_OPMASK) {
            (RmgrIds::RM_XACT_ID, pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_COMMIT_PREPARED) => {
                let mut commit = pg_sys::xl_xact_parsed_commit::default();
                pg_sys::ParseCommitRecord(info, data.cast(), &raw mut commit);
                (version::files_of!(commit), commit.nrels)
            }
            (RmgrIds::RM_XACT_ID, pg_sys::XLOG_XACT_ABORT | pg_sys::XLOG_XACT_ABORT_PREPARED) => {
                let mut abort = pg_sys::xl_xact_parsed_abort::default();
                pg_sys::ParseAbortRecord(info, data.cast(), &raw mut abort);
                (version::files_of!(abort), abort.nrels)
            }
            _ => return &[],
        };
        if count > 0 { std::slice::from_raw_parts(files, count as usize) } else { &[] }
    }
}

struct Segments {
    end: Lsn,
    timeline: u32,
    open: Option<(u64, File)>,
}

impl Segments {
    fn read(&mut self, at: Lsn, page: &mut [u8]) -> Option<()> {
        let (number, offset) = (at / wal::pages().segment_bytes, at % wal::pages().segment_bytes);
        if self.open.as_ref().is_none_or(|(open, _)| *open != number) {
            let per_id = (1 << 32) / wal::pages().segment_bytes;
            let path = format!("pg_wal/{:08X}{:08X}{:08X}", self.timeline, number / per_id, number % per_id);
            self.open = Some((number, File::open(path).ok()?));
        }
        self.open.as_ref()?.1.read_exact_at(page, offset).ok()
    }
}

/// Unlike PostgreSQL's own callback, this raises no error when a checkpoint has removed the segment. One that has been
/// recycled fails the reader's check of the page's address.
unsafe extern "C-unwind" fn read_page(
    reader: *mut pg_sys::XLogReaderState,
    at: Lsn,
    needed: c_int,
    _record: Lsn,
    buffer: *mut c_char,
) -> c_int {
    // SAFETY: `read` passed its `Segments`, and the reader's buffer holds one page.
    let (segments, page) = unsafe {
        let page = std::slice::from_raw_parts_mut(buffer.cast(), pg_sys::XLOG_BLCKSZ as usize);
        (&mut *(*reader).private_data.cast::<Segments>(), page)
    };
    let valid = segments.end.saturating_sub(at).min(page.len() as u64) as c_int;
    if valid >= needed && segments.read(at, page).is_some() { valid } else { -1 }
}
