//! `drop_clone`.

use crate::common::*;

#[test]
fn drop_clone_drops_clones_and_snapshots_only() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "app");
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('app', 'a'), clone_database('a', 'b'), snapshot_database('a', 'snap')");
        admin
            .fails("SELECT drop_clone('app', force => true, if_exists => true)")
            .has_code("42809")
            .mentions("DROP DATABASE");
        admin.fails("SELECT drop_clone('A')").has_code("3D000");
        admin.fails("SELECT drop_clone(NULL, if_exists => true)").has_code("22004");
        assert!(!admin.is("SELECT drop_clone('A', if_exists => true)"));
        admin.exec("ALTER DATABASE a IS_TEMPLATE true").fails("SELECT drop_clone('a')").has_code("42809");
        admin.exec("ALTER DATABASE a IS_TEMPLATE false");

        // A lineage counts only for the database that it names.
        let origin = run_in(cluster, "a", "SHOW pg_clone.origin").remove(0);
        admin.exec(format!("ALTER DATABASE app SET pg_clone.origin = {}", literal(&origin)));
        admin.fails("SELECT drop_clone('app')").has_code("42809");

        let user = cluster.connect("a");
        user.fails("SELECT drop_clone('a', force => true)").has_code("55006").mentions("currently open");
        user.exec("SELECT pg_create_physical_replication_slot('unrelated')");
        assert!(admin.is("SELECT drop_clone('a', force => true)"));
        assert_eq!(user.fails("SELECT 1").severity, "FATAL");
        assert_eq!(numbers(cluster, "b"), "1");
        assert!(admin.is("SELECT drop_clone('snap', if_exists => true)"));
        admin.exec("DROP DATABASE b");
        assert_eq!(cluster.databases(), ["app", "postgres", "template0", "template1"]);
    });
}

#[test]
fn a_drop_waits_for_a_session_that_is_leaving_and_takes_every_tablespace_and_slot() {
    for preloaded in [false, true] {
        let cluster = &quiet_cluster(Fs::Xfs, preloaded).set("wal_level", "logical").start();
        let tablespace = cluster.create_tablespace("extra", cluster.volume());
        create_small(cluster, "app");
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('app', 'a')");
        let user = cluster.connect("a");
        user.exec("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')");
        user.exec("CREATE TABLE far TABLESPACE extra AS SELECT 1");
        assert_eq!(files_below(&tablespace).len(), 1);

        let pid = admin.pid();
        let dropping = admin.spawn("SELECT drop_clone('a')");
        let holds_lock = format!("SELECT count(*) > 0 FROM pg_locks WHERE pid = {pid} AND locktype = 'object'");
        user.wait_until(holds_lock);
        drop(user);
        dropping.join();
        assert_eq!(admin.int("SELECT count(*) FROM pg_replication_slots"), 0);
        assert_eq!(files_below(&tablespace).len(), 0);
        admin.exec("DROP TABLESPACE extra");
        assert_tidy(cluster);
    }
}

#[test]
fn drops_share_one_checkpoint_and_need_none_when_preloaded() {
    at_both_levels(|cluster, preloaded| {
        create_small(cluster, "app");
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('app', 'c' || n) FROM generate_series(1, 7) n").exec("CHECKPOINT");
        let count = |sql: &str| cluster.checkpoints_during(|| _ = admin.exec(sql));
        assert_eq!(count("BEGIN; SELECT drop_clone('c1'); ROLLBACK"), 0);
        assert_eq!(count("SELECT drop_clone('c' || n) FROM generate_series(1, 5) n"), usize::from(!preloaded));
        assert_eq!(count("SELECT drop_clone('c6'); SELECT drop_clone('c7')"), usize::from(!preloaded));
        assert_eq!(family(&admin), [""; 0]);
    });
}

#[test]
fn an_error_after_the_commit_is_a_warning_that_names_its_cause() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('template1', 'c' || n) FROM generate_series(1, 7) n");
    admin
        .exec("SET pg_clone.fault = 'drop_logged:error'")
        .exec("SELECT drop_clone('c' || n) FROM generate_series(1, 7) n");
    let warnings = admin.warnings();
    assert_eq!(warnings.len(), 7);
    warnings[6].mentions("fault injected at drop_logged").mentions("remove_clone_orphans");
    assert_eq!(admin.exec("RESET pg_clone.fault").rows("SELECT remove_clone_orphans()").len(), 7);
    assert_tidy(cluster);
}

/// PostgreSQL's way to drop destroys a database before the commit, which is when its clone comes to be.
#[test]
fn a_source_dropped_with_its_cloning_is_whole_if_the_commit_fails() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "app");
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('app', 'old')");
        insert(cluster, "old", 2);
        for drop in ["drop_clone('old')", "set_clone_expiry('old', '0'); SELECT drop_expired_clones()"] {
            admin.exec(format!("BEGIN; SELECT clone_database('old', 'new'); SELECT {drop}"));
            assert_eq!(family(&admin), ["new:clone"]);
            admin.exec("SET LOCAL pg_clone.fault = 'before_commit:error'").fails("COMMIT").mentions("fault injected");
            assert_eq!(numbers(cluster, "old"), "1,2");
        }
        admin.exec("SELECT clone_database('old', 'new'), drop_clone('old')");
        assert_eq!(numbers(cluster, "new"), "1,2");
        admin.exec("SELECT drop_clone('new')");
        assert_eq!(cluster.databases(), ["app", "postgres", "template0", "template1"]);
    });
}

#[test]
fn a_restored_database_is_whole_if_the_commit_that_drops_its_old_state_fails() {
    let cluster = &quiet_cluster(Fs::Xfs, false).start();
    let admin = app_with_snapshot(cluster);
    let replaced = format!("pg_clone_replaced_{}", cluster.database_oid("app"));
    for (keep_as, old) in [("'before'", "before"), ("NULL", &replaced)] {
        admin.exec(format!("BEGIN; SELECT restore_database('app', 'snap', keep_as => {keep_as}), drop_clone('{old}')"));
        admin.exec("SET LOCAL pg_clone.fault = 'before_commit:error'").fails("COMMIT").mentions("fault injected");
        assert_eq!(numbers(cluster, "app"), "1,2");
    }
}

/// It has lost its buffers by then, so nothing may make it usable again.
#[test]
fn a_database_whose_stock_drop_has_failed_stays_invalid_for_everyone() {
    let cluster = &quiet_cluster(Fs::Xfs, false).start();
    create_small(cluster, "app");
    let (admin, copier, changer) = (cluster.admin(), cluster.admin(), cluster.admin());
    admin.exec("SELECT clone_database('app', 'doomed')");
    // This leaves the database's row in the session's cache.
    copier
        .exec("CREATE DATABASE first TEMPLATE doomed")
        .exec("SELECT has_database_privilege(oid, 'CONNECT') FROM pg_database");

    admin.exec("BEGIN; SELECT drop_clone('doomed'); SET LOCAL pg_clone.fault = 'drop_invalid:error'");
    let pid = changer.pid();
    let change = changer.spawn("ALTER DATABASE doomed CONNECTION LIMIT 5");
    wait_for_lock(cluster, &format!("pid = {pid}"));
    admin.fails("COMMIT").mentions("fault injected");
    // The error ends the session, and the driver can report the closed connection in its place.
    assert!(["55000", "08006"].contains(&change.fails().code.as_str()));
    cluster.log().wait_for(0, "cannot alter invalid database \"doomed\"");
    copier.fails("CREATE DATABASE second TEMPLATE doomed").mentions("invalid database");
}
