//! Reads the WAL record by record, and tells what each is about.

use std::ffi::{c_char, c_int};
use std::ops::ControlFlow;
use std::ptr::{null, null_mut};

use clone_format::record;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, RmgrIds};
use serde::{Deserialize, Serialize};

use super::segments::Segments;
use super::{Lsn, MANAGER_INFO};
use crate::pg::base::ids::{DatabaseOid, PageAddress};
use crate::pg::base::text::Text;
use crate::pg::base::{clock, sys, version};
use crate::pg::wal;

/// Why the WAL could not be read on.
#[derive(Serialize, Deserialize)]
pub enum Gap {
    /// The name of the segment.
    Missing(String),
    /// With PostgreSQL's complaint.
    Damaged(Lsn, String),
}

/// Shows `visit` each record from `start` to the end of `segments`. Returns what it has broken off with, if anything.
pub fn read<T>(
    segments: &mut Segments,
    start: Lsn,
    mut visit: impl FnMut(&Record) -> ControlFlow<T>,
) -> Result<Option<T>, Gap> {
    let mut routine = pg_sys::XLogReaderRoutine { page_read: Some(read_page), segment_open: None, segment_close: None };
    let (end, segments) = (segments.end, &raw mut *segments);
    // SAFETY: `segments` outlives the reader, which is given a record's start, and is freed here or with the
    // memory context. A record is looked at only until the next is read.
    unsafe {
        let reader = pg_sys::XLogReaderAllocate(pg_sys::wal_segment_size, null(), &raw mut routine, segments.cast());
        assert!(!reader.is_null(), "out of memory");
        (*reader).system_identifier = wal::system();
        pg_sys::XLogBeginRead(reader, wal::pages().after_header(start));
        let (mut complaint, mut outcome) = (null_mut(), Ok(None));
        while matches!(outcome, Ok(None)) && (*reader).EndRecPtr < end {
            clock::check_for_interrupts();
            let after = (*reader).EndRecPtr;
            outcome = if pg_sys::XLogReadRecord(reader, &raw mut complaint).is_null() {
                let complaint =
                    if complaint.is_null() { Text::new("it ends early") } else { Text::from_ptr(complaint) };
                Err((*segments).missing.take().map_or(Gap::Damaged(after, complaint.to_string()), Gap::Missing))
            } else {
                Ok(visit(&Record { reader, decoded: &*(*reader).record, after }).break_value())
            };
        }
        pg_sys::XLogReaderFree(reader);
        outcome
    }
}

/// Unlike PostgreSQL's own callback, this raises no error when a checkpoint has removed the segment. One that has been
/// recycled fails the reader's check of the page's address.
#[pg_guard]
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

pub struct Record<'a> {
    pub(super) reader: *mut pg_sys::XLogReaderState,
    decoded: &'a pg_sys::DecodedXLogRecord,
    /// Where the record before it ends.
    pub after: Lsn,
}

pub struct Block {
    pub page: PageAddress,
    /// Whether replay makes the page from the record alone.
    pub is_whole: bool,
}

/// What a record is about, apart from its blocks.
pub enum Subject {
    /// Of a fork, with the block 0.
    Creation(PageAddress),
    /// Of a relation, with the first block that it loses.
    Truncation(PageAddress),
    /// Of no more than the relation's visibility map, as by `pg_truncate_visibility_map`.
    MapTruncation(PageAddress),
    RelationMap(DatabaseOid),
    End(End),
    /// The database's folders are made, moved or removed.
    Folders(DatabaseOid),
    /// Some changes go unlogged from here on.
    MinimalLevel,
    /// A page's first change after a checkpoint logs no image from here on.
    NoImages,
    /// Another extension has written it.
    Unknown,
    Other,
}

/// A transaction or a subtransaction commits or aborts.
pub struct End {
    /// Its own ID, and those of its subtransactions.
    pub ids: Vec<u32>,
    /// In microseconds since 1970.
    pub time: i64,
    /// The relations whose files it goes on to remove.
    pub dropped: Vec<PageAddress>,
}

impl Record<'_> {
    pub fn start(&self) -> Lsn {
        self.decoded.lsn
    }

    pub fn manager(&self) -> u32 {
        self.decoded.header.xl_rmid.into()
    }

    pub(super) fn info(&self) -> u32 {
        (self.decoded.header.xl_info & MANAGER_INFO).into()
    }

    pub fn transaction(&self) -> Option<u32> {
        Some(self.decoded.header.xl_xid.into_inner()).filter(|&xid| xid != 0)
    }

    pub(super) fn is_for_hints(&self) -> bool {
        self.manager() == RmgrIds::RM_XLOG_ID && self.info() == pg_sys::XLOG_FPI_FOR_HINT
    }

    pub fn is_for_sequence(&self) -> bool {
        self.manager() == RmgrIds::RM_SEQ_ID
    }

    /// Whether it changes the rows of a table's or a B-tree's page, and not only a page's flag that all are visible.
    pub fn is_for_rows(&self) -> bool {
        [RmgrIds::RM_HEAP_ID, RmgrIds::RM_BTREE_ID].contains(&self.manager())
            || self.manager() == RmgrIds::RM_HEAP2_ID && self.info() & sys::XLOG_HEAP_OPMASK != sys::XLOG_HEAP2_VISIBLE
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        // SAFETY: the record has that many blocks.
        let blocks = unsafe { self.decoded.blocks.as_slice((self.decoded.max_block_id + 1) as usize) };
        blocks.iter().filter(|block| block.in_use).map(|block| Block {
            page: version::page_in(version::file_of!(block), block.forknum, block.blkno),
            is_whole: block.apply_image || u32::from(block.flags) & pg_sys::BKPBLOCK_WILL_INIT != 0,
        })
    }

    pub fn subject(&self) -> Subject {
        // SAFETY: these records consist of numbers and flags.
        let subject = unsafe {
            match (self.manager(), self.info()) {
                (RmgrIds::RM_SMGR_ID, sys::XLOG_SMGR_TRUNCATE) => self.start_of().map(|it: sys::xl_smgr_truncate| {
                    let loses_rows = it.flags as u32 & sys::SMGR_TRUNCATE_HEAP != 0;
                    let kind = if loses_rows { Subject::Truncation } else { Subject::MapTruncation };
                    kind(version::page_in(version::file_of!(it), 0, it.blkno))
                }),
                (RmgrIds::RM_SMGR_ID, _) => self.start_of().map(|it: sys::xl_smgr_create| {
                    Subject::Creation(version::page_in(version::file_of!(it), it.forkNum, 0))
                }),
                (RmgrIds::RM_RELMAP_ID, _) => self.start_of().map(|oid| Subject::RelationMap(DatabaseOid(oid))),
                (RmgrIds::RM_DBASE_ID, _) => self.start_of().map(|oid| Subject::Folders(DatabaseOid(oid))),
                (RmgrIds::RM_XACT_ID, _) => Some(self.end().map_or(Subject::Other, Subject::End)),
                (RmgrIds::RM_XLOG_ID, pg_sys::XLOG_PARAMETER_CHANGE) => {
                    let level = self.start_of().map(|it: pg_sys::xl_parameter_change| it.wal_level as u32);
                    Some(if level == Some(pg_sys::WalLevel::WAL_LEVEL_MINIMAL) {
                        Subject::MinimalLevel
                    } else {
                        Subject::Other
                    })
                }
                (RmgrIds::RM_XLOG_ID, pg_sys::XLOG_FPW_CHANGE) if self.data() == [0] => Some(Subject::NoImages),
                (..RmgrIds::RM_NEXT_ID, _) => Some(Subject::Other),
                (manager, info) if manager == u32::from(wal::RESOURCE_MANAGER) => {
                    record::Record::decode(info as u8, self.data()).ok().map(|own| match own {
                        record::Record::Clone(clone) => Subject::Folders(DatabaseOid(clone.target)),
                        record::Record::Drop { database } => Subject::Folders(DatabaseOid(database)),
                    })
                }
                _ => None,
            }
        };
        subject.unwrap_or(Subject::Unknown)
    }

    fn data(&self) -> &[u8] {
        // SAFETY: the record has been read whole, and has that much data.
        unsafe { slice(self.decoded.main_data.cast(), self.decoded.main_data_len as c_int) }
    }

    /// `None` if the data is too short.
    ///
    /// # Safety
    /// The data must begin with a valid `T`.
    unsafe fn start_of<T>(&self) -> Option<T> {
        let data = self.data();
        // SAFETY: the data is long enough, and the caller's promise.
        (data.len() >= size_of::<T>()).then(|| unsafe { data.as_ptr().cast::<T>().read_unaligned() })
    }

    fn end(&self) -> Option<End> {
        let (info, data) = (self.decoded.header.xl_info, self.decoded.main_data);
        macro_rules! parse {
            ($parser:path) => {{
                let mut parsed = Default::default();
                $parser(info, data.cast(), &raw mut parsed);
                let own = self.transaction().filter(|_| parsed.twophase_xid == pg_sys::TransactionId::INVALID);
                let children = slice(parsed.subxacts, parsed.nsubxacts).iter().map(|xid| xid.into_inner());
                let files = slice(version::files_of!(parsed), parsed.nrels);
                Some(End {
                    ids: children.chain([own.unwrap_or(parsed.twophase_xid.into_inner())]).collect(),
                    time: clock::from_timestamp(parsed.xact_time),
                    dropped: files.iter().map(|&file| version::page_in(file, 0, 0)).collect(),
                })
            }};
        }
        // SAFETY: each parser gets its own kind of record, and points into the record's data.
        unsafe {
            match self.info() & pg_sys::XLOG_XACT_OPMASK {
                pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_COMMIT_PREPARED => parse!(pg_sys::ParseCommitRecord),
                pg_sys::XLOG_XACT_ABORT | pg_sys::XLOG_XACT_ABORT_PREPARED => parse!(pg_sys::ParseAbortRecord),
                _ => None,
            }
        }
    }
}

/// # Safety
/// There must be that many items. Without any, the pointer can be null.
unsafe fn slice<'a, T>(items: *const T, count: c_int) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { std::slice::from_raw_parts(items, count as usize) } } else { &[] }
}
