//! Masked snapshots.

mod by_rules;
mod empty;
pub mod job;
mod missed;
pub mod new_columns;
mod overwritten;
mod schema;
mod scrub;
pub mod snapshot;
pub mod sql;
mod suggest;
mod table;
mod tables;
mod targets;
mod text;
mod triggers;
mod views;
