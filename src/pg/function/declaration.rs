//! Compares a function's SQL declaration with its Rust types.
//!
//! The declarations are written by hand, and a database keeps its own until the extension is updated there. Trusting one
//! that differs would read out of bounds, or take a number for a pointer.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::IntoDatum;
use pgrx::callconv::{Arg, ArgAbi};
use pgrx::datum::{Interval, TimestampWithTimeZone};
use pgrx::iter::{SetOfIterator, TableIterator};
use pgrx::pg_sys::{self, Oid};

use crate::pg::base::error::Error;
use crate::pg::base::text::Text;

/// The argument that `#[checked]` adds. pgrx reads it before the others, which raises an error unless they and the
/// result have the declared types.
pub struct Declared<A, R>(PhantomData<(A, R)>);

// SAFETY: like pgrx's own `FunctionCallInfo` argument, it takes no SQL argument.
unsafe impl<'call, A: Arguments, R: Output> ArgAbi<'call> for Declared<A, R> {
    unsafe fn unbox_arg_unchecked(argument: Arg<'_, 'call>) -> Self {
        // SAFETY: as above.
        let declaration = Declaration(unsafe { argument.unbox_unchecked() });
        declaration.require_arguments(&A::types().collect::<Vec<_>>());
        R::check(&declaration);
        Self(PhantomData)
    }

    fn is_virtual_arg() -> bool {
        true
    }
}

/// That of the function which is being called. Its checks raise an error if they fail.
pub struct Declaration(pg_sys::FunctionCallInfo);

impl Declaration {
    /// # Safety
    /// The call must be in progress for as long as the result is used.
    pub unsafe fn of(call: pg_sys::FunctionCallInfo) -> Self {
        Self(call)
    }

    fn function(&self) -> Oid {
        // SAFETY: the call is in progress.
        unsafe { (*(*self.0).flinfo).fn_oid }
    }

    fn require_arguments(&self, types: &[Oid]) {
        let (mut declared, mut count) = (null_mut(), 0);
        // SAFETY: PostgreSQL allocates an array of `count` types, which lasts as long as the call's memory.
        let declared = unsafe {
            pg_sys::get_func_signature(self.function(), &raw mut declared, &raw mut count);
            std::slice::from_raw_parts(declared, count as usize)
        };
        if declared.len() != types.len() {
            self.refuse(format!("It takes {count} arguments in SQL, and {} in the library.", types.len()));
        }
        for (number, (&declared, &actual)) in (1..).zip(declared.iter().zip(types)) {
            self.require_type(format_args!("Argument {number}"), declared, actual);
        }
    }

    fn require_result(&self, actual: Oid) {
        // SAFETY: any OID is allowed.
        self.require_type(format_args!("The result"), unsafe { pg_sys::get_func_rettype(self.function()) }, actual);
    }

    fn row_layout(&self) -> pg_sys::TupleDesc {
        let mut layout = null_mut();
        // SAFETY: the call is in progress.
        let class = unsafe { pg_sys::get_call_result_type(self.0, null_mut(), &raw mut layout) };
        if class != pg_sys::TypeFuncClass::TYPEFUNC_COMPOSITE {
            self.refuse("It does not return a row in SQL, and does in the library.".to_owned());
        }
        layout
    }

    /// Returns the layout of the result, which a `Row` can then fill.
    pub fn require_row<Row: Columns>(&self) -> pg_sys::TupleDesc {
        let (types, layout) = (Row::types(), self.row_layout());
        // SAFETY: PostgreSQL has found the layout, which is asked only for columns that it has.
        unsafe {
            let count = (*layout).natts;
            if count as usize != types.len() {
                self.refuse(format!("It returns {count} columns in SQL, and {} in the library.", types.len()));
            }
            for (number, actual) in (1..).zip(types) {
                self.require_type(format_args!("Column {number}"), pg_sys::SPI_gettypeid(layout, number), actual);
            }
        }
        layout
    }

    fn require_type(&self, subject: std::fmt::Arguments, declared: Oid, actual: Oid) {
        if declared == actual || (declared, actual) == (pg_sys::REGCLASSOID, pg_sys::OIDOID) {
            return;
        }
        // SAFETY: the result is a C string. The flag allows the type 0, which a dropped column has.
        let [declared, actual] = [declared, actual].map(|oid| unsafe {
            Text::from_ptr(pg_sys::format_type_extended(oid, -1, pg_sys::FORMAT_TYPE_ALLOW_INVALID as _))
        });
        self.refuse(format!("{subject} has the type {declared} in SQL, and {actual} in the library."));
    }

    fn refuse(&self, cause: String) -> ! {
        // SAFETY: any OID is allowed, and the result is a C string.
        let name = unsafe { Text::from_ptr(pg_sys::format_procedure(self.function())) };
        let message = format!("the declaration of function {name} does not match the pg_clone library");
        Error::wrong_state(message).detail(cause).hint("Run ALTER EXTENSION pg_clone UPDATE in this database.").raise()
    }
}

/// What a SQL function can take.
pub trait Argument {
    /// `None` if it stands for no SQL argument.
    fn sql_type() -> Option<Oid>;
}

/// A list of the form `(First, (Second, ()))`.
pub trait Arguments {
    fn types() -> impl Iterator<Item = Oid> {
        std::iter::empty()
    }
}

impl Arguments for () {}

impl<First: Argument, Rest: Arguments> Arguments for (First, Rest) {
    fn types() -> impl Iterator<Item = Oid> {
        First::sql_type().into_iter().chain(Rest::types())
    }
}

/// What a SQL function can return.
pub trait Output {
    fn check(declaration: &Declaration);
}

macro_rules! plain_types {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn sql_type() -> Option<Oid> {
                Some(Self::type_oid())
            }
        }

        impl Output for $type {
            fn check(declaration: &Declaration) {
                declaration.require_result(Self::type_oid());
            }
        }
    )*};
}

plain_types!((), bool, i32, i64, Oid, pg_sys::TransactionId, Interval, TimestampWithTimeZone, String, Text);

impl<T: Argument> Argument for Option<T> {
    fn sql_type() -> Option<Oid> {
        T::sql_type()
    }
}

impl<T: Output> Output for Option<T> {
    fn check(declaration: &Declaration) {
        T::check(declaration);
    }
}

impl<T: IntoDatum> Output for SetOfIterator<'_, T> {
    fn check(declaration: &Declaration) {
        declaration.require_result(T::type_oid());
    }
}

impl<Row: Columns> Output for TableIterator<'_, Row> {
    fn check(declaration: &Declaration) {
        declaration.require_row::<Row>();
    }
}

/// A tuple that becomes a row.
pub trait Columns {
    fn types() -> Vec<Oid>;
}

/// Implements [`Columns`] for this number of columns, and for each smaller one down to two.
macro_rules! columns {
    ($only:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: IntoDatum, $($rest: IntoDatum),+> Columns for ($first, $($rest),+) {
            fn types() -> Vec<Oid> {
                vec![$first::type_oid(), $($rest::type_oid()),+]
            }
        }
        columns!($($rest)+);
    };
}

columns!(A B C D E F G H I J K L M N O P);
