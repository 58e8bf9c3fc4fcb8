//! Folder markers: files that say which folders are pg_clone's, so that it removes no others.
//!
//! Every name here begins with `pgsql_tmp`, which base backups, pg_checksums and pg_rewind skip.

use std::fs;
use std::path::{Path, PathBuf};

use clone_format::file_name::positive;
use cowfs::Context;

use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::wal::{self, Lsn};

pub const MARKERS: &str = "base/pgsql_tmp_clone_claims";
const STAGING_PREFIX: &str = "pgsql_tmp_clone_";

/// A file named by a database's OID. It can hold the file list by which the database's folder is reused after a drop.
#[derive(Clone, Copy)]
pub struct FolderMarker {
    pub database: DatabaseOid,
    /// The end of the drop record, once the database's folders have been emptied. It is part of the file's name.
    pub dropped_at: Option<Lsn>,
}

impl FolderMarker {
    pub fn on(database: DatabaseOid) -> Self {
        Self { database, dropped_at: None }
    }

    pub fn all() -> Result<Vec<Self>> {
        let parse = |name: &String| {
            let (oid, lsn) = name.split_once('.').map_or((&name[..], None), |(oid, lsn)| (oid, Some(lsn)));
            let dropped_at = lsn.map(|lsn| Lsn::from_str_radix(lsn, 16)).transpose().ok()?;
            Some(Self { database: DatabaseOid(positive(oid.as_bytes())?), dropped_at })
        };
        Ok(cowfs::names(MARKERS.as_ref())?.iter().filter_map(parse).collect())
    }

    fn path(self) -> PathBuf {
        let suffix = self.dropped_at.map(|lsn| format!(".{lsn:X}")).unwrap_or_default();
        format!("{MARKERS}/{}{suffix}", self.database).into()
    }

    pub fn exists(self) -> bool {
        self.path().exists()
    }

    /// Leaves an existing marker as it is.
    pub fn make(self) -> Result<()> {
        let create = || fs::File::options().append(true).create(true).open(self.path());
        if create().if_found("create file", || self.path())?.is_none() {
            fs::create_dir_all(MARKERS).at("create folder", MARKERS.as_ref())?;
            sync_folder(&TablespaceOid::DEFAULT.root())?;
            create().at("create file", &self.path())?;
        }
        Ok(())
    }

    pub fn sync(self) -> Result<()> {
        sync_folder(MARKERS.as_ref())
    }

    pub fn write_notes(self, notes: &[u8]) -> Result<()> {
        // Truncating, as `fs::write` does, would make some file systems write the file out at once. Whatever is left of
        // longer notes lies past the end of these.
        let file = fs::File::options().write(true).open(self.path());
        Ok(file.and_then(|mut file| std::io::Write::write_all(&mut file, notes)).at("write file", &self.path())?)
    }

    pub fn notes(self) -> Vec<u8> {
        fs::read(self.path()).unwrap_or_default()
    }

    pub fn remove(self) -> Result<()> {
        Ok(fs::remove_file(self.path()).if_found("remove file", || self.path()).map(drop)?)
    }
}

pub fn sync_folder(path: &Path) -> Result<()> {
    if wal::fsync_is_on() {
        cowfs::sync_folder(path)?;
    }
    Ok(())
}

/// Where a database's folder is built before it is renamed into place.
pub fn staging_path(tablespace: TablespaceOid, database: DatabaseOid) -> PathBuf {
    tablespace.root().join(format!("{STAGING_PREFIX}{database}"))
}

/// The databases that have a folder with a staging name in this tablespace.
pub fn staged_in(tablespace: TablespaceOid) -> Result<Vec<DatabaseOid>> {
    let oid = |name: &String| positive(name.strip_prefix(STAGING_PREFIX)?.as_bytes()).map(DatabaseOid);
    Ok(cowfs::names(&tablespace.root())?.iter().filter_map(oid).collect())
}
