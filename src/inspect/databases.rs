//! The sizes of databases. No lock is taken, so nothing that creates or drops a database waits for these.

use std::path::Path;

use cowfs::PageCache;
use cowfs::extents::{Usage, Writeback, measure_folder};

use super::spares::Neighbours;
use super::{DirtyBytes, flush_if};
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::visibility;

/// A database that the caller may measure.
pub struct Visible {
    pub(super) oid: DatabaseOid,
    name: Name,
}

impl Visible {
    pub fn named(name: &Name) -> Result<Self> {
        Self::check(Database::named(name)?)
    }

    pub fn current() -> Result<Self> {
        Self::check(Database::current())
    }

    fn check(database: Database) -> Result<Self> {
        if !visibility::may_see_database(&database) {
            return Err(Error::permission_denied(format!("permission denied for database \"{}\"", database.name))
                .hint("Its figures need CONNECT on it, or the privileges of pg_monitor."));
        }
        Ok(Self::allowed(database))
    }

    /// For a caller that has passed a stricter check.
    pub fn allowed(database: Database) -> Self {
        Self { oid: database.oid, name: database.name }
    }

    /// Called after its files were read: figures from a database that was being removed would be too small.
    pub(super) fn confirm(&self) -> Result<()> {
        Database::require_intact(self.oid, &self.name)
    }
}

/// Flushes first, and leaves the page cache out.
pub fn sharing(database: &Visible) -> Result<Usage> {
    usage_with(database, true, |_| Ok(PageCache::Unknown))
}

pub fn usage(database: &Visible, flush: bool) -> Result<Usage> {
    usage_with(database, flush, PageCache::of)
}

fn usage_with(database: &Visible, flush: bool, cache: fn(&Path) -> cowfs::Result<PageCache>) -> Result<Usage> {
    let writeback = flush_if(flush, |page| page.database == database.oid);
    let dirty = if flush { 0 } else { dirty_bytes().of(&database.oid) };
    let usage = measure(database.oid, writeback, cache)?.with_pending(dirty);
    database.confirm()?;
    Ok(usage)
}

pub fn dirty_bytes() -> DirtyBytes<DatabaseOid> {
    DirtyBytes::count(|page| page.database)
}

/// Does not flush. `None` if the database is gone, or not the caller's to see.
pub fn peek(oid: DatabaseOid, dirty: &DirtyBytes<DatabaseOid>) -> Result<Option<Usage>> {
    if !Database::by_oid(oid).is_some_and(|database| visibility::may_see_database(&database)) {
        return Ok(None);
    }
    let usage = measure(oid, Writeback::Skip, PageCache::of)?.with_pending(dirty.of(&oid));
    Ok(Database::is_intact(oid).then_some(usage))
}

fn measure(oid: DatabaseOid, writeback: Writeback, cache: fn(&Path) -> cowfs::Result<PageCache>) -> Result<Usage> {
    let in_tablespace = |tablespace: TablespaceOid| {
        let folder = tablespace.folder(oid);
        measure_folder(&folder, writeback, cache(&folder)?, &mut check_for_interrupts, None)
    };
    let usage = TablespaceOid::on_disk()?.into_iter().map(in_tablespace).sum::<cowfs::Result<_>>()?;
    Neighbours::of(oid).map_or(Ok(usage), |neighbours| neighbours.correct(usage))
}
