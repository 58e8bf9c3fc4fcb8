//! Lists a folder with a version for each file, which tells later whether the file has been written to.
//!
//! A write sets a file's times from a clock that ticks every few milliseconds, so two writes in one tick look alike.
//! A version therefore counts only if it is *settled*: older than the tick in which it was read. A clock that is set back
//! could repeat a time, so versions count only within one *epoch*, a stretch in which the clock was not set.
//! On a file system without reliable times, no version is ever settled.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Stat};

use crate::sys::{SECOND, coarse_now, epoch, nanoseconds};
use crate::{Capability, Context, Result, Volume, pool};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FileVersion {
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds.
    pub time: i64,
}

impl FileVersion {
    /// No file has the inode 0.
    pub const UNKNOWN: Self = Self { inode: 0, size: 0, time: 0 };

    /// Uses the time of the last change, which no program can set.
    pub fn of_source(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino,
            size: stat.st_size as u64,
            time: nanoseconds(stat.st_ctime, stat.st_ctime_nsec as _),
        }
    }

    /// Uses the time of the last write, which the mirror sets back so that the version is settled at once.
    pub fn of_target(stat: &Stat) -> Self {
        Self { time: nanoseconds(stat.st_mtime, stat.st_mtime_nsec as _), ..Self::of_source(stat) }
    }

    pub fn is_settled_at(&self, now: i64) -> bool {
        let whole_seconds_only = self.time % SECOND == 0;
        self.time + if whole_seconds_only { SECOND } else { 0 } < now
    }
}

#[derive(Debug)]
pub struct Listed {
    pub name: CString,
    pub(super) version: FileVersion,
    pub is_settled: bool,
    /// A reflink of a range starts at a multiple of this. On ZFS it is the size of the file's records.
    pub(super) block: u64,
}

impl Listed {
    pub fn size(&self) -> u64 {
        self.version.size
    }

    /// `None` unless an equal version proves equal contents.
    pub fn settled_version(&self) -> Option<impl Hash> {
        self.is_settled.then_some(self.version)
    }
}

pub struct Listing {
    pub path: PathBuf,
    pub(super) folder: File,
    /// In the order of their names.
    pub files: Vec<Listed>,
    /// Subfolders, sockets and the like.
    pub others: Vec<CString>,
    pub(super) volume: Volume,
    pub(super) epoch: i64,
}

impl Listing {
    pub fn has_reliable_times(&self) -> bool {
        self.volume.has(Capability::ReliableTimes)
    }

    /// `None` if the folder does not exist. Links are followed, and files that vanish meanwhile are left out.
    pub fn of(path: &Path, wanted: impl Fn(&[u8]) -> bool, tick: &mut dyn FnMut()) -> Result<Option<Self>> {
        Self::with_versions(path, wanted, FileVersion::of_source, tick)
    }

    pub(super) fn with_versions(
        path: &Path,
        wanted: impl Fn(&[u8]) -> bool,
        version: fn(&Stat) -> FileVersion,
        tick: &mut dyn FnMut(),
    ) -> Result<Option<Self>> {
        let Some(folder) = File::open(path).if_found("open folder", || path.into())? else { return Ok(None) };
        let mut names = Vec::new();
        for entry in Dir::read_from(&folder).at("open folder", path)? {
            let name = entry.at("read folder", path)?.file_name().to_owned();
            if !matches!(name.to_bytes(), b"." | b"..") && wanted(name.to_bytes()) {
                names.push(name);
            }
        }
        names.sort_unstable();
        names.dedup();

        let (epoch, now) = (epoch(), coarse_now());
        let batches: Vec<_> = names.chunks(256).collect();
        let threads = if names.len() > 2000 { pool::cores() } else { 1 };
        let versions = pool::run(&batches, threads, tick, |batch, _| {
            let examine = |name: &CString| {
                let stat =
                    rustix::fs::statat(&folder, name, AtFlags::empty()).if_found("examine", || join(path, name))?;
                Ok(stat.map(|stat| {
                    FileType::from_raw_mode(stat.st_mode)
                        .is_file()
                        .then(|| (version(&stat), (stat.st_blksize as u64).max(1)))
                }))
            };
            batch.iter().map(examine).collect::<Result<Vec<_>>>()
        })?;

        let (volume, files) = (Volume::of_open(&folder, path)?, Vec::with_capacity(names.len()));
        let has_reliable_times = volume.has(Capability::ReliableTimes);
        let is_settled = |version: &FileVersion| has_reliable_times && version.is_settled_at(now);
        let mut listing = Self { path: path.into(), folder, files, others: Vec::new(), volume, epoch };
        for (name, found) in names.into_iter().zip(versions.into_iter().flatten()) {
            match found {
                Some(Some((version, block))) => {
                    listing.files.push(Listed { name, version, is_settled: is_settled(&version), block })
                }
                Some(None) => listing.others.push(name),
                None => {}
            }
        }
        Ok(Some(listing))
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(Listed::size).sum()
    }

    pub fn find(&self, name: &CStr) -> Option<&Listed> {
        self.files.binary_search_by(|file| file.name.as_c_str().cmp(name)).ok().map(|at| &self.files[at])
    }

    /// Whether none of the watched files can have been written to since it was listed.
    pub fn is_unchanged(&self, watched: impl Fn(&Listed) -> bool) -> Result<bool> {
        for file in self.files.iter().filter(|file| watched(file)) {
            let stat = rustix::fs::statat(&self.folder, &file.name, AtFlags::empty())
                .if_found("examine", || join(&self.path, &file.name))?;
            if !file.is_settled || stat.as_ref().map(FileVersion::of_source) != Some(file.version) {
                return Ok(false);
            }
        }
        Ok(self.epoch == epoch())
    }

    /// Adds the folder's state to a hash. False if an equal hash would not prove equal contents.
    #[must_use]
    pub fn fingerprint(&self, hasher: &mut impl Hasher) -> bool {
        (&self.path, self.epoch).hash(hasher);
        self.files.iter().for_each(|file| (&file.name, file.version).hash(hasher));
        self.files.iter().all(|file| file.is_settled)
    }

    /// A small file that is not empty, to try a reflink with.
    pub fn sample(&self) -> Option<File> {
        let mut candidates: Vec<_> = self.files.iter().filter(|file| file.size() > 0).collect();
        candidates.sort_by_key(|file| file.size());
        candidates.into_iter().find_map(|file| File::open(join(&self.path, &file.name)).ok())
    }
}

pub(super) fn join(folder: &Path, name: &CStr) -> PathBuf {
    folder.join(OsStr::from_bytes(name.to_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_counts_only_once_a_write_would_get_a_later_time() {
        let is_settled = |time, now| FileVersion { inode: 1, size: 0, time }.is_settled_at(now);
        assert!(!is_settled(SECOND + 5, SECOND + 5) && is_settled(SECOND + 5, SECOND + 6));
        assert!(!is_settled(SECOND, 2 * SECOND - 1) && is_settled(SECOND, 2 * SECOND + 1));
    }

    #[test]
    fn a_listing_proves_nothing_once_the_clock_has_been_set() {
        let mut listing = Listing::of(".".as_ref(), |_| false, &mut || ()).unwrap().unwrap();
        assert!(listing.is_unchanged(|_| true).unwrap());
        listing.epoch += SECOND;
        assert!(!listing.is_unchanged(|_| true).unwrap());
    }
}
