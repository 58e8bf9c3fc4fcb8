//! Decides who owns a clone, and what it takes over from its source. Inheriting grants nothing new.

pub mod foreign_tables;
pub mod migrated;

use std::collections::BTreeSet;

use pgrx::PgLogLevel;
use pgrx::pg_sys::Oid;

use crate::pg::base::error::Error;
use crate::pg::base::text::Name;
use crate::pg::catalog::acl::Privileges;
use crate::pg::catalog::attributes::Attributes;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::store;

/// Everything that the database has, except its lineage.
pub fn unchanged(database: &Database) -> Attributes {
    let mut attributes = Attributes::of(database);
    attributes.settings.retain(|settings| settings.role.is_none_or(roles::lock));
    attributes
        .settings
        .iter_mut()
        .for_each(|settings| store::OWN_SETTINGS.iter().for_each(|name| settings.remove(name)));
    attributes
}

pub fn for_clone(source: &Database, name: Name, owner: Option<Oid>) -> Attributes {
    let owner = owner.unwrap_or(if roles::may_become(source.owner) { source.owner } else { roles::current() });
    let mut clone = Attributes { name, owner, allows_connections: true, is_template: false, ..unchanged(source) };
    if owner != source.owner {
        clone.privileges = clone.privileges.map(|privileges| privileges.with_new_owner(source.owner, owner));
        clone
            .settings
            .retain(|settings| roles::is_superuser() || settings.role.is_none_or(|role| role == roles::current()));
        clone.settings.iter_mut().for_each(|settings| settings.keep_settable());
    }
    foreign_tables::restrict(&mut clone);
    clone
}

/// Only its owner can connect to a branch, which has only those settings that the owner could have given it.
/// `subject` is what a notice calls it.
pub fn for_branch(source: &Database, name: Name, owner: Oid, subject: &str) -> Attributes {
    let privileges = Some(Privileges::of_database_for(owner));
    let mut branch =
        Attributes { name, owner, privileges, allows_connections: true, is_template: false, ..unchanged(source) };
    branch.settings.retain(|settings| settings.role.is_none_or(|role| role == owner));
    let names = |branch: &Attributes| branch.settings.iter().flat_map(|row| row.names()).collect::<BTreeSet<_>>();
    let offered = names(&branch);
    for settings in &mut branch.settings {
        // Sessions would become a role that no longer owns anything.
        settings.remove("role");
        roles::while_being(owner, || settings.keep_settable());
    }
    let lost: Vec<_> = offered.difference(&names(&branch)).map(ToString::to_string).collect();
    if !lost.is_empty() {
        Error::news(format!("{subject} does not get these settings: {}", lost.join(", ")))
            .hint("Its owner needs GRANT SET ON PARAMETER for them. The setting role is never passed on.")
            .report(PgLogLevel::NOTICE);
    }
    foreign_tables::restrict(&mut branch);
    branch
}
