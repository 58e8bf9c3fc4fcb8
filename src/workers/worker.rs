//! The worker that reads the catalogs for the launcher, which starts it whenever they have changed or a clone is due.

use std::sync::atomic::Ordering::SeqCst;

use crate::clone::overdue;
use crate::history::keep_wal;
use crate::pg::process::worker::{self, Worker};
use crate::pg::server::shared;
use crate::pool::keep_ready;
use crate::schedule::scheduler;
use crate::store::lineage;

pub const WORKER: Worker = Worker { name: c"pg_clone worker", main: c"pg_clone_worker" };

pub fn run() {
    let shared = shared::get().expect("only the launcher starts this worker");
    if !shared.expiry_worker.begin() {
        shared.next_expiry.store(0, SeqCst);
        return;
    }
    worker::in_transaction(keep_ready::publish);
    worker::try_in_transaction(keep_wal::tend).unwrap_or_else(|error| error.log());
    worker::in_transaction(|| scheduler::announce(shared));
    overdue::drop_all(shared);
    // This worker runs once at every start, which follows every upgrade.
    worker::in_transaction(lineage::adopt);
}
