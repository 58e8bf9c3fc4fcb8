//! Refuses a clone with PostgreSQL's file-copy record wherever another server may replay that record.
//!
//! Its replay deletes the clone and copies the source as it is by then. A standby that crashes, or an old primary that
//! is rewound, would get later data in the clone, or none. On a lone server a checkpoint keeps recovery from the record.

use crate::folders::wal_mode::WalMode;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::catalog::database::Database;
use crate::pg::wal::replication;

/// `verb` names the operation in the error.
pub fn require_safe(source: &Database, verb: &str) -> Result<()> {
    let Some(sign) = WalMode::current().replays_by_copying().then(replication::sign_of_replay).flatten() else {
        return Ok(());
    };
    let message = format!("cannot {verb} database \"{}\" safely unless pg_clone is preloaded", source.name);
    Err(Error::new(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .detail(format!("{sign}, and replaying PostgreSQL's file-copy record can give a clone the wrong contents."))
        .hint("Put pg_clone in shared_preload_libraries and restart, first on the standbys and then on this server."))
}
