//! What a job that only reads has to know of the database that it visits, and to undo there.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum};

use super::acl::Privileges;
use super::database::Database;
use super::{roles, statistics};
use crate::pg::base::guard::guard;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::lock::Lock;
use crate::pg::process::worker;

impl Database {
    /// Whether the caller's open transaction has made or changed its row, so that a job would see another, or none.
    pub fn is_uncommitted(&self) -> bool {
        // SAFETY: any ID is allowed.
        unsafe { pg_sys::TransactionIdIsCurrentTransactionId(self.writer()) }
    }

    /// False only if it was there when the running statement's snapshot was taken.
    pub fn may_be_newer_than_snapshot(&self) -> bool {
        // SAFETY: a running statement has a snapshot.
        unsafe { pg_sys::XidInMVCCSnapshot(self.writer(), pg_sys::GetActiveSnapshot()) }
    }

    fn writer(&self) -> pg_sys::TransactionId {
        // SAFETY: the row owns its tuple.
        unsafe { (*(*self.row.tuple).t_data).t_choice.t_heap.t_xmin }
    }

    /// Whether the current role has `CONNECT` on it otherwise than through PUBLIC.
    pub fn grants_connect_by_name(&self) -> bool {
        Privileges::of(&self.row, c"datacl")
            .is_some_and(|list| list.holders_of(pg_sys::ACL_CONNECT as pg_sys::AclMode).any(roles::acts_as))
    }
}

/// Connecting gives a database statistics, and autovacuum visits every database that has some. This has the process
/// remove them as it exits, however it ends.
pub fn leave_no_statistics() {
    unsafe extern "C-unwind" fn on_exit(_: c_int, _: Datum) {
        // SAFETY: this frame has nothing to drop. PostgreSQL's own callback for statistics runs later, and finds nothing
        // left to report.
        unsafe {
            guard(|| {
                pg_sys::AbortOutOfAnyTransaction();
                let database = DatabaseOid::current();
                worker::in_transaction(|| Lock::statistics(database).keep_for_session());
                pg_sys::pgstat_report_stat(true);
                statistics::remove(database.oid());
            });
        }
    }
    // SAFETY: the callback lasts as long as the process.
    unsafe { pg_sys::before_shmem_exit(Some(on_exit), Datum::null()) }
}
