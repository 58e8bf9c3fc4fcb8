//! Lists what the caller's transaction has begun on disk. `cleanup::finish` completes or undoes it when the transaction ends.
//!
//! The list is not on the stack, because a FATAL error aborts the transaction without unwinding.

use std::cell::RefCell;

use super::wal_mode::WalMode;
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::roles;
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};
use crate::pg::process::transaction::{self, Subtransaction};
use crate::pg::server::callbacks;

#[derive(Clone, PartialEq, Eq)]
pub enum Work {
    /// A clone's folders may exist, and the WAL does not mention them yet.
    Building(DatabaseOid),
    /// The WAL tells replay to make this clone.
    Logged(DatabaseOid, WalMode),
    /// This database's catalog rows have been deleted.
    Dropped(LockedDatabase, WalMode),
    /// This database has been renamed and closed, and must be whole again if the transaction fails.
    Retired(DatabaseOid),
    /// This database is the source of a clone that is not committed yet.
    ClonedFrom(DatabaseOid),
    /// This folder is being made, and is removed if the transaction fails.
    Folder(std::path::PathBuf),
    /// This backend has a temporary replication slot.
    Slot,
    /// A lineage has been stored.
    Lineage { expires: Option<i64> },
    /// A request of `keep_ready` or a schedule has changed, so the worker must read them again.
    Requests,
    /// A line for the server's log, should the transaction commit.
    Log(String),
}

impl Work {
    fn database(&self) -> Option<DatabaseOid> {
        match *self {
            Self::Building(database) | Self::Retired(database) | Self::Logged(database, _) => Some(database),
            Self::Dropped(database, _) => Some(database.oid()),
            Self::ClonedFrom(_)
            | Self::Folder(_)
            | Self::Slot
            | Self::Lineage { .. }
            | Self::Requests
            | Self::Log(_) => None,
        }
    }
}

thread_local! {
    static PENDING: RefCell<Vec<(Subtransaction, Work)>> = const { RefCell::new(Vec::new()) };
}

pub fn add(work: Work) {
    callbacks::listen();
    transaction::commit_synchronously();
    let subtransaction = transaction::subtransaction();
    PENDING.with_borrow_mut(|pending| pending.push((subtransaction, work)));
}

/// Writes to the server's log what the current role has done, if the transaction commits.
pub fn log(deed: String) {
    add(Work::Log(format!("pg_clone {deed} (role \"{}\")", roles::describe(roles::current()))));
}

/// For work that has been undone already, or has moved on.
pub fn remove(work: Work) {
    PENDING.with_borrow_mut(|pending| pending.retain(|(_, other)| *other != work));
}

pub fn has(work: Work) -> bool {
    all().contains(&work)
}

/// Runs `look` unless a transaction is making or dropping the database. Such a transaction holds its exclusive lock.
pub fn unless_in_progress<T>(database: DatabaseOid, look: impl FnOnce() -> T) -> Option<T> {
    clock::check_for_interrupts();
    let is_ours = all().iter().any(|work| work.database() == Some(database));
    let lock = Lock::database(database, Mode::AccessShare);
    (!is_ours && lock.try_acquire()).then(|| {
        let seen = look();
        lock.release();
        seen
    })
}

pub fn all() -> Vec<Work> {
    PENDING.with_borrow(|pending| pending.iter().map(|(_, work)| work.clone()).collect())
}

pub fn take_since(first: Subtransaction) -> Vec<Work> {
    PENDING
        .with_borrow_mut(|pending| pending.extract_if(.., |&mut (id, _)| id >= first).map(|(_, work)| work).collect())
}
