//! Lists a database's unlogged relations.

use std::hash::{DefaultHasher, Hash, Hasher};

use clone_format::file_name::{self, Fork, RelationFile, Unlogged};
use cowfs::mirror::{Listed, Listing};

use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};

/// The files of the database's relations, in each tablespace where it has a folder.
pub fn folders(database: DatabaseOid) -> Result<Vec<(TablespaceOid, Listing)>> {
    let mut folders = Vec::new();
    for tablespace in TablespaceOid::on_disk()? {
        let is_relations = |name: &[u8]| RelationFile::parse(name).is_some();
        let listing = Listing::of(&tablespace.folder(database), is_relations, &mut clock::check_for_interrupts)?;
        folders.extend(listing.map(|listing| (tablespace, listing)));
    }
    Ok(folders)
}

pub fn relation_files(listing: &Listing) -> impl Iterator<Item = (RelationFile, &Listed)> + Clone {
    listing.files.iter().filter_map(|listed| Some((RelationFile::parse(listed.name.to_bytes())?, listed)))
}

pub fn relations_in(listing: &Listing) -> Unlogged {
    relation_files(listing).map(|(file, _)| file).collect()
}

/// What a crash would take from these folders of one database. `None` without unlogged relations.
pub fn bytes_in<'a>(folders: impl Iterator<Item = &'a Listing>) -> Option<u64> {
    let sizes = |listing| relation_files(listing).map(|(file, listed)| (file, listed.size()));
    folders.filter_map(|listing| file_name::unlogged_bytes(sizes(listing))).reduce(|sum, bytes| sum + bytes)
}

/// A hash of the versions of these forks of theirs. `None` without any, or unless an equal hash proves equal contents.
pub fn versions_in<'a>(folders: impl Iterator<Item = &'a Listing>, forks: &[Fork]) -> Option<u64> {
    let mut hash = None;
    for listing in folders {
        let unlogged = relations_in(listing);
        for (file, listed) in
            relation_files(listing).filter(|&(file, _)| forks.contains(&file.fork) && unlogged.includes(file))
        {
            let mut hasher = DefaultHasher::new();
            (file, listed.settled_version()?).hash(&mut hasher);
            *hash.get_or_insert(0) ^= hasher.finish();
        }
    }
    hash
}
