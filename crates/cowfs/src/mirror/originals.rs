//! Tells that a mirror's file equals the file of another source, without reading either.
//!
//! A file's *original* is the version of the earliest file that is known to have had the same bytes. A file that was
//! mirrored, and has not been written to since, has the original of its source. Any other is its own. So in a tree of
//! mirrors, files with one name and one original are equal.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::AtFlags;

use super::listing::{FileVersion, join};
use super::{Entry, Mirror, manifest};
use crate::sys::{coarse_now, epoch};
use crate::{Context, Result};

/// A source's folder.
pub struct Originals<'a> {
    path: &'a Path,
    /// Empty unless the folder began as a mirror.
    entries: BTreeMap<CString, Entry>,
}

impl<'a> Originals<'a> {
    /// `manifest` is that of the mirror that the folder began as. One that does not count is left out.
    pub fn of(path: &'a Path, mut manifest: &[u8], token: u64) -> Self {
        Self { path, entries: manifest::decode(&mut manifest, token, epoch()).unwrap_or_default() }
    }

    /// `None` if the folder is gone, or is on another device, where the same version can be another file's.
    fn open_beside(&self, mirror: &Mirror) -> Result<Option<File>> {
        let Some(folder) = File::open(self.path).if_found("open folder", || self.path.into())? else { return Ok(None) };
        let device = |folder: &File| folder.metadata().map(|facts| facts.dev()).at("examine", self.path);
        Ok((device(&folder)? == device(&mirror.folder)?).then_some(folder))
    }

    /// The file's version and its original. `None` if it is gone, or its version is not settled.
    fn find(&self, folder: &File, name: &CStr) -> Result<Option<(FileVersion, FileVersion)>> {
        let now = coarse_now();
        let stat = rustix::fs::statat(folder, name, AtFlags::empty()).if_found("examine", || join(self.path, name))?;
        Ok(stat.and_then(|stat| {
            let version = FileVersion::of_source(&stat);
            let unwritten = self.entries.get(name).filter(|entry| entry.target == FileVersion::of_target(&stat));
            version.is_settled_at(now).then(|| (version, unwritten.and_then(|entry| entry.original).unwrap_or(version)))
        }))
    }
}

impl Mirror {
    /// Finds the originals of the files that have been transferred from `source`. Call it after [`Mirror::sync`].
    ///
    /// A transfer can have caught a write that came after the listing, so a file gets an original only if its source
    /// still has the listed version. Nor does it get one while the disk can yet lose a write to it.
    pub fn note_originals(&mut self, source: &Originals) -> Result<()> {
        let Some(folder) = source.open_beside(self)? else { return Ok(()) };
        for (name, entry) in &mut self.entries {
            if entry.original.is_none() && entry.is_settled && (entry.is_synced || !self.options.durable) {
                let unchanged = source.find(&folder, name)?.filter(|&(version, _)| version == entry.source);
                entry.original = unchanged.map(|(_, original)| original);
            }
        }
        Ok(())
    }

    /// Makes this a mirror of another folder. The next refresh transfers every file that is not known to be equal there,
    /// and must be given no known changes. False if the mirror cannot serve that folder.
    pub fn change_source(&mut self, source: &Originals) -> Result<bool> {
        let Some(folder) = source.open_beside(self)? else { return Ok(false) };
        self.copied_pages.clear();
        for (name, entry) in &mut self.entries {
            let equal = source.find(&folder, name)?.filter(|&(_, original)| Some(original) == entry.original);
            *entry = match equal {
                Some((version, _)) => Entry { source: version, is_settled: true, ..*entry },
                None => Entry { source: FileVersion::UNKNOWN, is_settled: false, original: None, ..*entry },
            };
        }
        Ok(true)
    }
}
