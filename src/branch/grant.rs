//! Lets a role branch one source, or stops that.

use clone_format::grants::{Grant, Grants};

use crate::folders::pending;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Name;
use crate::pg::catalog::{lifecycle, roles};
use crate::pg::process::lock::Lock;
use crate::policy;
use crate::session::names;
use crate::store::grants;

/// Replaces the role's grant, if it has one. Branches that exist keep their limits. Of `limits`, the roles do not count.
pub fn grant(name: &Name, grantee: &Name, limits: Grant) -> Result<()> {
    let source = names::lock_to_change(name, |source| {
        policy::require_owner(source).and_then(|()| policy::check_source(source))
    })?;
    let role = policy::named_role(grantee)?;
    policy::branches::require_enforced(&limits)?;
    Lock::role(role).acquire();
    let mut grants = grants::of(source.oid).unwrap_or_else(|| Grants { key: lifecycle::next_oid(), list: Vec::new() });
    grants.list.retain(|grant| grant.role != role.to_u32());
    grants.list.push(Grant { role: role.to_u32(), grantor: roles::current().to_u32(), ..limits });
    grants::store(source.oid, Some(&grants));
    pending::log(format!("let role \"{grantee}\" branch database \"{name}\""));
    Ok(())
}

pub fn revoke(name: &Name, grantee: &Name) -> Result<()> {
    let (source, role) = (names::lock_to_change(name, policy::require_owner)?, policy::named_role(grantee)?.to_u32());
    let Some(mut grants) = grants::of(source.oid).filter(|grants| grants.list.iter().any(|grant| grant.role == role))
    else {
        let message = format!("role \"{grantee}\" has no grant to branch database \"{name}\"");
        Error::new(Code::ERRCODE_WARNING_PRIVILEGE_NOT_REVOKED, message)
            .hint("It can have one through another role. pg_clone_grants lists them.")
            .warn();
        return Ok(());
    };
    grants.list.retain(|grant| grant.role != role);
    grants::store(source.oid, Some(&grants));
    pending::log(format!("revoked the grant of role \"{grantee}\" to branch database \"{name}\""));
    Ok(())
}
