//! Backends and workers, and their locks and transactions.

pub mod autovacuum;
pub mod backends;
pub mod exit;
pub mod libpq;
pub mod lock;
pub mod own_locks;
pub mod program;
pub mod transaction;
pub mod worker;
