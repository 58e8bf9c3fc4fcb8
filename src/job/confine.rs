//! Keeps a job's SQL from acting outside its database.
//!
//! Hooks see every statement and function, also within `DO`, a function or a trigger. This stops accidents. It is no
//! sandbox for a superuser, who has other ways out.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int, c_void};

use pgrx::PgList;
use pgrx::pg_sys::{self, Node, NodeTag, ObjectType, Oid};

use crate::pg::base::error::{Code, Error};
use crate::pg::base::guard::guard;
use crate::pg::base::sys::standard_ExecutorStart;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::objects::FUNCTIONS;
use crate::pg::catalog::{Key, roles};

/// A built-in function acts on the server if its name contains one of these.
const OUTWARD_FUNCTIONS: [&str; 12] = [
    "lo_export",
    "pg_backup_",
    "pg_cancel_backend",
    "pg_create_restore_point",
    "pg_promote",
    "pg_reload_conf",
    "pg_replication_origin_",
    "pg_rotate_logfile",
    "pg_stat_reset_s",
    "pg_switch_wal",
    "pg_terminate_backend",
    "_replication_slot",
];

/// The volatile functions of libraries whose names end in these reach other databases. A wrapper's can use its user mappings.
const OUTWARD_LIBRARIES: [&str; 4] = ["_fdw", "dblink", "pg_clone", "pg_stat_statements"];

static mut NEXT_UTILITY: pg_sys::ProcessUtility_hook_type = None;
static mut NEXT_EXECUTOR: pg_sys::ExecutorStart_hook_type = None;
static mut NEXT_ACCESS: pg_sys::object_access_hook_type = None;

thread_local! {
    static ALLOWED_FUNCTIONS: RefCell<HashSet<Oid>> = RefCell::default();
}

/// Lasts as long as the process. Call it at most once.
pub fn to_this_database() {
    // SAFETY: none of these hooks is this module's yet.
    unsafe {
        NEXT_UTILITY = (&raw mut pg_sys::ProcessUtility_hook).replace(Some(on_utility));
        NEXT_EXECUTOR = (&raw mut pg_sys::ExecutorStart_hook).replace(Some(on_query));
        NEXT_ACCESS = (&raw mut pg_sys::object_access_hook).replace(Some(on_access));
    }
}

fn refuse(what: impl std::fmt::Display) -> ! {
    Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("{what} is refused, since it would act outside the clone"))
        .hint("Take it out of the script, and run it on its own.")
        .raise()
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn on_utility(
    plan: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    values: pg_sys::ParamListInfo,
    tables: *mut pg_sys::QueryEnvironment,
    rows: *mut pg_sys::DestReceiver,
    outcome: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: PostgreSQL passes the plan of a utility statement, and this frame has nothing to drop. pg_clone's own hook
    // was installed when the library was loaded.
    unsafe {
        let node = (*plan).utilityStmt;
        if acts_outside(node) {
            guard::<_, ()>(|| refuse(Text::from_ptr(pg_sys::GetCommandTagName(pg_sys::CreateCommandTag(node)))));
        }
        NEXT_UTILITY.unwrap_unchecked()(plan, text, is_read_only, context, values, tables, rows, outcome);
    }
}

/// # Safety
/// `node` must be a utility statement.
unsafe fn acts_outside(node: *mut Node) -> bool {
    use NodeTag::*;
    use ObjectType::*;
    let is_shared = |kind| {
        matches!(kind, OBJECT_DATABASE | OBJECT_ROLE | OBJECT_TABLESPACE | OBJECT_SUBSCRIPTION | OBJECT_PARAMETER_ACL)
    };
    // SAFETY: each cast follows the node's tag.
    unsafe {
        match (*node).type_ {
            T_CreateRoleStmt | T_AlterRoleStmt | T_AlterRoleSetStmt | T_DropRoleStmt | T_GrantRoleStmt => true,
            T_CreatedbStmt
            | T_AlterDatabaseStmt
            | T_AlterDatabaseSetStmt
            | T_AlterDatabaseRefreshCollStmt
            | T_DropdbStmt => true,
            T_CreateTableSpaceStmt | T_AlterTableSpaceOptionsStmt | T_DropTableSpaceStmt => true,
            T_CreateSubscriptionStmt | T_AlterSubscriptionStmt | T_DropSubscriptionStmt => true,
            T_ReassignOwnedStmt | T_DropOwnedStmt | T_AlterSystemStmt => true,
            T_RenameStmt => is_shared((*node.cast::<pg_sys::RenameStmt>()).renameType),
            T_AlterOwnerStmt => is_shared((*node.cast::<pg_sys::AlterOwnerStmt>()).objectType),
            T_CommentStmt => is_shared((*node.cast::<pg_sys::CommentStmt>()).objtype),
            T_SecLabelStmt => is_shared((*node.cast::<pg_sys::SecLabelStmt>()).objtype),
            T_GrantStmt => is_shared((*node.cast::<pg_sys::GrantStmt>()).objtype),
            // These would lock and rewrite the shared catalogs too. For any other role PostgreSQL skips those.
            T_VacuumStmt => {
                let vacuum = &*node.cast::<pg_sys::VacuumStmt>();
                let is_full = || {
                    let options = PgList::<pg_sys::DefElem>::from_pg(vacuum.options);
                    options.iter_ptr().any(|option| CStr::from_ptr((*option).defname) == c"full")
                };
                vacuum.rels.is_null() && guard(|| is_full() && roles::is_superuser())
            }
            T_ReindexStmt => {
                (*node.cast::<pg_sys::ReindexStmt>()).kind == pg_sys::ReindexObjectType::REINDEX_OBJECT_SYSTEM
                    && guard(roles::is_superuser)
            }
            T_CopyStmt => {
                let copy = &*node.cast::<pg_sys::CopyStmt>();
                copy.is_program || !copy.is_from
            }
            _ => false,
        }
    }
}

unsafe extern "C-unwind" fn on_query(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: PostgreSQL passes a query with its plan, and this frame has nothing to drop.
    unsafe {
        let plan = &*(*query).plannedstmt;
        if !plan.resultRelations.is_null() {
            guard(|| {
                let entries = PgList::<pg_sys::RangeTblEntry>::from_pg(plan.rtable);
                let targets = PgList::<c_int>::from_pg(plan.resultRelations);
                let mut tables = targets.iter_int().filter_map(|number| entries.get_ptr(number as usize - 1));
                if tables.any(|entry| pg_sys::IsSharedRelation((*entry).relid)) {
                    refuse("writing to a shared catalog");
                }
            });
        }
        NEXT_EXECUTOR.unwrap_or(standard_ExecutorStart)(query, flags);
    }
}

unsafe extern "C-unwind" fn on_access(
    kind: pg_sys::ObjectAccessType::Type,
    class: Oid,
    oid: Oid,
    part: c_int,
    more: *mut c_void,
) {
    // SAFETY: this frame has nothing to drop, and the next hook gets what we got.
    unsafe {
        if kind == pg_sys::ObjectAccessType::OAT_FUNCTION_EXECUTE
            && !ALLOWED_FUNCTIONS.with_borrow(|allowed| allowed.contains(&oid))
        {
            guard(|| check_function(oid));
        }
        if let Some(next) = NEXT_ACCESS {
            next(kind, class, oid, part, more);
        }
    }
}

fn check_function(oid: Oid) {
    let found = FUNCTIONS.map(&[Key::Oid(c"oid", oid)], |row| {
        let is_volatile = row.get::<i8>(c"provolatile") as u8 == pg_sys::PROVOLATILE_VOLATILE;
        is_volatile.then(|| (row.get::<Name>(c"proname").to_string(), row.nullable::<Text>(c"probin")))
    });
    for (name, library) in found.into_iter().flatten() {
        let is_outward = match library {
            Some(path) => OUTWARD_LIBRARIES.iter().any(|library| path.to_string().ends_with(library)),
            None if oid.to_u32() >= pg_sys::FirstNormalObjectId => false,
            None => !name.starts_with("pg_get_") && OUTWARD_FUNCTIONS.iter().any(|part| name.contains(part)),
        };
        if is_outward {
            refuse(format_args!("{name}()"));
        }
    }
    ALLOWED_FUNCTIONS.with_borrow_mut(|allowed| allowed.insert(oid));
}
