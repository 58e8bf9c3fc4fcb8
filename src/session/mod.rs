//! The calling session, and its dealings with other sessions.

pub mod arguments;
pub mod caller;
pub mod eviction;
pub mod names;
pub mod progress;
pub mod sessions;
