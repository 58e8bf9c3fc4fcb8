//! Gives `COPY … FROM stdin` the rows that follow it in a script.
//!
//! A backend without a client reads them from its standard input, as in single-user mode. So the statement runs as any
//! other does, with PostgreSQL's own checks of privileges and row security. The price is that the job has no client
//! meanwhile, and its notices are not passed on. An error is, since it is raised again after the input has been dropped.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use pgrx::PgList;
use pgrx::pg_sys::{self, CommandDest, CopyStmt, DefElem};

use crate::pg::base::error::{Error, Result};

unsafe extern "C" {
    #[cfg_attr(any(target_os = "macos", target_os = "freebsd"), link_name = "__stdinp")]
    static stdin: *mut libc::FILE;
}

/// Keep it until the statement has ended.
pub struct CopyInput(CommandDest::Type);

impl CopyInput {
    /// # Safety
    /// The statement must lie in the current memory context.
    pub unsafe fn give(copy: &mut CopyStmt, rows: &[u8]) -> Result<Self> {
        // SAFETY: the options are a list of `DefElem`. The file's name lasts until it is closed, which removes it, and which
        // the abort does after an error.
        unsafe {
            // The rows have been converted with the rest of the script.
            let mut options = PgList::<DefElem>::new();
            let is_encoding = |option: &*mut DefElem| CStr::from_ptr((**option).defname) == c"encoding";
            PgList::from_pg(copy.options)
                .iter_ptr()
                .filter(|option| !is_encoding(option))
                .for_each(|it| options.push(it));
            let encoding = pg_sys::makeString(pg_sys::pstrdup(pg_sys::GetDatabaseEncodingName()));
            options.push(pg_sys::makeDefElem(pg_sys::pstrdup(c"encoding".as_ptr()), encoding.cast(), -1));
            copy.options = options.into_pg();

            let file = pg_sys::OpenTemporaryFile(false);
            let path = CStr::from_ptr(pg_sys::FilePathName(file));
            std::fs::write(OsStr::from_bytes(path.to_bytes()), rows)
                .and_then(|()| read_from(path))
                .map_err(|cause| Error::io("put the rows for COPY into a temporary file", &cause))?;
            pg_sys::FileClose(file);
            Ok(Self((&raw mut pg_sys::whereToSendOutput).replace(CommandDest::DestNone)))
        }
    }
}

impl Drop for CopyInput {
    fn drop(&mut self) {
        // SAFETY: the variable is this process's own.
        unsafe { pg_sys::whereToSendOutput = self.0 };
        // This only frees the file's space early.
        _ = read_from(c"/dev/null");
    }
}

fn read_from(path: &CStr) -> std::io::Result<()> {
    // SAFETY: nothing else in a backend reads its standard input.
    match unsafe { libc::freopen(path.as_ptr(), c"r".as_ptr(), stdin) }.is_null() {
        true => Err(std::io::Error::last_os_error()),
        false => Ok(()),
    }
}
