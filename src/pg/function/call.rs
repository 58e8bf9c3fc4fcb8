//! Functions that return one row, and keep some state from one row of a query to the next.

use std::marker::PhantomData;

use pgrx::callconv::{Arg, ArgAbi, BoxRet, FcInfo};
use pgrx::pg_sys::{self, Datum};
use pgrx::{IntoHeapTuple, pg_func_extra};

use super::declaration::{Argument, Columns, Declaration, Output};

/// As an argument of a SQL function that does not return a set, this stands for the call itself.
pub struct Call<'call, State = ()>(pg_sys::FunctionCallInfo, PhantomData<&'call State>);

impl<State> Call<'_, State> {
    /// Made on the first call from one place in a query, and dropped when the query ends, or in PL/pgSQL
    /// the transaction.
    pub fn state(&self, make: impl FnOnce() -> State) -> &State {
        // SAFETY: only this function stores anything in its `fn_extra`, always a `State`, which outlives the call.
        unsafe { &*pg_func_extra(self.0, make).as_ptr() }
    }

    /// Whether the argument is NULL, and neither a default, a constant nor a parameter, so that a query has found nothing.
    pub fn has_found_null(&self, argument: usize) -> bool {
        // SAFETY: the call is in progress, and has that many arguments.
        unsafe {
            pgrx::pg_arg_is_null(self.0, argument) && !pg_sys::get_fn_expr_arg_stable((*self.0).flinfo, argument as i32)
        }
    }

    /// The function's result. Raises an error unless the values match the columns that its SQL declaration gives.
    pub fn row<Row: Columns + IntoHeapTuple>(&self, values: Row) -> ResultRow {
        // SAFETY: the call is in progress, and the layout has a column of the right type for each value.
        unsafe {
            let layout = Declaration::of(self.0).require_row::<Row>();
            ResultRow(pgrx::heap_tuple_get_datum(values.into_heap_tuple(pg_sys::BlessTupleDesc(layout))))
        }
    }
}

impl<State> Argument for Call<'_, State> {
    fn sql_type() -> Option<pg_sys::Oid> {
        None
    }
}

// SAFETY: like pgrx's own `FunctionCallInfo` argument, it takes no SQL argument.
unsafe impl<'call, State> ArgAbi<'call> for Call<'call, State> {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        // SAFETY: as above.
        Self(unsafe { pg_sys::FunctionCallInfo::unbox_arg_unchecked(argument) }, PhantomData)
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

/// See [`Call::row`].
pub struct ResultRow(Datum);

impl Output for ResultRow {
    /// Its columns are known, and checked, when it is made.
    fn check(_: &Declaration) {}
}

// SAFETY: the datum is a row of the function's own result type, in the caller's memory context.
unsafe impl BoxRet for ResultRow {
    unsafe fn box_into<'call>(self, call: &mut FcInfo<'call>) -> pgrx::datum::Datum<'call> {
        // SAFETY: as above.
        unsafe { call.return_raw_datum(self.0) }
    }
}
