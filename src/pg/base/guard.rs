//! Catches errors, and keeps PostgreSQL's own errors whole on their way through pgrx.
//!
//! pgrx turns an error into a panic, so that destructors run, and its guard makes a new error from that panic. The new
//! one lacks most fields, a SQLSTATE that pgrx does not know, and any text that is not UTF-8: see the tests in
//! `boundary::errors`. So build.rs has the linker divert two of pgrx's calls to here. Where pgrx takes the error from
//! PostgreSQL, we keep a copy. Where it is about to raise its own version, we raise the copy.

use std::panic::AssertUnwindSafe;

/// What `#[pg_guard]` does, for a part of a hook. Statements that are not ours then neither pay for a guard nor have
/// their errors pass through one. No frame between the call and PostgreSQL may have anything to drop.
pub use pgrx::pg_sys::panic::pgrx_extern_c_guard as guard;
use pgrx::pg_sys::panic::{CaughtError, ErrorReportWithLevel};
use pgrx::pg_sys::{self, ErrorData};
use pgrx::{PgLogLevel, PgTryBuilder};

use super::error::Error;
use super::text::Text;

/// The error of PostgreSQL's that is unwinding our frames.
static mut UNWINDING: Option<ErrorCopy> = None;

fn swap_unwinding(copy: Option<ErrorCopy>) -> Option<ErrorCopy> {
    // SAFETY: only the backend's own thread gets here.
    unsafe { (&raw mut UNWINDING).replace(copy) }
}

/// It lies in a memory context of its own.
struct ErrorCopy(pg_sys::MemoryContext, *mut ErrorData);

impl Drop for ErrorCopy {
    fn drop(&mut self) {
        // SAFETY: nothing else points into the context. Deleting one raises no error.
        unsafe { pg_sys::MemoryContextDelete(self.0) }
    }
}

/// Apple's linker cannot divert calls, so there the errors are pgrx's.
#[cfg(not(target_os = "macos"))]
mod diverted {
    use std::ffi::{CStr, c_char, c_int};

    use super::*;

    unsafe extern "C-unwind" {
        fn __real_CopyErrorData() -> *mut ErrorData;
        fn __real_errfinish(file: *const c_char, line: c_int, function: *const c_char);
        // pgrx's wrapper of this would turn the error into a panic again.
        fn ThrowErrorData(error: *mut ErrorData);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C-unwind" fn __wrap_CopyErrorData() -> *mut ErrorData {
        // SAFETY: pgrx has just caught an error, which is still PostgreSQL's current one.
        unsafe {
            // A second copy could fail too.
            if pg_sys::geterrcode() == pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int {
                return __real_CopyErrorData();
            }
            let name = c"pg_clone error".as_ptr();
            let memory = pg_sys::AllocSetContextCreateInternal(pg_sys::TopMemoryContext, name, 0, 1 << 10, 8 << 10);
            let before = (&raw mut pg_sys::CurrentMemoryContext).replace(memory);
            let error = __real_CopyErrorData();
            // Older minor releases take these for constants, but pgrx allocates them with the error.
            for place in [&mut (*error).filename, &mut (*error).funcname].into_iter().filter(|place| !place.is_null()) {
                *place = pg_sys::pstrdup(*place);
            }
            pg_sys::CurrentMemoryContext = before;
            swap_unwinding(Some(ErrorCopy(memory, error)));
            __real_CopyErrorData()
        }
    }

    /// All of pgrx's reports end here, our own too. That of PostgreSQL's error still has its place in the source.
    #[unsafe(no_mangle)]
    unsafe extern "C-unwind" fn __wrap_errfinish(file: *const c_char, line: c_int, function: *const c_char) {
        // SAFETY: pgrx expects an error to jump out of this call. Whoever handles it restores the context callbacks, whose
        // lines the copy has already, and resets `ErrorContext`, which frees the copy.
        unsafe {
            if let Some(ErrorCopy(memory, error)) = UNWINDING
                && (*error).lineno == line
                && ((*error).filename.is_null() || CStr::from_ptr((*error).filename) == CStr::from_ptr(file))
            {
                std::mem::forget(swap_unwinding(None));
                pg_sys::FlushErrorState();
                pg_sys::MemoryContextSetParent(memory, pg_sys::ErrorContext);
                pg_sys::error_context_stack = std::ptr::null_mut();
                ThrowErrorData(error);
            }
            __real_errfinish(file, line, function);
        }
    }
}

/// An error or a panic. Only an error of PostgreSQL's has a copy.
pub struct Caught(Box<CaughtError>, Option<ErrorCopy>);

/// Stops any error or panic. It cleans nothing up, so the caller must do that or raise the error again.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Caught> {
    // A destructor can call this while another error unwinds.
    let outer = swap_unwinding(None);
    let outcome =
        PgTryBuilder::new(AssertUnwindSafe(|| Ok(work()))).catch_others(|error| Err(Box::new(error))).execute();
    let copy = swap_unwinding(outer);
    outcome.map_err(|error| {
        let copy = copy.filter(|_| matches!(*error, CaughtError::PostgresError(_)));
        Caught(error, copy)
    })
}

impl Caught {
    /// Raises the error again, by unwinding.
    pub fn raise(self) -> ! {
        swap_unwinding(self.1);
        self.0.rethrow()
    }

    /// Raises it as the reason for something else, with all of its other fields.
    pub fn raise_explaining(self, outcome: String) -> ! {
        let Some(ErrorCopy(memory, error)) = self.1 else { self.to_error().explaining(outcome).raise() };
        let message = Text::new([outcome.as_bytes(), b": ", self.text().as_bytes()].concat());
        // SAFETY: the copy is our own, and so is its memory context.
        unsafe { (*error).message = pg_sys::MemoryContextStrdup(memory, message.as_ptr()) };
        self.raise()
    }

    /// Writes the error to the server's log, with all of its fields.
    pub fn log(&self) {
        if let Some(ErrorCopy(_, error)) = self.1 {
            // SAFETY: the copy is our own. Below ERROR the call returns, and keeps no pointer into it.
            return unsafe {
                pg_sys::ThrowErrorData(&mut ErrorData { elevel: pg_sys::LOG_SERVER_ONLY as i32, ..*error })
            };
        }
        self.to_error().report(PgLogLevel::LOG);
    }

    fn to_error(&self) -> Error {
        let report = self.report();
        let error = Error::new(report.sql_error_code(), report.message());
        let error = report.detail().into_iter().fold(error, Error::detail);
        report.hint().into_iter().fold(error, Error::hint)
    }

    pub fn text(&self) -> Text {
        self.field(|error| error.message).unwrap_or_else(|| Text::new(self.report().message()))
    }

    pub fn detail(&self) -> Option<Text> {
        self.field(|error| error.detail).or_else(|| self.report().detail().map(Text::new))
    }

    pub fn hint(&self) -> Option<Text> {
        self.field(|error| error.hint).or_else(|| self.report().hint().map(Text::new))
    }

    /// Whether PostgreSQL has raised it with this code, in this one of its source files.
    pub fn is_from(&self, file: &str, code: pgrx::PgSqlErrorCode) -> bool {
        let raised_in = self.field(|error| error.filename.cast_mut());
        self.report().sql_error_code() == code && raised_in.is_some_and(|name| name.as_bytes() == file.as_bytes())
    }

    fn field(&self, choose: impl FnOnce(&ErrorData) -> *mut std::ffi::c_char) -> Option<Text> {
        let ErrorCopy(_, error) = self.1.as_ref()?;
        // SAFETY: the copy lives as long as its memory context, and each of its texts is null or a C string.
        unsafe { Some(choose(&**error)).filter(|text| !text.is_null()).map(|text| Text::from_ptr(text)) }
    }

    /// Valid in the database's encoding.
    pub fn message(&self) -> String {
        self.text().to_string()
    }

    /// Where in the statement an error of PostgreSQL's is, in characters from 1, or else 0. `None` for other errors.
    pub fn position(&self) -> Option<i32> {
        // SAFETY: the copy lives as long as its memory context.
        let position = self.1.as_ref().map_or(0, |copy| unsafe { (*copy.1).cursorpos });
        matches!(*self.0, CaughtError::PostgresError(_)).then_some(position)
    }

    fn report(&self) -> &ErrorReportWithLevel {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = &*self.0;
        report
    }
}
