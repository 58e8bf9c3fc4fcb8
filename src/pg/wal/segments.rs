//! Finds the WAL's segment files: in `pg_wal`, or else in the archive.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{self, PathBuf};
use std::process::Stdio;

use pgrx::PgList;
use serde::{Deserialize, Serialize};

use super::Lsn;
use crate::pg::base::text::Text;
use crate::pg::base::{scoped, sys};
use crate::pg::process::program::{self, Child, Folder};
use crate::pg::wal;

/// Where a server's WAL is. It holds in any process.
#[derive(Clone, Serialize, Deserialize)]
pub struct WalFiles {
    data_directory: OsString,
    /// Each with the position at which it begins, the latest first.
    timelines: Vec<(u32, Lsn)>,
    restore_command: Option<Text>,
}

impl WalFiles {
    /// What `pg_wal` has of the timeline that is being written.
    pub fn of_this_timeline() -> Self {
        Self { data_directory: ".".into(), timelines: vec![(wal::timeline(), 0)], restore_command: None }
    }

    /// All that has led to this server's present state.
    pub fn of_history() -> Self {
        // SAFETY: the result is a list of such entries, the latest first.
        let timelines = unsafe {
            let entries = PgList::<sys::TimeLineHistoryEntry>::from_pg(sys::readTimeLineHistory(wal::timeline()));
            entries.iter_ptr().map(|entry| ((*entry).tli, (*entry).begin)).collect()
        };
        let restore_command = Some(scoped::value_of(c"restore_command")).filter(|text| !text.as_bytes().is_empty());
        let data_directory = OsStr::from_bytes(scoped::value_of(c"data_directory").as_bytes()).into();
        Self { data_directory, timelines, restore_command }
    }

    pub fn has_archive(&self) -> bool {
        self.restore_command.is_some()
    }

    pub fn is_in_pg_wal(&self, position: Lsn) -> bool {
        self.path(&self.name(position)).exists()
    }

    /// Of the segment with this position. The first segment of a timeline begins as a copy of its parent's last.
    fn name(&self, position: Lsn) -> String {
        let bytes = wal::pages().segment_bytes;
        let (number, per_id) = (position / bytes, (1 << 32) / bytes);
        let (timeline, _) = self.timelines.iter().find(|(_, begin)| begin / bytes <= number).expect("one begins at 0");
        format!("{timeline:08X}{:08X}{:08X}", number / per_id, number % per_id)
    }

    fn path(&self, name: &str) -> PathBuf {
        [&self.data_directory, OsStr::new("pg_wal"), name.as_ref()].iter().collect()
    }

    /// Runs `restore_command`. The file has no name once this returns.
    fn restore(&self, name: &str) -> Option<File> {
        let (template, folder) = (self.restore_command.as_ref()?, Folder::new().ok()?);
        let path = path::absolute(folder.0.join(name)).ok()?;
        let [target, name] = [path.as_os_str().as_bytes(), name.as_bytes()].map(|text| CString::new(text).ok());
        // A command may remove all segments before the last argument.
        // SAFETY: all are C strings, and so is the result, unless it is null.
        let line = unsafe {
            let oldest = c"000000000000000000000000".as_ptr();
            let line = sys::BuildRestoreCommand(template.as_ptr(), target?.as_ptr(), name?.as_ptr(), oldest);
            (!line.is_null()).then(|| Text::from_ptr(line))?
        };
        let mut shell = program::ending_with_backend("/bin/sh".as_ref());
        shell.arg("-c").arg(OsStr::from_bytes(line.as_bytes())).current_dir(&self.data_directory).stdin(Stdio::null());
        Child::start(&mut shell).ok()?.wait(|| ()).ok().filter(|status| status.success())?;
        File::open(&path).ok().inspect(|_| _ = fs::remove_file(&path))
    }
}

pub struct Segments {
    files: WalFiles,
    pub(super) end: Lsn,
    /// Its number too.
    open: Option<(u64, File)>,
    /// The name of the segment that could not be opened.
    pub(super) missing: Option<String>,
}

impl Segments {
    /// The WAL must have been flushed as far as `end`.
    pub fn new(files: WalFiles, end: Lsn) -> Self {
        Self { files, end, open: None, missing: None }
    }

    pub(super) fn read(&mut self, at: Lsn, page: &mut [u8]) -> Option<()> {
        let (number, offset) = (at / wal::pages().segment_bytes, at % wal::pages().segment_bytes);
        if self.open.as_ref().is_none_or(|(open, _)| *open != number) {
            let name = self.files.name(at);
            self.open =
                File::open(self.files.path(&name)).ok().or_else(|| self.files.restore(&name)).map(|it| (number, it));
            self.missing = self.open.is_none().then_some(name);
        }
        self.open.as_ref()?.1.read_exact_at(page, offset).ok()
    }
}
