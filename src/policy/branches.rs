//! Who may branch a source, and within which limits.

use clone_format::grants::Grant;
use clone_format::lineage::{Kind, Limits, Lineage};
use pgrx::pg_sys::Oid;

use super::{check_source, require_whole};
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::shared;
use crate::store::{grants, lineage};

/// The caller's right to branch one source.
pub struct Permission {
    /// The role on whose behalf objects are handed over.
    pub by: Oid,
    /// With the key of the source's grants. `None` for a caller that could clone the source.
    grant: Option<(u32, Grant)>,
}

/// Whether the current role could branch the source with no grant and let others do so.
pub fn may_grant(source: &Database) -> bool {
    roles::acts_as(source.owner) && roles::may_create_databases()
}

/// A grant counts for as long as its grantor could give it again.
pub fn is_in_force(grant: &Grant, source: &Database) -> bool {
    roles::name(grant.grantor.into()).is_some() && roles::while_being(grant.grantor.into(), || may_grant(source))
}

impl Permission {
    /// Of several grants, one counts as a whole: a superuser's before an owner's, and then the most generous.
    pub fn to_branch(source: &Database) -> Result<Self> {
        let is_superusers = |grant: &Grant| roles::while_being(grant.grantor.into(), roles::is_superuser);
        let rank = |grant: &Grant| {
            (is_superusers(grant), grant.max_branches.unwrap_or(u32::MAX), grant.max_age.unwrap_or(i64::MAX))
        };
        let best = grants::of(source.oid).and_then(|grants| {
            let applies = |grant: &Grant| roles::acts_as(grant.role.into()) && is_in_force(grant, source);
            Some((grants.key, grants.list.into_iter().filter(applies).max_by_key(rank)?))
        });
        if may_grant(source) {
            require_whole(source)?;
        }
        let permission = match best {
            // No limit could bind a role that can clone the source.
            _ if check_source(source).is_ok() => {
                let lent = best.map(|(_, grant)| grant).filter(is_superusers);
                Self { by: lent.map_or(roles::current(), |grant| grant.grantor.into()), grant: None }
            }
            Some((_, grant)) => Self { by: grant.grantor.into(), grant: best },
            None => {
                // Until the source is locked, a new snapshot can take its name, and its grants with it.
                if let Some(successor) = Database::find(&source.name).filter(|now| now.oid != source.oid) {
                    return Self::to_branch(&successor);
                }
                return Err(Error::permission_denied(format!(
                    "permission denied to branch database \"{}\"",
                    source.name
                ))
                .hint("Have its owner or a superuser call grant_branch. The owner needs CREATEDB."));
            }
        };
        require_whole(source).map(|()| permission)
    }

    pub fn is_granted(&self) -> bool {
        self.grant.is_some()
    }

    /// What binds a branch that is made now. It counts against `login` if the grant covers that role, so that `SET ROLE`
    /// gives no second allowance.
    pub fn limits(&self, login: Oid) -> Option<Limits> {
        let (key, grant) = self.grant?;
        let is_covered = roles::while_being(login, || roles::acts_as(grant.role.into()) && !roles::is_superuser());
        let (role, until) = (if is_covered { login } else { roles::current() }, grant.max_age);
        Some(Limits { role: role.to_u32(), grants: key, until: until.map(|age| clock::now().saturating_add(age)) })
    }

    /// Whether there is room for one more, once `leaving` has gone. Hold `Lock::branches_of` until the branch commits.
    pub fn require_room(&self, limits: Option<Limits>, leaving: Option<DatabaseOid>) -> Result<()> {
        let (Some(limits), Some(most)) = (limits, self.grant.and_then(|(_, grant)| grant.max_branches)) else {
            return Ok(());
        };
        let counts = |(database, lineage): &(Database, Lineage)| {
            Some(database.oid) != leaving
                && lineage.limits.is_some_and(|other| (other.role, other.grants) == (limits.role, limits.grants))
        };
        let branches = || lineage::of_all().into_iter().filter(counts);
        if branches().count() < most as usize {
            return Ok(());
        }
        // After a crash, the expiry worker may be dropping an unfinished one at this moment.
        for (database, _) in branches().filter(|(_, lineage)| lineage.kind == Kind::Unfinished) {
            let lock = Lock::database(database.oid, Mode::AccessShare);
            lock.acquire();
            lock.release();
        }
        let names: Vec<_> = branches().map(|(found, _)| format!("\"{}\"", found.name)).collect();
        if names.len() < most as usize {
            return Ok(());
        }
        let role = roles::describe(limits.role.into());
        Err(Error::new(
            Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
            format!("role \"{role}\" has too many branches of this source"),
        )
        .detail(format!("Its grant allows {most}, and it has {}.", names.join(", ")))
        .hint("Drop one with drop_clone, or reuse one with reset_clone."))
    }
}

/// Only a preloaded server drops a branch by itself.
pub fn require_enforced_age() -> Result<()> {
    shared::get().map(drop).ok_or_else(|| {
        Error::wrong_state("a grant's max_age cannot be enforced on this server")
            .hint("Put pg_clone in shared_preload_libraries, or call grant_branch without max_age.")
    })
}

/// Only a role that could have given the grant can free a database from its limits.
pub fn require_may_lift(database: &Database, limits: Limits, verb: &str) -> Result<()> {
    if roles::is_superuser() || grants::source_of(limits.grants).is_some_and(|source| may_grant(&source)) {
        return Ok(());
    }
    let until = limits.until.map(|time| format!(", which lets it last until {}", clock::describe(time)));
    Err(Error::permission_denied(format!("permission denied to {verb} database \"{}\"", database.name))
        .detail(format!("It was made under a grant{}.", until.unwrap_or_default()))
        .hint("Ask a superuser."))
}
