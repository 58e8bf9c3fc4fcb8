//! Spare and ready folders.

mod crowds;
mod ready;
mod relatives;
pub mod reuse;
