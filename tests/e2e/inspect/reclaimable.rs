//! `reclaimable_bytes`, checked against `df`.

use super::*;

/// `a`, `b` and `c` jointly hold a table that `src` has lost, and `a` alone holds half of another.
fn with_three_snapshots(fs: Fs) -> Cluster {
    let cluster = quiet(fs).start();
    cluster.create_tablespace("other", cluster.volume());
    let (source, admin) = (create_pages(&cluster, 2000), cluster.admin());
    source.exec(
        "CREATE TABLE gone WITH (fillfactor = 10) TABLESPACE other AS SELECT * FROM pages, generate_series(1, 2)",
    );
    source.exec("VACUUM FREEZE");
    admin.exec("SELECT snapshot_database('src', 'a')");
    source.exec("UPDATE pages SET n = 1 WHERE id < 1000");
    admin.exec("SELECT snapshot_database('src', 'b')").exec("SELECT snapshot_database('src', 'c')");
    source.exec("DROP TABLE gone");
    cluster.settle();
    cluster
}

fn reclaimable(cluster: &Cluster, names: &str) -> i64 {
    cluster.admin().int(format!("SELECT reclaimable_bytes('{{{names}}}')"))
}

#[test]
fn it_tells_what_dropping_them_together_frees() {
    let cluster = &with_three_snapshots(Fs::Xfs);
    let admin = cluster.admin();
    assert_eq!(admin.int("SELECT exclusive_bytes FROM database_usage('b')"), 0);
    assert_eq!(["", "b", "b,c,b"].map(|names| reclaimable(cluster, names) / MIB as i64), [0; 3]);
    for (names, least_pages) in [("a", 1000), ("b,c", 4000)] {
        let (told, before) = (reclaimable(cluster, names), cluster.volume().free_bytes());
        assert!(told >= least_pages * BLOCK, "{names}: {told}");
        admin.exec(format!("SELECT drop_clone(unnest('{{{names}}}'::text[]))"));
        // XFS frees blocks in the background.
        eventually(&format!("about {told} bytes are freed"), || {
            (cluster.volume().free_bytes() as i64 - before as i64 - told).abs() < told / 10
        });
    }
}

#[test]
fn on_btrfs_it_counts_the_blocks_that_nothing_else_uses() {
    let cluster = &with_three_snapshots(Fs::Btrfs);
    for (names, pages) in [("b,c", 0), ("a", 1000), ("a,b,c", 5000)] {
        let told = reclaimable(cluster, names) / BLOCK;
        assert!((pages..pages + 200).contains(&told), "{names}: {told} pages");
    }
}

#[test]
fn it_needs_connect_on_each_and_extent_maps() {
    let cluster = quiet(Fs::Tmpfs).start();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE bob LOGIN; REVOKE CONNECT ON DATABASE template1 FROM PUBLIC");
    let bob = cluster.connect_as("bob", "postgres");
    assert_eq!(bob.value("SELECT reclaimable_bytes('{postgres}')"), "NULL");
    for (names, code) in
        [("'{postgres,template1}'", "42501"), ("'{nothing}'", "3D000"), ("'{NULL}'", "22004"), ("NULL", "22004")]
    {
        bob.fails(format!("SELECT reclaimable_bytes({names})")).has_code(code);
    }
}

#[test]
fn snapshots_can_be_replaced_and_dropped_meanwhile() {
    let cluster = &with_three_snapshots(Fs::Xfs);
    let (admin, other) = (cluster.admin(), cluster.admin());
    let (hold, call) = cluster.run_until(&other, "reclaimable_named", "SELECT reclaimable_bytes('{a,b,c}')");
    admin.exec("SELECT drop_clone('b')").exec("SELECT snapshot_database('src', 'c', replace => true)");
    cluster.settle();
    hold.release();
    let told: i64 = call.join()[0].to_string().parse().unwrap();
    assert!(told >= 1000 * BLOCK && (told - reclaimable(cluster, "a,c")).abs() < told / 10, "{told}");

    // The statement has listed a snapshot that is gone when the function begins.
    other.exec("RESET pg_clone.fault; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    admin.exec("SELECT drop_clone('a')");
    assert_eq!(other.int("SELECT reclaimable_bytes('{a}')"), 0);
}
