//! The launcher's work on a standby, up to its promotion.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Name;
use crate::pg::catalog::database::Database;
use crate::pg::process::backends::{self, Backend};
use crate::pg::server::shared::Shared;
use crate::pg::wal::{self, recovery};

pub struct Standby {
    /// Each database's name at the last look.
    names: HashMap<DatabaseOid, Name>,
}

impl Standby {
    /// A primary starts this way too, since it may have been promoted while no launcher ran.
    pub fn watch() -> Self {
        Self::with(&Database::all())
    }

    fn with(databases: &[Database]) -> Self {
        Self { names: databases.iter().map(|database| (database.oid, database.name.clone())).collect() }
    }

    /// `None` once the server has been promoted.
    pub fn tend(self, shared: &Shared) -> Option<Self> {
        let is_promoted = !recovery::in_progress();
        // A checkpoint must begin before a cloned page is first changed, or the change logs no full-page image. The
        // checkpoint that follows a promotion can wait for minutes behind a restartpoint, so hurry it.
        if is_promoted && shared.last_replayed_clone.load(SeqCst) > wal::checkpoint_begun() {
            wal::request_checkpoint();
        }
        Some(self.end_stranded_sessions()).filter(|_| !is_promoted)
    }

    /// Ends the sessions of databases that the primary has replaced or dropped, so that idle ones hold nothing up. One
    /// that this misses ends itself at its next statement: see `pg::server::stranded`.
    fn end_stranded_sessions(self) -> Self {
        let sessions: Vec<_> = backends::all().filter(|backend| backend.database != DatabaseOid(0)).collect();
        let databases = Database::all();
        let is_set_aside = |database: &Database, session: &Backend| {
            let is_renamed = self.names.get(&database.oid) != Some(&database.name);
            // A job may be reading a snapshot that is new since the last look.
            database.is_invalid() || is_renamed && !database.allows_connections && !session.is_job()
        };
        for session in sessions {
            let database = databases.iter().find(|database| database.oid == session.database);
            if database.is_none_or(|database| is_set_aside(database, &session)) {
                backends::terminate(session.pid);
            }
        }
        Self::with(&databases)
    }
}
