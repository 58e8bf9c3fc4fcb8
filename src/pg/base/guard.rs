//! The guard at every entry from PostgreSQL.
//!
//! An error unwinds our frames as a panic, so that destructors run, and the guard raises it from there. pgrx's own
//! guard, in `#[pg_guard]` and `#[pg_extern]`, would rebuild PostgreSQL's errors from Rust strings: garbled unless they
//! are UTF-8, without most fields, and with a backtrace.

use std::panic::AssertUnwindSafe;

use pgrx::PgTryBuilder;
use pgrx::pg_sys::panic::{CaughtError, ErrorReportWithLevel};

use super::error::Error;
use super::error_copy::{self, ErrorCopy};

/// Runs `work`, and raises its error or panic as PostgreSQL does, with a jump.
///
/// # Safety
/// No frame between here and PostgreSQL may have anything to drop.
pub unsafe fn guard<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's promise. Each arm moves all that this frame holds.
    unsafe {
        match catch(work) {
            Ok(value) => value,
            Err(Caught::Postgres(error)) => error.throw(),
            #[allow(clippy::disallowed_methods)]
            Err(Caught::Other(error)) => pgrx::pg_sys::panic::pgrx_extern_c_guard(move || raise_again(*error)),
        }
    }
}

/// Defines symbols that PostgreSQL looks up by name. Each calls a function inside the guard.
macro_rules! entry_points {
    ($($symbol:ident($($argument:ident: $type:ty),*) => $function:path,)*) => {$(
        #[allow(non_snake_case, unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $symbol($($argument: $type),*) {
            // SAFETY: only PostgreSQL calls this, with C values, so this frame has nothing to drop.
            unsafe { $crate::pg::base::guard::guard(|| $function($($argument),*)) }
        }
    )*};
}

pub(crate) use entry_points;

pub enum Caught {
    Postgres(ErrorCopy),
    /// An error of ours, a panic, or an error of PostgreSQL that could not be copied.
    Other(Box<CaughtError>),
}

impl Caught {
    /// Raises the error again, by unwinding.
    pub fn raise(self) -> ! {
        match self {
            Self::Postgres(error) => {
                let error = std::mem::ManuallyDrop::new(error);
                // SAFETY: the closure has nothing to drop, and the boundary turns the jump into a panic.
                unsafe {
                    pgrx::pg_sys::ffi::pg_guard_ffi_boundary(move || std::mem::ManuallyDrop::into_inner(error).throw())
                }
            }
            Self::Other(error) => raise_again(*error),
        }
    }

    pub fn log(&self) {
        match self {
            Self::Postgres(error) => error.log(),
            Self::Other(error) => rebuild(report_of(error)).report(pgrx::PgLogLevel::LOG),
        }
    }

    /// Valid in the database's encoding.
    pub fn message(&self) -> String {
        match self {
            Self::Postgres(error) => error.message().map(|message| message.to_string()).unwrap_or_default(),
            Self::Other(error) => report_of(error).message().to_owned(),
        }
    }
}

/// Stops any error or panic. It cleans nothing up, so the caller must do that or raise the error again.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Caught> {
    let (outcome, copy) = error_copy::during(|| {
        PgTryBuilder::new(AssertUnwindSafe(|| Ok(work()))).catch_others(|error| Err(Box::new(error))).execute()
    });
    outcome.map_err(|error| match copy {
        Some(copy) if is_copy_of(&copy, &error) => Caught::Postgres(copy),
        _ => Caught::Other(error),
    })
}

/// The last error that was raised need not be the one that has unwound: it may have been handled.
fn is_copy_of(copy: &ErrorCopy, error: &CaughtError) -> bool {
    let CaughtError::PostgresError(report) = error else { return false };
    copy.message().is_some_and(|message| String::from_utf8_lossy(message.as_bytes()) == report.message())
}

fn report_of(error: &CaughtError) -> &ErrorReportWithLevel {
    let (CaughtError::PostgresError(report)
    | CaughtError::ErrorReport(report)
    | CaughtError::RustPanic { ereport: report, .. }) = error;
    report
}

/// Only a panic, which is a bug, keeps its backtrace.
fn raise_again(error: CaughtError) -> ! {
    let CaughtError::PostgresError(report) = error else { error.rethrow() };
    rebuild(&report).raise()
}

fn rebuild(report: &ErrorReportWithLevel) -> Error {
    let mut error = Error::new(report.sql_error_code(), report.message());
    if let Some(detail) = report.detail() {
        error = error.detail(detail);
    }
    if let Some(hint) = report.hint() {
        error = error.hint(hint);
    }
    error
}
