//! Keeps the blocks that files are leaving shared, until nobody can overwrite them or the moves are durable.
//!
//! XFS overwrites a block in place once only one file uses it. If a power cut then undid another file's move, that file
//! would have the write too. So one more file, the *pin*, uses the old blocks. It goes in one of three ways:
//!
//! - It is their last user. That needs no sync, since XFS reuses a block only once its release is durable.
//! - Some file still uses one, or the step has not ended as planned. XFS's log is synced first.
//! - The process is killed. The pin has the name of a temporary file of PostgreSQL's, which removes it while no backend
//!   runs, and then syncs every file before recovery writes to any.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use rustix::io::Errno;

use super::family::{Family, Member};
use super::layout::Layout;
use crate::extents::{ByteRange, Extent, Extents, Writeback};
use crate::{Context, Result, pool, sys};

/// The name of PostgreSQL's folder for temporary files, with which theirs begin too.
const TEMPORARY: &str = "pgsql_tmp";

/// The pins of this process, which can end without unwinding.
fn held() -> MutexGuard<'static, Vec<PathBuf>> {
    static HELD: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Pin {
    file: File,
    path: PathBuf,
}

impl Pin {
    /// `None` if `range` has been truncated.
    pub fn of(member: &Member, range: &ByteRange, family: &Family) -> Result<Option<Self>> {
        let path = new_path(&family.root).at("make a folder for temporary files in", &family.root)?;
        let pin = Self { file: File::create_new(&path).at("create file", &path)?, path };
        held().push(pin.path.clone());
        match sys::reflink_range(&member.file, &pin.file, range.clone()) {
            Err(Errno::INVAL) if member.ends_before(range.end) => Ok(None),
            other => other.map(|()| Some(pin)).at("reflink file", &member.path),
        }
    }

    /// Call this after the last move off the blocks in `left`. Only a file that uses a block can pass it on, so one that is
    /// the pin's alone stays so.
    pub fn release(self, left: &[ByteRange]) -> Result<()> {
        let extents: io::Result<Vec<_>> = Extents::new(Some(&self.file), 0..u64::MAX, Writeback::Skip).collect();
        let shared: Layout = extents.at("map file", &self.path)?.into_iter().filter(Extent::is_shared).collect();
        remove(&self.path, !shared.within(left).pieces.is_empty())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // If the sync fails, the file stays as after a crash.
        _ = remove(&self.path, true);
    }
}

/// Stops all moves, and removes their pins. For a process that is about to end without unwinding.
pub fn abandon() {
    pool::halt();
    let paths = held().clone();
    paths.iter().for_each(|path| _ = remove(path, true));
}

/// Does nothing the second time.
fn remove(path: &Path, syncs: bool) -> Result<()> {
    if held().extract_if(.., |other| other == path).count() == 0 {
        return Ok(());
    }
    if syncs {
        // This adds a change after all moves to XFS's log, and syncs that. Syncing a moved file instead could take the report
        // of a lost write away from the server.
        let sync = |file: File| file.set_modified(SystemTime::now()).and_then(|()| file.sync_all());
        File::open(path).and_then(sync).at("sync file", path)?;
    }
    fs::remove_file(path).at("remove file", path)
}

/// If the folder for temporary files is on another disk, a pin lies beside it, where a crash leaves it for good.
fn new_path(root: &Path) -> io::Result<PathBuf> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let folder = root.join(TEMPORARY);
    match fs::create_dir(&folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let device = root.metadata()?.dev();
    let folder = if folder.metadata().is_ok_and(|facts| facts.dev() == device) { &folder } else { root };
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    Ok(folder.join(format!("{TEMPORARY}{}.pin.{time}.{}", std::process::id(), COUNT.fetch_add(1, Relaxed))))
}
