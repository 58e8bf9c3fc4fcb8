//! `schedule_snapshots`, and `snapshot_at`.

mod endurance;
mod new_columns;
mod runs;
mod secrecy;
mod setup;

use crate::common::*;
use crate::mask::{SCRIPT, app_of_ann, as_ann, assert_masked, query_in};

/// A run and a call take two each. With pg_clone's other workers, the default of 8 can be too few.
const WORKERS: u32 = 16;

fn start() -> (Cluster, Session) {
    let cluster = quiet_cluster(Fs::Xfs, true).set("fsync", "off").set("max_worker_processes", WORKERS).start();
    let ann = app_of_ann(&cluster);
    (cluster, ann)
}

/// A column, or an expression, of the only schedule.
fn state(session: &Session, column: &str) -> String {
    session.value(format!("SELECT {column} FROM pg_clone_schedules"))
}

fn wait_for(session: &Session, condition: &str) {
    session.wait_until(format!("SELECT {condition} FROM pg_clone_schedules"));
}

fn wait_for_successes(session: &Session, count: usize) {
    for _ in 0..count {
        wait_for(session, &format!("last_success > {}", literal(&state(session, "last_success"))));
    }
}

/// Removes the schedule, and waits for any run to end.
fn stop(cluster: &Cluster, name: &str) {
    let admin = cluster.admin();
    admin.exec(format!("SELECT unschedule_snapshots('{name}')"));
    admin.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'pg_clone scheduler'");
}

/// Newest first.
fn snapshots(session: &Session) -> Vec<String> {
    session.rows("SELECT database FROM pg_clone_databases WHERE kind = 'snapshot' ORDER BY created_at DESC")
}
