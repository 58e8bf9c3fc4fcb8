//! Tells whether a database has been written to since a capture point.

use std::collections::BTreeSet;
use std::fs::File;
use std::mem::offset_of;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use clone_format::file_name::{Fork, RelationFile};
use clone_format::lineage::Origin;
use clone_format::page;
use cowfs::Context;
use pgrx::pg_sys::FormData_pg_class;

use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::storage::{buffers, pages, rows};
use crate::pg::wal::reader::{self, Change};
use crate::pg::wal::{self, Lsn};
use crate::survey::{classes, unlogged};

/// The OIDs of pg_statistic and pg_statistic_ext_data, and of their TOAST tables. ANALYZE writes these, and pg_class in place.
const PLANNER_STATISTICS: [u32; 4] = [2619, 2840, 3429, 3430];

pub enum Writes {
    /// None before this position.
    NoneUntil(Lsn),
    Some,
    /// With the reason, as a sentence.
    Unknown(&'static str),
}

/// While the WAL is there, the work of VACUUM and ANALYZE does not count. Without it, any page that is newer might.
pub fn in_wal(database: &Database, start: Lsn) -> Result<Writes> {
    let (end, mut is_written) = (wal::end(), false);
    buffers::flush(|page| page.database == database.oid, clock::check_for_interrupts);
    let statistics = statistics_files(database)?;
    let is_whole = reader::read_with_writers(start..end, database.oid, |change, is_data| {
        is_written = match change {
            Change::Hinted(_) | Change::Pruned(_) | Change::InPlace(_) | Change::Resized(..) => false,
            Change::Written(page) => {
                let is_statistics = page.tablespace == database.tablespace && statistics.contains(&page.relfilenode);
                is_data && page.fork == Fork::Main as i32 && !is_statistics
            }
            Change::Dropped(..) | Change::RelationMap => true,
        };
        if is_written { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    Ok(if is_written {
        Writes::Some
    } else if !is_whole && may_have_newer_page(database.oid, start)? {
        Writes::Unknown("Some of its pages are newer, and the WAL that says why has been removed.")
    } else {
        Writes::NoneUntil(end)
    })
}

/// `VACUUM FULL` gives them other numbers.
fn statistics_files(database: &Database) -> Result<BTreeSet<u32>> {
    classes::collect(&database.tablespace.folder(database.oid), |row| {
        page::number_at(row, offset_of!(FormData_pg_class, oid)).filter(|oid| PLANNER_STATISTICS.contains(oid))?;
        page::number_at(row, offset_of!(FormData_pg_class, relfilenode))
    })
}

fn may_have_newer_page(database: DatabaseOid, than: Lsn) -> Result<bool> {
    for (_, listing) in unlogged::folders(database)? {
        for (file, listed) in unlogged::relation_files(&listing).filter(|(file, _)| file.fork == Fork::Main) {
            let is_newer = |_, lsn, _| {
                clock::check_for_interrupts();
                lsn > than
            };
            if pages::find_page(&listing.path.join(file.to_string()), listed.size(), is_newer)?.is_some() {
                return Ok(true);
            }
        }
    }
    Ok(TablespaceOid::on_disk()?.into_iter().any(TablespaceOid::is_unreachable))
}

/// The writes that the WAL cannot show, found by comparing the database with its clone. Neither may have a session.
pub fn outside_wal(database: DatabaseOid, clone: DatabaseOid, copied: &Origin) -> Result<Option<Writes>> {
    buffers::flush(|page| [database, clone].contains(&page.database), clock::check_for_interrupts);
    let folders = unlogged::folders(database)?;
    let versions = unlogged::versions_in(folders.iter().map(|(_, listing)| listing), &[Fork::Main]);
    let may_be_written = versions.is_none() || versions != copied.unlogged_versions;
    for (tablespace, listing) in &folders {
        let unlogged = unlogged::relations_in(listing);
        for (file, listed) in unlogged::relation_files(listing).filter(|(file, _)| file.fork == Fork::Main) {
            let paths = [database, clone].map(|side| tablespace.folder(side).join(file.to_string()));
            if unlogged.includes(file) {
                // A table that the clone has rewritten has other files there.
                let init =
                    tablespace.folder(clone).join(RelationFile { fork: Fork::Init, segment: 0, ..file }.to_string());
                if may_be_written
                    && (!init.exists() || any_pages(&paths, |ours, theirs| contents(ours) != contents(theirs))?)
                {
                    return Ok(Some(Writes::Unknown(
                        "Its unlogged tables, whose changes leave no trace in the WAL, may differ from the clone's.",
                    )));
                }
            } else if listed.size() == BLOCK_BYTES && any_pages(&paths, |ours, theirs| has_moved(ours, theirs, copied))?
            {
                return Ok(Some(Writes::Some));
            }
        }
    }
    Ok(None)
}

/// `nextval` logs 32 values at once. So until the next checkpoint begins, a sequence can move without a record. Where
/// the clone has used it too, all that counts is whether it would give out a value again.
fn has_moved(ours: &[u8], clones: &[u8], copied: &Origin) -> bool {
    let states = page::sequence_state(ours).zip(page::sequence_state(clones));
    let is_untouched = page::lsn(clones) <= Some(copied.lsn);
    states.is_some_and(
        |(ours, clones)| if is_untouched { ours != clones } else { ours.0.unsigned_abs() > clones.0.unsigned_abs() },
    )
}

/// What reading and VACUUM leave as it is. An index has nothing that its table lacks.
fn contents(page: &[u8]) -> impl PartialEq {
    (if page::is_heap(page) { rows::alive(page) } else { Vec::new() }, page::sequence_state(page))
}

/// Whether `test` holds for the two files' pages of some block. A page that a file lacks is given as zeros.
fn any_pages(paths: &[impl AsRef<Path>; 2], test: impl Fn(&[u8], &[u8]) -> bool) -> Result<bool> {
    let paths = paths.each_ref().map(AsRef::as_ref);
    let [ours, theirs] = paths.map(|path| File::open(path).if_found("open file", || path.into()));
    let files = [ours?, theirs?];
    for offset in (0..).step_by(BLOCK_BYTES as usize) {
        clock::check_for_interrupts();
        let (mut pages, mut bytes) = ([[0; BLOCK_BYTES as usize]; 2], 0);
        for ((file, path), page) in files.iter().zip(paths).zip(&mut pages) {
            bytes += file.as_ref().map_or(Ok(0), |file| file.read_at(page, offset)).at("read file", path)?;
        }
        if bytes == 0 || test(&pages[0], &pages[1]) {
            return Ok(bytes > 0);
        }
    }
    unreachable!("a file has an end")
}
