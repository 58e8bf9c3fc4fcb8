//! Keeps a branch's handover out of its diffs.
//!
//! The other side is shown as the handover would leave it: with the branch's owner, and without what a branch loses. All
//! that still differs has been changed since. `definitions/every.sql` follows the steps of `branch::handover` for that.

use clone_format::lineage::Lineage;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::side::Side;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::store::lineage;

/// One that a side has not had, and the other side has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Handover {
    /// `None` for a superuser, who is given nothing.
    pub to: Option<Oid>,
    /// The owner of this side, if it is a branch too. Then only that role's objects change hands, and nothing is lost.
    pub from: Option<Oid>,
    pub shared_with: Option<Oid>,
    /// The role that only this side is shared with.
    pub unshared: Option<Oid>,
}

impl Handover {
    pub fn between(sides: [&Side; 2]) -> [Option<Self>; 2] {
        let branches = sides.map(|side| branch_of(&side.lineage));
        let created = |lineage: &Lineage| lineage.origin.as_ref().map(|origin| origin.created);
        [0, 1].map(|side| {
            let (own, (branch, its)) = (branches[side].as_ref(), branches[1 - side].as_ref()?);
            let to = Some(recipient(branch, its)).filter(|&role| !roles::while_being(role, roles::is_superuser));
            let (from, shared_with) = (own.map(|(own, its)| recipient(own, its)), existing(its.shared_with));
            let unshared = existing(sides[side].lineage.shared_with).filter(|&role| Some(role) != shared_with);
            own.is_none_or(|(_, own)| created(own) < created(its)).then_some(Self { to, from, shared_with, unshared })
        })
    }
}

/// Release 0.2.0 has not stored it.
fn recipient(branch: &Database, its: &Lineage) -> Oid {
    existing(its.handed_to).unwrap_or(branch.owner)
}

fn existing(role: Option<u32>) -> Option<Oid> {
    role.map(Oid::from).filter(|&role| roles::name(role).is_some())
}

/// The branch that it is, or that it is a copy of.
fn branch_of(of: &Lineage) -> Option<(Database, Lineage)> {
    let (mut all, mut identity) = ((of.is_branch || of.is_cut_off).then(lineage::of_all)?, of.identity);
    loop {
        let (database, lineage) = all.swap_remove(all.iter().position(|(_, other)| other.identity == identity)?);
        if lineage.is_branch {
            return Some((database, lineage));
        }
        identity = lineage.origin?.source_identity;
    }
}
