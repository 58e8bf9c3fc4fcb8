//! What exists on disk for one database OID.

use std::fs;
use std::path::{Path, PathBuf};

use cowfs::mirror::Listing;

use super::marker::{self, FolderMarker};
use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::text::Text;

pub struct FolderState {
    /// The folders that are being built, or taken apart, under a staging name.
    pub staged: Vec<PathBuf>,
    /// The tablespaces in which a folder has the database's own name.
    pub placed_in: Vec<TablespaceOid>,
    database: DatabaseOid,
}

impl FolderState {
    pub fn of(database: DatabaseOid) -> Result<Self> {
        Ok(Self::among(&TablespaceOid::on_disk()?, database))
    }

    /// Looks at the staging names first, because replay renames a folder into place without a lock.
    pub fn among(tablespaces: &[TablespaceOid], database: DatabaseOid) -> Self {
        let staging_paths = tablespaces.iter().map(|&tablespace| marker::staging_path(tablespace, database));
        let staged = staging_paths.filter(|path| path.exists()).collect();
        let placed_in = tablespaces.iter().copied().filter(|tablespace| tablespace.folder(database).exists()).collect();
        Self { staged, placed_in, database }
    }

    pub fn placed(&self) -> impl Iterator<Item = PathBuf> {
        self.placed_in.iter().map(|tablespace| tablespace.folder(self.database))
    }

    pub fn has_folders(&self) -> bool {
        !self.staged.is_empty() || !self.placed_in.is_empty()
    }

    /// Whether a new clone may have this OID, as far as the disk can tell.
    pub fn is_unused(&self) -> bool {
        !self.has_folders() && !FolderMarker::on(self.database).exists()
    }

    /// The folders that pg_clone may remove if there is no such database. Without a marker, only a staging name proves
    /// that a folder is pg_clone's.
    pub fn leftovers(&self, marker: Option<FolderMarker>) -> Vec<PathBuf> {
        // A finished drop leaves empty folders on purpose. `marker` may have been read just before the drop finished.
        let is_dropped = marker.is_some_and(|marker| marker.dropped_at.is_some() || !marker.exists());
        let is_left =
            |folder: &PathBuf| fs::read_dir(folder).is_ok_and(|mut entries| !is_dropped || entries.next().is_some());
        self.placed().filter(|folder| marker.is_some() && is_left(folder)).chain(self.staged.iter().cloned()).collect()
    }
}

/// A folder's path and the size of its files, for a view. `None` if the folder has gone meanwhile.
pub fn measure(folder: &Path) -> Result<Option<(Text, i64)>> {
    let listing = Listing::of(folder, |_| true, &mut clock::check_for_interrupts)?.filter(|_| folder.exists());
    Ok(listing.map(|listing| (Text::new(folder.as_os_str().as_encoded_bytes()), listing.bytes() as i64)))
}
