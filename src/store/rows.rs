//! The rows of pg_db_role_setting that hold pg_clone's entries. They commit, replicate and are dropped with their database.
//!
//! Each names a role that cannot exist, so that no statement changes it and no dump has it. A row of a real role would be in
//! `pg_dump --create`, which only a superuser could then restore. A table would lie in one database, which can be cloned,
//! restored or dropped. If somebody deletes the rows, grants and schedules are gone, and `lineage` keeps its restrictions.

use pgrx::pg_sys::{self, Oid};

use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::settings::Settings;

/// The number that stands for a row's role is the OID of a catalog, which no role ever gets.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Row(pub Oid);

impl Row {
    /// Lineage, grants and requests.
    pub const MAIN: Self = Self(pg_sys::DatabaseRelationId);
    /// A row of their own, so that a run holds up nobody who changes the other.
    pub const SCHEDULES: Self = Self(Oid::from_u32(2964));
    pub const ALL: [Self; 2] = [Self::MAIN, Self::SCHEDULES];

    /// It is empty if the database has none.
    pub fn of(self, database: DatabaseOid) -> Settings {
        Settings::of(database, Some(self.0))
    }

    pub fn of_all(self) -> impl Iterator<Item = Settings> {
        Settings::read(None).into_iter().filter(move |row| row.role == Some(self.0))
    }
}
