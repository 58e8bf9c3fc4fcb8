//! Asks the preparer to keep folders ready for a source's next clones.

use cowfs::Volume;

use crate::folders::wal_mode::WalMode;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::TablespaceOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::server::settings;
use crate::policy;
use crate::session::names;
use crate::store::requests;

pub fn keep_ready(name: &Name, folders: usize) -> Result<()> {
    let source = names::lock_to_change(name, policy::require_owner)?;
    if folders > requests::of(source.oid) {
        require_possible(&source)?;
        require_room(&source, folders)?;
    }
    requests::store(source.oid, folders);
    Ok(())
}

fn require_possible(source: &Database) -> Result<()> {
    let refuse = |code, reason: &str| {
        Error::new(code, format!("cannot keep clones of database \"{}\" ready: {reason}", source.name))
    };
    if !WalMode::current().keeps_folders() {
        Err(refuse(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "pg_clone is not preloaded")
            .hint("Put pg_clone in shared_preload_libraries, and restart the server."))
    } else if source.is_invalid() {
        Err(refuse(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "it is invalid")
            .hint("Use DROP DATABASE to drop it."))
    } else if source.tablespace != TablespaceOid::DEFAULT {
        Err(refuse(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "its default tablespace is not pg_default")
            .hint("Move it with ALTER DATABASE ... SET TABLESPACE pg_default."))
    } else if !Volume::of(&TablespaceOid::DEFAULT.root())?.suits_reuse() {
        Err(refuse(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "folders cannot be reused on this file system")
            .hint("They can on XFS, btrfs, ext4 and tmpfs."))
    } else {
        Ok(())
    }
}

/// Two calls at once can pass this together. The preparer keeps to the limit all the same.
fn require_room(source: &Database, folders: usize) -> Result<()> {
    let others: usize = requests::all().iter().filter(|request| request.0 != source.oid).map(|request| request.1).sum();
    let most = settings::max_ready_folders();
    if others + folders <= most {
        return Ok(());
    }
    Err(Error::new(
        Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
        format!("cannot keep {folders} clones of database \"{}\" ready", source.name),
    )
    .detail(format!("pg_clone.max_ready_folders is {most}, and other sources have asked for {others}."))
    .hint("Ask for fewer, or raise that setting."))
}
