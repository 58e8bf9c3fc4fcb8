//! How many extents of a database `defragment_database` would do away with.

use clone_format::file_name::RelationFile;
use cowfs::extents::is_unsupported;
use cowfs::reshare::{self, Family};

use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::visibility;
use crate::pool::spare;

/// Does not flush. `None` if the database is gone or not the caller's to see, or has no files that can be defragmented.
pub fn excess_extents(database: DatabaseOid) -> Result<Option<u64>> {
    if !Database::by_oid(database).is_some_and(|found| !found.is_invalid() && visibility::may_see_database(&found)) {
        return Ok(None);
    }
    let mut total = None;
    for tablespace in TablespaceOid::on_disk()? {
        let files = relation_files(tablespace, database)?;
        if files.is_empty() || !matches!(reshare::probe(&tablespace.root()), Ok(None)) {
            continue;
        }
        let Some(family) = family_in(tablespace)? else { continue };
        for file in files {
            let path = tablespace.folder(database).join(file.to_string());
            match reshare::fragmentation(&family, &path, &mut check_for_interrupts) {
                Err(error) if is_unsupported(&error.cause) => {}
                other => *total.get_or_insert(0) += other?.excess_extents,
            }
        }
    }
    Ok(total)
}

/// The folders of a tablespace that can share blocks: those of databases, and spare ones. `None` if it is gone.
pub fn family_in(tablespace: TablespaceOid) -> Result<Option<Family>> {
    match Family::new(&tablespace.root(), spare::PREFIX) {
        Err(error) if error.is_not_found() => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// In order. Those of temporary relations are left out, since no clone has them.
pub fn relation_files(tablespace: TablespaceOid, database: DatabaseOid) -> Result<Vec<RelationFile>> {
    let names = cowfs::names(&tablespace.folder(database))?;
    let mut files: Vec<_> = names.iter().filter_map(|name| RelationFile::parse(name.as_bytes())).collect();
    files.sort_unstable();
    Ok(files)
}
