//! Refuses a source that has relations in a tablespace whose disk is missing. Its files alone would not show that.

use cowfs::mirror::Mirror;

use super::classes;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::catalog::database::Database;
use crate::pg::catalog::tablespace::Tablespace;

/// `mirror` is the clone's folder in the source's default tablespace.
pub fn require_reachable(source: &Database, mirror: &Mirror) -> Result<()> {
    for missing in Tablespace::all().into_iter().filter(|tablespace| !tablespace.oid.root().exists()) {
        if classes::may_use(mirror.path(), missing.oid)? {
            return Err(refusal(source, &missing));
        }
    }
    Ok(())
}

pub fn refusal(source: &Database, missing: &Tablespace) -> Error {
    let message = format!("cannot clone database \"{}\": its tablespace \"{}\" is missing", source.name, missing.name);
    Error::new(Code::ERRCODE_UNDEFINED_FILE, message)
        .detail(format!("The folder \"{}\" does not exist.", missing.oid.root().display()))
        .hint("Mount the tablespace's disk, and try again.")
}
