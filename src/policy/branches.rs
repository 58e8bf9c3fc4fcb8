//! Who may branch a source, and within which limits.

use std::time::Instant;

use clone_format::grants::{Grant, Grants};
use clone_format::lineage::{Kind, Limits, Lineage, SizeLimit};
use pgrx::pg_sys::Oid;

use super::{check_source, require_whole};
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::server::shared;
use crate::session::eviction::PATIENCE;
use crate::store::{grants, lineage, series};

/// The caller's right to branch or copy one source.
pub struct Permission {
    /// The role on whose behalf objects are handed over.
    pub by: Oid,
    /// With the key of the source's grants. `None` for a caller that could clone the source.
    grant: Option<(u32, Grant)>,
    /// Those of a source that is the caller's own, and was made under that grant.
    inherited: Option<Limits>,
}

/// Whether the current role could branch the source with no grant and let others do so.
pub fn may_grant(source: &Database) -> bool {
    roles::acts_as(source.owner) && roles::may_create_databases()
}

/// A grant counts for as long as its grantor could give it again.
pub fn is_in_force(grant: &Grant, source: &Database) -> bool {
    roles::name(grant.grantor.into()).is_some() && roles::while_being(grant.grantor.into(), || may_grant(source))
}

fn is_superusers(grant: &Grant) -> bool {
    roles::while_being(grant.grantor.into(), roles::is_superuser)
}

/// Of the caller's grants on these databases, one counts as a whole: a superuser's before an owner's, and then the most
/// generous.
fn best_grant<'a>(sources: impl Iterator<Item = &'a Database>) -> Option<(u32, Grant)> {
    let applying = |source: &Database| {
        let Some(Grants { key, list }) = grants::of(source.oid) else { return Vec::new() };
        let applies = |grant: &Grant| roles::acts_as(grant.role.into()) && is_in_force(grant, source);
        list.into_iter().filter(applies).map(|grant| (key, grant)).collect()
    };
    sources.flat_map(applying).max_by_key(|(_, grant)| {
        let limits = [grant.max_branches.map(i64::from), grant.max_age, grant.max_bytes, grant.max_idle];
        (is_superusers(grant), limits.map(|limit| limit.unwrap_or(i64::MAX)))
    })
}

impl Permission {
    /// To make a database whose objects are handed over.
    pub fn to_branch(source: &Database) -> Result<Self> {
        let newest = series::newest(&lineage::of(source.oid));
        let best = best_grant(newest.iter().chain([source]));
        if may_grant(source) {
            require_whole(source)?;
        }
        let permission = match (Self::to_copy(source), best) {
            // No limit could bind a role that can clone the source.
            (Ok(unlimited @ Self { grant: None, .. }), Some((_, lent))) if is_superusers(&lent) => {
                Self { by: lent.grantor.into(), ..unlimited }
            }
            (Ok(permission), _) => permission,
            (Err(_), Some((_, grant))) => {
                require_not_rotated_out(source)?;
                Self { by: grant.grantor.into(), grant: best, inherited: None }
            }
            (Err(_), None) => {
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

    /// To make a database whose objects stay as they are. A grant allows that only of what has been made under it, and so
    /// has been handed over. The grantor's rights play no part then, since the owner has chosen the contents.
    pub fn to_copy(source: &Database) -> Result<Self> {
        let by = roles::current();
        let Err(refusal) = check_source(source) else { return Ok(Self { by, grant: None, inherited: None }) };
        let lineage = lineage::of(source.oid);
        let Some(limits) = lineage.limits.filter(|_| roles::acts_as(source.owner) && !lineage.is_unproven()) else {
            return Err(refusal);
        };
        require_whole(source)?;
        let grant = best_grant(grants::source_of(limits.grants).iter()).ok_or_else(|| {
            refusal.detail(format!("Database \"{}\" was made under a grant that you do not have now.", source.name))
        })?;
        Ok(Self { by, grant: Some(grant), inherited: Some(limits) })
    }

    pub fn is_granted(&self) -> bool {
        self.grant.is_some()
    }

    /// The limits of a source that has been made under the grant.
    pub fn inherited(&self) -> Option<Limits> {
        self.inherited
    }

    /// Whether the grant is all the right that the caller has to the source.
    pub fn needs_handover(&self) -> bool {
        self.is_granted() && self.inherited.is_none()
    }

    /// What binds a database that is made now. It counts against `login` if the grant covers that role, so that `SET ROLE`
    /// gives no second allowance. A copy of a branch has no more time, and no more room to grow, than the branch has.
    pub fn limits(&self, login: Oid) -> Result<Option<Limits>> {
        let Some((key, grant)) = self.grant else { return Ok(None) };
        require_enforced(&grant)?;
        let is_covered = roles::while_being(login, || roles::acts_as(grant.role.into()) && !roles::is_superuser());
        let role = if is_covered { login } else { roles::current() };
        let until = grant.max_age.map(|age| clock::now().saturating_add(age));
        let until = until.into_iter().chain(self.inherited.and_then(|limits| limits.until)).min();
        let start_bytes = self.inherited.and_then(|limits| limits.size).map_or(0, |size| size.start_bytes);
        let size = grant.max_bytes.map(|most| SizeLimit { max_bytes: most as u64, start_bytes, is_copy: false });
        Ok(Some(Limits { role: role.to_u32(), grants: key, until, max_idle: grant.max_idle, size }))
    }

    /// [`Self::require_room`], and keeps that room until the transaction ends. Call it once the files are made, so that a
    /// role's calls make theirs side by side.
    pub fn take_room(&self, limits: Option<Limits>, leaving: Option<DatabaseOid>) -> Result<()> {
        if let Some(limits) = limits.filter(|_| self.grant.is_some_and(|(_, grant)| grant.max_branches.is_some())) {
            // The source is locked, so the role's open transactions must not make this wait for ever.
            Lock::branches_of(limits.role.into()).acquire_by(Instant::now() + PATIENCE, || {
                let role = roles::describe(limits.role.into());
                Error::in_use(format!("another transaction is making a database under the grant of role \"{role}\""))
                    .hint("Try again when that transaction has ended.")
            })?;
        }
        self.require_room(limits, leaving)
    }

    /// Whether there is room for one more, once `leaving` has gone.
    pub fn require_room(&self, limits: Option<Limits>, leaving: Option<DatabaseOid>) -> Result<()> {
        let (Some(limits), Some(most)) = (limits, self.grant.and_then(|(_, grant)| grant.max_branches)) else {
            return Ok(());
        };
        let counts = |(database, lineage): &(Database, Lineage)| {
            Some(database.oid) != leaving && lineage.limits.map(Limits::allowance) == Some(limits.allowance())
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

/// A snapshot stays while it has branches, so a daily reset from it would keep its data for ever.
fn require_not_rotated_out(source: &Database) -> Result<()> {
    series::rotated_out_of(source).map_or(Ok(()), |schedule| {
        Err(Error::permission_denied(format!("permission denied to branch database \"{}\"", source.name))
            .detail("Its schedule keeps it only for the branches that it has.")
            .hint(format!("Pass \"{schedule}\" as the source.")))
    })
}

/// Only a preloaded server watches over a branch.
pub fn require_enforced(grant: &Grant) -> Result<()> {
    let limits = [("max_age", grant.max_age), ("max_bytes", grant.max_bytes), ("max_idle", grant.max_idle)];
    match limits.into_iter().find(|(_, limit)| limit.is_some() && shared::get().is_none()) {
        Some((name, _)) => Err(Error::wrong_state(format!("a grant's {name} cannot be enforced on this server"))
            .hint(format!("Put pg_clone in shared_preload_libraries, or call grant_branch without {name}."))),
        None => Ok(()),
    }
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
