//! Refuses a database that has data which is in none of its files.
//!
//! A table access method or an extension with storage of its own keeps it in a subfolder of the database's, or under
//! the database's OID in a folder of the data directory. A clone has another OID, and would lack that data.

use std::fs;
use std::path::Path;

use clone_format::file_name::belongs_in_clone;
use cowfs::Context;

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::TablespaceOid;
use crate::pg::catalog::database::Database;

const POSTGRESQLS: [&str; 4] = ["base", "global", "pg_replslot", "pg_tblspc"];

/// `verb` names the operation in the error.
pub fn require_none(database: &Database, verb: &str) -> Result<()> {
    let mut not_files = Vec::new();
    for folder in TablespaceOid::on_disk()?.into_iter().map(|tablespace| tablespace.folder(database.oid)) {
        for entry in fs::read_dir(&folder).if_found("open folder", || folder.clone())?.into_iter().flatten() {
            let entry = entry.at("read folder", &folder)?;
            if belongs_in_clone(entry.file_name().as_encoded_bytes())
                && !entry.file_type().is_ok_and(|kind| kind.is_file())
                && entry.path().metadata().is_ok_and(|it| !it.is_file())
            {
                not_files.push(entry.path().as_os_str().as_encoded_bytes().escape_ascii().to_string());
            }
        }
    }
    require_none_listed(database, verb, not_files)
}

/// For a caller that has listed the database's folders, and has found these `paths` that are no files.
pub(super) fn require_none_listed(database: &Database, verb: &str, mut paths: Vec<String>) -> Result<()> {
    for folder in cowfs::names(".".as_ref())?.into_iter().filter(|folder| !POSTGRESQLS.contains(&&folder[..])) {
        let path = Path::new(&folder).join(database.oid.to_string());
        if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some()) {
            paths.push(format!("{}/{}", folder.escape_default(), database.oid));
        }
    }
    if paths.is_empty() {
        return Ok(());
    }
    let message = format!("cannot {verb} database \"{}\": it has data outside its own files", database.name);
    Err(Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
        .detail(format!("The result would lack {}.", paths.join(", ")))
        .hint("Use pg_dump, or the means of the extension that keeps data there. If it is a leftover, remove it."))
}
