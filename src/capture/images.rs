//! Logs images of a clone's pages, as they are in its files.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use clone_format::file_name::{Fork, RelationFile};
use clone_format::page;
use cowfs::Context;

use crate::pg::base::clock;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, GEOMETRY, PageAddress};
use crate::pg::storage;
use crate::pg::storage::pages::Page;
use crate::pg::wal;

/// Makes replay set the clone's pages to what they are now. `pages` are the source's, and the clone may lack some.
///
/// Returns how many bytes it has written to the clone. A sequence that was logged since the checkpoint began gives out up to 32
/// values without another record, and its image would take those back. So the clone's is made to log its next value.
pub fn log(pages: &BTreeSet<PageAddress>, clone: DatabaseOid) -> Result<u64> {
    let (pages, mut written): (Vec<_>, _) =
        (pages.iter().map(|&page| PageAddress { database: clone, ..page }).collect(), 0);
    let files = || pages.chunk_by(|&one, &next| is_same_file(one, next));
    // A reflink has no page in the kernel's cache, so each would wait for the disk in turn.
    for (file, pages) in files().filter_map(|pages| Some((File::open(path_of(pages[0])).ok()?, pages))) {
        for (_, offset) in pages.iter().map(|page| GEOMETRY.locate(page.block)) {
            clock::check_for_interrupts();
            cowfs::read_ahead(&file, offset..offset + BLOCK_BYTES);
        }
    }
    for pages in files() {
        let path = path_of(pages[0]);
        let Some(file) = File::open(&path).if_found("open file", || path.clone())? else { continue };
        let size = file.metadata().at("examine", &path)?.len();
        for &address in pages.iter().filter(|page| GEOMETRY.locate(page.block).1 + BLOCK_BYTES <= size) {
            clock::check_for_interrupts();
            let mut image = Page([0; _]);
            file.read_exact_at(&mut image.0, GEOMETRY.locate(address.block).1).at("read file", &path)?;
            let is_only_page = address.block == 0 && address.fork == Fork::Main as i32 && size == BLOCK_BYTES;
            if is_only_page && page::clear_log_count(&mut image.0) {
                write(address, &mut image)?;
                written += BLOCK_BYTES;
            }
            wal::log_page(address, image);
        }
    }
    Ok(written)
}

/// Puts an edited page into a clone's file, for the next checkpoint to sync. Its image must be logged afterwards.
pub fn write(address: PageAddress, page: &mut Page) -> Result<()> {
    let (path, offset) = (path_of(address), GEOMETRY.locate(address.block).1);
    page.set_checksum(address.block);
    File::options()
        .write(true)
        .open(&path)
        .and_then(|file| file.write_all_at(&page.0, offset))
        .at("write file", &path)?;
    storage::request_sync(address);
    Ok(())
}

pub fn path_of(page: PageAddress) -> PathBuf {
    page.tablespace.folder(page.database).join(file_of(page).to_string())
}

pub fn is_same_file(one: PageAddress, other: PageAddress) -> bool {
    (one.tablespace, file_of(one)) == (other.tablespace, file_of(other))
}

fn file_of(page: PageAddress) -> RelationFile {
    let fork = Fork::ALL[page.fork as usize];
    RelationFile { relfilenode: page.relfilenode, fork, segment: GEOMETRY.locate(page.block).0 }
}
