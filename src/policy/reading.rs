//! Who may read a database from another one.
//!
//! No client connects, so `pg_hba.conf` has no say, and the `CONNECT` that PUBLIC has by default cannot be enough. Nor can
//! a `CONNECT` that a clone or a snapshot has inherited: its tables have the privileges that they had then, and nobody
//! thinks of it when revoking one in the source.
//!
//! A role that may branch a database could read it in the branch, so it may read just as much here. The same goes for the
//! snapshot that one of its branches began as. Any other source has changed since, and takes a right of its own.

use clone_format::lineage::{Kind, Limits, Lineage};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::branches::Permission;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::store::{grants, lineage};

#[derive(Clone, Copy, PartialEq, Eq)]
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
    let is_admitted = has_own_privileges && admits_by_name(database);
    let as_session = database.oid == DatabaseOid::current() || roles::acts_as(database.owner) || is_admitted;
    let as_branch = right_to_branch(database).into_iter().chain(rights_as_base(database, &lineage));
    let as_branch = as_branch.max_by_key(|right| right.is_owner);
    if as_session || as_branch.is_some() {
        return Ok(Right { as_session, as_branch });
    }
    let hint = if has_own_privileges && is_open(database) {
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

/// One for each of the caller's branches that began as this snapshot. Their handovers have covered every role's tables.
fn rights_as_base(snapshot: &Database, its: &Lineage) -> Vec<BranchRight> {
    if its.kind != Kind::Snapshot || snapshot.allows_connections || roles::is_superuser() {
        return Vec::new();
    }
    let is_based_on_it =
        |other: &Lineage| other.is_branch && other.kind == Kind::Clone && other.base() == Some(its.identity);
    let right = |(branch, lineage): (Database, Lineage)| {
        // An owner can have taken data out of a branch before giving it away. Release 0.2.0 stored only the grantee.
        let recipient = Oid::from(lineage.handed_to.or(lineage.limits.map(|limits| limits.role))?);
        let is_owner = roles::acts_as(branch.owner) && roles::acts_as(recipient);
        let is_shared = lineage.shared_with.is_some_and(|role| roles::acts_as(role.into())) && admits_by_name(&branch);
        // A snapshot's grants go to the one that replaces it, and this right ends when they are revoked there.
        let is_still_granted = |limits: Limits| {
            let source = grants::source_of(limits.grants);
            let has_grant = || source.as_ref().and_then(right_to_branch).is_some();
            has_grant() || roles::name(recipient).is_some() && roles::while_being(recipient, has_grant)
        };
        let counts = (is_owner || is_shared)
            && !roles::while_being(recipient, roles::is_superuser)
            && lineage.limits.is_none_or(is_still_granted);
        counts.then_some(BranchRight { by: roles::BOOTSTRAP, is_owner })
    };
    lineage::of_all().into_iter().filter(|(_, other)| is_based_on_it(other)).filter_map(right).collect()
}

fn is_open(database: &Database) -> bool {
    database.allows_connections && database.connection_limit != 0
}

fn admits_by_name(database: &Database) -> bool {
    is_open(database) && database.grants_connect_by_name()
}
