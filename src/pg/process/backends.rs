//! The other processes and prepared transactions of the server.

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use pgrx::{IntoDatum, Spi, pg_sys};

use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::base::version;

/// The `backend_type` of a job's worker.
pub const JOB_TYPE: &std::ffi::CStr = c"pg_clone job";

/// A process or a prepared transaction, as it was a moment ago.
#[derive(Clone, Copy)]
pub struct Backend {
    /// Its place in PostgreSQL's array of processes.
    pub number: usize,
    /// 0 for a prepared transaction.
    pub pid: i32,
    pub transaction: Option<u32>,
    pub waits_for_lock: bool,
    /// It has logged a change that it has not yet applied, or the reverse.
    pub is_mid_change: bool,
    /// 0 for none.
    pub database: DatabaseOid,
    /// The role that logged in. Invalid for autovacuum and for some other workers.
    pub role: pg_sys::Oid,
    status: u32,
}

pub fn own_pid() -> i32 {
    // SAFETY: set when the process starts.
    unsafe { pg_sys::MyProcPid }
}

pub fn own_number() -> Option<usize> {
    // SAFETY: a process's entry, if it has one, lies in the array.
    unsafe { (!pg_sys::MyProc.is_null()).then(|| pg_sys::MyProc.offset_from_unsigned((*pg_sys::ProcGlobal).allProcs)) }
}

/// Everything but the caller. A transaction that is being prepared gains its second entry before it loses its first, and
/// that entry comes later in the array, so none is missed.
pub fn all() -> impl Iterator<Item = Backend> {
    fence(Ordering::SeqCst);
    // SAFETY: all are set at start-up. The entries of prepared transactions follow those of the processes.
    let (array, processes, prepared) = unsafe {
        (
            (*pg_sys::ProcGlobal).allProcs,
            (*pg_sys::ProcGlobal).allProcCount as usize,
            crate::pg::base::sys::max_prepared_xacts as usize,
        )
    };
    let own = own_number();
    (0..processes + prepared).filter(move |&number| Some(number) != own).filter_map(move |number| {
        // SAFETY: the entry lies in the array, and each field is one word that its owner writes at once.
        unsafe {
            let entry = array.add(number);
            let (pid, xid) = ((&raw const (*entry).pid).read_volatile(), (&raw const (*entry).xid).read_volatile());
            let transaction = Some(xid.into_inner()).filter(|&xid| xid != 0);
            // The entry of a prepared transaction keeps its ID after it has ended. In older servers that of a process
            // keeps its pid, and gives up only its latch.
            let exists = if number < processes {
                pid != 0 && (&raw const (*entry).procLatch.owner_pid).read_volatile() != 0
            } else if transaction.is_none() {
                false
            } else {
                // An ID that is old enough looks like one that is yet to come, and so like one in progress.
                let next = (pg_sys::ReadNextFullTransactionId().value as u32).into();
                pg_sys::TransactionIdPrecedes(xid, next) && pg_sys::TransactionIdIsInProgress(xid)
            };
            fence(Ordering::Acquire);
            exists.then(|| Backend {
                number,
                pid,
                transaction,
                waits_for_lock: !(&raw const (*entry).waitLock).read_volatile().is_null(),
                is_mid_change: (&raw const (*entry).delayChkptFlags).read_volatile() != 0,
                database: (&raw const (*entry).databaseId).read_volatile().into(),
                role: (&raw const (*entry).roleId).read_volatile(),
                status: (&raw const (*entry).statusFlags).read_volatile().into(),
            })
        }
    })
}

pub fn in_database(database: DatabaseOid) -> impl Iterator<Item = Backend> {
    all().filter(move |backend| backend.database == database)
}

/// The `backend_type` of a background worker. `None` for any other process.
pub fn worker_type(pid: i32) -> Option<Text> {
    // SAFETY: the result is null, or a C string that lasts until the next call.
    unsafe {
        let kind = pg_sys::GetBackgroundWorkerTypeByPid(pid);
        (!kind.is_null()).then(|| Text::from_ptr(kind))
    }
}

/// How many of `max_worker_processes` the running workers that are no jobs leave.
pub fn workers_for_jobs() -> usize {
    let pids = all().map(|backend| backend.pid).chain([own_pid()]).filter(|&pid| pid != 0);
    let others = pids.filter_map(worker_type).filter(|kind| kind.as_c_str() != JOB_TYPE);
    // SAFETY: set at start-up.
    (unsafe { pg_sys::max_worker_processes } as usize).saturating_sub(others.count())
}

/// Asks a process to end, with no check of privileges. A prepared transaction's 0 is ignored.
pub fn terminate(pid: i32) {
    if pid > 0 {
        // SAFETY: sends a signal. Each backend leads a process group, which includes any program that it runs.
        unsafe { libc::kill(-pid, libc::SIGTERM) };
    }
}

impl Backend {
    /// Cancels its statement, with no check of privileges.
    pub fn cancel(&self) {
        if self.pid > 0 {
            // SAFETY: sends a signal.
            unsafe { libc::kill(self.pid, libc::SIGINT) };
        }
    }

    pub fn is_vacuuming(&self) -> bool {
        self.status & pg_sys::PROC_IN_VACUUM != 0
    }

    pub fn is_autovacuum(&self) -> bool {
        self.status & pg_sys::PROC_IS_AUTOVACUUM != 0
    }

    /// Whether it is the background worker of one of pg_clone's jobs.
    pub fn is_job(&self) -> bool {
        worker_type(self.pid).is_some_and(|kind| kind.as_c_str() == JOB_TYPE)
    }

    pub fn prevents_wraparound(&self) -> bool {
        self.status & pg_sys::PROC_VACUUM_FOR_WRAPAROUND != 0
    }

    /// Ends it if it is an autovacuum worker, as `CREATE DATABASE` and `DROP DATABASE` do.
    pub fn dismiss_autovacuum(&self) {
        if self.is_autovacuum() {
            terminate(self.pid);
        }
    }

    /// The pids of those whose locks it waits for.
    pub fn blocked_by(&self) -> Vec<i32> {
        // SAFETY: the function takes one integer and returns an array of them.
        unsafe { pgrx::direct_function_call(pg_sys::pg_blocking_pids, &[self.pid.into_datum()]) }.unwrap_or_default()
    }

    /// The name under which the transaction was prepared.
    pub fn prepared_name(&self) -> Option<Text> {
        let query =
            "SELECT gid FROM pg_catalog.pg_prepared_xacts WHERE transaction::pg_catalog.text OPERATOR(pg_catalog.=) $1";
        let xid = self.transaction?.to_string();
        Spi::connect(|client| client.select(query, None, &[xid.into()]).ok()?.first().get_one().ok()?)
    }
}

/// What pg_stat_activity says of a process.
pub struct Activity {
    pub pid: i32,
    pub kind: Text,
    pub transaction_age: Option<Duration>,
}

/// Discards the view of the statistics that the caller's transaction may have cached, so use it on the way to an error.
pub fn activities() -> Vec<Activity> {
    // SAFETY: the entries are the backend's own copies, numbered from 1. A worker's type is null once it has gone.
    unsafe {
        pg_sys::pgstat_clear_snapshot();
        let activity = |index| {
            let status = &version::backend_status(index).as_ref()?.backendStatus;
            let kind = match status.st_backendType {
                pg_sys::BackendType::B_BG_WORKER => pg_sys::GetBackgroundWorkerTypeByPid(status.st_procpid),
                other => pg_sys::GetBackendTypeDesc(other),
            };
            let began = Some(status.st_xact_start_timestamp).filter(|&time| time != 0);
            let age = began.and_then(|time| u64::try_from(pg_sys::GetCurrentTimestamp() - time).ok());
            let kind = if kind.is_null() { Text::new("background worker") } else { Text::from_ptr(kind) };
            Some(Activity { pid: status.st_procpid, kind, transaction_age: age.map(Duration::from_micros) })
        };
        (1..=pg_sys::pgstat_fetch_stat_numbackends()).filter_map(activity).collect()
    }
}
