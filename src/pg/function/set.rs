//! Functions that make all of their rows in one call. PostgreSQL keeps those on disk once they outgrow `work_mem`.

use std::marker::PhantomData;

use pgrx::callconv::{Arg, ArgAbi, BoxRet, FcInfo};
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{IntoHeapTuple, PgTupleDesc};

use super::declaration::{Argument, Columns, Declaration, Output};
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::memory::Scratch;

/// As an argument of a SQL function that returns a set, this stands for the call itself.
pub struct SetCall<'call>(pg_sys::FunctionCallInfo, PhantomData<&'call ()>);

impl SetCall<'_> {
    /// Raises an error unless the SQL declaration gives these columns.
    pub fn rows<Row: Columns + IntoHeapTuple>(self) -> Rows<Row> {
        // SAFETY: the call is in progress.
        unsafe { Declaration::of(self.0) }.require_row::<Row>();
        Rows(self.store(), PhantomData)
    }

    /// The type that the function returns in this call.
    pub fn result_type(&self) -> Oid {
        // SAFETY: the call is in progress. Without an expression the result is 0.
        unsafe { pg_sys::get_fn_expr_rettype((*self.0).flinfo) }
    }

    /// Raises an error unless the function returns rows, and its caller can take a set.
    pub fn store(self) -> Store {
        // SAFETY: the call is in progress, and PostgreSQL checks `resultinfo` before it is used here.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, 0);
            let result = &*(*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            Store { tuples: result.setResult, layout: result.setDesc, scratch: Scratch::new() }
        }
    }
}

pub struct Store {
    tuples: *mut pg_sys::Tuplestorestate,
    layout: pg_sys::TupleDesc,
    scratch: Scratch,
}

impl Store {
    pub fn layout(&self) -> PgTupleDesc<'_> {
        // SAFETY: the layout lasts as long as the query, and is not ours to free.
        unsafe { PgTupleDesc::from_pg_unchecked(self.layout) }
    }

    /// # Safety
    /// `make` must give a tuple of this layout, and nothing that it allocates may be used afterwards.
    pub unsafe fn push(&self, copies: u64, make: impl FnOnce(pg_sys::TupleDesc) -> pg_sys::HeapTuple) {
        // SAFETY: the caller's promise. The store copies the tuple.
        unsafe {
            self.scratch.run(|| {
                let tuple = make(self.layout);
                for _ in 0..copies {
                    check_for_interrupts();
                    pg_sys::tuplestore_puttuple(self.tuples, tuple);
                }
            });
        }
    }
}

pub struct Rows<Row>(Store, PhantomData<Row>);

impl<Row: IntoHeapTuple> Rows<Row> {
    pub fn push(&self, row: Row, copies: u64) {
        // SAFETY: the layout has been checked against the row's types.
        unsafe { self.0.push(copies, |layout| row.into_heap_tuple(layout)) }
    }

    pub fn finish(self) -> Set {
        Set(())
    }
}

/// What such a function returns.
pub struct Set(pub ());

impl Output for Set {
    /// Its columns are known, and checked, when it is begun.
    fn check(_: &Declaration) {}
}

// SAFETY: PostgreSQL takes the rows from the store, and ignores the datum.
unsafe impl BoxRet for Set {
    unsafe fn box_into<'call>(self, call: &mut FcInfo<'call>) -> pgrx::datum::Datum<'call> {
        // SAFETY: as above.
        unsafe { call.return_raw_datum(Datum::null()) }
    }
}

impl Argument for SetCall<'_> {
    fn sql_type() -> Option<Oid> {
        None
    }
}

// SAFETY: it takes no SQL argument.
unsafe impl<'call> ArgAbi<'call> for SetCall<'call> {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        // SAFETY: as above.
        Self(unsafe { pg_sys::FunctionCallInfo::unbox_arg_unchecked(argument) }, PhantomData)
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

/// An argument of the type `anyelement` whose value does not matter.
pub struct AnyValue;

impl Argument for AnyValue {
    fn sql_type() -> Option<Oid> {
        Some(pg_sys::ANYELEMENTOID)
    }
}

// SAFETY: it reads nothing.
unsafe impl<'call> ArgAbi<'call> for AnyValue {
    unsafe fn unbox_arg_unchecked(_: Arg<'_, 'call>) -> Self {
        Self
    }
}
