//! Clones, snapshots, restores and drops.

mod arguments;
pub mod capabilities;
mod checks;
mod commits;
mod concurrency;
mod contents;
mod drops;
mod filesystems;
mod full_disk;
mod inheritance;
mod intercept;
mod leaks;
mod model;
mod other_files;
mod privileges;
mod progress;
mod restores;
mod roles;
mod snapshots;
mod tablespaces;
mod transactions;
mod waits;

use pg_clone_tests::*;

const CLONE: &str = "SELECT * FROM clone_database('src', 'dst')";

/// A fault point at which the clone's files exist and its catalog rows do not.
const FILES_IN_PLACE: &str = "logged";

/// A server with the sample database `src`.
fn with_source(builder: ClusterBuilder) -> Cluster {
    let cluster = builder.start();
    cluster.create_sample("src");
    cluster
}

fn on_xfs() -> Cluster {
    with_source(Cluster::on(Fs::Xfs))
}

/// Runs `test` without and with pg_clone in `shared_preload_libraries`, since the two log and clean up differently.
fn at_both_levels(test: impl Fn(&Cluster)) {
    for preloaded in [false, true] {
        println!("preloaded: {preloaded}");
        test(&with_source(Cluster::on(Fs::Xfs).preloaded(preloaded)));
    }
}

fn wait_until_waiting(cluster: &Cluster, pid: i32) {
    cluster.admin().wait_until(format!(
        "SELECT state = 'active' AND wait_event_type IN ('Lock', 'Extension', 'Timeout')
         FROM pg_stat_activity WHERE pid = {pid}"
    ));
}

/// Drops it without pg_clone's help, which must leave no trace either once the launcher has been round.
fn drop_database(cluster: &Cluster, name: &str) {
    cluster.admin().exec(format!("DROP DATABASE {name}"));
    eventually("the clone's mark is gone", || cluster.stray_files().is_empty());
    cluster.assert_no_trace_of(name);
}
