//! What follows the work on folders: at the end of its transaction, every few seconds, and after a crash.

pub mod finish;
pub mod leftovers;
mod orphans;
mod sql;
