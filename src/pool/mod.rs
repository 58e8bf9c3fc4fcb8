//! Spare folders, which make clones faster.

mod keep_ready;
mod prepare;
pub mod preparer;
mod sql;
