//! Compares the rows and the schemas of two databases, in time that follows what has changed.
//!
//! Jobs read the sides as the caller's role, and the caller compares what they send. docs/how-it-works.md says why the
//! results are exact, and why no code of either database runs.

mod blocks;
mod definitions;
mod handover;
mod moved;
mod new_names;
mod objects;
mod plan;
mod reading;
pub mod rows;
pub mod schema;
pub mod side;
mod sql;
pub mod table;
mod tables;
