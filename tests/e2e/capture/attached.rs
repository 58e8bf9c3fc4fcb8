//! Processes other than clients that are attached to the source.

use std::process::Stdio;

use super::*;

/// The pid of the process that `condition` picks from pg_stat_activity, once there is one.
fn find(cluster: &Cluster, condition: &str) -> String {
    let (admin, sql) =
        (cluster.admin(), format!("SELECT pid FROM pg_stat_activity WHERE datname = 'src' AND {condition}"));
    eventually_some(condition, || admin.rows(&sql).pop())
}

#[test]
fn autovacuum_gives_way_unless_it_prevents_wraparound() {
    let (cluster, source) = with_source(Cluster::on(Fs::Xfs).set("autovacuum_naptime", "1s"));
    let crawl = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1";
    source.exec(format!("ALTER TABLE debit SET ({crawl}); INSERT INTO debit SELECT generate_series(1, 200000)"));
    source.exec("SELECT pg_stat_force_next_flush()");
    find(&cluster, "query LIKE 'autovacuum: VACUUM%debit'");
    cluster.admin().exec(clone_as("dst", "30s"));
    assert_eq!(halves(&cluster, "dst"), "200000|0");

    source.exec("ALTER TABLE debit SET (autovacuum_enabled = off, autovacuum_freeze_max_age = 100000)");
    source.exec("SET synchronous_commit = off");
    source.exec("DO 'BEGIN FOR n IN 1..100001 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'");
    let pid = find(&cluster, "query LIKE '%debit (to prevent wraparound)'");
    let error = cluster.admin().fails(clone_as("second", "200ms"));
    error.has_code(OBJECT_IN_USE).mentions(format!("pid {pid} (autovacuum worker, to prevent wraparound"));
    assert_eq!(find(&cluster, "query LIKE '%debit (to prevent wraparound)'"), pid);
}

#[test]
fn a_walsender_is_no_obstacle_and_keeps_streaming() {
    let (cluster, source) = with_source(server(true).set("wal_level", "logical"));
    source.exec("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')");
    let output = cluster.socket_dir().join("feed");
    let mut receiver = cluster.program("pg_recvlogical");
    receiver.args(["--dbname=src", "--slot=feed", "--start", "--no-loop", "--file"]).arg(&output);
    let _receiver = Running::start(receiver.stderr(Stdio::null()));
    find(&cluster, "backend_type = 'walsender'");

    cluster.admin().exec(clone_as("dst", "60s"));
    cluster.connect("dst").exec(DEBIT);
    source.exec(CREDIT);
    let feed = eventually_some("the row is sent", || {
        std::fs::read_to_string(&output).ok().filter(|feed| feed.contains("credit"))
    });
    assert!(!feed.contains("debit"), "{feed}");
    assert_eq!(source.rows("SELECT database FROM pg_replication_slots"), ["src"]);
    cluster.admin().exec("DROP DATABASE dst");
}

#[test]
fn a_subscribers_open_transaction_is_left_out_and_it_feeds_only_the_source() {
    let (cluster, source) = with_source(server(true).set("wal_level", "logical"));
    let upstream = cluster.create_database("upstream");
    upstream.exec("CREATE TABLE debit (amount int); CREATE TABLE credit (amount int); CREATE PUBLICATION everything FOR ALL TABLES");
    upstream.exec("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    source.exec(format!(
        "CREATE SUBSCRIPTION feed CONNECTION '{}' PUBLICATION everything WITH (create_slot = false, copy_data = false)",
        cluster.conninfo("upstream")
    ));

    // The worker stops halfway through a transaction.
    source.exec("BEGIN; LOCK credit IN SHARE MODE");
    upstream.exec(format!("{DEBIT}; {CREDIT}"));
    find(&cluster, "wait_event = 'relation'");
    cluster.admin().exec(clone_as("midway", "100ms"));
    source.exec("COMMIT");
    eventually("the source gets the rows", || halves(&cluster, "src") == "1|1");
    assert_eq!(halves(&cluster, "midway"), "0|0");

    cluster.admin().exec(clone_as("dst", "60s"));
    upstream.exec(format!("{DEBIT}; {CREDIT}"));
    eventually("the source gets the rows", || halves(&cluster, "src") == "2|2");
    assert_eq!(halves(&cluster, "dst"), "1|1");
    assert_eq!(source.rows("SELECT datname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid"), ["src"]);
    cluster.connect("dst").exec("DROP TABLE debit");
}

#[test]
fn a_backend_that_has_exited_does_not_count_as_connected() {
    let (cluster, source) = with_source(server(true));
    let (admin, pid) = (cluster.admin(), source.pid());
    drop(source);
    cluster.wait_for_exit(pid);
    assert_eq!(admin.row(clone_as("dst", "5s")).text("paused"), "00:00:00");
}
