//! Who may do what to which database. The rules are those of PostgreSQL's own statements.

pub mod branches;
pub mod contents;
pub mod masked;
pub mod reading;

use clone_format::lineage::{Kind, Lineage};
use pgrx::pg_sys::Oid;

use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::roles;
use crate::pg::wal::replication;
use crate::store::{followers, lineage};

pub fn require_createdb() -> Result<()> {
    if roles::may_create_databases() {
        return Ok(());
    }
    Err(Error::permission_denied("permission denied to create database").hint("Cloning needs the CREATEDB attribute."))
}

/// Whether the caller may copy the database as this row describes it.
pub fn check_source(source: &Database) -> Result<()> {
    require_createdb()?;
    let name = &source.name;
    if !source.is_template && !roles::acts_as(source.owner) {
        return Err(Error::permission_denied(format!("permission denied to copy database \"{name}\""))
            .hint("Only its owner can clone a database that is not a template."));
    }
    require_whole(source)
}

fn require_whole(source: &Database) -> Result<()> {
    require_finished(source)?;
    let name = &source.name;
    if source.is_invalid() {
        return Err(Error::wrong_state(format!("cannot clone invalid database \"{name}\""))
            .hint("Use DROP DATABASE to drop invalid databases."));
    }
    Ok(())
}

/// An unfinished clone can hold what its maker is about to take out.
pub fn require_finished(database: &Database) -> Result<()> {
    if lineage::of(database.oid).kind != Kind::Unfinished {
        return Ok(());
    }
    Err(Error::wrong_state(format!("database \"{}\" is unfinished", database.name))
        .hint("pg_clone gives it its name when it is finished, or drops it."))
}

/// A role that may only copy a template may not hold up its writers.
pub fn may_pause_writers(source: &Database) -> bool {
    roles::acts_as(source.owner)
}

pub fn named_role(name: &Name) -> Result<Oid> {
    roles::find(name).ok_or_else(|| {
        Error::new(Code::ERRCODE_UNDEFINED_OBJECT, format!("role \"{name}\" does not exist"))
            .hint("Names are taken literally: check the letter case, and add no double quotes.")
    })
}

/// The role of this name, if the caller may give it a database.
pub fn named_owner(name: &Name) -> Result<Oid> {
    let role = named_role(name)?;
    if !roles::may_become(role) {
        return Err(Error::permission_denied(format!("must be able to SET ROLE \"{name}\""))
            .hint("Leave out the owner, or have that role granted to you."));
    }
    Ok(role)
}

pub fn require_clone(database: &Database) -> Result<Lineage> {
    let lineage = lineage::of(database.oid);
    if lineage.kind == Kind::Database {
        return Err(Error::new(
            Code::ERRCODE_WRONG_OBJECT_TYPE,
            format!("database \"{}\" is not a clone or a snapshot", database.name),
        )
        .hint("pg_clone_databases lists those that are. Any other database is dropped with DROP DATABASE."));
    }
    Ok(lineage)
}

/// A snapshot is meant to stay as it is.
pub fn require_kind_clone(database: &Database) -> Result<Lineage> {
    Some(lineage::of(database.oid)).filter(|lineage| lineage.kind == Kind::Clone).ok_or_else(|| {
        Error::new(
            Code::ERRCODE_WRONG_OBJECT_TYPE,
            format!("database \"{}\" is not a clone or a branch", database.name),
        )
        .hint("pg_clone_databases shows each database's kind. Snapshots are for restore_database.")
    })
}

pub fn require_owner(database: &Database) -> Result<()> {
    if roles::acts_as(database.owner) {
        return Ok(());
    }
    Err(Error::permission_denied(format!("must be owner of database \"{}\"", database.name))
        .hint("Ask its owner, or a superuser."))
}

/// The conditions of `DROP DATABASE`, apart from sessions. `verb` names the operation in errors.
pub fn check_drop(database: &Database, verb: &str) -> Result<()> {
    require_owner(database)?;
    let refuse =
        |code, reason: &str| Error::new(code, format!("cannot {verb} database \"{}\": {reason}", database.name));
    let in_use = Code::ERRCODE_OBJECT_IN_USE;
    if database.is_template && !is_over_age(database) {
        Err(refuse(Code::ERRCODE_WRONG_OBJECT_TYPE, "it is a template")
            .hint("Use ALTER DATABASE ... IS_TEMPLATE false first."))
    } else if database.oid == DatabaseOid::current() {
        Err(refuse(in_use, "it is the currently open database")
            .hint("Connect to another database, and call the function there."))
    } else if replication::slots(database.oid).active > 0 {
        Err(refuse(in_use, "it is used by an active logical replication slot").hint("Stop the slot's consumer first."))
    } else if replication::subscriptions(database.oid) > 0 {
        let hint =
            followers::of(database.oid).map_or("Drop the subscription first.", |_| "Call unfollow_database first.");
        Err(refuse(in_use, "it has a logical replication subscription").hint(hint))
    } else {
        Ok(())
    }
}

/// Whether it was made under a grant, and is older than that allows. Its owner then cannot keep it from being dropped.
pub fn is_over_age(database: &Database) -> bool {
    lineage::of(database.oid).limits.and_then(|limits| limits.until).is_some_and(|until| until <= clock::now())
}

/// The conditions of dropping the target, and of creating a database for its owner.
pub fn check_replace(target: &Database, verb: &str) -> Result<()> {
    check_drop(target, verb)?;
    let name = &target.name;
    if !roles::may_become(target.owner) {
        let owner = roles::describe(target.owner);
        return Err(Error::permission_denied(format!("must be able to SET ROLE \"{owner}\""))
            .detail(format!("The database that takes the place of \"{name}\" will belong to that role."))
            .hint("Ask its owner, or a superuser."));
    }
    if replication::slots(target.oid).all > 0 {
        return Err(Error::in_use(format!("cannot {verb} database \"{name}\": it has a logical replication slot"))
            .detail("The database would get a new OID, and a slot belongs to the old one.")
            .hint("Drop the slot first."));
    }
    if target.is_invalid() {
        return Err(Error::wrong_state(format!("cannot {verb} invalid database \"{name}\""))
            .hint("Drop it with DROP DATABASE, and clone the snapshot under its name."));
    }
    Ok(())
}

/// A database that has been dropped and made again under its name counts as the same one.
pub fn require_snapshot_of(snapshot: &Database, database: &Database) -> Result<()> {
    let lineage = lineage::of(snapshot.oid);
    let is_grantees = lineage.limits.is_some();
    let Some(origin) = lineage.origin.filter(|_| lineage.kind == Kind::Snapshot) else {
        return Err(Error::new(
            Code::ERRCODE_WRONG_OBJECT_TYPE,
            format!("database \"{}\" is not a snapshot", snapshot.name),
        )
        .hint("snapshot_database makes snapshots, and pg_clone_databases lists them."));
    };
    let own = lineage::of(database.oid);
    if own.identity == origin.source_identity {
        return Ok(());
    }
    let source = lineage::of_all().into_iter().find(|(_, lineage)| lineage.identity == origin.source_identity);
    let source_name = source.map_or(Text::new(origin.source_name), |(source, _)| source.name.text().clone());
    // A grantee's branch can have had any name that was free.
    if source_name == *database.name.text() && (own.is_branch || !is_grantees) {
        if !own.is_branch {
            return Ok(());
        }
        // A grant lets a role take any free name.
        return Err(Error::invalid_argument(format!(
            "\"{}\" is a snapshot of an earlier database \"{source_name}\", not of the branch that has its name",
            snapshot.name
        ))
        .hint("Drop or rename the branch, and clone the snapshot under that name."));
    }
    Err(Error::invalid_argument(format!(
        "\"{}\" is a snapshot of database \"{source_name}\", not of \"{}\"",
        snapshot.name, database.name
    ))
    .hint("To get its contents under another name, clone the snapshot."))
}
