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
    cluster.admin().exec("CHECKPOINT").exec("SELECT snapshot_database('src', 'snap')");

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
fn small_change_costs_no_checkpoint_until_its_images_add_up() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    let src = cluster.create_database("src");
    src.exec("CREATE TABLE t (n int, filler char(900)) WITH (fillfactor = 10)").exec("CHECKPOINT");
    let write = |pages: u32| _ = src.exec(format!("INSERT INTO t SELECT n, '' FROM generate_series(1, {pages}) n"));
    let clone = |source: &str, names: &str| names.split(' ').for_each(|name| _ = src.exec(clone_sql(source, name)));
    // Each count ends with a checkpoint of its own.
    let cost = |pages, names| cluster.checkpoints_during(|| (write(pages), clone("src", names)).1);
    assert_eq!([cost(800, "a b"), cost(800, "c d e f"), cost(3000, "g h")], [0, 1, 1]);

    let beside_a_busy_neighbour = || {
        cluster.connect("g").exec("UPDATE t SET n = -n");
        write(1);
        clone("src", "child");
        cluster.connect("child").exec("DELETE FROM t WHERE ctid = '(0,1)'");
        clone("child", "grandchild");
    };
    assert_eq!(cluster.checkpoints_during(beside_a_busy_neighbour), 0);
}

#[test]
fn stock_records_cost_a_checkpoint_for_each_clone_and_one_for_all_drops() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let for_three = |call: &str| checkpoints_for(&cluster, format!("SELECT {call} FROM generate_series(1, 3) n"));
    assert_eq!(for_three("clone_database('template1', 'c' || n)"), 3);
    assert_eq!(for_three("drop_clone('c' || n)"), 1);
}
