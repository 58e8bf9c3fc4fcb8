//! The life of a database's folders: who may remove them, and when.

pub mod cleanup;
pub mod finish;
pub mod marker;
pub mod notes;
pub mod orphans;
pub mod pending;
pub mod recycling;
pub mod removal;
pub mod spares;
pub mod sql;
pub mod state;
pub mod wal_mode;
