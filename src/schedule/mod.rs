//! Scheduled snapshots.

mod rotation;
pub mod scheduler;
mod setup;
mod sql;
