//! Moves a database's files onto other blocks, to defragment them or to share blocks again. No byte changes.
//!
//! Nothing is logged or locked, so this works on a standby, and a database can be dropped meanwhile.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use clone_format::file_name::RelationFile;
use cowfs::reshare::{self, Family, Progress};
use pgrx::PgLogLevel;

use super::fragmentation::{family_in, relation_files};
use crate::fault;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{BLOCK_BYTES, TablespaceOid};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::tablespace::Tablespace;
use crate::pg::process::exit;
use crate::pg::storage::{Descriptors, buffers};
use crate::policy::require_owner;
use crate::session::progress::{Reporter, size};

#[derive(Default)]
pub struct Defragmented {
    pub files: u64,
    pub extents_before: u64,
    pub extents_after: u64,
    pub copied_bytes: u64,
}

pub struct Shared {
    pub files: u64,
    pub compared_bytes: u64,
    pub shared_bytes: u64,
}

pub fn defragment(name: &Name) -> Result<Defragmented> {
    let (database, progress, mut report) = (owned(name)?, Progress::default(), Defragmented::default());
    let task = Task {
        databases: &[&database],
        reporter: Reporter::new(format!("defragmenting database \"{name}\"")),
        failure: format!("cannot defragment database \"{name}\""),
        progress: &progress,
    };
    task.for_each_file(|family, tablespace, file, tick| {
        let path = tablespace.folder(database.oid).join(file.to_string());
        let [before, after] = reshare::defragment(family, &path, &progress, tick)?;
        report.files += u64::from(before > 0);
        report.extents_before += before;
        report.extents_after += after;
        Ok(())
    })?;
    Ok(Defragmented { copied_bytes: progress.read_bytes.into_inner(), ..report })
}

/// The result tells how much of the two is equal, so the caller must own both.
pub fn share(source: &Name, target: &Name) -> Result<Shared> {
    let (databases, progress, mut files) = ([&owned(source)?, &owned(target)?], Progress::default(), 0);
    if source == target {
        return Err(Error::invalid_argument("source and target must be different databases")
            .hint("Pass the database whose blocks are kept, and then the one that is to share them."));
    }
    let task = Task {
        databases: &databases,
        reporter: Reporter::new(format!("sharing blocks of database \"{source}\" with \"{target}\"")),
        failure: format!("cannot share blocks of database \"{source}\" with \"{target}\""),
        progress: &progress,
    };
    task.for_each_file(|family, tablespace, file, tick| {
        let [from, to] = databases.map(|database| tablespace.folder(database.oid).join(file.to_string()));
        files += u64::from(reshare::share_equal_blocks(family, [&from, &to], BLOCK_BYTES, &progress, tick)?);
        Ok(())
    })?;
    Ok(Shared {
        files,
        compared_bytes: progress.read_bytes.into_inner(),
        shared_bytes: progress.moved_bytes.into_inner(),
    })
}

fn owned(name: &Name) -> Result<Database> {
    let database = Database::named(name)?;
    require_owner(&database)?;
    Database::require_intact(database.oid, name).map(|()| database)
}

struct Task<'a> {
    databases: &'a [&'a Database],
    reporter: Reporter,
    /// Begins an error's message.
    failure: String,
    progress: &'a Progress,
}

impl Task<'_> {
    /// Does `work` for each relation file that all the databases have, in the tablespaces that allow it.
    fn for_each_file(
        &self,
        mut work: impl FnMut(&Family, TablespaceOid, RelationFile, &mut dyn FnMut()) -> cowfs::Result<()>,
    ) -> Result<()> {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| exit::at_exit(reshare::abandon));
        let _descriptors = Descriptors::reserve(reshare::OPEN_FILES);
        let tablespaces = self.usable_tablespaces()?;
        // A dirty page is not in its file yet, and writing it later would split the new extents.
        buffers::flush(
            |page| self.databases.iter().any(|database| database.oid == page.database),
            || self.reporter.tick(|| "writing out dirty pages".into()),
        );
        let (total, mut done) = (tablespaces.iter().map(|(_, _, files)| files.len()).sum(), 0);
        for (tablespace, family, files) in &tablespaces {
            for &file in files {
                self.tick(done, total);
                match work(family, *tablespace, file, &mut || self.tick(done, total)) {
                    // The tablespace has been dropped.
                    Err(error) if error.is_not_found() => {}
                    other => other.map_err(|error| self.explain(error, family))?,
                }
                done += 1;
            }
        }
        self.databases.iter().try_for_each(|database| Database::require_intact(database.oid, &database.name))
    }

    /// Warns of each tablespace that is left out, and fails if that leaves none.
    fn usable_tablespaces(&self) -> Result<Vec<(TablespaceOid, Family, Vec<RelationFile>)>> {
        let (mut usable, mut obstacles) = (Vec::new(), Vec::new());
        for Tablespace { oid, name } in Tablespace::all() {
            if oid.is_unreachable() {
                let message = format!("the folder of tablespace \"{name}\" is missing");
                obstacles
                    .push(Error::new(Code::ERRCODE_UNDEFINED_FILE, message).hint("Check that its disk is mounted."));
                continue;
            }
            let files = self.common_files(oid)?;
            let Some(family) = family_in(oid)?.filter(|_| !files.is_empty()) else { continue };
            match reshare::probe(&oid.root()).map_err(|error| self.explain(error, &family))? {
                None => usable.push((oid, family, files)),
                Some(refusal) => obstacles.push(
                    Error::new(
                        Code::ERRCODE_FEATURE_NOT_SUPPORTED,
                        format!("files in tablespace \"{name}\" cannot be moved onto other blocks"),
                    )
                    .detail(format!("That needs FIDEDUPERANGE and FIEMAP, and {refusal}."))
                    .hint("Use XFS made with reflink=1, or btrfs."),
                ),
            }
        }
        if usable.is_empty() && !obstacles.is_empty() {
            return Err(obstacles.remove(0).explaining(self.failure.clone()));
        }
        for obstacle in obstacles {
            obstacle.explaining("skipping a tablespace".into()).report(PgLogLevel::WARNING);
        }
        Ok(usable)
    }

    fn common_files(&self, tablespace: TablespaceOid) -> Result<Vec<RelationFile>> {
        let mut files = relation_files(tablespace, self.databases[0].oid)?;
        for database in &self.databases[1..] {
            let others = relation_files(tablespace, database.oid)?;
            files.retain(|file| others.binary_search(file).is_ok());
        }
        Ok(files)
    }

    fn tick(&self, done: usize, total: usize) {
        let [read, moved] = [&self.progress.read_bytes, &self.progress.moved_bytes].map(|bytes| bytes.load(Relaxed));
        if moved > 0 {
            fault::point("reshare_moved");
        } else if read > 0 {
            fault::point("reshare_read");
        }
        self.reporter.tick(|| format!("{done} of {total} files, {} read, {} moved", size(read), size(moved)));
    }

    fn explain(&self, error: cowfs::Error, family: &Family) -> Error {
        let (is_refusal, is_full) = (error.is_refusal(), error.cause.kind() == std::io::ErrorKind::StorageFull);
        let error = match family.reserve() {
            _ if is_refusal => Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, error.to_string())
                .hint("Both files must be on one file system, and on btrfs they must agree on chattr +C."),
            Ok(reserve) if is_full => Error::from(error)
                .detail(format!("Copying stops while {} is still free, for the server's own writes.", size(reserve)))
                .hint("Free some disk space and call the function again. What it has done so far is kept."),
            _ => error.into(),
        };
        error.explaining(self.failure.clone())
    }
}
