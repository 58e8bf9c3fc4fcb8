//! Without preloading, no clone is made where another server may replay its record.

use pg_clone_tests::*;

use super::{Crash, clone_sql};

#[test]
fn without_preloading_a_clone_is_refused_at_each_sign_of_a_standby_or_an_archive() {
    let cluster = quiet_cluster(Fs::Xfs, false).set("wal_level", "logical").start();
    cluster.create_database("app");
    cluster.admin().exec("SELECT snapshot_database('app', 'snap')");
    let assert_refused = |sign: &str| {
        let admin = cluster.admin();
        for call in
            ["clone_database('app', 'dst')", "snapshot_database('app', 'dst')", "restore_database('app', 'snap')"]
        {
            let error = admin.exec("SET synchronous_commit = local").fails(format!("SELECT {call}"));
            error.has_code("55000").mentions(sign).mentions("shared_preload_libraries");
        }
        cluster.assert_no_trace_of("dst");
    };
    for (setting, value) in [("wal_keep_size", "64"), ("synchronous_standby_names", "away")] {
        cluster.alter_system(setting, value);
        assert_refused(setting);
        cluster.alter_system(setting, "DEFAULT");
    }
    cluster.configure([("archive_mode", "on")]);
    cluster.restart();
    assert_refused("archive_mode");
    cluster.configure([("archive_mode", "off")]);
    cluster.restart();

    // The slot comes while the clone is under way.
    let (admin, cloner, hold) = (cluster.admin(), cluster.admin(), cluster.hold("mirrored"));
    let clone = cloner.exec("SET pg_clone.fault = 'mirrored:hold'").spawn(clone_sql("app", "dst"));
    hold.wait_until_reached();
    admin.exec("SELECT pg_create_physical_replication_slot('slot')");
    hold.release();
    clone.fails().has_code("55000");
    assert_refused("slot");
    admin.exec("SELECT pg_drop_replication_slot('slot')");

    // Decoding replays nothing.
    admin.exec("SELECT pg_create_logical_replication_slot('logical', 'pgoutput')").exec(clone_sql("app", "alone"));

    let standby =
        cluster.backup_with(Fs::Tmpfs, |builder| builder.set("primary_conninfo", cluster.conninfo("postgres")));
    standby.write_file("standby.signal", "");
    standby.start();
    standby.catch_up(&cluster);
    assert_refused("is connected");
}

/// The drop of the first clone leaves the record of the second without a source.
#[test]
fn standby_that_showed_no_sign_starts_after_a_crash_that_follows_a_rolled_back_chain_of_clones() {
    let primary = quiet_cluster(Fs::Xfs, false).set("bgwriter_lru_maxpages", 0).start();
    let (admin, folders) = (primary.admin(), primary.database_dirs().len());
    admin.exec("BEGIN; SELECT snapshot_database('template0', 'first')");
    let standby = primary.backup_with(Fs::Xfs, |builder| builder.set("primary_conninfo", primary.conninfo("postgres")));
    standby.write_file("standby.signal", "");
    primary.admin().wait_until("SELECT NOT EXISTS (TABLE pg_stat_replication)");
    admin.exec("SELECT snapshot_database('first', 'second'); ROLLBACK");
    standby.start();
    standby.catch_up(&primary);
    Crash::Kill.and_recover(&standby);
    standby.catch_up(&primary);
    assert_eq!(standby.database_dirs().len(), folders);
}
