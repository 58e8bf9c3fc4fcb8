//! Runs work when the process ends. A FATAL error ends it without unwinding, so no guard is dropped.

use pgrx::pg_sys::{self, Datum};

/// `work` must neither raise an error nor panic. PostgreSQL has room for few of these, so call this once for each.
pub fn at_exit(work: fn()) {
    unsafe extern "C-unwind" fn call(_code: std::ffi::c_int, work: Datum) {
        // SAFETY: the argument was made from such a function.
        unsafe { std::mem::transmute::<*const (), fn()>(work.cast_mut_ptr::<()>().cast_const())() }
    }
    // SAFETY: the library is never unloaded.
    unsafe { pg_sys::on_shmem_exit(Some(call), Datum::from(work as *const ())) }
}
