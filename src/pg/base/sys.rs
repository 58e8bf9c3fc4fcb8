//! The functions, structs and constants that pgrx does not bind. build.rs lists them.
#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

use libc::{sockaddr_storage, socklen_t};
use pgrx::pg_sys::*;

include!(concat!(env!("OUT_DIR"), "/sys.rs"));
