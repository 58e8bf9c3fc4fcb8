//! Keeps a snapshot's files as they were captured, if it is edited afterwards. Its source's WAL fits only those.
//!
//! Each of the snapshot's folders then has a subfolder with reflinks of them. Standbys and base backups lack it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use clone_format::file_name::{Fork, KEPT_FOLDERS, RelationFile};
use cowfs::Context;
use roaring::RoaringBitmap;

use super::edits::Edits;
use super::kept_files;
use crate::folders::marker;
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, GEOMETRY, Storage, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::survey::unlogged;

const SUBFOLDER: &str = KEPT_FOLDERS[1];
/// In the default tablespace's subfolder, and written last: the ID of each open transaction, on a line of its own.
const OPEN: &str = "open";

fn list_of(snapshot: DatabaseOid, default: TablespaceOid) -> PathBuf {
    default.folder(snapshot).join(SUBFOLDER).join(OPEN)
}

/// For a clone that is not committed yet, in whose files these transactions are open.
pub fn keep(clone: DatabaseOid, default: TablespaceOid, open: &RoaringBitmap) -> Result<()> {
    for (_, listing) in unlogged::folders(clone)? {
        let unlogged = unlogged::relations_in(&listing);
        kept_files::keep(&listing.path, |file| !unlogged.includes(file), &listing.path.join(SUBFOLDER))?;
    }
    let (path, lines) = (list_of(clone, default), open.iter().map(|id| format!("{id}\n")));
    fs::write(&path, String::from_iter(lines))
        .and_then(|()| fs::File::open(&path)?.sync_all())
        .at("write file", &path)?;
    marker::sync_folder(path.parent().expect("it has just been joined"))
}

pub fn is_kept(snapshot: &Database) -> bool {
    list_of(snapshot.oid, snapshot.tablespace).exists()
}

/// Gives the snapshot's clone those files. Returns the transactions that are open in them.
pub fn put_back(snapshot: &Database, edits: &mut Edits) -> Result<RoaringBitmap> {
    for tablespace in TablespaceOid::on_disk()? {
        let (kept, folder) = (tablespace.folder(snapshot.oid).join(SUBFOLDER), tablespace.folder(edits.clone));
        if !kept.exists() {
            continue;
        }
        let staging = folder.join(SUBFOLDER);
        fs::create_dir_all(&folder).at("create folder", &folder)?;
        let mirror = kept_files::take(&kept, |_| true, &staging)?;
        for (name, size) in mirror.iter().flat_map(|mirror| mirror.files()) {
            let file = RelationFile::parse(name.to_bytes()).expect("only those are copied");
            let [new, old] = [&staging, &folder].map(|folder| folder.join(file.to_string()));
            let relation = Storage { tablespace, relfilenode: file.relfilenode };
            let differing = cowfs::pages::differing([&new, &old], size, BLOCK_BYTES, &mut check_for_interrupts)?;
            // Replay can lack a relation whose file is empty here, since a dropped one's stays until a checkpoint.
            if size == 0 || !differing.is_empty() {
                let blocks = edits.blocks(relation);
                for range in differing
                    .into_iter()
                    .filter(|_| file.fork == Fork::Main)
                    .map(|bytes| GEOMETRY.blocks_of(file.segment, bytes))
                {
                    blocks.insert_range(range.start as u32..range.end as u32);
                }
                fs::rename(&new, &old).at("rename into", &folder)?;
            }
        }
        cowfs::remove_folder(&staging)?;
    }
    let path = list_of(snapshot.oid, snapshot.tablespace);
    let ids =
        fs::read_to_string(&path).at("read file", &path)?.lines().map(str::parse::<u32>).collect::<Result<_, _>>();
    ids.map_err(|_| Error::wrong_state(format!("file \"{}\" is damaged", path.display())).hint("Drop the snapshot."))
}

/// A hash of the versions of a database's logged files. `None` unless an equal hash proves equal contents.
pub fn versions(database: DatabaseOid) -> Result<Option<u64>> {
    let mut hasher = DefaultHasher::new();
    for (tablespace, mut listing) in unlogged::folders(database)? {
        let unlogged = unlogged::relations_in(&listing);
        let counts = |file: RelationFile| file.fork != Fork::FreeSpace && !unlogged.includes(file);
        listing.files.retain(|file| file.size() > 0 && RelationFile::parse(file.name.to_bytes()).is_some_and(counts));
        tablespace.hash(&mut hasher);
        if !listing.fingerprint(&mut hasher) {
            return Ok(None);
        }
    }
    Ok(Some(hasher.finish()))
}
