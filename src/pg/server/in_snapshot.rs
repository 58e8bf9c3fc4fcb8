//! Sends autovacuum away from a snapshot that can be rolled forward, which even an `ANALYZE` would end.
//!
//! Autovacuum visits every database that has statistics, and a snapshot has some while a diff reads it.

use pgrx::pg_sys;

use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::sys;
use crate::pg::catalog::database::Database;
use crate::pg::catalog::visit;
use crate::pg::process::transaction;

/// For an autovacuum worker that is connecting to such a snapshot. It returns only if the worker is needed.
pub fn leave_if_possible() {
    let Some(snapshot) = Database::by_oid(DatabaseOid::current()) else { return };
    let oldest = |column| snapshot.row.datum(column).map_or(0, |id| id.value() as u32);
    // SAFETY: reads settings and counters. An exit in a transaction aborts it.
    unsafe {
        let ages = [
            (transaction::next_id().wrapping_sub(oldest(c"datfrozenxid")), sys::autovacuum_freeze_max_age),
            (
                pg_sys::ReadNextMultiXactId().into_inner().wrapping_sub(oldest(c"datminmxid")),
                pg_sys::MultiXactMemberFreezeThreshold(),
            ),
        ];
        // The launcher has gone by counters that were a little lower.
        if !snapshot.allows_connections && ages.iter().all(|&(age, limit)| age < limit as u32) {
            visit::leave_no_statistics();
            pg_sys::proc_exit(0);
        }
    }
}
