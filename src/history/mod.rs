//! Clones a database as it was at an earlier moment: a clone of an earlier snapshot is rolled forward with the WAL.

mod dependencies;
pub mod keep_wal;
mod make;
mod moment;
mod snapshots;
mod sql;
