//! pg_clone's own state in the server, and the hooks through which PostgreSQL calls it.

pub mod alter;
pub mod backups;
pub mod branches;
pub mod callbacks;
pub mod connections;
pub mod failover;
pub mod followers;
pub mod gate;
pub mod hooks;
pub mod in_branch;
mod in_snapshot;
pub mod locked;
pub mod process;
pub mod queue;
pub mod settings;
pub mod shared;
pub mod statement;
mod stranded;
