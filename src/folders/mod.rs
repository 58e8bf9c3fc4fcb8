//! The life of a database's folders: who may remove them, and when.

pub mod marker;
pub mod notes;
pub mod pending;
pub mod recycling;
pub mod removal;
pub mod spares;
pub mod state;
pub mod wal_mode;
