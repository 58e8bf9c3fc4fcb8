//! Policies and virtual columns. They are evaluated without the planner, and only if they can run no users' code.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use pgrx::PgList;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, FormData_pg_attribute, Node, NodeTag, Oid};

use super::{Open, Refusal};
use crate::pg::base::text::Text;
use crate::pg::base::version;

/// Built-in functions that are not immutable, but run nothing that users can write, and change nothing.
const HARMLESS: [&CStr; 5] =
    [c"current_setting", c"now", c"pg_has_role", c"timestamptz_mi_interval", c"timestamptz_pl_interval"];

/// On the columns of one table, in the current memory context.
pub struct Expression(*mut Node);

impl Expression {
    /// The condition that `SELECT` has for the current role, or would have if that owned the table.
    pub fn of_policies(table: &Open, as_owner: bool) -> Result<Option<Self>, Refusal> {
        let oid = table.class().oid;
        if as_owner && !table.class().relforcerowsecurity {
            return Ok(None);
        }
        // SAFETY: the table is locked. The text is one SELECT on one table, which is rewritten to one query.
        unsafe {
            if pg_sys::check_enable_rls(oid, Oid::INVALID, false) != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32 {
                return Ok(None);
            }
            let text = Text::new([b"SELECT FROM ONLY ", table.name().as_bytes()].concat());
            let parsed = first(pg_sys::pg_parse_query(text.as_ptr()));
            let queries = pg_sys::pg_analyze_and_rewrite_fixedparams(parsed, text.as_ptr(), null_mut(), 0, null_mut());
            let entry = &*first::<pg_sys::RangeTblEntry>((*first::<pg_sys::Query>(queries)).rtable);
            assert!(entry.relid == oid, "the table's schema has been renamed meanwhile");
            Self::checked(pg_sys::make_ands_explicit(entry.securityQuals).cast(), table).map(Some)
        }
    }

    /// `None` for a column that is stored.
    pub fn of_virtual_column(table: &Open, column: &FormData_pg_attribute) -> Result<Option<Self>, Refusal> {
        if column.attgenerated as u8 != b'v' {
            return Ok(None);
        }
        // SAFETY: the column is the table's.
        unsafe {
            let value = pg_sys::makeVar(1, column.attnum, column.atttypid, column.atttypmod, column.attcollation, 0);
            Self::checked(value.cast(), table).map(Some)
        }
    }

    /// The value of a column's default, if that is a constant. It lies in the current memory context.
    pub fn constant_default(table: &Open, column: &FormData_pg_attribute) -> Option<Datum> {
        // SAFETY: the column is the table's, and each cast follows the node's tag. A domain's values are its base type's.
        unsafe {
            let mut default = pg_sys::build_column_default(table.raw(), column.attnum.into());
            while default.as_ref()?.type_ == NodeTag::T_CoerceToDomain {
                default = (*default.cast::<pg_sys::CoerceToDomain>()).arg.cast();
            }
            ((*pg_sys::strip_implicit_coercions(default)).type_ == NodeTag::T_Const).then_some(())?;
            let Self(default) = Self::checked(default, table).ok()?;
            let value = pg_sys::evaluate_expr(default.cast(), pg_sys::exprType(default), -1, Oid::INVALID);
            let pg_sys::Const { constvalue, constisnull, .. } = *value.cast();
            (!constisnull).then_some(constvalue)
        }
    }

    /// # Safety
    /// The expression's columns must be the table's, as relation 1.
    unsafe fn checked(expression: *mut Node, table: &Open) -> Result<Self, Refusal> {
        // SAFETY: the caller's promise. The walk begins with the members of a list.
        unsafe {
            let (expression, mut list) = (version::expand_virtual_columns(expression, table.raw()), PgList::new());
            list.push(expression);
            let is_refused =
                pg_sys::expression_tree_walker(list.into_pg().cast(), Some(may_run_users_code), null_mut());
            if is_refused { Err(Refusal::UsersCode) } else { Ok(Self(expression)) }
        }
    }

    pub fn text(&self, table: &Open) -> Text {
        // SAFETY: the expression is on this table.
        unsafe {
            let context = pg_sys::deparse_context_for(c"t".as_ptr(), table.class().oid);
            Text::from_ptr(pg_sys::deparse_expression(self.0, context, false, true))
        }
    }

    /// # Safety
    /// The state must outlive the result.
    pub unsafe fn prepare(self, state: *mut pg_sys::EState) -> Prepared {
        // SAFETY: the caller's promise.
        Prepared(unsafe { pg_sys::ExecPrepareExpr(self.0.cast(), state) })
    }
}

pub struct Prepared(*mut pg_sys::ExprState);

impl Prepared {
    /// # Safety
    /// The context's scan tuple must be a row of the expression's table.
    pub unsafe fn evaluate(&self, context: *mut pg_sys::ExprContext) -> Option<Datum> {
        let (state, mut is_null) = (self.0, false);
        // SAFETY: the caller's promise. The closure is the C call alone.
        let value = unsafe {
            let (function, is_null) = ((*state).evalfunc.expect("it is prepared"), &raw mut is_null);
            pg_sys::ffi::pg_guard_ffi_boundary(move || function(state, context, is_null))
        };
        (!is_null).then_some(value)
    }
}

/// # Safety
/// The list must hold pointers to `T`.
unsafe fn first<T>(list: *mut pg_sys::List) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { PgList::from_pg(list) }.head().expect("the list is not empty")
}

/// A kind of node that is not named here is refused: subqueries, and casts to domains, among others.
#[pg_guard]
unsafe extern "C-unwind" fn may_run_users_code(node: *mut Node, context: *mut c_void) -> bool {
    use NodeTag::*;
    // SAFETY: the cast follows the node's tag.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None | Some(T_Const | T_CaseTestExpr) => false,
            // A job logs in as the caller's current role, so its `SESSION_USER` can be another.
            Some(T_SQLValueFunction) => {
                (*node.cast::<pg_sys::SQLValueFunction>()).op == pg_sys::SQLValueFunctionOp::SVFOP_SESSION_USER
            }
            Some(T_Var) => (*node.cast::<pg_sys::Var>()).varattno <= 0,
            Some(
                T_List | T_FuncExpr | T_OpExpr | T_DistinctExpr | T_NullIfExpr | T_ScalarArrayOpExpr | T_BoolExpr
                | T_RelabelType | T_CoerceViaIO | T_ArrayCoerceExpr | T_CollateExpr | T_CaseExpr | T_ArrayExpr
                | T_CoalesceExpr | T_MinMaxExpr | T_NullTest | T_BooleanTest | T_FieldSelect | T_SubscriptingRef,
            ) => {
                pg_sys::check_functions_in_node(node, Some(is_users_code), context)
                    || pg_sys::expression_tree_walker(node, Some(may_run_users_code), context)
            }
            Some(_) => true,
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn is_users_code(function: Oid, _context: *mut c_void) -> bool {
    // `satisfies_hash_partition` is immutable, but loads a partition key, and so evaluates parts of it.
    if function.to_u32() >= pg_sys::FirstGenbkiObjectId || function.to_u32() == pg_sys::F_SATISFIES_HASH_PARTITION {
        return true;
    }
    // SAFETY: a built-in function exists.
    unsafe {
        pg_sys::func_volatile(function) as u8 != pg_sys::PROVOLATILE_IMMUTABLE
            && !HARMLESS.contains(&CStr::from_ptr(pg_sys::get_func_name(function)))
    }
}
