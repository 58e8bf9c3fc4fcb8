//! Removes what has served its purpose: emptied folders that recovery no longer needs, markers without a folder, and
//! spare folders that are of no more use.

use std::cell::Cell;
use std::fs;
use std::io::ErrorKind;

use pgrx::PgLogLevel;

use crate::folders::marker::FolderMarker;
use crate::folders::pending::unless_in_progress;
use crate::folders::removal;
use crate::folders::state::FolderState;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::TablespaceOid;
use crate::pg::server::backups;
use crate::pg::wal::{self, Lsn, recovery};
use crate::pool;

pub fn run() -> Result<()> {
    let (markers, tablespaces) = (FolderMarker::all()?, TablespaceOid::on_disk()?);
    // Not during recovery: at its end PostgreSQL opens each folder that it has listed, and stops if one has vanished.
    if !recovery::in_progress() {
        remove_emptied_folders(&markers, &tablespaces);
    }
    let is_spent = |marker: &FolderMarker| {
        let is_gone = || !FolderState::among(&tablespaces, marker.database).has_folders();
        !is_needed_by_recovery(marker) && is_gone() && unless_in_progress(marker.database, is_gone) == Some(true)
    };
    removal::remove_markers(&markers.into_iter().filter(is_spent).collect::<Vec<_>>())?;
    pool::cleanup::run()
}

/// Removes emptied folders on a standby, where only the startup process may. It does so once for each restartpoint.
pub fn in_replay() -> Result<()> {
    thread_local!(static CLEANED_AT: Cell<Lsn> = const { Cell::new(0) });
    let restartpoint = wal::checkpoint_completed();
    if CLEANED_AT.replace(restartpoint) != restartpoint {
        remove_emptied_folders(&FolderMarker::all()?, &TablespaceOid::on_disk()?);
    }
    Ok(())
}

/// `DROP TABLESPACE` removes empty folders, so recovery must first be done with them.
pub fn before_dropping(tablespace: TablespaceOid) -> Result<()> {
    if FolderMarker::all()?
        .iter()
        .any(|marker| is_needed_by_recovery(marker) && tablespace.folder(marker.database).exists())
    {
        wal::checkpoint();
    }
    Ok(())
}

fn is_needed_by_recovery(marker: &FolderMarker) -> bool {
    marker.dropped_at.is_some_and(|lsn| lsn > wal::checkpoint_completed())
}

fn remove_emptied_folders(markers: &[FolderMarker], tablespaces: &[TablespaceOid]) {
    for marker in markers.iter().filter(|marker| marker.dropped_at.is_some() && !is_needed_by_recovery(marker)) {
        // A base backup fails if a folder vanishes between being listed and being opened.
        if backups::any_running() {
            break;
        }
        for folder in tablespaces.iter().map(|tablespace| tablespace.folder(marker.database)) {
            match fs::remove_dir(&folder) {
                // A folder that is not empty shows in pg_clone_orphans.
                Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {
                    Error::io(format_args!("remove folder \"{}\"", folder.display()), &cause).report(PgLogLevel::LOG);
                }
                _ => {}
            }
        }
    }
}
