//! How many checkpoints an operation costs.

use pg_clone_tests::*;

use super::clone_sql;

fn checkpoints_for(cluster: &Cluster, sql: impl AsRef<str>) -> usize {
    cluster.checkpoints_during(|| _ = cluster.admin().exec(sql))
}

#[test]
fn unchanged_source_is_cloned_and_dropped_without_a_checkpoint() {
    let cluster = quiet_cluster(Fs::Xfs, true).set("shared_buffers", "64MB").start();
    cluster.create_sample("src");
    let neighbour = cluster.create_database("neighbour");
    assert_eq!(checkpoints_for(&cluster, "SELECT snapshot_database('src', 'snap')"), 1);

    neighbour.exec("CREATE TABLE filler AS SELECT repeat('x', 1000) FROM generate_series(1, 0)");
    neighbour.exec("INSERT INTO filler SELECT repeat('x', 1000) FROM generate_series(1, 20000)");
    let dirty = "SELECT pending_bytes FROM database_usage('neighbour', flush => false)";
    assert!(neighbour.int(dirty) > 10 * MIB as i64);
    let cycles = "DO $$ BEGIN FOR n IN 1..10 LOOP
                      PERFORM clone_database('src', 'a'), clone_database('snap', 'b'); COMMIT;
                      PERFORM drop_clone('a'), drop_clone('b'); COMMIT;
                  END LOOP; END $$";
    assert_eq!(checkpoints_for(&cluster, cycles), 0);
    assert_eq!(checkpoints_for(&cluster, clone_sql("snap", "used")), 0);
    cluster.visit("used", |used| _ = used.exec("DELETE FROM t"));
    assert_eq!(checkpoints_for(&cluster, "SELECT drop_clone('used')"), 0);
    assert_eq!(checkpoints_for(&cluster, "SELECT restore_database('src', 'snap')"), 0);
}

#[test]
fn change_costs_one_checkpoint_and_a_logged_hint_is_a_change() {
    for checksums in [true, false] {
        let cluster = quiet_cluster(Fs::Xfs, true).checksums(checksums).start();
        let src = cluster.create_database("src");
        src.exec("CREATE TABLE t (n int)").exec("TABLE t").exec("INSERT INTO t VALUES (1)");
        assert_eq!(checkpoints_for(&cluster, clone_sql("src", "written")), 1);
        assert_eq!(checkpoints_for(&cluster, clone_sql("src", "unchanged")), 0);
        src.exec("TABLE t");
        assert_eq!(checkpoints_for(&cluster, clone_sql("src", "read")), usize::from(checksums));
    }
}

#[test]
fn stock_records_cost_a_checkpoint_for_each_clone_and_one_for_all_drops() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let for_three = |call: &str| checkpoints_for(&cluster, format!("SELECT {call} FROM generate_series(1, 3) n"));
    assert_eq!(for_three("clone_database('template1', 'c' || n)"), 3);
    assert_eq!(for_three("drop_clone('c' || n)"), 1);
}
