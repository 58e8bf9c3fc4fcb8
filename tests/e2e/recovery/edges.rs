//! Places in the log, and states of the files, that replay meets rarely.

use pg_clone_tests::*;

#[test]
fn log_is_read_from_the_start_of_a_segment() {
    let cluster = Cluster::on(Fs::Xfs).preloaded(true).start();
    let admin = cluster.admin();
    let _idle = cluster.create_sample("src");
    admin.exec("CHECKPOINT").exec("SELECT pg_switch_wal()").exec("CHECKPOINT");
    let last_checkpoint = || admin.value("SELECT redo_lsn FROM pg_control_checkpoint()");
    let before = last_checkpoint();
    admin.exec("SELECT clone_database('src', 'dst')");
    assert_eq!(last_checkpoint(), before);
    cluster.assert_same("src", "dst");
}

#[test]
fn tablespace_dropped_after_a_clone_does_not_spoil_it_in_a_backup() {
    let builder = || Cluster::on(Fs::Xfs).preloaded(true).set("wal_keep_size", "1GB");
    let cluster = builder().start();
    cluster.create_tablespace("brief", cluster.volume().clone());
    cluster.create_sample("src").exec("CREATE TABLE far TABLESPACE brief AS SELECT 1 AS id");
    let standby = cluster.standby();
    // Replay would wait for a backup that is still running.
    let backup = standby.admin();
    let label =
        backup.exec("SELECT pg_backup_start('overlaps', true)").value("SELECT labelfile FROM pg_backup_stop(false)");

    cluster.admin().exec("SELECT clone_database('src', 'dst')");
    for database in ["src", "dst"] {
        cluster.connect(database).exec("DROP TABLE far");
    }
    cluster.admin().exec("DROP TABLESPACE brief");
    standby.catch_up(&cluster);
    let restored = builder().restore(|data| {
        copy_folder(standby.data_dir(), data);
        for file in ["postmaster.pid", "standby.signal"] {
            std::fs::remove_file(data.join(file)).unwrap();
        }
    });
    restored.write_file("backup_label", &label);
    restored.start();
    restored.assert_same("src", "dst");
}

#[test]
fn orphans_oid_is_never_given_out_again() {
    let cluster = Cluster::on(Fs::Xfs).preloaded(true).set("wal_writer_delay", "10s").start();
    cluster.create_sample("src").exec("VACUUM (FREEZE)");
    // The first OID after a start is the one that logs the counter.
    cluster.restart();
    let (hold, interrupted) = cluster.run_until(&cluster.admin(), "mirrored", "SELECT clone_database('src', 'dst')");
    cluster.kill();
    assert!(interrupted.try_join().is_err());
    hold.release();
    cluster.start();

    let orphan = cluster.admin().value("SELECT remove_clone_orphans()");
    cluster.admin().exec("SELECT clone_database('src', 'dst')");
    assert!(!orphan.ends_with(&cluster.database_oid("dst").to_string()), "{orphan}");
    cluster.kill();
    cluster.start();
    cluster.assert_same("src", "dst");
}
