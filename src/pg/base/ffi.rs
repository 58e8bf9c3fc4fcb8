//! Declares functions of the server that pgrx does not bind.

/// Declares C functions, and wraps each so that an error that it raises unwinds our frames instead of jumping over them.
macro_rules! guarded {
    ($($visibility:vis fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        $visibility unsafe fn $name($($argument: $type),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                fn $name($($argument: $type),*) $(-> $result)?;
            }
            // SAFETY: the closure is the C call alone, so a jump out of it skips no destructor.
            unsafe { ::pgrx::pg_sys::ffi::pg_guard_ffi_boundary(move || $name($($argument),*)) }
        }
    )*};
}

pub(crate) use guarded;
