//! Lists the source's files, and refuses a source that is too large or damaged. The other files here read its `pg_class`,
//! and what the WAL says of it.

pub mod changes;
pub mod classes;
mod dropped;
pub mod pass;
pub mod recent;
pub mod tablespaces;
pub mod unlogged;

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use clone_format::file_name::{Fork, KEY_FILES, RELATION_CACHE, RELATION_MAP, RelationFile, Unlogged};
use cowfs::mirror::{Listed, Listing};
use cowfs::reflink::{self, Refusal};
use cowfs::{Capability, Context, Volume};

use self::dropped::Dropped;
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::tablespace::Tablespace;

const MOST_FILES: usize = 1_000_000;
pub const MOST_TABLESPACES: usize = 100;

/// The source's folders that are not empty.
pub type Survey = BTreeMap<TablespaceOid, SourceFolder>;

pub struct SourceFolder {
    pub listing: Listing,
    pub unlogged: Unlogged,
}

impl SourceFolder {
    /// Whether the file can change without a WAL record, as unlogged relations and the relation cache's file do.
    pub fn bypasses_log(&self, file: &Listed) -> bool {
        let name = file.name.to_bytes();
        name == RELATION_CACHE
            || !self.unlogged.is_empty() && RelationFile::parse(name).is_some_and(|file| self.unlogged.includes(file))
    }
}

pub fn take(source: &Database, wanted: fn(&[u8]) -> bool, dropped: &Dropped) -> Result<Survey> {
    let (mut survey, mut files) = (Survey::new(), 0);
    for tablespace in TablespaceOid::on_disk()? {
        let wanted = |name: &[u8]| wanted(name) && !dropped.includes(tablespace, name);
        let listing = list(&tablespace.folder(source.oid), wanted)?;
        let Some(listing) = listing.filter(|listing| !listing.files.is_empty()) else { continue };
        files += listing.files.len();
        if survey.len() == MOST_TABLESPACES || files > MOST_FILES {
            let message = format!("database \"{}\" is past pg_clone's limits", source.name);
            return Err(Error::new(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
                .detail(format!("A source can have {MOST_FILES} files in {MOST_TABLESPACES} tablespaces."))
                .hint("Use CREATE DATABASE ... TEMPLATE."));
        }
        let unlogged = listing.files.iter().filter_map(|file| RelationFile::parse(file.name.to_bytes())).collect();
        survey.insert(tablespace, SourceFolder { listing, unlogged });
    }
    let default = survey.get(&source.tablespace);
    if default.is_none() && !source.tablespace.root().exists() {
        let tablespace = Tablespace::all().into_iter().find(|tablespace| tablespace.oid == source.tablespace);
        tablespace.map_or(Ok(()), |missing| Err(tablespaces::refusal(source, &missing)))?;
    }
    match KEY_FILES.iter().find(|file| default.and_then(|folder| folder.listing.find(file)).is_none()) {
        None => Ok(survey),
        Some(missing) => {
            Err(Error::new(Code::ERRCODE_DATA_CORRUPTED, format!("database \"{}\" is damaged", source.name))
                .detail(format!("Its file {missing:?} is missing."))
                .hint("If it is a clone that recovery could not make, drop it."))
        }
    }
}

/// PostgreSQL renames a new relation map over the old one, and a listing on btrfs or tmpfs can then miss both.
fn list(folder: &Path, wanted: impl Fn(&[u8]) -> bool + Copy) -> Result<Option<Listing>> {
    let [_, map] = KEY_FILES;
    loop {
        let listing = Listing::of(folder, wanted, &mut clock::check_for_interrupts)?;
        if listing.as_ref().is_none_or(|listing| listing.find(map).is_some()) || !folder.join(RELATION_MAP).is_file() {
            return Ok(listing);
        }
        clock::check_for_interrupts();
    }
}

/// Whether each of the source's folders is on a file system that records the time of every write.
pub fn has_reliable_times(source: &Database) -> Result<bool> {
    for tablespace in TablespaceOid::on_disk()? {
        match Volume::of(&tablespace.folder(source.oid)) {
            Ok(volume) if !volume.has(Capability::ReliableTimes) => return Ok(false),
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(true)
}

/// What a clone needs to know of its source's files. A ready folder has this without a survey.
#[derive(Clone, Copy)]
pub struct SourceFacts {
    /// A hash of the files' versions, if an equal hash proves equal contents.
    pub fingerprint: Option<u64>,
    /// `None` without unlogged relations.
    pub unlogged_bytes: Option<u64>,
    /// As `fingerprint`, for the unlogged relations alone.
    pub unlogged_versions: Option<u64>,
}

pub fn facts(survey: &Survey) -> SourceFacts {
    let mut hasher = DefaultHasher::new();
    let with_unlogged = survey.values().filter(|folder| !folder.unlogged.is_empty()).map(|folder| &folder.listing);
    SourceFacts {
        fingerprint: survey.values().all(|folder| folder.listing.fingerprint(&mut hasher)).then(|| hasher.finish()),
        unlogged_bytes: unlogged::bytes_in(with_unlogged.clone()),
        unlogged_versions: unlogged::versions_in(with_unlogged, &[Fork::Main]),
    }
}

/// Tries a reflink of one of the source's files in the default tablespace. `None` means that it works.
pub fn probe_reflinks(source: DatabaseOid) -> Result<Option<Refusal>> {
    let path = TablespaceOid::DEFAULT.folder(source).join("PG_VERSION");
    Ok(reflink::probe_with(&File::open(&path).at("open file", &path)?, &TablespaceOid::DEFAULT.root())?)
}

/// The paths of what lies in the folders and is not a file.
pub fn left_out(survey: &Survey) -> Vec<String> {
    let mut paths = Vec::new();
    for SourceFolder { listing, .. } in survey.values() {
        let folder = listing.path.display();
        paths.extend(listing.others.iter().map(|name| format!("{folder}/{}", name.to_bytes().escape_ascii())));
    }
    paths
}
