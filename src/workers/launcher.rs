//! The launcher of a preloaded server: it cleans up folders, watches over a standby, and starts the other workers.
//!
//! The launcher is connected to no database, so it never stands in the way of a drop. That also keeps it from reading
//! lineages, which is why expiry needs a worker.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pgrx::PgLogLevel;

use super::worker::WORKER;
use crate::cleanup::leftovers;
use crate::clone::overdue::SOON;
use crate::clone::watch;
use crate::fault;
use crate::follow::watcher::{self, WATCHER};
use crate::history::keep_wal;
use crate::pg::base::clock;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::database::Database;
use crate::pg::process::worker::{self, Worker};
use crate::pg::server::shared;
use crate::pg::storage;
use crate::pg::wal::recovery;
use crate::pool::preparer::{self, PREPARER};
use crate::recovery::standby::Standby;
use crate::schedule::scheduler::{LATER, SCHEDULER};

pub const LAUNCHER: Worker = Worker { name: c"pg_clone launcher", main: c"pg_clone_launcher" };

const BETWEEN_CLEANUPS: Duration = Duration::from_secs(5);

/// When to try again if the preparer has found no worker slot, or has failed.
const BETWEEN_PREPARERS: Duration = Duration::from_secs(5);

/// In microseconds: when to start another worker, should this one fail.
const AT_THE_LATEST: i64 = 600_000_000;

pub fn run() -> ! {
    let shared = shared::get().expect("only a preloaded server starts the launcher");
    let (mut next_cleanup, mut standby) = (Instant::now(), Some(worker::in_transaction(Standby::watch)));
    let mut next_preparer = Instant::now();
    let mut last_watch = Instant::now();
    shared.launcher.begin();
    loop {
        standby = standby.and_then(|standby| worker::in_transaction(|| standby.tend(shared)));
        if Instant::now() >= next_cleanup {
            worker::in_transaction(|| leftovers::run().unwrap_or_else(|error| error.report(PgLogLevel::LOG)));
            next_cleanup = Instant::now() + BETWEEN_CLEANUPS;
        }
        watch::run(shared);
        if shared.has_removed_files.swap(false, SeqCst) {
            storage::close_files_everywhere();
        }
        let now = clock::now();
        if !recovery::in_progress() && keep_wal::is_over_limit() {
            shared.next_expiry.store(0, SeqCst);
        }
        if shared.next_expiry.load(SeqCst) <= now && !shared.expiry_worker.is_running() && !recovery::in_progress() {
            shared.next_expiry.store(now + AT_THE_LATEST, SeqCst);
            if !worker::in_transaction(|| start(&WORKER)) {
                shared.next_expiry.fetch_min(now + SOON, SeqCst);
            }
        }
        if shared.next_schedule.load(SeqCst) <= now && !recovery::in_progress() {
            // The worker puts a better time in the place of this one.
            shared.next_schedule.store(now + LATER, SeqCst);
            worker::in_transaction(|| start(&SCHEDULER));
        }
        if preparer::is_missing() && Instant::now() >= next_preparer {
            PREPARER.run_once_in(DatabaseOid(0));
            next_preparer = Instant::now() + BETWEEN_PREPARERS;
        }
        if !recovery::in_progress() {
            worker::in_transaction(|| watcher::is_due(&mut last_watch) && start(&WATCHER));
        }
        fault::point("launcher_round");
        let until_schedule = shared.next_schedule.load(SeqCst).saturating_sub(clock::now());
        clock::nap(Duration::from_micros(until_schedule.clamp(10_000, 1_000_000) as u64));
    }
}

/// Starts a worker in `postgres`, or else in the open database with the lowest OID. A clone's OID is higher, and the
/// worker could not drop the database that it is connected to.
fn start(worker: &Worker) -> bool {
    let open = Database::all().into_iter().filter(|database| database.allows_connections && !database.is_invalid());
    let home = open.min_by_key(|database| (database.name.text().as_bytes() != b"postgres", database.oid));
    home.is_some_and(|home| worker.run_once_in(home.oid))
}
