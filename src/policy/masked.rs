//! Keeps masked data from taking the place of real data, and real data from taking the name of masked data.

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::catalog::database::Database;
use crate::store::{grants, lineage, sources};

/// Refuses to put the contents of `source` in the place of `target`, if they are masked and the target's may be real, or
/// if they are real and the target's grants were given for masked data.
///
/// Any database can be the real one, since a clone can have been renamed into its place. Only a reset, which is meant to
/// discard a clone's contents, may put masked ones there, and not into the database that they were masked from.
pub(super) fn require_may_replace(source: &Database, target: &Database, is_reset: bool) -> Result<()> {
    let replaced = lineage::of(target.oid);
    let Some(original) = lineage::of(source.oid).masked_from else {
        let is_granted = grants::of(target.oid).is_some_and(|grants| !grants.list.is_empty());
        return require_stays_masked(target, !is_granted).map_err(|refusal| refusal.hint("Call revoke_branch first."));
    };
    let origins = sources::origins(&lineage::of(source.oid), &lineage::of_all());
    let has_its_name = origins.iter().any(|origin| origin.source_name == target.name.text().as_bytes());
    if replaced.identity != original && (replaced.masked_from.is_some() || is_reset && !has_its_name) {
        return Ok(());
    }
    Err(Error::new(
        Code::ERRCODE_WRONG_OBJECT_TYPE,
        format!("cannot replace database \"{}\" with the masked data of \"{}\"", target.name, source.name),
    )
    .detail("What the masking has removed would be lost.")
    .hint("Clone the masked data under another name. If that database is to go, drop it first."))
}

/// A snapshot's grants go to the one that replaces it.
pub fn require_stays_masked(old: &Database, is_masked: bool) -> Result<()> {
    if is_masked || lineage::of(old.oid).masked_from.is_none() {
        return Ok(());
    }
    Err(Error::new(
        Code::ERRCODE_WRONG_OBJECT_TYPE,
        format!("cannot replace the masked data of \"{}\" with data that is not masked", old.name),
    )
    .detail("Whoever may branch it would get the real data.")
    .hint("Mask the new one too, choose another name, or drop the masked snapshot first."))
}
