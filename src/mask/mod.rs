//! Masked snapshots.

mod empty;
pub mod job;
mod masked_snapshot;
pub mod new_columns;
mod scrub;
pub mod snapshot_draft;
pub mod sql;
mod tables;
mod targets;
mod views;
