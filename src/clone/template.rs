//! Keeps `CREATE DATABASE` from copying a snapshot without the rows of its unlogged tables.

use crate::capture::unlogged_copy;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::server::settings;
use crate::policy;
use crate::store::lineage;

pub fn before_copying(template: &Name) -> Result<()> {
    // PostgreSQL has its own errors for the others.
    let Some(found) = Database::find(template).filter(|found| policy::check_source(found).is_ok()) else {
        return Ok(());
    };
    if !settings::require_unlogged_rows() || !unlogged_copy::is_emptied(&lineage::of(found.oid))? {
        return Ok(());
    }
    Err(Error::wrong_state(format!("a copy of snapshot \"{template}\" would lack the rows of its unlogged tables"))
        .detail("A crash, a failover or a base backup has emptied them.")
        .hint(
            "Use clone_database, which can put them back after a crash, or SET pg_clone.require_unlogged_rows = off.",
        ))
}
