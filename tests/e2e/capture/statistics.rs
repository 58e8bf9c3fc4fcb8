//! The counters by which autovacuum judges a table.

use crate::common::*;

const COUNTERS: &str = "SELECT n_live_tup, n_dead_tup, n_mod_since_analyze, n_ins_since_vacuum FROM pg_stat_user_tables WHERE relname = 't'";

/// Leaves 900 dead rows in `app`, and returns the OID of their table.
fn create_bloated(cluster: &Cluster) -> String {
    create_small(cluster, "app");
    run_in(cluster, "app", "INSERT INTO t SELECT generate_series(2, 1000)");
    run_in(cluster, "app", "DELETE FROM t WHERE n > 100; SELECT 't'::regclass::oid").remove(0)
}

#[test]
fn a_clone_has_its_sources_counters_for_as_long_as_it_exists() {
    at_both_levels(|cluster, _| {
        let (table, admin) = (create_bloated(cluster), cluster.admin());
        let oid = |name| admin.value(format!("SELECT oid FROM pg_database WHERE datname = '{name}'"));
        let entries = |oid: &str| {
            admin.value(format!(
                "SELECT pg_stat_have_stats('database', {oid}, 0), pg_stat_have_stats('relation', {oid}, {table})"
            ))
        };
        admin.exec("SELECT clone_database('app', 'copy'), snapshot_database('app', 'snap')");
        assert_eq!(run_in(cluster, "copy", COUNTERS), ["100|900|1900|1000"]);
        insert(cluster, "copy", 0);
        assert_eq!(run_in(cluster, "app", COUNTERS), ["100|900|1900|1000"]);
        assert_eq!(entries(&oid("snap")), "f|f");

        // This idle session keeps every database's entry referenced. Dropping one twice is then a PANIC before 18.
        let watcher = cluster.admin();
        watcher.exec("SELECT * FROM pg_stat_database");
        admin.exec("SELECT restore_database('app', 'snap', keep_as => 'kept')").exec("SELECT drop_clone('kept')");
        admin.exec("SELECT clone_database('copy', 'busy')");

        for (sql, name, end) in [
            ("SELECT clone_database('busy', 'undone')", "undone", "ROLLBACK"),
            ("SELECT clone_database('busy', 'brief')", "brief", "SELECT drop_clone('brief'); COMMIT"),
            ("", "copy", "SELECT drop_clone('copy'); COMMIT"),
        ] {
            admin.exec(format!("BEGIN; {sql}"));
            let oid = oid(name);
            assert_eq!(entries(&oid), "t|t", "{name}");
            admin.exec(end);
            assert_eq!(entries(&oid), "f|f", "{name}");
        }
        assert_eq!(admin.warnings(), []);
    });
}

#[test]
fn autovacuum_cleans_a_clone_and_leaves_a_snapshot_alone() {
    let cluster =
        &quiet_cluster(Fs::Xfs, true).set("autovacuum_naptime", "1s").set("log_autovacuum_min_duration", 0).start();
    create_bloated(cluster);
    let admin = cluster.admin();
    admin.exec("SELECT snapshot_database('app', 'snap'), clone_database('app', 'copy')");
    let snapshot = cluster.database_oid("snap");
    admin.exec("ALTER SYSTEM SET autovacuum = on").exec("SELECT pg_reload_conf()");
    for database in ["app", "copy"] {
        cluster.log().wait_for(0, &format!("automatic vacuum of table \"{database}.public.t\""));
    }
    // A worker that had so much as connected would have left an entry.
    assert!(!admin.is(format!("SELECT pg_stat_have_stats('database', {snapshot}, 0)")));
}
