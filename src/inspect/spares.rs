//! Counts what a database shares only with its family's spare folders as exclusive, since those are given up.

use std::path::{Path, PathBuf};

use cowfs::Context;
use cowfs::extents::{MappedFile, Usage, bytes_shared_only_with};

use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pool::spare::Spare;
use crate::pool::{notes, state};

/// The folders that a database's files can share blocks with.
pub struct Neighbours {
    own: PathBuf,
    spares: Vec<PathBuf>,
    databases: Vec<PathBuf>,
}

impl Neighbours {
    /// `None` unless there are spare folders that can share its blocks.
    pub fn of(database: DatabaseOid) -> Option<Self> {
        let origin = notes::origin_of(database, false);
        let spares: Vec<_> =
            state::spares().iter().filter(|spare| spare.origin.serves(origin)).map(Spare::path).collect();
        (!spares.is_empty()).then(|| {
            let others = Database::all().into_iter().filter(|other| other.oid != database);
            let databases = others.map(|other| TablespaceOid::DEFAULT.folder(other.oid)).collect();
            Self { own: TablespaceOid::DEFAULT.folder(database), spares, databases }
        })
    }

    /// Corrects the usage of the whole database.
    pub fn correct(&self, usage: Usage) -> Result<Usage> {
        cowfs::names(&self.own)?.iter().try_fold(usage, |usage, name| self.correct_for(usage, &self.own.join(name)))
    }

    /// Corrects a usage that includes this file.
    pub fn correct_for(&self, usage: Usage, path: &Path) -> Result<Usage> {
        check_for_interrupts();
        let Some(name) = path.strip_prefix(&self.own).ok().filter(|_| usage.sharing.is_some()) else {
            return Ok(usage);
        };
        let Some(file) = MappedFile::open(path).at("open file", path)? else { return Ok(usage) };
        let spares: Vec<_> = self.spares.iter().map(|folder| folder.join(name)).collect();
        let others = self.databases.iter().map(|folder| folder.join(name));
        Ok(usage.with_exclusive(bytes_shared_only_with(&file, &spares, others).at("map file", path)?))
    }
}
