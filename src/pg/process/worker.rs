//! Background workers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys::{self, GucContext, GucSource, Oid};

use crate::pg::base::guard::{self, Caught};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::base::text::Text;
use crate::pg::base::{sys, version};

/// What autovacuum overrides, the role, and read-only mode. Users can set these for the server, a role or a database.
const OVERRIDES: [(&CStr, &CStr); 12] = [
    (c"role", c"none"),
    (c"search_path", c""),
    (c"zero_damaged_pages", c"off"),
    (c"statement_timeout", c"0"),
    (c"transaction_timeout", c"0"),
    (c"lock_timeout", c"0"),
    (c"idle_in_transaction_session_timeout", c"0"),
    (c"default_transaction_isolation", c"read committed"),
    (c"default_transaction_read_only", c"off"),
    (c"default_transaction_deferrable", c"off"),
    (c"synchronous_commit", c"local"),
    (c"stats_fetch_consistency", c"none"),
];

pub struct Worker {
    /// Its type in pg_stat_activity.
    pub name: &'static CStr,
    /// The symbol of its main function.
    pub main: &'static CStr,
}

impl Worker {
    /// Has it run for as long as the server does, on a standby too. Not while pg_upgrade runs the server, though: it
    /// counts on nobody else changing either cluster.
    pub fn keep_running(&self) {
        // SAFETY: set from the command line, before libraries are preloaded.
        if unsafe { pg_sys::IsBinaryUpgrade } {
            return;
        }
        self.describe(0.into()).set_restart_time(Some(Duration::from_secs(10))).load();
    }

    /// False if every worker slot is taken.
    pub fn run_once_in(&self, database: DatabaseOid) -> bool {
        let mut worker = (&self.describe(database.0.into())).into();
        // SAFETY: the struct is copied. `load_dynamic` would allocate a handle that nothing frees.
        unsafe { pg_sys::RegisterDynamicBackgroundWorker(&raw mut worker, null_mut()) }
    }

    /// The postmaster wakes this process when the worker starts and ends. The handle is the caller's to free.
    pub fn run_watched(&self, argument: pg_sys::Datum) -> Option<*mut pg_sys::BackgroundWorkerHandle> {
        // `load_dynamic` does not give out the handle, which a queue needs.
        let mut worker = (&self.describe(argument).set_notify_pid(super::backends::own_pid())).into();
        let mut handle = null_mut();
        // SAFETY: the struct is copied, and the handle is allocated in a context that lasts as long as the process.
        let is_registered = unsafe {
            pgrx::PgMemoryContexts::TopMemoryContext
                .switch_to(|_| pg_sys::RegisterDynamicBackgroundWorker(&raw mut worker, &raw mut handle))
        };
        is_registered.then_some(handle)
    }

    fn describe(&self, argument: pg_sys::Datum) -> BackgroundWorkerBuilder {
        BackgroundWorkerBuilder::new(&self.name.to_string_lossy())
            .set_library("pg_clone")
            .set_function(&self.main.to_string_lossy())
            .set_argument(Some(argument))
            .enable_spi_access()
            .set_start_time(BgWorkerStartTime::ConsistentState)
    }
}

/// Connects as a superuser to the database that the worker was given. Without one, it can only list pg_database.
pub fn start(argument: pg_sys::Datum) {
    handle_signals();
    connect(DatabaseOid(argument.value() as u32), Oid::INVALID, 0);
}

/// The first call of a worker's main function.
pub fn handle_signals() {
    // SAFETY: `die` acts at the next check for interrupts.
    unsafe {
        version::on_signal(libc::SIGTERM, sys::die);
        version::on_signal(libc::SIGHUP, sys::SignalHandlerForConfigReload);
        pg_sys::BackgroundWorkerUnblockSignals();
    }
}

/// From here on, nothing but the server's shutdown or a termination interrupts the worker.
pub fn ignore_cancels() {
    // SAFETY: the flag is this process's own.
    unsafe {
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        pg_sys::QueryCancelPending = 0;
    }
}

/// Logs in as `role`, or without one as a superuser. Returns the `search_path` that a client would have got.
pub fn connect(database: DatabaseOid, role: Oid, flags: u32) -> Text {
    // SAFETY: the worker is not yet connected. Each setting that is read exists, or is tested for null.
    unsafe {
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database.oid(), role, flags);
        let search_path = Text::from_ptr(pg_sys::GetConfigOption(c"search_path".as_ptr(), false, false));
        for (name, value) in OVERRIDES {
            // transaction_timeout came with PostgreSQL 17.
            if !pg_sys::GetConfigOption(name.as_ptr(), true, false).is_null() {
                set(&Text::new(name.to_bytes()), &Text::new(value.to_bytes()));
            }
        }
        if role == Oid::INVALID {
            pg_sys::SetSessionAuthorization(pg_sys::BOOTSTRAP_SUPERUSERID.into(), true);
        }
        search_path
    }
}

thread_local! {
    /// What each setting was before [`set`] first changed it.
    static AT_LOGIN: RefCell<BTreeMap<Text, Text>> = RefCell::default();
}

/// Undoes [`set`] for the chosen settings. This needs a transaction.
pub fn set_back(is_chosen: impl Fn(&Text) -> bool) {
    AT_LOGIN
        .with_borrow(Clone::clone)
        .iter()
        .filter(|(name, _)| is_chosen(name))
        .for_each(|(name, value)| set(name, value));
}

/// Gives a setting the value that `RESET` then returns to, with no check of privileges.
pub fn set(name: &Text, value: &Text) {
    // SAFETY: the result is a C string, or null for a setting that does not exist.
    unsafe {
        let before = pg_sys::GetConfigOption(name.as_ptr(), true, false);
        if !before.is_null() {
            AT_LOGIN.with_borrow_mut(|values| _ = values.entry(name.clone()).or_insert(Text::from_ptr(before)));
        }
    }
    // SAFETY: both are C strings, which are copied.
    unsafe { pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), GucContext::PGC_SUSET, GucSource::PGC_S_OVERRIDE) }
}

/// [`in_transaction`], but an error only aborts the transaction.
pub fn try_in_transaction<T>(work: impl FnOnce() -> T) -> Result<T, Caught> {
    try_transactions(|| in_transaction(work))
}

/// The same for work that begins and commits its own transactions.
pub fn try_transactions<T>(work: impl FnOnce() -> T) -> Result<T, Caught> {
    let outcome = guard::catch(work);
    // SAFETY: undoes whatever the failed transaction has left, as the main loop of a backend does.
    outcome.inspect_err(|_| unsafe { pg_sys::AbortOutOfAnyTransaction() })
}

/// Reads the configuration files again, if that has been asked for.
pub fn reload_settings() {
    // SAFETY: the flag is this process's own, and a worker may reload between transactions.
    unsafe {
        if pg_sys::ConfigReloadPending != 0 {
            pg_sys::ConfigReloadPending = 0;
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// An error ends the worker.
pub fn in_transaction<T>(work: impl FnOnce() -> T) -> T {
    reload_settings();
    // SAFETY: the worker is connected, and in no transaction.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        pg_sys::CommitTransactionCommand();
        result
    }
}
