//! Registers our resource manager, and gives replay what it needs from the startup process.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;
use std::time::Duration;

use clone_format::record::{self, Record, Unreadable};
use pgrx::pg_guard;
use pgrx::pg_sys;

use super::MANAGER_INFO;
use super::{Lsn, replication};
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::sys::IsPromoteSignaled;
use crate::pg::base::version;
use crate::pg::process::lock::LockedDatabase;
use crate::pg::wal;

/// Replays a record that ends at the given position.
pub type Replay = fn(Record, Lsn) -> Result<()>;

static REPLAY: OnceLock<Replay> = OnceLock::new();

pub fn register(replay: Replay) {
    REPLAY.get_or_init(|| replay);
    let manager = pg_sys::RmgrData {
        rm_name: c"pg_clone".as_ptr(),
        rm_redo: Some(redo),
        rm_desc: Some(describe),
        rm_identify: Some(identify),
        rm_startup: Some(super::holes::start),
        ..Default::default()
    };
    // SAFETY: called while libraries are preloaded, with a table that is never freed.
    unsafe { pg_sys::RegisterCustomRmgr(wal::RESOURCE_MANAGER, Box::leak(Box::new(manager))) }
}

/// # Safety
/// The reader must be positioned at one of our records.
unsafe fn decode(reader: *mut pg_sys::XLogReaderState) -> Result<Record, Unreadable> {
    // SAFETY: the caller's promise. The pointer is null only for a record without data.
    unsafe {
        let decoded = &*(*reader).record;
        let data = decoded.main_data.cast::<u8>().as_ref().ok_or(Unreadable::Length)?;
        Record::decode(
            decoded.header.xl_info & MANAGER_INFO,
            std::slice::from_raw_parts(data, decoded.main_data_len as usize),
        )
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn redo(reader: *mut pg_sys::XLogReaderState) {
    // SAFETY: PostgreSQL calls this with one of our records.
    let (record, end) = unsafe { (decode(reader), (*reader).EndRecPtr) };
    or_raise(|| {
        let record = record.map_err(|cause| {
            Error::new(Code::ERRCODE_DATA_CORRUPTED, format!("cannot replay a record of pg_clone: {cause}"))
                .hint("Install the release of pg_clone that the primary runs.")
        })?;
        REPLAY.get().expect("registered with the resource manager")(record, end)
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn describe(out: pg_sys::StringInfo, reader: *mut pg_sys::XLogReaderState) {
    // SAFETY: PostgreSQL calls this with one of our records, and a string to append to.
    unsafe {
        let text = decode(reader).map_or_else(|cause| format!("unreadable: {cause}"), |record| record.to_string());
        pg_sys::appendStringInfoString(out, CString::new(text).unwrap_or_default().as_ptr());
    }
}

extern "C-unwind" fn identify(info: u8) -> *const c_char {
    match info & MANAGER_INFO {
        record::CLONE => c"CLONE".as_ptr(),
        record::DROP => c"DROP".as_ptr(),
        _ => std::ptr::null(),
    }
}

pub fn in_progress() -> bool {
    // SAFETY: reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// How the data files relate to the record that is being replayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataFileState {
    /// They hold every earlier change and no later one.
    AtTheRecord,
    /// They can hold later changes, written before a crash.
    AfterCrash,
    /// They can hold later changes, and lack folders, because they were copied while the server ran.
    FromBackup,
}

pub fn state_of_files(record_end: Lsn) -> DataFileState {
    // SAFETY: reads variables of the startup process, and a private copy of the control file.
    unsafe {
        if pg_sys::reachedConsistency {
            return DataFileState::AtTheRecord;
        }
        // The read can overlap a write by the checkpointer.
        let control = (0..100).find_map(|_| {
            let mut intact = false;
            let copy = pg_sys::get_controlfile(pg_sys::DataDir, &raw mut intact);
            let points = ((*copy).backupStartPoint, (*copy).minRecoveryPoint, (*copy).backupEndPoint);
            pg_sys::pfree(copy.cast());
            intact.then_some(points)
        });
        match control {
            // No change reaches a data file before the minimum recovery point has moved past it.
            Some((0, minimum, _)) if pg_sys::InArchiveRecovery && (1..=record_end).contains(&minimum) => {
                DataFileState::AtTheRecord
            }
            // A standby's backup ends at the minimum recovery point, and this one ended while replay waited for it.
            Some((_, _, backup_end)) if (1..=record_end).contains(&backup_end) => DataFileState::AtTheRecord,
            Some((0, ..)) => DataFileState::AfterCrash,
            _ => DataFileState::FromBackup,
        }
    }
}

/// Whether replay is as far behind as the settings allow for a conflict, or a promotion waits for it.
pub fn has_waited_enough() -> bool {
    let (mut received, mut is_streamed) = (0, false);
    // SAFETY: reads settings and variables of the startup process.
    unsafe {
        pg_sys::GetXLogReceiptTime(&raw mut received, &raw mut is_streamed);
        let delay = if is_streamed { pg_sys::max_standby_streaming_delay } else { pg_sys::max_standby_archive_delay };
        IsPromoteSignaled()
            || pg_sys::PromoteIsTriggered()
            || delay >= 0 && pg_sys::GetCurrentTimestamp() >= received + i64::from(delay) * 1000
    }
}

/// For the startup process, which has interrupts of its own: a shutdown, new settings and signal barriers.
pub fn sleep(length: Duration) {
    crate::pg::base::clock::nap(length);
    version::handle_startup_interrupts();
}

/// Whether sessions can be connected while the WAL is replayed.
fn has_sessions() -> bool {
    // SAFETY: reads a variable of the startup process.
    unsafe { pg_sys::standbyState >= pg_sys::HotStandbyState::STANDBY_SNAPSHOT_PENDING }
}

/// Runs `work` with the database's sessions ended and new ones locked out, as replaying `DROP DATABASE` does.
pub fn with_database_locked(database: DatabaseOid, work: impl FnOnce(LockedDatabase) -> Result<()>) -> Result<()> {
    let (catalog, exclusive) = (pg_sys::DatabaseRelationId, pg_sys::AccessExclusiveLock as i32);
    if !has_sessions() {
        return work(LockedDatabase(database));
    }
    // SAFETY: the startup process may call these, and an error ends it.
    unsafe {
        pg_sys::LockSharedObjectForSession(catalog, database.oid(), 0, exclusive);
        pg_sys::ResolveRecoveryConflictWithDatabase(database.oid());
        // The worker that syncs failover slots is connected elsewhere, and a slot that it has would stop recovery.
        replication::free_slots(database);
        work(LockedDatabase(database))?;
        pg_sys::UnlockSharedObjectForSession(catalog, database.oid(), 0, exclusive);
    }
    Ok(())
}

/// Tells recovery that the database's missing pages are explained, so that they do not stop it.
pub fn forget_missing_pages(database: LockedDatabase) {
    // SAFETY: any OID is allowed.
    unsafe { pg_sys::XLogDropDatabase(database.oid().oid()) }
}
