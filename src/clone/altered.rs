//! What happens when a user alters a database.

use clone_format::lineage::Lineage;
use pgrx::PgLogLevel;

use super::expiry;
use crate::pg::base::clock;
use crate::pg::base::error::Error;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::server::alter::Alteration;
use crate::pg::wal::recovery;
use crate::store::lineage;

/// If the protected row has been deleted, the setting is all that binds the database, and its owner could remove that.
pub fn before(name: &Name) {
    Database::find(name)
        .filter(|found| roles::acts_as(found.owner) && !recovery::in_progress())
        .inspect(|found| lineage::protect(found.oid));
}

pub fn after(alteration: Alteration) {
    match alteration {
        Alteration::Renamed(name) => Database::find(&name).iter().for_each(end_expiry),
        Alteration::Configured(name, removes_origin) => {
            // The setting is what keeps a grant's limits if the protected row is deleted, so a grantee cannot remove it.
            let needs_setting = |found: &Database| !removes_origin || lineage::of(found.oid).limits.is_some();
            Database::find(&name).filter(needs_setting).iter().for_each(|found| lineage::repair_setting(found.oid));
        }
    }
}

/// The lineage of a renamed database already reads as having no expiry. Storing that keeps the old name from bringing it back.
fn end_expiry(database: &Database) {
    let (name, before) = (&database.name, lineage::of(database.oid));
    if before.expires_as.is_none() && expiry::of(&before).is_none() || before.expires == Some(0) {
        return;
    }
    let expires = before.limits.and_then(|limits| limits.until);
    lineage::store(&Lineage { expires, ..before });
    match expires {
        Some(time) => Error::warning(format!("database \"{name}\" expires at {}", clock::describe(time)))
            .detail("It was made under a grant that limits its age, which a rename does not lift.")
            .warn(),
        None => Error::news(format!("database \"{name}\" no longer expires"))
            .hint("set_clone_expiry gives it an expiry again.")
            .report(PgLogLevel::NOTICE),
    }
}
