//! Applies one database's WAL to the files of a clone that is not committed yet.
//!
//! Redo routines PANIC when they are surprised. So they run in another server, which the backend starts as a program, and whose
//! crash the postmaster does not notice. In its data directory, the source's folders are links to the clone's.

mod plan;
pub mod process;
mod replay;

pub use plan::{Changes, Outcome, Plan, Refusal};

use crate::pg::wal::redo;

/// Set in the other server's environment.
const VARIABLE: &str = "PG_CLONE_REDO";

/// Whether this process is the other server, in which the library then does nothing else.
pub fn take_over() -> bool {
    std::env::var_os(VARIABLE).is_some() && redo::take_over(replay::run)
}
