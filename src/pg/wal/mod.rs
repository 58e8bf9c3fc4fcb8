//! Positions in the write-ahead log, the records that we write, and checkpoints.

mod holes;
pub mod reader;
pub mod records;
pub mod recovery;
pub mod redo;
pub mod replication;
pub mod segments;
pub mod slots;

use std::ffi::c_int;
use std::ops::Range;

use clone_format::page;
use clone_format::record::Record;
use clone_format::wal_pages::WalPages;
use pgrx::pg_sys;

use crate::pg::base::ids::{DatabaseOid, PageAddress, TablespaceOid};
use crate::pg::base::sys::{self, RequestCheckpoint};
use crate::pg::base::version;
use crate::pg::storage::pages::Page;

pub type Lsn = u64;

/// Stored in users' WAL, so it can never change.
pub const RESOURCE_MANAGER: u8 = 203;

/// The bits of a record's `xl_info` that belong to its resource manager.
const MANAGER_INFO: u8 = pg_sys::XLR_RMGR_INFO_MASK as u8;

const STOCK_MANAGER: u8 = pg_sys::RmgrIds::RM_DBASE_ID as u8;
const STOCK_FILE_COPY: u8 = (sys::XLOG_DBASE_CREATE_FILE_COPY | pg_sys::XLR_SPECIAL_REL_UPDATE) as u8;
const STOCK_DROP: u8 = (sys::XLOG_DBASE_DROP | pg_sys::XLR_SPECIAL_REL_UPDATE) as u8;
const STORAGE_MANAGER: u8 = pg_sys::RmgrIds::RM_SMGR_ID as u8;
const STOCK_CREATE: u8 = (sys::XLOG_SMGR_CREATE | pg_sys::XLR_SPECIAL_REL_UPDATE) as u8;
const STOCK_TRUNCATE: u8 = (sys::XLOG_SMGR_TRUNCATE | pg_sys::XLR_SPECIAL_REL_UPDATE) as u8;

/// Every record that has been inserted ends at or before this.
pub fn end() -> Lsn {
    // SAFETY: reads shared memory under its lock.
    before_page_header(unsafe { pg_sys::GetXLogInsertRecPtr() })
}

fn before_page_header(start: Lsn) -> Lsn {
    pages().before_header(start)
}

/// How this server cuts the WAL into pages and segments.
pub fn pages() -> WalPages {
    let aligned = |bytes: usize| bytes.next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize) as u64;
    WalPages {
        page_bytes: pg_sys::XLOG_BLCKSZ.into(),
        // SAFETY: set at start-up.
        segment_bytes: unsafe { pg_sys::wal_segment_size } as u64,
        short_header_bytes: aligned(size_of::<sys::XLogPageHeaderData>()),
        long_header_bytes: aligned(size_of::<sys::XLogLongPageHeaderData>()),
    }
}

pub fn flush(up_to: Lsn) {
    // SAFETY: callers pass the end of a record.
    unsafe { pg_sys::XLogFlush(up_to) }
}

pub fn timeline() -> u32 {
    // SAFETY: constant once recovery has ended, and only a primary writes.
    unsafe { pg_sys::GetWALInsertionTimeLine() }
}

/// Names the cluster, with its standbys and backups. pg_upgrade makes another.
pub fn system() -> u64 {
    // SAFETY: reads a field of the control file, which never changes.
    unsafe { pg_sys::GetSystemIdentifier() }
}

/// False at `wal_level = minimal`, where a new relation's pages can bypass the WAL.
pub fn holds_every_change() -> bool {
    // SAFETY: set at start-up.
    unsafe { pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_REPLICA as c_int }
}

/// Whether a page's first change after a checkpoint logs its image.
pub fn writes_full_pages() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::fullPageWrites }
}

/// As PostgreSQL prints a position.
pub fn describe(position: Lsn) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}

pub fn fsync_is_on() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::enableFsync }
}

pub fn log(record: &Record) -> Range<Lsn> {
    let (info, data) = record.encode();
    insert(RESOURCE_MANAGER, info, &data)
}

pub fn log_stock_copy(source: DatabaseOid, target: DatabaseOid, tablespace: TablespaceOid) -> Range<Lsn> {
    let record = sys::xl_dbase_create_file_copy_rec {
        db_id: target.oid(),
        tablespace_id: tablespace.0.into(),
        src_db_id: source.oid(),
        src_tablespace_id: tablespace.0.into(),
    };
    // SAFETY: all its fields are 32-bit numbers.
    insert(STOCK_MANAGER, STOCK_FILE_COPY, unsafe { bytes_of(&record) })
}

/// Logs PostgreSQL's drop record, after a truncate record that truncates nothing.
///
/// Replaying a drop does not advance a standby's minimum recovery point, and an abort has no commit record that would.
/// After a crash, the standby would then stop at an earlier copy from this database. Replaying a truncation advances it.
pub fn log_stock_drop(database: DatabaseOid, tablespaces: &[TablespaceOid]) -> Range<Lsn> {
    if let Some(&tablespace) = tablespaces.first() {
        let relfilenode = pg_sys::RelationRelationId.to_u32();
        insert_truncation(PageAddress { tablespace, database, relfilenode, fork: 0, block: 0 }, 0);
    }
    let (db_id, ntablespaces) = (database.oid(), tablespaces.len() as c_int);
    // SAFETY: all its fields are 32-bit numbers, and the last is an array that follows it.
    let mut data = unsafe {
        bytes_of(&sys::xl_dbase_drop_rec { db_id, ntablespaces, tablespace_ids: Default::default() }).to_vec()
    };
    data.extend(tablespaces.iter().flat_map(|tablespace| tablespace.0.to_ne_bytes()));
    insert(STOCK_MANAGER, STOCK_DROP, &data)
}

/// Makes replay cut the relation off before this page.
pub fn log_truncation(first_lost: PageAddress) {
    insert_truncation(first_lost, sys::SMGR_TRUNCATE_ALL);
}

/// Makes replay empty the visibility map of this page's relation.
pub fn log_map_truncation(first: PageAddress) {
    insert_truncation(first, sys::SMGR_TRUNCATE_VM);
}

fn insert_truncation(first_lost: PageAddress, forks: u32) {
    // SAFETY: all its fields are 32-bit numbers.
    unsafe {
        let mut record: sys::xl_smgr_truncate = std::mem::zeroed();
        (record.blkno, record.flags) = (first_lost.block, forks as c_int);
        version::file_of!(record) = version::file_locator(first_lost);
        insert(STORAGE_MANAGER, STOCK_TRUNCATE, bytes_of(&record));
    }
}

/// Makes replay create the page's fork, unless it exists.
pub fn log_creation(page: PageAddress) {
    // SAFETY: all its fields are 32-bit numbers.
    unsafe {
        let mut record = sys::xl_smgr_create { forkNum: page.fork, ..std::mem::zeroed() };
        version::file_of!(record) = version::file_locator(page);
        insert(STORAGE_MANAGER, STOCK_CREATE, bytes_of(&record));
    }
}

/// Makes replay write these bytes to the database's `pg_filenode.map`.
pub fn log_relation_map(database: DatabaseOid, tablespace: TablespaceOid, map: &[u8]) {
    let (dbid, tsid, nbytes) = (database.oid(), tablespace.0.into(), map.len() as i32);
    let head = sys::xl_relmap_update { dbid, tsid, nbytes, data: Default::default() };
    // SAFETY: all its fields are 32-bit numbers, and the last is an array that follows it.
    let data = [unsafe { bytes_of(&head) }, map].concat();
    insert(pg_sys::RmgrIds::RM_RELMAP_ID as u8, sys::XLOG_RELMAP_UPDATE as u8, &data);
}

/// # Safety
/// The type must have no padding.
unsafe fn bytes_of<T>(record: &T) -> &[u8] {
    // SAFETY: without padding, every byte is initialised.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(record).cast(), size_of::<T>()) }
}

fn insert(manager: u8, info: u8, data: &[u8]) -> Range<Lsn> {
    // SAFETY: the data outlives the insertion, and is only read.
    unsafe {
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(data.as_ptr() as _, data.len() as _);
        let end = pg_sys::XLogInsert(manager, info);
        before_page_header(pg_sys::ProcLastRecPtr)..end
    }
}

/// Makes replay set the page at `address` to this image.
pub fn log_page(address: PageAddress, mut image: Page) {
    let (mut file, has_hole) = (version::file_locator(address), page::has_clean_free_space(&image.0));
    // SAFETY: the image is one aligned page. Only zeros are left out, and replay puts those back.
    unsafe { pg_sys::log_newpage(&raw mut file, address.fork, address.block, image.0.as_mut_ptr().cast(), has_hole) };
}

/// Where the latest checkpoint began. The first change to a page with an older LSN logs an image of the whole page.
pub fn checkpoint_begun() -> Lsn {
    // SAFETY: reads shared memory under its lock.
    before_page_header(unsafe { pg_sys::GetRedoRecPtr() })
}

/// Where recovery would start after a crash.
pub fn checkpoint_completed() -> Lsn {
    let (mut start, mut timeline) = (0, 0);
    // SAFETY: copies two fields of the control file under its lock.
    unsafe { pg_sys::GetOldestRestartPoint(&raw mut start, &raw mut timeline) };
    start
}

const AT_ONCE: u32 = pg_sys::CHECKPOINT_IMMEDIATE | pg_sys::CHECKPOINT_FORCE;

pub fn request_checkpoint() {
    // SAFETY: the flags are valid.
    unsafe { RequestCheckpoint(AT_ONCE as c_int) }
}

/// Returns when a new checkpoint has completed, and raises an error if it fails.
pub fn checkpoint() {
    // SAFETY: the flags are valid.
    unsafe { RequestCheckpoint((AT_ONCE | pg_sys::CHECKPOINT_WAIT) as c_int) }
}
