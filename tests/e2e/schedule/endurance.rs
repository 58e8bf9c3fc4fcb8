//! Round after round under pgbench, with branches coming and going.

use std::process::Stdio;

use super::*;

#[test]
fn rounds_under_load_leak_nothing_and_fail_no_client() {
    let cluster = &Cluster::on(Fs::Xfs).preloaded(true).set("max_worker_processes", WORKERS).start();
    let (ann, admin) = (app_of_ann(cluster), cluster.admin());
    let pgbench = || {
        let mut pgbench = cluster.program("pgbench");
        pgbench.args(["--username=ann", "app"]);
        pgbench
    };
    pgbench().args(["--initialize", "--quiet"]).run();
    let mut load = Running::start(pgbench().args(["--time=3600", "--client=2", "--rate=200"]).stdout(Stdio::null()));
    let clients = "SELECT count(*) = 2 FROM pg_stat_activity WHERE application_name = 'pgbench'";
    admin.wait_until(clients);

    ann.exec(format!("SELECT schedule_snapshots('app', 'safe', '1s', 3, {SCRIPT}, empty => '{{pgbench_history}}')"));
    admin.exec("CREATE ROLE dev LOGIN").exec("SELECT grant_branch('safe', 'dev', max_branches => 1)");
    let dev = cluster.connect_as("dev", "postgres");
    let (rounds, mut branches) = (rounds("PG_CLONE_SCHEDULED_ROUNDS", 4), 0);
    while cluster.log().text().matches("took scheduled snapshot").count() < rounds {
        dev.exec("SELECT branch_database('safe', 'pr')");
        let branch = cluster.connect_as("dev", "pr");
        assert!(
            branch.is(
                "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(bbalance) FROM pgbench_branches)
                AND NOT EXISTS (TABLE pgbench_history) AND (SELECT bool_and(email = id::text) FROM users)"
            )
        );
        cluster.disconnect(branch);
        if branches % 10 == 0 {
            assert_masked(cluster, "pr");
        }
        dev.exec("SELECT drop_clone('pr')");
        branches += 1;
    }
    assert!(!load.has_ended() && admin.is(clients), "pgbench has lost a client");
    // An autovacuum worker that waits for a clone's locks is cancelled on purpose.
    let log = cluster.log().text().replace("ERROR:  canceling autovacuum task", "autovacuum gave way");
    assert!(!log.contains("ERROR") && !log.contains("could not take"), "{log}");
    stop(cluster, "safe");
    drop(load);

    // One that a branch was being made from stays until the next run.
    let kept = snapshots(&admin);
    assert!((3..=4).contains(&kept.len()) && branches > 0, "{kept:?}");
    kept.iter().for_each(|snapshot| assert_masked(cluster, snapshot));
    assert_eq!(admin.rows("SELECT source FROM pg_clone_grants"), ["safe"]);
    assert_eq!(cluster.databases().len(), 4 + kept.len());
    assert_tidy(cluster);
}
