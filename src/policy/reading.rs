//! Who may read a database from another one.
//!
//! No client connects, so `pg_hba.conf` has no say, and the `CONNECT` that PUBLIC has by default cannot be enough. Nor can
//! a `CONNECT` that a clone or a snapshot has inherited: its tables have the privileges that they had then, and nobody
//! thinks of it when revoking one in the source.

use clone_format::grants::Grant;
use clone_format::lineage::Kind;

use super::branches::is_in_force;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::store::{grants, lineage};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// To what a session there would see.
    Session,
    /// To no more than a branch of it has.
    Grant,
}

pub fn require_right(database: &Database) -> Result<Right> {
    let lineage = lineage::of(database.oid);
    let has_own_privileges = lineage.kind == Kind::Database || (lineage.kind == Kind::Clone && lineage.is_branch);
    let is_open = database.allows_connections && database.connection_limit != 0;
    let is_admitted = has_own_privileges && is_open && database.grants_connect_by_name();
    if database.oid == DatabaseOid::current() || roles::acts_as(database.owner) || is_admitted {
        return Ok(Right::Session);
    }
    let applies = |grant: &Grant| roles::acts_as(grant.role.into()) && is_in_force(grant, database);
    if grants::of(database.oid).is_some_and(|grants| grants.list.iter().any(applies)) {
        return Ok(Right::Grant);
    }
    let hint = if has_own_privileges && is_open {
        "Connect to it, or have its owner grant you CONNECT by name. That of PUBLIC is not enough."
    } else {
        "A clone, a snapshot or a closed database is read from outside only by its owner, or after grant_branch."
    };
    Err(Error::permission_denied(format!("permission denied to read database \"{}\"", database.name)).hint(hint))
}
