//! Clones and snapshots: making, restoring, promoting and dropping them.

pub mod altered;
pub mod base;
pub mod cascade;
pub mod dblink;
pub mod drop;
pub mod expiry;
pub mod intercept;
pub mod limits;
pub mod make;
pub mod overdue;
pub mod promote;
pub mod replace;
pub mod restore;
pub mod snapshot;
pub mod sql;
pub mod template;
pub mod watch;
