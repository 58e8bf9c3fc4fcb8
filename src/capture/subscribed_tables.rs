//! Removes the rows of a clone's pg_subscription_rel. They name the source's subscriptions, which the clone does not get.

use std::fs;

use clone_format::file_name::Fork;
use clone_format::page;
use cowfs::Context;

use super::images;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, PageAddress, TablespaceOid};
use crate::pg::storage::pages::Page;

/// The catalog's OID, and its relfilenode until it is rewritten. No other relation can get this number. A later one is not
/// looked for, since a dead row of pg_class could name the file of a user's table.
const CATALOG: u32 = 6102;

/// Returns how many bytes it has written. `before` runs before the first.
pub fn remove(clone: DatabaseOid, tablespace: TablespaceOid, before: impl FnOnce() -> Result<()>) -> Result<u64> {
    let mut edited = Vec::new();
    for fork in [Fork::Main, Fork::Visibility] {
        let edit = if fork == Fork::Main { page::prune_all } else { page::clear_map };
        let first = PageAddress { database: clone, tablespace, relfilenode: CATALOG, fork: fork as i32, block: 0 };
        let path = images::path_of(first);
        let bytes = fs::read(&path).if_found("read file", || path.clone())?.unwrap_or_default();
        for (block, bytes) in (0..).zip(bytes.as_chunks().0) {
            let mut image = Page(*bytes);
            if edit(&mut image.0) {
                edited.push((PageAddress { block, ..first }, image));
            }
        }
    }
    if !edited.is_empty() {
        before()?;
    }
    edited.iter_mut().try_for_each(|(address, image)| images::write(*address, image))?;
    images::log(&edited.iter().map(|&(address, _)| address).collect(), clone)?;
    Ok(edited.len() as u64 * BLOCK_BYTES)
}
