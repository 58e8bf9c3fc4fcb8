//! Looks up databases.

use pgrx::pg_sys::Oid;

use super::{Catalog, Key, Row, SETTINGS, Value};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::text::Name;
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};

pub const BY_OID: Catalog = Catalog::new(1262, 2672);
const BY_NAME: Catalog = Catalog::new(1262, 2671);

/// The connection limit that marks a database whose removal has begun.
pub const INVALID_LIMIT: i32 = -2;

/// A row of pg_database, as it was when read. Reading it takes no lock on the database.
pub struct Database {
    pub oid: DatabaseOid,
    pub name: Name,
    pub owner: Oid,
    pub tablespace: TablespaceOid,
    pub is_template: bool,
    pub allows_connections: bool,
    pub connection_limit: i32,
    pub row: Row,
}

impl Database {
    pub fn all() -> Vec<Self> {
        BY_OID.map(&[], Self::from_row)
    }

    pub fn by_oid(oid: DatabaseOid) -> Option<Self> {
        BY_OID.map(&[Key::Oid(c"oid", oid.oid())], Self::from_row).pop()
    }

    pub fn current() -> Self {
        Self::by_oid(DatabaseOid::current()).expect("a database in use cannot be dropped")
    }

    pub fn find(name: &Name) -> Option<Self> {
        BY_NAME.map(&[Key::Name(c"datname", name)], Self::from_row).pop()
    }

    pub fn named(name: &Name) -> Result<Self> {
        Self::find(name).ok_or_else(|| {
            Error::new(Code::ERRCODE_INVALID_CATALOG_NAME, format!("database \"{name}\" does not exist"))
                .hint("Names are taken literally: check the letter case, and add no double quotes.")
        })
    }

    /// Locks the database that has this name once the lock is granted, which need not be the one that has it now.
    ///
    /// `check` runs before the wait too, so that nobody can queue for a lock that they have no right to.
    pub fn lock_named(
        name: &Name,
        mode: Mode,
        check: impl Fn(&Self) -> Result<()>,
        acquire: impl Fn(Lock) -> Result<()>,
    ) -> Result<Self> {
        loop {
            let before = Self::named(name)?;
            check(&before)?;
            let lock = Lock::database(before.oid, mode);
            acquire(lock)?;
            match Self::by_oid(before.oid).filter(|database| database.name == *name) {
                Some(database) => return check(&database).map(|()| database),
                None => lock.release(),
            }
        }
    }

    /// Whether its removal has begun, so that its files cannot be trusted.
    pub fn is_invalid(&self) -> bool {
        self.connection_limit == INVALID_LIMIT
    }

    /// Whether the database exists now, and its removal has not begun.
    pub fn is_intact(oid: DatabaseOid) -> bool {
        Self::by_oid(oid).is_some_and(|database| !database.is_invalid())
    }

    pub fn require_intact(oid: DatabaseOid, name: &Name) -> Result<()> {
        if Self::is_intact(oid) {
            return Ok(());
        }
        Err(Error::wrong_state(format!("database \"{name}\" is being dropped"))
            .hint("If an earlier DROP DATABASE was interrupted, run it again."))
    }

    /// Whether another transaction has changed its row or its settings, and is still open.
    pub fn is_being_altered(&self) -> bool {
        BY_OID.has_uncommitted_change(&[Key::Oid(c"oid", self.oid.oid())])
            || SETTINGS.has_uncommitted_change(&[Key::Oid(c"setdatabase", self.oid.oid())])
    }

    /// Reads the row again, and keeps it as it is until the transaction ends. `None` while the database is being altered.
    ///
    /// `ALTER DATABASE` and `GRANT` do not keep the database locked, so its exclusive lock is not enough for this.
    pub fn try_lock_row(database: LockedDatabase) -> Option<Self> {
        let read = || Self::by_oid(database.oid()).expect("the database is locked");
        let before = read();
        let lock = Lock::database_row(before.row.address());
        if !lock.try_acquire() {
            return None;
        }
        // In this order, a change that commits meanwhile shows in one of the two.
        let current = (!before.is_being_altered()).then(read).filter(|now| now.row.address() == before.row.address());
        if current.is_none() {
            lock.release();
        }
        current
    }

    /// Its name, owner and access, with all that `other`'s row says of its contents, such as their encoding and locale.
    pub fn with_contents_of(&self, other: &Self) -> Self {
        let own = [c"oid", c"datname", c"datdba", c"datistemplate", c"datallowconn", c"datconnlimit", c"datacl"];
        Self::from_row(other.row.with(&own.map(|column| Value { column, datum: self.row.datum(column) })))
    }

    fn from_row(row: Row) -> Self {
        Self {
            oid: row.get::<Oid>(c"oid").into(),
            name: row.get(c"datname"),
            owner: row.get(c"datdba"),
            tablespace: TablespaceOid(row.get::<Oid>(c"dattablespace").to_u32()),
            is_template: row.get(c"datistemplate"),
            allows_connections: row.get(c"datallowconn"),
            connection_limit: row.get(c"datconnlimit"),
            row,
        }
    }
}
