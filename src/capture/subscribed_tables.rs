//! Removes the rows of a clone's pg_subscription_rel. They name the source's subscriptions, which the clone does not get.

use std::fs;

use clone_format::file_name::Fork;
use clone_format::page;
use cowfs::Context;

use super::images;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, PageAddress};
use crate::pg::catalog::database::Database;
use crate::pg::storage::pages::Page;

/// The catalog's OID, and its relfilenode until it is rewritten. No other relation can get this number. A later one is not
/// looked for, since a dead row of pg_class could name the file of a user's table.
const CATALOG: u32 = 6102;

/// Returns the pages that it has written, by their addresses in the source. Their images must be logged.
pub fn remove(source: &Database, clone: DatabaseOid) -> Result<Vec<PageAddress>> {
    let (tablespace, mut written) = (source.tablespace, Vec::new());
    for fork in [Fork::Main, Fork::Visibility] {
        let edit = if fork == Fork::Main { page::prune_all } else { page::clear_map };
        let first = PageAddress { database: clone, tablespace, relfilenode: CATALOG, fork: fork as i32, block: 0 };
        let path = images::path_of(first);
        let bytes = fs::read(&path).if_found("read file", || path.clone())?.unwrap_or_default();
        for (block, bytes) in (0..).zip(bytes.as_chunks().0) {
            let mut image = Page(*bytes);
            if edit(&mut image.0) {
                images::write(PageAddress { block, ..first }, &mut image)?;
                written.push(PageAddress { database: source.oid, block, ..first });
            }
        }
    }
    Ok(written)
}
