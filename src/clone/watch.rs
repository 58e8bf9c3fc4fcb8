//! The launcher's watch over the branches in use: it notes that use, and stops those that outgrow `max_bytes`.
//!
//! A branch is measured in each round in which it may have been written to. Once it is full, its sessions refuse to write,
//! and the statements that are writing already are cancelled. A function can catch a cancel, so the writers of a branch that
//! goes on growing are ended. Superusers are left alone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use clone_format::lineage::SizeLimit;
use pgrx::PgLogLevel;

use super::limits;
use crate::pg::base::error::Result;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::roles;
use crate::pg::process::backends::{self, Backend};
use crate::pg::process::worker;
use crate::pg::server::branches::Entry;
use crate::pg::server::shared::Shared;

/// A statement can write a little more between the measurement and its cancel.
const CANCELS: u32 = 3;

/// A branch with very many files is measured less often, so that it takes at most this part of the launcher's time.
const SHARE_OF_TIME: u32 = 10;

#[derive(Default)]
struct Measured {
    not_again_before: Option<Instant>,
    logical_bytes: u64,
    /// How often it has been found full and larger than before.
    overruns: u32,
}

thread_local! {
    static MEASURED: RefCell<HashMap<DatabaseOid, Measured>> = RefCell::default();
}

pub fn run(shared: &Shared) {
    let mut sessions = HashMap::<_, Vec<_>>::new();
    backends::all().filter(|it| !it.is_autovacuum()).for_each(|it| sessions.entry(it.database).or_default().push(it));
    let (mut before, mut now) = (MEASURED.take(), HashMap::new());
    for entry in shared.branches.entries() {
        let database = entry.database();
        let sessions = sessions.get(&database).inspect(|_| entry.note_use()).map_or(&[][..], Vec::as_slice);
        let Some(limit) = entry.limit().filter(|_| entry.is_watched.load(SeqCst)) else { continue };
        let measured = now.entry(database).or_insert_with(|| before.remove(&database).unwrap_or_default());
        let is_writing = sessions.iter().any(is_writer);
        if measured.not_again_before < Some(Instant::now())
            && (entry.has_written.swap(is_writing, SeqCst) || is_writing)
        {
            enforce(entry, limit, measured).unwrap_or_else(|error| error.report(PgLogLevel::LOG));
        }
    }
    MEASURED.set(now);
}

fn is_writer(session: &Backend) -> bool {
    session.transaction.is_some() && session.pid != 0 && !session.is_autovacuum()
}

fn enforce(entry: &Entry, limit: SizeLimit, measured: &mut Measured) -> Result<()> {
    let (database, began) = (entry.database(), Instant::now());
    let usage = limits::measure(database)?;
    measured.not_again_before = Some(began + began.elapsed() * SHARE_OF_TIME);
    let has_grown = usage.logical > std::mem::replace(&mut measured.logical_bytes, usage.logical);
    let is_full = limit.is_exceeded(usage.logical, usage.sharing.map(|sharing| sharing.exclusive));
    // The entry can have gone to another database meanwhile.
    if entry.database() != database {
        return Ok(());
    }
    let was_full = entry.is_full.swap(is_full, SeqCst);
    if !is_full {
        measured.overruns = 0;
    } else if has_grown || !was_full {
        measured.overruns += 1;
        let is_limited = |writer: &Backend| !worker::in_transaction(|| roles::has_superuser(writer.role));
        for writer in backends::in_database(database).filter(is_writer).filter(is_limited) {
            if measured.overruns > CANCELS { backends::terminate(writer.pid) } else { writer.cancel() }
        }
    }
    Ok(())
}
