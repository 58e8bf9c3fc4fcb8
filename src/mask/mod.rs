//! Masked snapshots.

mod empty;
pub mod job;
pub mod new_columns;
mod scrub;
pub mod snapshot;
pub mod sql;
mod tables;
mod targets;
mod triggers;
mod views;
