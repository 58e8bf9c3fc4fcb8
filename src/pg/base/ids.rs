//! What identifies a database, a tablespace and a page.

use std::fmt;

use clone_format::blocks::Geometry;
use clone_format::file_name::Fork;
use pgrx::pg_sys::{self, Oid};

pub const BLOCK_BYTES: u64 = pg_sys::BLCKSZ as u64;
/// How this build of PostgreSQL cuts a relation into files.
pub const GEOMETRY: Geometry = Geometry { block_bytes: BLOCK_BYTES, segment_blocks: pg_sys::RELSEG_SIZE };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct DatabaseOid(pub u32);

impl DatabaseOid {
    /// The database that this backend is connected to.
    pub fn current() -> Self {
        // SAFETY: reads a variable of the backend.
        unsafe { pg_sys::MyDatabaseId }.into()
    }

    pub fn oid(self) -> Oid {
        self.0.into()
    }
}

impl From<Oid> for DatabaseOid {
    fn from(oid: Oid) -> Self {
        Self(oid.to_u32())
    }
}

impl fmt::Display for DatabaseOid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct TablespaceOid(pub u32);

impl TablespaceOid {
    pub const DEFAULT: Self = Self(1663);
    pub const GLOBAL: Self = Self(1664);
}

/// The files of one relation, in some database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Storage {
    pub tablespace: TablespaceOid,
    pub relfilenode: u32,
}

impl Storage {
    pub fn page(self, database: DatabaseOid, fork: Fork, block: u32) -> PageAddress {
        PageAddress { database, tablespace: self.tablespace, relfilenode: self.relfilenode, fork: fork as i32, block }
    }
}

/// Where a page belongs. A database's pages sort together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PageAddress {
    pub database: DatabaseOid,
    pub tablespace: TablespaceOid,
    pub relfilenode: u32,
    pub fork: i32,
    pub block: u32,
}

impl PageAddress {
    pub fn storage(self) -> Storage {
        Storage { tablespace: self.tablespace, relfilenode: self.relfilenode }
    }
}
