//! A session's part in a branch's limits: it makes the branch known, and refuses to write in one that is full.
//!
//! A session in any other database reads its lineage once, and then pays for one test in each commit and write.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use clone_format::lineage::{Lineage, SizeLimit};
use pgrx::pg_sys::{self, BackendType, NodeTag, XactEvent};

use super::branches::{Entry, MOST_BRANCHES};
use super::{in_snapshot, shared};
use crate::pg::base::error::{Code, Error, Result, or_raise};
use crate::pg::base::guard::guard;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::catalog::roles;
use crate::pg::process::transaction;
use crate::pg::wal::recovery;

const FULL: &str = "this branch has outgrown its grant's max_bytes";
const REMEDY: &str = "Drop or truncate tables in it, or call reset_clone or drop_clone from another database.";

static LINEAGE_OF: OnceLock<fn(DatabaseOid) -> Lineage> = OnceLock::new();
static IS_FULL: OnceLock<IsFull> = OnceLock::new();

type IsFull = fn(DatabaseOid, SizeLimit) -> Result<bool>;

/// Whether the session's last write was subject to a limit, as no superuser's is.
static IS_LIMITED: AtomicBool = AtomicBool::new(false);

/// Unset until the session has looked, and `None` outside a branch.
static OWN: OnceLock<Option<&'static Entry>> = OnceLock::new();

/// For a library that is being preloaded.
pub fn install(lineage_of: fn(DatabaseOid) -> Lineage, is_full: IsFull) {
    IS_FULL.get_or_init(|| is_full);
    LINEAGE_OF.get_or_init(|| lineage_of);
    // SAFETY: the library is never unloaded.
    unsafe { pg_sys::RegisterXactCallback(Some(on_transaction), std::ptr::null_mut()) }
}

/// A process's first transaction is the one in which it connects.
unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    if event == XactEvent::XACT_EVENT_PRE_COMMIT && OWN.get().is_none() {
        // SAFETY: this frame has nothing to drop.
        unsafe { guard(enter) }
    }
}

fn enter() {
    let (database, Some(shared)) = (DatabaseOid::current(), shared::get()) else { return };
    // Nothing would remove a standby's entries. Its sessions look again after a promotion.
    if database == DatabaseOid(0) || recovery::in_progress() {
        return;
    }
    // SAFETY: reads variables of the process.
    let (is_autovacuum, is_parallel) =
        unsafe { (pg_sys::MyBackendType == BackendType::B_AUTOVAC_WORKER, pg_sys::ParallelWorkerNumber >= 0) };
    if is_autovacuum && LINEAGE_OF.wait()(database).history.is_some() {
        // Leaving takes another transaction, which must not come here again.
        let _ = OWN.set(None);
        in_snapshot::leave_if_possible();
    }
    let is_user = !is_autovacuum && !is_parallel;
    let lineage = LINEAGE_OF.get().filter(|_| is_user).map(|lineage_of| lineage_of(database));
    let entry = lineage.filter(|lineage| lineage.is_branch || lineage.limits.is_some()).and_then(|lineage| {
        let entry = shared.branches.enter(database, lineage.limits.and_then(|limits| limits.size));
        if entry.is_none() && lineage.limits.is_some_and(|limits| limits.size.is_some() || limits.max_idle.is_some()) {
            Error::new(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, format!("more than {MOST_BRANCHES} branches are in use"))
                .hint("Drop some of them.")
                .raise();
        }
        entry
    });
    let _ = OWN.set(entry);
}

/// A promotion frees the entry for another database.
fn own() -> Option<&'static Entry> {
    (*OWN.get()?).filter(|entry| entry.database() == DatabaseOid::current())
}

/// Raises an error in a branch that is full, unless a superuser writes or the `statement` gives space back. It is null for
/// any but a utility statement.
///
/// # Safety
/// We must be in a transaction, and the caller's frame must have nothing to drop.
#[inline]
pub unsafe fn before_write(statement: *mut pg_sys::Node) {
    if matches!(OWN.get(), Some(None)) {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let frees =
            statement.as_ref().is_some_and(|it| matches!(it.type_, NodeTag::T_DropStmt | NodeTag::T_TruncateStmt));
        guard(|| {
            if OWN.get().is_none() {
                enter();
            }
            let Some((entry, limit)) = own().and_then(|entry| Some((entry, entry.limit()?))) else { return };
            entry.is_watched.store(true, SeqCst);
            entry.has_written.store(true, SeqCst);
            let is_limited = !roles::has_superuser(roles::outermost());
            IS_LIMITED.store(is_limited, SeqCst);
            if is_limited && !frees && is_full(entry, limit) {
                let detail = format!("The grant allows it {} bytes of its own.", limit.max_bytes);
                Error::new(Code::ERRCODE_DISK_FULL, FULL).detail(detail).hint(REMEDY).raise();
            }
        });
    }
}

/// A branch can be full from the start: after a restart, a failover or a restore, or as a copy of one that is.
fn is_full(entry: &Entry, limit: SizeLimit) -> bool {
    if !entry.is_measured.load(SeqCst) {
        let is_full = IS_FULL.get().expect("set before any entry is");
        entry.is_full.store(or_raise(|| is_full(DatabaseOid::current(), limit)), SeqCst);
        entry.is_measured.store(true, SeqCst);
    }
    entry.is_full.load(SeqCst)
}

/// The launcher can stop a running statement only by cancelling it. This has the error say why. An error that is not
/// logged passes no hook, and keeps PostgreSQL's words.
///
/// # Safety
/// PostgreSQL must be about to send the report.
pub unsafe fn explain_cancel(report: &mut pg_sys::ErrorData) {
    let is_full = || own().is_some_and(|entry| entry.is_full.load(SeqCst));
    // SAFETY: the untranslated message is null or a C string. A timeout has the same code, and other words.
    let is_cancel = report.sqlerrcode == Code::ERRCODE_QUERY_CANCELED as c_int
        && !report.message_id.is_null()
        && unsafe { CStr::from_ptr(report.message_id) } == c"canceling statement due to user request";
    if is_cancel && IS_LIMITED.load(SeqCst) && is_full() && transaction::id().is_some() {
        // SAFETY: the report's memory context is the current one, and has room set aside.
        unsafe {
            guard(|| {
                [report.message, report.hint] = [FULL, REMEDY].map(|text| pg_sys::pstrdup(Text::new(text).as_ptr()));
                report.sqlerrcode = Code::ERRCODE_DISK_FULL as c_int;
            });
        }
    }
}
