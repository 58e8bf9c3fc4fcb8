//! A branch's base is the snapshot that it began as. A review compares the two, so the base outlasts its replacement.

use clone_format::lineage::{Kind, Lineage};
use pgrx::PgLogLevel;

use crate::folders::pending::{self, Work};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::lifecycle;
use crate::pg::process::backends;
use crate::policy;
use crate::session::names;
use crate::store::{lineage, sources};

/// The name of its base, or else of its source.
pub fn of(name: &Name) -> Result<Name> {
    let branch = policy::require_kind_clone(&Database::named(name)?)?;
    let is_base = |other: &Lineage| Some(other.identity) == branch.base() && other.kind != Kind::Replaced;
    let base = lineage::of_all().into_iter().find(|(_, other)| is_base(other)).map(|(base, _)| base);
    // A later snapshot would pass for the one that has gone.
    let source = || sources::of(&branch).filter(|source| lineage::of(source.oid).kind != Kind::Snapshot);
    base.or_else(source).map(|base| base.name).ok_or_else(|| {
        Error::new(Code::ERRCODE_INVALID_CATALOG_NAME, format!("the base of \"{name}\" no longer exists"))
            .hint("reset_clone gives it another.")
    })
}

/// Renames a vacated snapshot that is being replaced, if a branch is based on it or a diff is reading it. False if neither is.
pub fn set_aside(old: &Database) -> Result<bool> {
    let (lineage, name) = (lineage::of(old.oid), names::base(old.oid));
    if sources::has_branches(&lineage) {
        Error::news(format!("the earlier snapshot \"{}\" stays as \"{name}\" while it has branches", old.name))
            .hint("drop_clone with cascade => true drops it and them.")
            .report(PgLogLevel::NOTICE);
    } else if backends::in_database(old.oid).next().is_none() {
        return Ok(false);
    }
    names::require_free(&name)?;
    lifecycle::rename_and_close(old, name, false);
    // An expiry is tied to the name.
    lineage::store(&lineage);
    pending::add(Work::Retired(old.oid));
    pending::add(Work::Lineage { expires: Some(0) });
    Ok(true)
}

pub fn is_set_aside(lineage: &Lineage) -> bool {
    let oid = DatabaseOid(lineage.oid);
    lineage.kind == Kind::Snapshot && Database::by_oid(oid).is_some_and(|database| database.name == names::base(oid))
}

pub fn is_no_longer_needed(lineage: &Lineage) -> bool {
    is_set_aside(lineage) && !sources::has_branches(lineage)
}
