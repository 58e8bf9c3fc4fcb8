//! The relation cache's file is cloned only when it cannot be stale.

use crate::common::*;

#[test]
fn relation_cache_is_cloned_only_from_a_deserted_source() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    let admin = cluster.admin();
    let cache_of = |database| std::fs::read(cluster.dirs_of(database)[0].join("pg_internal.init")).ok();
    let session = cluster.create_sample("src");
    let visitor = cluster.connect("src");
    assert!(cache_of("src").is_some());
    admin.exec("SELECT clone_database('src', 'of_busy')");
    assert_eq!(cache_of("of_busy"), None);

    cluster.disconnect(session);
    cluster.disconnect(visitor);
    admin.exec("SELECT clone_database('src', 'first')");
    assert_eq!(cache_of("first"), cache_of("src"));

    // The next user of this folder must get the source's file back, and not one that describes rewritten catalogs.
    run_in(&cluster, "first", "VACUUM FULL pg_index");
    run_in(&cluster, "first", "SELECT 1");
    assert_ne!(cache_of("first"), cache_of("src"));
    admin.exec("SELECT drop_clone('first')").exec("SELECT clone_database('src', 'second')");
    assert_eq!(cache_of("second"), cache_of("src"));
    cluster.assert_same("src", "second");
}
