//! Who may read a database from another one.
//!
//! No client connects, so `pg_hba.conf` has no say, and the `CONNECT` that PUBLIC has by default cannot be enough. Nor can
//! a `CONNECT` that a clone or a snapshot has inherited: its tables have the privileges that they had then, and nobody
//! thinks of it when revoking one in the source.
//!
//! A role that may branch a database could read it in the branch, so it may read just as much here. The same goes for the
//! snapshot that one of its branches began as. Any other source has changed since, and takes a right of its own.

use clone_format::lineage::{Kind, Lineage};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::branches::Permission;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::store::{grants, lineage};

pub struct Right {
    /// To what a session there would see. Without it, the caller gets no more than a branch has.
    pub as_session: bool,
    pub as_branch: Option<BranchRight>,
}

/// To the tables that a branch would give the caller.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchRight {
    /// They are those of the roles that this one can become.
    pub by: Oid,
    /// Whether the caller would own them, which exempts it from policies that are not forced.
    pub is_owner: bool,
}

pub fn require_right(database: &Database) -> Result<Right> {
    let lineage = lineage::of(database.oid);
    let has_own_privileges = lineage.kind == Kind::Database || (lineage.kind == Kind::Clone && lineage.is_branch);
    let is_open = database.allows_connections && database.connection_limit != 0;
    let is_admitted = has_own_privileges && is_open && database.grants_connect_by_name();
    let as_session = database.oid == DatabaseOid::current() || roles::acts_as(database.owner) || is_admitted;
    let as_branch = right_as_base(database, &lineage).or_else(|| right_to_branch(database));
    if as_session || as_branch.is_some() {
        return Ok(Right { as_session, as_branch });
    }
    let hint = if has_own_privileges && is_open {
        "Connect to it, or have its owner grant you CONNECT by name. That of PUBLIC is not enough."
    } else {
        "A clone, a snapshot or a closed database is read from outside only by its owner, or after grant_branch."
    };
    Err(Error::permission_denied(format!("permission denied to read database \"{}\"", database.name)).hint(hint))
}

/// Anybody with `CREATEDB` may branch a template, but gets only its own objects there, which gives no reason to read.
fn right_to_branch(database: &Database) -> Option<BranchRight> {
    let permission = Permission::to_branch(database).ok()?;
    (permission.by != roles::current() || roles::acts_as(database.owner))
        .then_some(BranchRight { by: permission.by, is_owner: true })
}

/// The grants of a snapshot go to the one that replaces it, and this right ends when they are revoked there.
fn right_as_base(snapshot: &Database, its: &Lineage) -> Option<BranchRight> {
    if its.kind != Kind::Snapshot || snapshot.allows_connections || roles::is_superuser() {
        return None;
    }
    let rights = lineage::of_all().into_iter().filter_map(|(branch, lineage)| {
        // What `keep_as` has kept has its OID still, but later contents and another identity.
        lineage.origin.filter(|origin| (origin.source_oid, origin.source_identity) == (its.oid, its.identity))?;
        let limits = lineage.limits.filter(|_| lineage.is_branch && lineage.kind == Kind::Clone)?;
        // An owner can have taken data out of a branch before giving it away.
        (roles::acts_as(branch.owner) && roles::acts_as(limits.role.into())).then_some(())?;
        right_to_branch(&grants::source_of(limits.grants)?)
    });
    rights.max_by_key(|right| right.is_owner)
}
