//! Clones that are dropped when their time is up.

use crate::common::*;

#[test]
fn drop_expired_clones_takes_the_callers_expired_and_unused_ones() {
    let cluster = &quiet_cluster(Fs::Xfs, false).start();
    create_small(cluster, "app");
    let admin = cluster.admin();
    admin.exec(
        "CREATE ROLE ann LOGIN;
         SELECT clone_database('app', 'anns', owner => 'ann', expires_in => '0'),
                clone_database('app', 'busy', expires_in => '0'), clone_database('busy', 'heir'),
                clone_database('app', 'later', expires_in => '1 hour'), clone_database('app', 'pardoned', expires_in => '0'),
                snapshot_database('app', 'snap', expires_in => '0')",
    );
    admin
        .exec("SELECT set_clone_expiry('pardoned', NULL)")
        .exec("BEGIN; SELECT set_clone_expiry('heir', '0'); ROLLBACK");
    admin.fails("SELECT set_clone_expiry('app', '0')").has_code("42809");
    admin.fails("SELECT set_clone_expiry('nothing', '0')").has_code("3D000");
    admin.fails("SELECT set_clone_expiry('later', '-1 s')").has_code("22023");
    let in_an_hour = "SELECT database FROM pg_clone_databases WHERE expires_at - now() BETWEEN '50 min' AND '1 hour'";
    assert_eq!(admin.rows(in_an_hour), ["later"]);

    let (user, expire) = (cluster.connect("busy"), "SELECT drop_expired_clones() ORDER BY 1");
    assert_eq!(admin.rows(format!("BEGIN; {expire}; ROLLBACK")), ["anns", "snap"]);
    assert_eq!(cluster.connect_as("ann", "postgres").rows(expire), ["anns"]);
    assert_eq!(admin.rows(expire), ["snap"]);
    cluster.disconnect(user);
    admin.exec("SELECT set_clone_expiry('later', '0')");
    assert_eq!(cluster.checkpoints_during(|| assert_eq!(admin.rows(expire), ["busy", "later"])), 1);
    assert_eq!(family(&admin), ["heir:clone", "pardoned:clone"]);
    assert_tidy(cluster);
}

#[test]
fn the_worker_drops_expired_clones_that_nobody_is_connected_to() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    create_small(cluster, "app");
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('app', 'busy'), clone_database('app', 'later', expires_in => '1 hour')");
    let user = cluster.connect("busy");
    admin.exec("SELECT set_clone_expiry('busy', '0'), snapshot_database('app', 'snap', expires_in => '1 s')");
    cluster.log().wait_for(0, "pg_clone dropped expired database \"snap\"");
    assert_eq!(user.int("TABLE t"), 1);
    assert_eq!(family(&admin), ["busy:clone", "later:clone"]);

    // The idle worker stands in the way of no drop, and picks up after a restart what was due before it.
    admin.exec("DROP DATABASE app");
    cluster.configure([("pg_clone.expiry_grace", "1s")]);
    cluster.restart();
    cluster.log().wait_for(0, "pg_clone dropped expired database \"busy\"");
    assert_eq!(family(&cluster.admin()), ["later:clone"]);
    assert_tidy(cluster);
}

#[test]
fn a_rename_ends_an_expiry_whether_or_not_the_library_sees_it() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "app");
        let (admin, expiring) = (cluster.admin(), "SELECT database FROM pg_clone_databases WHERE expires_at > now()");
        admin.exec("SELECT clone_database('app', name, expires_in => '1 day') FROM unnest('{a, b, c}'::text[]) name");
        cluster.admin().exec("ALTER DATABASE a RENAME TO live");
        admin.exec("ALTER DATABASE b RENAME TO other").exec("ALTER DATABASE other RENAME TO b");
        admin.exec("BEGIN; ALTER DATABASE c RENAME TO d; ROLLBACK");
        assert_eq!(admin.rows(expiring), ["c"]);
        admin.exec("SELECT snapshot_database('live', 'snap')").exec("SELECT restore_database('live', 'snap')");
        assert_eq!(admin.exec("SELECT reset_clone('live'), reset_clone('c')").rows(expiring), ["c"]);
        assert_eq!(admin.exec("SELECT set_clone_expiry('live', '1 day'), drop_clone('c')").rows(expiring), ["live"]);
    });
}

#[test]
fn a_restored_backup_keeps_its_expired_clones_for_a_while() {
    let primary = &quiet_cluster(Fs::Xfs, true).start();
    create_small(primary, "app");
    primary.admin().exec("SELECT clone_database('app', 'wanted')");
    let _user = primary.connect("wanted");
    primary.admin().exec("SELECT set_clone_expiry('wanted', '0')");
    let restored = primary.backup_with(Fs::Xfs, |builder| builder);
    restored.start();
    restored.log().wait_for(0, "keeps expired database \"wanted\" for now: it expired before the server started");
    restored.admin().exec("SELECT clone_database('app', 'brief', expires_in => '0')");
    restored.log().wait_for(0, "dropped expired database \"brief\"");
    assert_eq!(numbers(&restored, "wanted"), "1");
}

#[test]
fn the_worker_does_not_connect_to_the_clone_that_it_has_to_drop() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    cluster.visit("template1", |admin| {
        admin.exec("DROP DATABASE postgres").exec("SELECT clone_database('template0', 'brief', expires_in => '0')");
    });
    cluster.log().wait_for(0, "pg_clone dropped expired database \"brief\"");
}
