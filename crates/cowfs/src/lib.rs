//! Copy-on-write file systems: reflinks, parallel copies and extent maps. Nothing here knows of PostgreSQL.

mod capability;
mod error;
pub mod extents;
pub mod fault;
mod folder;
pub mod lost_write;
pub mod mirror;
mod page_cache;
pub mod pages;
pub mod pool;
mod ranges;
pub mod reflink;
mod refusal;
pub mod reshare;
mod sys;
mod volume;

pub use capability::Capability;
pub use error::{Context, Error, Result};
pub use folder::{exchange, names, remove_folder, sync_folder};
pub use page_cache::{PageCache, read_ahead};
pub use volume::Volume;
