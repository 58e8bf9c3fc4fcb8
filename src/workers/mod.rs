//! The background workers of a preloaded server that serve several features.

pub mod launcher;
pub mod worker;
