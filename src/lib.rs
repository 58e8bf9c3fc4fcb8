//! pg_clone clones databases with file-system reflinks. Calls go one way: `api` to `ops` to `pg` and `cowfs`.
#![allow(dead_code, unused_macros, unused_imports)]

mod api;
mod error;
mod ops;
mod pg;

pgrx::pg_module_magic!();
