//! Expressions over one row of a table: a rule's, and the table's own defaults, generated columns and constraints.

use std::ffi::CStr;
use std::ptr::null_mut;

use masking::schema::Column;
use pgrx::PgList;
use pgrx::pg_sys::{self, Datum, Node, NodeTag};

use crate::diff::table::Open;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::text::Text;
use crate::pg::base::{sys, version};

#[derive(Clone, Copy)]
pub struct Expression(*mut pg_sys::ExprState);

/// Prepares and evaluates a table's expressions. They last as long as it does.
pub struct Evaluator<'a> {
    table: &'a Open,
    state: *mut pg_sys::EState,
    context: *mut pg_sys::ExprContext,
}

impl<'a> Evaluator<'a> {
    pub fn new(table: &'a Open) -> Self {
        // SAFETY: both lie in the transaction's memory.
        unsafe {
            let state = pg_sys::CreateExecutorState();
            Self { table, state, context: pg_sys::MakePerTupleExprContext(state) }
        }
    }

    /// # Safety
    /// The expression must be over the table's columns, as relation 1.
    unsafe fn prepare(&self, node: *mut Node) -> Expression {
        // SAFETY: the caller's promise.
        unsafe {
            Expression(pg_sys::ExecPrepareExpr(
                version::expand_virtual_columns(node, self.table.raw()).cast(),
                self.state,
            ))
        }
    }

    /// The column's default, or how it is generated.
    pub fn default_of(&self, column: &Column) -> Option<Expression> {
        // SAFETY: the table has the column.
        unsafe {
            let node = pg_sys::build_column_default(self.table.raw(), column.number.into());
            (!node.is_null()).then(|| self.prepare(node))
        }
    }

    /// Takes what `ALTER COLUMN … TYPE … USING` does, and casts it to the column's type as an assignment would.
    pub fn of_sql(&self, sql: &Text, column: &Column) -> Expression {
        let query = Text::new([b"SELECT (", sql.as_bytes(), b"\n)"].concat());
        // SAFETY: each cast follows the node's tag, and the steps are those of ALTER TABLE.
        unsafe {
            let statements = PgList::<pg_sys::RawStmt>::from_pg(pg_sys::pg_parse_query(query.as_ptr()));
            let only = statements.head().filter(|_| statements.len() == 1).map(|raw| (*raw).stmt);
            let select = only
                .filter(|&node| (*node).type_ == NodeTag::T_SelectStmt)
                .map(|node| &*node.cast::<pg_sys::SelectStmt>());
            let bare = select.filter(|select| select.fromClause.is_null() && select.whereClause.is_null());
            let targets = bare.map(|select| PgList::<pg_sys::ResTarget>::from_pg(select.targetList));
            let Some(target) = targets.filter(|targets| targets.len() == 1).and_then(|targets| targets.head()) else {
                Error::new(Code::ERRCODE_SYNTAX_ERROR, "an sql rule must be one expression")
                    .hint("Check its parentheses.")
                    .raise()
            };
            let (parser, lock) = (pg_sys::make_parsestate(null_mut()), pg_sys::AccessShareLock as i32);
            let entry = pg_sys::addRangeTableEntryForRelation(parser, self.table.raw(), lock, null_mut(), false, true);
            pg_sys::addNSItemToQuery(parser, entry, false, true, true);
            let node =
                pg_sys::transformExpr(parser, (*target).val, pg_sys::ParseExprKind::EXPR_KIND_ALTER_COL_TRANSFORM);
            let (own, wanted) = (pg_sys::exprType(node), column.type_oid.into());
            let (how, form) =
                (pg_sys::CoercionContext::COERCION_ASSIGNMENT, pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
            let cast = pg_sys::coerce_to_target_type(parser, node, own, wanted, column.type_modifier, how, form, -1);
            if cast.is_null() {
                let [own, wanted] = [own, wanted].map(|oid| Text::from_ptr(pg_sys::format_type_be(oid)));
                Error::new(
                    Code::ERRCODE_DATATYPE_MISMATCH,
                    format!("the sql rule gives {own}, and the column has type {wanted}"),
                )
                .hint("Add a cast.")
                .raise();
            }
            pg_sys::assign_expr_collations(parser, cast);
            self.prepare(cast)
        }
    }

    /// The table's valid check constraints, with their names.
    pub fn checks(&self) -> Vec<(Text, Expression)> {
        // SAFETY: the table is open, and has this many checks.
        unsafe {
            let Some(all) = (*self.table.layout()).constr.as_ref() else { return Vec::new() };
            let valid = (0..all.num_check.into()).map(|at| &*all.check.add(at)).filter(|check| check.ccvalid);
            let texts = Vec::from_iter(
                valid.map(|check| (Text::from_ptr(check.ccname), CStr::from_ptr(check.ccbin).to_owned())),
            );
            texts
                .into_iter()
                .map(|(name, tree)| (name, self.prepare(pg_sys::stringToNode(tree.as_ptr()).cast())))
                .collect()
        }
    }

    /// What the rows of a partition have to satisfy.
    pub fn partition_constraint(&self) -> Option<Expression> {
        // SAFETY: the table is open, and the list is a copy.
        unsafe {
            let conditions = sys::RelationGetPartitionQual(self.table.raw());
            (!conditions.is_null()).then(|| self.prepare(pg_sys::make_ands_explicit(conditions).cast()))
        }
    }

    /// # Safety
    /// The slot must hold a row of the table. The value lasts as long as the current memory context.
    pub unsafe fn evaluate(&self, Expression(state): Expression, row: *mut pg_sys::TupleTableSlot) -> Option<Datum> {
        let (context, mut is_null) = (self.context, false);
        // SAFETY: the caller's promise. The closure is a C call alone.
        let value = unsafe {
            (*context).ecxt_scantuple = row;
            let (function, is_null) = ((*state).evalfunc.expect("it has been prepared"), &raw mut is_null);
            pg_sys::ffi::pg_guard_ffi_boundary(move || function(state, context, is_null))
        };
        (!is_null).then_some(value)
    }

    /// # Safety
    /// The slot must hold a row of the table.
    pub unsafe fn violates(&self, constraint: Expression, row: *mut pg_sys::TupleTableSlot) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.evaluate(constraint, row) }.is_some_and(|holds| holds.value() as u8 == 0)
    }

    /// Frees what the expressions have allocated for a row in their own context.
    pub fn end_row(&self) {
        // SAFETY: the context is the evaluator's.
        unsafe {
            let memory = (*self.context).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
        }
    }
}

impl Drop for Evaluator<'_> {
    fn drop(&mut self) {
        // After an error the abort frees it.
        if !std::thread::panicking() {
            // SAFETY: it is not used again.
            unsafe { pg_sys::FreeExecutorState(self.state) }
        }
    }
}
