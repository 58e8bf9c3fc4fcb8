//! What users are told: errors, warnings and notices, each with a SQLSTATE, a cause and a hint.

use std::io;

use pgrx::PgLogLevel;
pub use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::panic::ErrorReport;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
#[must_use]
pub struct Error {
    code: Code,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None }
    }

    /// For what is reported and is no fault.
    pub fn news(message: impl Into<String>) -> Self {
        Self::new(Code::ERRCODE_SUCCESSFUL_COMPLETION, message)
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(Code::ERRCODE_WARNING, message)
    }

    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, message)
    }

    pub fn permission_denied(message: impl Into<String>) -> Self {
        Self::new(Code::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
    }

    pub fn in_use(message: impl Into<String>) -> Self {
        Self::new(Code::ERRCODE_OBJECT_IN_USE, message)
    }

    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self::new(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
    }

    /// A failed file operation. `action` completes "could not …", as in `open file "base/5/1259"`.
    pub fn io(action: impl std::fmt::Display, cause: &io::Error) -> Self {
        let error = |code| Self::new(code, format!("could not {action}: {cause}"));
        match cause.raw_os_error() {
            Some(libc::ENOSPC | libc::EDQUOT) => error(Code::ERRCODE_DISK_FULL).hint("Free some disk space."),
            Some(libc::EMFILE | libc::ENFILE) => error(Code::ERRCODE_INSUFFICIENT_RESOURCES)
                .hint("Raise the server's limit on open files, or lower max_files_per_process."),
            Some(libc::EACCES | libc::EPERM | libc::EROFS) => error(Code::ERRCODE_INSUFFICIENT_PRIVILEGE),
            Some(libc::ENOENT) => error(Code::ERRCODE_UNDEFINED_FILE),
            _ => error(Code::ERRCODE_IO_ERROR),
        }
    }

    /// Makes this the reason for something else.
    pub fn explaining(mut self, outcome: String) -> Self {
        self.message = format!("{outcome}: {}", self.message);
        self
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Unwinds to the function that PostgreSQL called, and raises the error there.
    #[track_caller]
    pub fn raise(self) -> ! {
        self.into_report().report(PgLogLevel::ERROR);
        unreachable!("reporting at level ERROR does not return")
    }

    /// Reports without ending the statement, as a WARNING, NOTICE or LOG.
    #[track_caller]
    pub fn report(self, level: PgLogLevel) {
        assert!(level < PgLogLevel::ERROR, "an error has to unwind");
        let report = self.into_report();
        // Sending a notice can raise an error: PostgreSQL converts it to the client's encoding, and checks for a cancel.
        // pgrx would let that error jump over our frames, and so over the joining of threads that borrow from them.
        // SAFETY: below ERROR this does not panic, and pgrx drops the report before the call that sends it.
        unsafe { pgrx::pg_sys::ffi::pg_guard_ffi_boundary(move || report.report(level)) }
    }

    #[track_caller]
    fn into_report(self) -> ErrorReport {
        let mut report = ErrorReport::new(self.code, self.message, "pg_clone");
        if let Some(detail) = self.detail {
            report = report.set_detail(detail);
        }
        if let Some(hint) = self.hint {
            report = report.set_hint(hint);
        }
        report
    }

    #[track_caller]
    pub fn warn(self) {
        self.report(PgLogLevel::WARNING);
    }
}

impl From<cowfs::Error> for Error {
    fn from(error: cowfs::Error) -> Self {
        Self::io(
            format_args!("{} \"{}\"", error.action, error.path.as_os_str().as_encoded_bytes().escape_ascii()),
            &error.cause,
        )
    }
}

/// Runs the body of a SQL function, and raises its error.
#[track_caller]
pub fn or_raise<T>(body: impl FnOnce() -> Result<T>) -> T {
    match body() {
        Ok(value) => value,
        Err(error) => error.raise(),
    }
}
