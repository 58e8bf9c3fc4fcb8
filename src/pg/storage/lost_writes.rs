//! Finds a write that the disk has lost, before the checkpoint that would.
//!
//! The source can be repaired from the WAL, but not a clone that has got the block as it was before. The kernel reports
//! the loss once, so whoever is told must do what the checkpointer would have done, and stop the server.

use std::fs::{self, File};
use std::path::Path;

use clone_format::file_name::belongs_in_clone;
use cowfs::{Context, Volume};
use pgrx::pg_sys;

use crate::pg::base::clock;
use crate::pg::base::error::{Code, Result};

/// The place of `ControlFileLock` among the server's own locks.
const CONTROL_FILE_LOCK: usize = 9;

/// Returns once all that has been written to the folder's files is on the disk, as it is known to be for some.
pub fn stop_at_any(folder: &Path, is_known: impl Fn(&[u8]) -> bool) -> Result<()> {
    let Some(entries) = fs::read_dir(folder).if_found("open folder", || folder.into())? else { return Ok(()) };
    let volume = Volume::of(folder)?;
    for entry in entries {
        clock::check_for_interrupts();
        let entry = entry.at("read folder", folder)?;
        let (path, name) = (entry.path(), entry.file_name());
        let is_file = belongs_in_clone(name.as_encoded_bytes())
            && !is_known(name.as_encoded_bytes())
            && (entry.file_type().is_ok_and(|kind| kind.is_file()) || path.is_file());
        let Some(file) =
            is_file.then(|| File::open(&path)).transpose().if_found("open file", || path.clone())?.flatten()
        else {
            continue;
        };
        without_checkpoints(|| {
            if let Err(cause) = cowfs::lost_write::find(&file, volume) {
                let message = format!("could not write file \"{}\" to disk: {cause}", path.display());
                pgrx::ereport!(PANIC, Code::ERRCODE_IO_ERROR, message);
            }
        });
    }
    Ok(())
}

/// No checkpoint may complete once we have been told of a loss in its place. `work` must not raise an error.
fn without_checkpoints(work: impl FnOnce()) {
    // SAFETY: the process has an entry, the lock lies in the array, and nothing before the end returns or unwinds.
    unsafe {
        if pg_sys::IsTransactionState() {
            (*pg_sys::MyProc).delayChkptFlags |= pg_sys::DELAY_CHKPT_COMPLETE as i32;
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            work();
            (*pg_sys::MyProc).delayChkptFlags &= !(pg_sys::DELAY_CHKPT_COMPLETE as i32);
        } else {
            // A restartpoint does not look at that flag. On a primary this lock would hold up commits at each new segment.
            let lock = &raw mut (*pg_sys::MainLWLockArray.add(CONTROL_FILE_LOCK)).lock;
            pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
            work();
            pg_sys::LWLockRelease(lock);
        }
    }
}
