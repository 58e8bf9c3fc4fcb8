//! `pg_clone.min_free_space`.

use crate::common::*;

#[test]
fn below_it_clones_are_refused_and_only_spares_go() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("pg_clone.intercept", "on").start();
    let admin = app_with_snapshot(cluster);
    admin.exec("SELECT keep_ready('snap', 2)").exec("SELECT schedule_snapshots('app', 'nightly', '1s', 1)");
    admin.exec("SELECT clone_database('app', 'mine')");
    cluster.wait_until_ready_folders("snap", 2);

    cluster.alter_system("pg_clone.min_free_space", "'1TB'");
    let admin = cluster.admin();
    for statement in [
        "SELECT clone_database('app', 'new')",
        "SELECT snapshot_database('app', 'snap', replace => true)",
        "SELECT mask_database('app', 'new', empty => '{t}')",
        "SELECT branch_database('app', 'new')",
        "SELECT reset_clone('mine')",
        "SELECT rehearse('app', '')",
        "CREATE DATABASE new TEMPLATE app",
    ] {
        admin.fails(statement).has_code("53100").mentions("pg_clone.min_free_space").mentions("1024 GB");
    }
    admin.wait_until("SELECT last_error ~ 'min_free_space' FROM pg_clone_schedules");
    admin.wait_until("SELECT count(*) = 0 FROM pg_clone_spares");
    assert_eq!(family(&admin), ["mine:clone", "nightly:snapshot", "snap:snapshot"]);
    // A restore is how one gets out of trouble.
    admin.exec(RESTORE);
    assert_eq!(numbers(cluster, "app"), "1");

    // A copy counts with what it would take.
    admin.exec("SELECT unschedule_snapshots('nightly')").exec("CHECKPOINT");
    admin.exec(format!("SET pg_clone.min_free_space = {}", cluster.volume().free_bytes() / MIB - 4));
    admin
        .fails("SELECT clone_database('app', 'new', reflink => 'never')")
        .has_code("53100")
        .mentions("a copy would take");
    admin.exec("SELECT clone_database('app', 'new')");
}
