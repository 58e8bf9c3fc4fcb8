//! Step 4: finds the source's open writers, and waits for them.

use std::time::{Duration, Instant};

use super::source::Source;
use crate::pg::base::ids::DatabaseOid;
use crate::pg::process::backends::{self, Backend};
use crate::pg::process::transaction;
use crate::pg::server::gate::Gate;
use crate::pg::wal::{self, Lsn};
use crate::session::caller;

/// How long a transaction that has passed the gate gets to take its ID. One that never writes is not waited for longer.
const GRACE: Duration = Duration::from_millis(10);
/// Commits are waited for this long, however short `wait` is.
const LONGEST_COMMIT: Duration = Duration::from_secs(2);

/// The backends whose work would show in a clone made now, or would make the attempt fail.
///
/// Commit status is shared by all databases, so a transaction that is open in the source would commit in the clone too.
pub fn now(source: DatabaseOid) -> Vec<Backend> {
    let is_writing = |backend: &Backend| {
        backend.is_vacuuming()
            || backend.is_mid_change
            || backend.transaction.is_some()
                && (backend.pid == 0 || !caller::has_written_shared_catalogs_only(backend.pid))
    };
    backends::in_database(source).filter(is_writing).collect()
}

/// Ends the autovacuum workers among these. As for a lock, one that is preventing wraparound does not give way.
pub fn dismiss_autovacuum(backends: impl IntoIterator<Item = Backend>) {
    backends
        .into_iter()
        .filter(|backend| !backend.prevents_wraparound())
        .for_each(|backend| backend.dismiss_autovacuum());
}

/// Waits until these writers have ended or the deadline has passed, without pausing anybody. Returns those that are
/// left.
pub fn outlast(source: &Source, mut writers: Vec<Backend>, deadline: Instant) -> Vec<Backend> {
    source.reporter.wait_until("its writers", deadline, || {
        let current = now(source.database.oid);
        writers.retain(|old| {
            current.iter().any(|new| (new.number, new.pid, new.transaction) == (old.number, old.pid, old.transaction))
        });
        dismiss_autovacuum(writers.iter().copied());
        writers.is_empty()
    });
    writers
}

/// Waits until each of the database's transactions that has written its commit record is seen to have ended. One that waits
/// for a standby would otherwise be in a clone's files, and be invisible to the job that masks them. Returns those that are left.
pub fn outlast_commits(source: &Source, database: DatabaseOid) -> Vec<Backend> {
    let is_committing =
        |backend: &Backend| backend.is_mid_change || backend.transaction.is_some_and(transaction::has_committed);
    let mut left: Vec<_> = backends::in_database(database).filter(is_committing).collect();
    source.reporter.wait_until("its commits", source.deadline.max(Instant::now() + LONGEST_COMMIT), || {
        let current: Vec<_> = backends::in_database(database).filter(is_committing).collect();
        left.retain(|old| current.iter().any(|new| (new.number, new.transaction) == (old.number, old.transaction)));
        left.is_empty()
    });
    left
}

/// Waits for an instant with no writer, and returns where the WAL ended just before it. Fails with the last writers seen.
pub fn drain(source: &Source, gate: Option<&Gate>, deadline: Instant) -> Result<Lsn, Vec<Backend>> {
    let (database, mut writers) = (source.database.oid, Vec::new());
    let quiet = source.reporter.wait_for("its writers", deadline, || {
        let start = wal::end();
        let may_start = gate.is_some_and(|gate| {
            let is_on_its_way = |backend: Backend| backend.transaction.is_none() && gate.has_admitted(&backend);
            gate.closed_for() < GRACE && Instant::now() < deadline && backends::in_database(database).any(is_on_its_way)
        });
        writers = now(database);
        dismiss_autovacuum(writers.iter().copied());
        if let Some(gate) = gate.filter(|_| !writers.is_empty()) {
            wave_on_lock_holders(gate, database);
        }
        (writers.is_empty() && !may_start).then_some(start)
    });
    quiet.ok_or(writers)
}

/// A paused backend can hold a lock that a running writer needs. Neither would move until the pause ran out.
fn wave_on_lock_holders(gate: &Gate, source: DatabaseOid) {
    let holders: Vec<_> = backends::in_database(source)
        .filter(|backend| backend.waits_for_lock)
        .flat_map(|backend| backend.blocked_by())
        .collect();
    backends::in_database(source)
        .filter(|backend| holders.contains(&backend.pid))
        .for_each(|backend| gate.wave_on(&backend));
}
