//! Checks that the source which replay finds is still the one that a clone record describes.

use std::collections::HashSet;
use std::ffi::CString;
use std::fs;

use clone_format::file_name::{Fork, KEY_FILES, RELATION_MAP, RelationFile};
use clone_format::record::{CloneRecord, Folder};
use cowfs::mirror::Listing;

use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, TablespaceOid};
use crate::pg::storage::pages::find_page;
use crate::pg::wal::Lsn;

/// Says how a folder of the source differs from what the record describes. In doubt it reports a difference.
///
/// `check_at` is the record's end, if the files may be newer than that.
pub fn difference(
    record: &CloneRecord,
    folder: &Folder,
    source: Option<&Listing>,
    check_at: Option<Lsn>,
) -> Result<Option<String>> {
    let is_default = record.folders.first().is_some_and(|first| first.tablespace == folder.tablespace);
    let Some(source) = source else {
        // The source has no such folder. Either the folder held only files of relations that were just being dropped,
        // or the source has gone since.
        let path = TablespaceOid(folder.tablespace).folder(DatabaseOid(record.source));
        return Ok((check_at.is_some() || is_default).then(|| format!("{} is missing", path.display())));
    };
    // The source may itself be a clone that was refused.
    if let Some(name) = KEY_FILES.iter().find(|name| is_default && source.find(name).is_none()) {
        return Ok(Some(format!("{}/{} is missing", source.path.display(), name.to_string_lossy())));
    }
    let Some(record_end) = check_at else { return Ok(None) };
    if is_default
        && !fs::read(source.path.join(RELATION_MAP)).is_ok_and(|map| crc32fast::hash(&map) == record.relation_map)
    {
        return Ok(Some(format!("{}/{RELATION_MAP} has changed", source.path.display())));
    }
    for segment in &folder.segments {
        let name = |fork| RelationFile { relfilenode: segment.relfilenode, fork, segment: segment.number }.to_string();
        let find = |fork| CString::new(name(fork)).ok().and_then(|name| source.find(&name));
        let (path, main) = (source.path.join(name(Fork::Main)), find(Fork::Main));
        // During recovery an unlogged relation has only its init fork.
        if segment.blocks == 0 && main.or(find(Fork::Init)).is_some() {
            continue;
        }
        let size = main.map_or(0, |file| file.size());
        if main.is_none() || size < u64::from(segment.blocks) * BLOCK_BYTES {
            return Ok(Some(format!("{} is missing or shorter", path.display())));
        }
        // Replay fills a file that was truncated later with pages of zeros.
        if let Some(block) =
            find_page(&path, size, |block, lsn, is_zero| lsn > record_end || is_zero && block < segment.blocks.into())?
        {
            return Ok(Some(format!("block {block} of {} is newer or empty", path.display())));
        }
    }
    // The other forks, and the files that were empty, can have been written since too.
    let checked: HashSet<_> = folder
        .segments
        .iter()
        .filter(|segment| segment.blocks > 0)
        .map(|segment| (segment.relfilenode, segment.number))
        .collect();
    let is_unchecked = |file: &RelationFile| match file.fork {
        Fork::Main => !checked.contains(&(file.relfilenode, file.segment)),
        Fork::Visibility | Fork::Init => true,
        Fork::FreeSpace => false,
    };
    for listed in &source.files {
        if let Some(file) = RelationFile::parse(listed.name.to_bytes()).filter(is_unchecked) {
            let path = source.path.join(file.to_string());
            if find_page(&path, listed.size(), |_, lsn, _| lsn > record_end)?.is_some() {
                return Ok(Some(format!("{} is newer", path.display())));
            }
        }
    }
    Ok(None)
}
