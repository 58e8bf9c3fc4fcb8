//! Without each capability of a file system, pg_clone takes a safe way or gives a clear error. XFS has them all, and
//! `PG_CLONE_WITHOUT` takes them from a server.

use super::*;
use crate::capture::catch_up::{is_patched_after, update, with_large_table};
use crate::capture::mixed::clone_under_load;

const DEFRAGMENT: &str = "SELECT defragment_database('src')";
const KEEP_READY: &str = "SELECT keep_ready('src', 1)";

/// `assignment` is one for the server's environment.
fn server(assignment: &'static [&'static str; 1]) -> ClusterBuilder {
    quiet_cluster(Fs::Xfs, true).launcher(assignment)
}

/// Clones a database that has just been written, changes and compares the clone, restores it, and drops it.
/// Leaves `src`, and returns what the first clone reported.
pub fn clone_compare_and_restore(cluster: &Cluster) -> Row {
    cluster.disconnect(cluster.create_sample("src"));
    let admin = cluster.admin();
    let made = admin.row(CLONE);
    cluster.assert_same("src", "dst");
    admin.exec("SELECT snapshot_database('dst', 'before', wait => '1min')");
    cluster.visit("dst", |dst| _ = dst.exec("UPDATE t SET v = 'new' WHERE id = 77; DELETE FROM t WHERE id = 9000"));
    admin.exec("CHECKPOINT");
    assert_eq!(admin.rows("SELECT key ->> 'id' FROM row_diff('src', 'dst', 't') ORDER BY 1"), ["77", "9000"]);
    admin.exec("SELECT restore_database('dst', 'before', force => true)");
    assert_eq!(cluster.fingerprint("dst"), cluster.fingerprint("src"));
    admin.exec("SELECT drop_clone('dst', force => true)").exec("SELECT drop_clone('before')");
    eventually("the clones' files are gone", || cluster.stray_files().is_empty());
    made
}

#[test]
fn without_reflinks_files_are_copied() {
    let cluster = server(&["PG_CLONE_WITHOUT=Reflink"]).start();
    assert_eq!(clone_compare_and_restore(&cluster).text("method"), "copy");
    cluster.admin().fails(DEFRAGMENT).has_code("0A000");
}

#[test]
fn without_reflinks_of_ranges_a_changed_file_is_reflinked_whole() {
    let (cluster, source) = with_large_table(server(&["PG_CLONE_WITHOUT=RangeReflink"]));
    assert!(!is_patched_after(&cluster, &source, &[&update(1)]));
    assert!(is_shared(&cluster.relation_file("dst", "large")));
    cluster.assert_same("src", "dst");
    cluster.admin().fails(DEFRAGMENT).has_code("0A000").mentions("does not support both");
}

#[test]
fn without_reflinks_of_dirty_data_recent_changes_are_copied() {
    let (cluster, source) = with_large_table(server(&["PG_CLONE_WITHOUT=DirtyReflink"]));
    let grow = "INSERT INTO large SELECT n, 0, repeat('x', 300) FROM generate_series(20000, 20100) n";
    assert!(is_patched_after(&cluster, &source, &[&(update(1) + " AND id < 2000"), grow]));
    let clone = cluster.connect("dst");
    let [shared, copied] = ["shared", "exclusive"].map(|kind| clone.int(format!("SELECT {kind}_bytes('large')")));
    assert!((1..shared).contains(&copied), "{shared} bytes are shared and {copied} are not");
    cluster.assert_same("src", "dst");
}

#[test]
fn with_only_what_zfs_has_every_clone_of_a_busy_database_is_consistent() {
    let lacking = &["PG_CLONE_WITHOUT=DirtyReflink,ExtentMaps,Deduplication,Exchange,Syncfs"];
    clone_under_load(Cluster::on(Fs::Xfs).launcher(lacking).checksums(false), 2, Random::seeded());
}

#[test]
fn without_extent_maps_files_are_compared_by_reading() {
    let cluster = server(&["PG_CLONE_WITHOUT=ExtentMaps"]).start();
    assert_eq!(clone_compare_and_restore(&cluster).text("method"), "reflink");
    let admin = cluster.admin();
    assert_eq!(admin.value("SELECT reflink, fiemap FROM pg_clone_storage WHERE tablespace = 'pg_default'"), "t|f");
    admin.fails(DEFRAGMENT).has_code("0A000").mentions("does not support both");
}

#[test]
fn without_deduplication_or_exchange_what_needs_them_is_refused() {
    let cluster = server(&["PG_CLONE_WITHOUT=Deduplication,Exchange"]).start();
    assert_eq!(clone_compare_and_restore(&cluster).text("method"), "reflink");
    let admin = cluster.admin();
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_spares"), 0);
    admin.fails(KEEP_READY).has_code("0A000");
    admin.fails(DEFRAGMENT).has_code("0A000").mentions("does not support both");
}

#[test]
fn without_the_page_cache_no_cached_bytes_are_claimed() {
    const CACHED: &str = "SELECT cached_bytes > 0 FROM database_usage('postgres')";
    assert_eq!(server(&["PG_CLONE_WITHOUT=Cachestat"]).start().admin().value(CACHED), "t");
    assert_eq!(server(&["PG_CLONE_WITHOUT=PageCache"]).start().admin().value(CACHED), "NULL");
}

#[test]
fn with_only_what_apfs_has_an_idle_source_is_reflinked_durably() {
    let cluster =
        server(&["PG_CLONE_WITHOUT=RangeReflink,ExtentMaps,Deduplication,ReliableTimes,Exchange,Syncfs"]).start();
    assert_eq!(clone_compare_and_restore(&cluster).text("method"), "reflink");
    let (admin, user) = (cluster.admin(), cluster.connect("src"));
    assert_eq!(admin.value("SELECT reflink, fiemap FROM pg_clone_storage WHERE tablespace = 'pg_default'"), "t|f");
    admin.fails("SELECT clone_database('src', 'dst', wait => '50ms')").has_code("55006").mentions("has to be idle");
    admin.fails(KEEP_READY).has_code("0A000");
    cluster.disconnect(user);
    admin.exec(CLONE);
    cluster.power_cut();
    cluster.start();
    cluster.assert_same("src", "dst");
}
