//! Copy-on-write file systems: reflinks, parallel copies and extent maps. Nothing here knows of PostgreSQL.

mod error;
pub mod extents;
mod folder;
pub mod pool;
pub mod reflink;
mod volume;

pub use error::{Context, Error, Result};
pub use folder::names;
pub use volume::Volume;
