//! The life of a database's folders: who may remove them, and when.

pub mod marker;
pub mod pending;
pub mod removal;
pub mod state;
pub mod wal_mode;
