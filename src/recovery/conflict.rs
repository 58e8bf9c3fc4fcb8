//! Holds replay after a clone's record until this server's base backups have ended, and cancels those that take too long.
//!
//! A backup that began before the clone's folder had its name can lack that folder. Its recovery then makes the clone
//! from the source, so the backup must not read the source in any later state. Like a query that conflicts with
//! recovery, it gets `max_standby_streaming_delay` or `max_standby_archive_delay` to finish.

use std::time::Duration;

use pgrx::PgLogLevel;

use crate::pg::base::error::Error;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::backends;
use crate::pg::server::backups;
use crate::pg::wal::recovery;

/// Call this once the clone's folders have their names. A backup that is not counted by then will list them.
pub fn resolve_with_backups(clone: DatabaseOid) {
    let log = |message: String| {
        Error::in_use(message)
            .detail("The backup could hold a newer source and no clone, and could not restore the clone.")
            .hint("Raise max_standby_streaming_delay and max_standby_archive_delay, or back up the primary.")
            .report(PgLogLevel::LOG);
    };
    if backups::count() > 0 {
        log(format!("pg_clone holds replay at database {clone} while a base backup is running"));
    }
    let mut cancelled = Vec::new();
    while backups::count() > 0 {
        for pid in backups::running().into_iter().filter(|_| recovery::has_waited_enough()) {
            if !cancelled.contains(&pid) {
                log(format!("pg_clone cancels a base backup (pid {pid}) due to conflict with recovery"));
                backends::terminate(pid);
                cancelled.push(pid);
            }
        }
        recovery::sleep(Duration::from_millis(10));
    }
}
