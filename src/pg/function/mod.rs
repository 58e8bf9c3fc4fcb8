//! The arguments and results of SQL functions that pgrx has no type for.
//!
//! Each function has `#[checked]`, and then `#[pg_extern(sql = false)]`, which gives it the symbol `NAME_wrapper` for
//! the `CREATE FUNCTION` in sql/.

pub mod call;
mod declaration;
pub mod json;
pub mod set;
pub mod texts;

pub use declaration::Declared;
