//! Reserves database names among pg_clone's own callers.
//!
//! Every call takes its locks in one order, so that two calls cannot deadlock: first all of its names, sorted, then the
//! source, then the database that it replaces. A restore and the replacement of a snapshot would lock the same two
//! databases in opposite orders, so both also reserve the name of the database that the snapshot is of.

use std::time::Instant;

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::{Name, Text};
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::{Lock, Mode};

const REPLACED: &str = "pg_clone_replaced_";
const BASE: &str = "pg_clone_base_";
const UNFINISHED: &str = "pg_clone_unfinished_";

/// The exclusive mode is for a name whose database the caller makes, replaces or drops.
pub fn reserve(names: &[(&Name, Mode)], acquire: impl Fn(&Name, Lock) -> Result<()>) -> Result<()> {
    let mut names = names.to_vec();
    names.sort_by_key(|&(name, _)| name);
    names.into_iter().try_for_each(|(name, mode)| acquire(name, Lock::name(name, mode)))
}

pub fn reserve_by(names: &[(&Name, Mode)], deadline: Instant) -> Result<()> {
    reserve(names, |name, lock| {
        lock.acquire_by(deadline, || held_up(format!("another transaction is making or changing database \"{name}\"")))
    })
}

/// The error for a lock that could not be had within `wait`.
pub fn held_up(message: String) -> Error {
    Error::in_use(message).hint("Try again when that transaction has ended, or pass a longer wait.")
}

/// For changing what pg_clone stores about a database. Its sessions go on.
pub fn lock_to_change(name: &Name, check: impl Fn(&Database) -> Result<()>) -> Result<Database> {
    check(&Database::named(name)?)?;
    Lock::name(name, Mode::AccessExclusive).acquire();
    Database::lock_named(name, Mode::AccessShare, check, Lock::wait)
}

pub fn replaced(database: DatabaseOid) -> Name {
    Name::new(Text::new(format!("{REPLACED}{database}"))).expect("the name is short")
}

pub fn unfinished(database: DatabaseOid) -> Name {
    Name::new(Text::new(format!("{UNFINISHED}{database}"))).expect("the name is short")
}

/// That of a snapshot that has been replaced, and that is still needed.
pub fn base(database: DatabaseOid) -> Name {
    Name::new(Text::new(format!("{BASE}{database}"))).expect("the name is short")
}

pub fn require_free(name: &Name) -> Result<()> {
    Database::find(name).map_or(Ok(()), |_| Err(already_exists(name)))
}

/// pg_clone names replaced and unfinished databases by their OIDs, and would fail if such a name were taken.
pub fn require_not_reserved(name: &Name) -> Result<()> {
    match [REPLACED, BASE, UNFINISHED].into_iter().find(|prefix| name.text().as_bytes().starts_with(prefix.as_bytes()))
    {
        Some(prefix) => Err(Error::new(Code::ERRCODE_RESERVED_NAME, format!("database name \"{name}\" is reserved"))
            .hint(format!("Choose one that does not begin with {prefix}."))),
        None => Ok(()),
    }
}

pub fn already_exists(name: &Name) -> Error {
    Error::new(Code::ERRCODE_DUPLICATE_DATABASE, format!("database \"{name}\" already exists"))
        .hint("Choose another name, or drop that database first.")
}
