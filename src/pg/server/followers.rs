//! What followers need of the server: their setting, the refusal of writes, calls before an apply worker commits, and the
//! hiding of a password in the running statement and the log.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::UNIX_EPOCH;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use super::statement::Statement;
use crate::pg::base::error::Error;
use crate::pg::base::guard::guard;
use crate::pg::base::text::Name;

pub struct Handlers {
    /// Whether this session is a client's in a follower.
    pub refuses_writes: fn() -> bool,
    /// An apply worker's first commit with its origin comes before it connects.
    pub before_applying: fn(),
    pub before_applied_commit: fn(),
    /// Runs before PostgreSQL has checked anything but the statement's form.
    pub before_drop_database: fn(&Name),
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();
static MAX_RETAINED_WAL: GucSetting<i32> = GucSetting::<i32>::new(4096);

thread_local! {
    /// A database has no sessions when it becomes a follower, so a session that has once been free to write stays so.
    static MAY_WRITE: Cell<bool> = const { Cell::new(false) };
    static IS_APPLYING: Cell<bool> = const { Cell::new(false) };
}

pub fn define_setting() {
    GucRegistry::define_int_guc(
        c"pg_clone.max_retained_wal",
        c"Sets how much WAL a follower's replication slot may keep on the server that it follows.",
        c"A slot that keeps more is dropped, and the next refresh makes a fresh copy.",
        &MAX_RETAINED_WAL,
        1,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_MB,
    );
}

/// In bytes.
pub fn max_retained_wal() -> i64 {
    i64::from(MAX_RETAINED_WAL.get()) << 20
}

/// For a preloaded server.
pub fn install(handlers: Handlers) {
    HANDLERS.get_or_init(|| handlers);
    // SAFETY: every process inherits the registration.
    unsafe { pg_sys::RegisterXactCallback(Some(on_transaction), std::ptr::null_mut()) }
}

/// Makes a client's transaction in a follower read-only, whatever its settings say.
///
/// # Safety
/// The caller's frame must have nothing to drop.
#[inline]
pub unsafe fn before_write() {
    if MAY_WRITE.get() {
        return;
    }
    // SAFETY: the caller's promise. The variables are the backend's own, and each transaction sets the flag anew.
    unsafe {
        let is_client = pg_sys::MyBackendType == pg_sys::BackendType::B_BACKEND && !pg_sys::IsBinaryUpgrade;
        if is_client && HANDLERS.get().is_some_and(|handlers| guard(handlers.refuses_writes)) {
            pg_sys::XactReadOnly = true;
        } else {
            MAY_WRITE.set(true);
        }
    }
}

/// # Safety
/// `node` must be a `CREATE DATABASE` or a `DROP DATABASE`, and the caller's frame must have nothing to drop.
pub unsafe fn before_database_statement(node: *mut pg_sys::Node, context: pg_sys::ProcessUtilityContext::Type) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(handlers) = HANDLERS.get().filter(|_| (*node).type_ == pg_sys::NodeTag::T_DropdbStmt) {
            guard(|| {
                if let Some(Statement::Drop { name, .. }) = Statement::parse(node, context) {
                    (handlers.before_drop_database)(&name);
                }
            });
        }
    }
}

unsafe extern "C-unwind" fn on_transaction(event: pg_sys::XactEvent::Type, _: *mut c_void) {
    // SAFETY: this frame has nothing to drop. Queries may still run before the commit, given a snapshot.
    unsafe {
        let is_applying = pg_sys::replorigin_session_origin != 0 && event == pg_sys::XactEvent::XACT_EVENT_PRE_COMMIT;
        if let Some(handlers) = HANDLERS.get().filter(|_| is_applying) {
            guard(|| {
                let call = |handler: fn()| {
                    pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
                    handler();
                    pg_sys::PopActiveSnapshot();
                };
                if pg_sys::IsLogicalWorker() && !IS_APPLYING.replace(true) {
                    call(handlers.before_applying);
                }
                if IS_APPLYING.get() && pg_sys::GetTopTransactionIdIfAny() != pg_sys::TransactionId::INVALID {
                    call(handlers.before_applied_commit);
                }
            });
        }
    }
}

/// Whether this transaction has locked the table to write in it.
pub fn has_written(table: pg_sys::Oid) -> bool {
    let mut tag = pg_sys::RelationData::default();
    // SAFETY: the function reads only the lock's tag, and looks it up among the backend's own locks.
    unsafe {
        tag.rd_lockInfo.lockRelId = pg_sys::LockRelId { relId: table, dbId: pg_sys::MyDatabaseId };
        pg_sys::CheckRelationLockedByMe(&raw mut tag, pg_sys::RowExclusiveLock as i32, false)
    }
}

/// It changes when a standby is promoted, or the server is restored from a backup. Only for a primary.
pub fn incarnation() -> u32 {
    let file = std::fs::metadata("global/pg_control")
        .unwrap_or_else(|cause| Error::io("stat file \"global/pg_control\"", &cause).raise());
    let created = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    // SAFETY: reads shared memory.
    let timeline = unsafe { pg_sys::GetWALInsertionTimeLine() };
    crc32fast::hash(format!("{timeline} {} {}", file.ino(), created.as_nanos()).as_bytes())
}

pub fn system_identifier() -> u64 {
    // SAFETY: reads shared memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

/// Overwrites these texts in the running statement, which pg_stat_activity shows, and which is logged if it fails or is slow.
pub fn hide_in_statement(secrets: &[Vec<u8>]) {
    // SAFETY: a statement that has a user's secret is no constant. It has been parsed, and keeps its length.
    unsafe {
        let text = pg_sys::debug_query_string;
        if text.is_null() {
            return;
        }
        for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
            let places = CStr::from_ptr(text).to_bytes().windows(secret.len()).enumerate();
            let places: Vec<_> = places.filter(|(_, part)| part == secret).map(|(place, _)| place).collect();
            places.into_iter().for_each(|place| text.cast_mut().add(place).write_bytes(b'*', secret.len()));
        }
        pg_sys::pgstat_report_activity(pg_sys::BackendState::STATE_RUNNING, text);
    }
}

/// A call of `follow_database` can fail to parse, or be logged, before the function gets to hide its password.
///
/// # Safety
/// PostgreSQL must be about to log the report.
pub unsafe fn hide_in_report(report: &mut pg_sys::ErrorData) {
    const NAME: &[u8] = b"follow_database";
    // SAFETY: each text is null or a C string. Those of the report are its own copies, and only get shorter.
    unsafe {
        let bytes = |text: *const c_char| if text.is_null() { &[] } else { CStr::from_ptr(text).to_bytes() };
        let statement = bytes(pg_sys::debug_query_string);
        if !statement.windows(NAME.len()).any(|part| part.eq_ignore_ascii_case(NAME)) {
            return;
        }
        report.hide_stmt |= start_of_password(statement).is_some();
        for text in [report.message, report.detail, report.context, report.internalquery] {
            if let Some(place) = start_of_password(bytes(text)) {
                text.add(place).copy_from(c"*".as_ptr(), 2);
            }
        }
    }
}

/// The first byte that can be part of one, in either form of a connection string.
fn start_of_password(text: &[u8]) -> Option<usize> {
    let last_at = text.iter().rposition(|&byte| byte == b'@');
    (0..text.len()).find(|&place| match &text[..place] {
        [before @ .., b'='] => before.trim_ascii_end().ends_with(b"password"),
        before => before.ends_with(b"://") && last_at > Some(place),
    })
}
