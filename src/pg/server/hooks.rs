//! The hooks. Unless the library is preloaded, only that for utility statements is installed.
//!
//! Each does its own work inside a guard, and then calls the next hook outside it, so that a statement that is not ours
//! pays for no guard. The frames that its errors jump over have nothing to drop.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::alter::{self, Alteration};
use super::statement::{self, Statement};
use super::{backups, failover, gate, in_branch, shared, stranded};
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::guard::guard;
use crate::pg::base::ids::TablespaceOid;
use crate::pg::base::sys::{self, standard_ExecutorStart, standard_ProcessUtility};
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::Key;
use crate::pg::catalog::objects::FUNCTIONS;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::process::transaction;

pub struct Handlers {
    /// Carries out a statement, or returns false to leave it to PostgreSQL.
    pub intercept: fn(Statement) -> Result<bool>,
    /// Gets the name of the template that PostgreSQL is about to copy.
    pub before_copy: fn(&Name) -> Result<()>,
    /// Gets the name of each database that a statement is about to alter.
    pub before_alter: fn(&Name),
    pub after_alter: fn(Alteration),
    /// Runs after the statement's checks, and before it removes any folder.
    pub before_drop_tablespace: fn(TablespaceOid) -> Result<()>,
    /// Runs before each function of dblink that can open a connection.
    pub before_dblink: fn() -> Result<()>,
    pub before_drop_role: fn(Oid) -> Result<()>,
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();
static mut NEXT_EXECUTOR: pg_sys::ExecutorStart_hook_type = None;
static mut NEXT_UTILITY: pg_sys::ProcessUtility_hook_type = None;
static mut NEXT_ACCESS: pg_sys::object_access_hook_type = None;
static mut NEXT_LOG: pg_sys::emit_log_hook_type = None;
static mut NEXT_AUTHENTICATION: sys::ClientAuthentication_hook_type = None;

pub fn install(handlers: Handlers) {
    HANDLERS.get_or_init(|| handlers);
    // SAFETY: libraries are loaded on one thread, and none of these hooks is ours yet.
    unsafe {
        NEXT_UTILITY = (&raw mut pg_sys::ProcessUtility_hook).replace(Some(on_utility));
        if !shared::is_being_preloaded() {
            return;
        }
        NEXT_EXECUTOR = (&raw mut pg_sys::ExecutorStart_hook).replace(Some(on_query));
        NEXT_ACCESS = (&raw mut pg_sys::object_access_hook).replace(Some(on_access));
        NEXT_LOG = (&raw mut pg_sys::emit_log_hook).replace(Some(on_log));
        NEXT_AUTHENTICATION = (&raw mut sys::ClientAuthentication_hook).replace(Some(on_authentication));
    }
}

fn handlers() -> &'static Handlers {
    HANDLERS.get().expect("set before the hooks are")
}

/// # Safety
/// The caller's frame must have nothing to drop.
unsafe fn about_to_write() {
    // SAFETY: the caller's promise.
    unsafe { super::followers::before_write() };
    if gate::announce() {
        // SAFETY: the caller's promise.
        unsafe { guard(gate::pass) }
    }
}

unsafe extern "C-unwind" fn on_query(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: PostgreSQL passes a query with its plan.
    unsafe {
        if stranded::is_possible() {
            guard(stranded::end_if_so);
        }
        if failover::may_have_to_wait() {
            guard(failover::wait);
        }
        let plan = &*(*query).plannedstmt;
        let locks_rows = || {
            pgrx::PgList::<pg_sys::PlanRowMark>::from_pg(plan.rowMarks)
                .iter_ptr()
                .any(|mark| (*mark).markType <= pg_sys::RowMarkType::ROW_MARK_KEYSHARE)
        };
        let writes = plan.commandType != pg_sys::CmdType::CMD_SELECT
            || plan.hasModifyingCTE
            // Under `EXPLAIN ANALYZE`, `CREATE TABLE AS` does not come by the hook for utility statements.
            || (*query).dest.as_ref().is_some_and(|dest| dest.mydest == pg_sys::CommandDest::DestIntoRel)
            || (!plan.rowMarks.is_null() && guard(locks_rows));
        if writes && flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int == 0 {
            in_branch::before_write(std::ptr::null_mut());
            about_to_write();
        }
        NEXT_EXECUTOR.unwrap_or(standard_ExecutorStart)(query, flags);
    }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn on_utility(
    plan: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    read_only_tree: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    destination: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: PostgreSQL passes the plan of a utility statement.
    unsafe {
        if stranded::is_possible() {
            guard(stranded::end_if_so);
        }
        if failover::may_have_to_wait() {
            guard(failover::wait);
        }
        let node = (*plan).utilityStmt;
        if matches!((*node).type_, NodeTag::T_CreatedbStmt | NodeTag::T_DropdbStmt) {
            super::followers::before_database_statement(node, context);
            let intercept = || {
                let statement = super::settings::intercept().then(|| Statement::parse(node, context)).flatten();
                statement.is_some_and(|statement| or_raise(|| (handlers().intercept)(statement)))
            };
            if guard(intercept) {
                return;
            }
            guard(|| statement::template(node).iter().for_each(|name| or_raise(|| (handlers().before_copy)(name))));
        } else if may_write(node) {
            in_branch::before_write(node);
            about_to_write();
        }
        let next = NEXT_UTILITY.unwrap_or(standard_ProcessUtility);
        let may_alter = alter::is_possible((*node).type_);
        if may_alter {
            guard(|| alter::targets(node).iter().for_each(prepare_to_alter));
        }
        next(plan, text, read_only_tree, context, parameters, environment, destination, completion);
        if may_alter {
            guard(|| Alteration::of(node).inspect(|_| transaction::see_own_changes()).map(handlers().after_alter));
        }
    }
}

/// A statement that found the name during a restore would alter the database that the restore replaces.
fn prepare_to_alter(name: &Name) {
    let lock = Lock::login(name, Mode::AccessShare);
    lock.acquire();
    lock.release();
    // SAFETY: no precondition.
    unsafe { pg_sys::InvalidateCatalogSnapshot() };
    (handlers().before_alter)(name);
}

/// Statements that only run others, such as `CALL`, are not writes: those others come by the hooks themselves.
///
/// # Safety
/// `node` must be a utility statement.
unsafe fn may_write(node: *mut pg_sys::Node) -> bool {
    use NodeTag::*;
    // SAFETY: each cast follows the node's tag.
    unsafe {
        match (*node).type_ {
            T_TransactionStmt | T_VariableSetStmt | T_VariableShowStmt | T_ConstraintsSetStmt | T_DiscardStmt => false,
            T_DeclareCursorStmt | T_FetchStmt | T_ClosePortalStmt | T_PrepareStmt | T_ExecuteStmt
            | T_DeallocateStmt => false,
            T_ExplainStmt | T_DoStmt | T_CallStmt | T_ListenStmt | T_UnlistenStmt | T_LoadStmt | T_CheckPointStmt => {
                false
            }
            T_CopyStmt => (*node.cast::<pg_sys::CopyStmt>()).is_from,
            T_LockStmt => (*node.cast::<pg_sys::LockStmt>()).mode == pg_sys::AccessExclusiveLock as c_int,
            _ => true,
        }
    }
}

/// Built-in functions that write, or take a transaction ID, from within a `SELECT`.
const WRITING_FUNCTIONS: [u32; 16] = {
    use pg_sys::*;
    [
        F_NEXTVAL,
        F_SETVAL_REGCLASS_INT8,
        F_SETVAL_REGCLASS_INT8_BOOL,
        F_TXID_CURRENT,
        F_PG_CURRENT_XACT_ID,
        F_LO_CREAT,
        F_LO_CREATE,
        F_LO_FROM_BYTEA,
        F_LO_IMPORT_TEXT,
        F_LO_IMPORT_TEXT_OID.to_u32(),
        F_LO_PUT,
        F_LOWRITE,
        F_LO_TRUNCATE,
        F_LO_TRUNCATE64,
        F_LO_UNLINK,
        F_PG_NOTIFY,
    ]
};

thread_local! {
    /// Users' functions that have run, and are none of those by which dblink connects.
    static LOCAL_FUNCTIONS: RefCell<BTreeSet<u32>> = const { RefCell::new(BTreeSet::new()) };
}

fn check_for_dblink(function: Oid) {
    let connects = FUNCTIONS.map(&[Key::Oid(c"oid", function)], |row| {
        matches!(row.get::<Text>(c"prosrc").as_bytes(), b"dblink_connect" | b"dblink_exec" | b"dblink_record")
    });
    if connects.contains(&true) {
        or_raise(handlers().before_dblink);
    } else {
        LOCAL_FUNCTIONS.with_borrow_mut(|known| known.insert(function.to_u32()));
    }
}

unsafe extern "C-unwind" fn on_access(
    access: pg_sys::ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    part: c_int,
    more: *mut c_void,
) {
    // SAFETY: this frame has nothing to drop, and the next hook gets what we got.
    unsafe {
        if access == pg_sys::ObjectAccessType::OAT_FUNCTION_EXECUTE {
            if WRITING_FUNCTIONS.contains(&object.to_u32()) {
                in_branch::before_write(std::ptr::null_mut());
                about_to_write();
            } else if object.to_u32() == pg_sys::F_PG_BACKUP_START {
                backups::note_start();
            } else if object.to_u32() == pg_sys::F_PG_LS_DIR_TEXT_BOOL_BOOL {
                guard(backups::note_if_rewind);
            } else if object.to_u32() >= pg_sys::FirstNormalObjectId
                && !LOCAL_FUNCTIONS.with_borrow(|known| known.contains(&object.to_u32()))
            {
                guard(|| check_for_dblink(object));
            }
        } else if access == pg_sys::ObjectAccessType::OAT_DROP && catalog == pg_sys::TableSpaceRelationId {
            guard(|| or_raise(|| (handlers().before_drop_tablespace)(TablespaceOid(object.to_u32()))));
        } else if access == pg_sys::ObjectAccessType::OAT_DROP && catalog == pg_sys::AuthIdRelationId {
            guard(|| or_raise(|| (handlers().before_drop_role)(object)));
        } else if catalog == pg_sys::DatabaseRelationId
            && matches!(access, pg_sys::ObjectAccessType::OAT_POST_CREATE | pg_sys::ObjectAccessType::OAT_POST_ALTER)
        {
            guard(|| shared::get().map(|shared| shared.connections.note_new_files(object.into())));
        }
        if let Some(next) = NEXT_ACCESS {
            next(access, catalog, object, part, more);
        }
    }
}

/// A process that is told of a lost write takes a while to bring the server down, and no clone may commit meanwhile.
unsafe extern "C-unwind" fn on_log(report: *mut pg_sys::ErrorData) {
    // SAFETY: PostgreSQL passes the report that it is about to log.
    unsafe {
        if (*report).elevel == pg_sys::PANIC as c_int {
            shared::get().map(|shared| shared.suspected_losses.fetch_add(1, SeqCst));
        }
        in_branch::explain_cancel(&mut *report);
        super::followers::hide_in_report(&mut *report);
        if let Some(next) = NEXT_LOG {
            next(report);
        }
    }
}

/// Holds a client while its database is being restored. This runs inside the transaction that goes on to look the name
/// up, so the lock also holds a restore until the client is in.
unsafe extern "C-unwind" fn on_authentication(port: *mut sys::Port, status: c_int) {
    // SAFETY: PostgreSQL passes the client's port, whose database name is a C string.
    unsafe {
        if let Some(next) = NEXT_AUTHENTICATION {
            next(port, status);
        }
        if status == pg_sys::STATUS_OK as c_int {
            guard(|| {
                failover::wait_at_login((*port).database_name);
                if let Some(name) = Name::new(Text::from_ptr((*port).database_name)) {
                    Lock::login(&name, Mode::AccessShare).acquire();
                    pg_sys::InvalidateCatalogSnapshot();
                    stranded::note_login(name);
                }
            });
        }
    }
}
