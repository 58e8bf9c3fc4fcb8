//! Asks the preparer to keep folders ready for a source's next clones.

use cowfs::Volume;

use super::spare::{Spare, State};
use super::state;
use crate::folders::wal_mode::WalMode;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::backends;
use crate::pg::process::lock::Lock;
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

/// Copies the requests to shared memory, since the preparer is connected to no database and cannot read them.
pub fn publish() {
    // The lock keeps an older reading from being written over a newer one.
    Lock::requests().acquire();
    let mut left = settings::max_ready_folders();
    let within_limit = |(source, folders): (DatabaseOid, usize)| {
        let granted = folders.min(left);
        left -= granted;
        (granted > 0).then_some((source, granted))
    };
    let requests: Vec<_> = requests::all().into_iter().filter_map(within_limit).collect();
    state::with(|pool| pool.set_requests(&requests));
    if !requests.is_empty() {
        state::call_preparer();
    }
}

/// Whether the preparer has done all that it can for the next clone.
pub(super) fn is_ready(spare: &Spare) -> bool {
    let source = spare.origin.source;
    let is_followed =
        || state::with(|pool| pool.requested(source) > 0) && backends::in_database(source).next().is_some();
    spare.is_available() && (spare.is_current() || spare.state == State::Behind && is_followed())
}
