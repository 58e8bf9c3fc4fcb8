//! The redo process fails, or the server does. Nothing is left, and a committed clone is whole.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::*;

/// The fault points that only these clones pass.
pub const STEPS: [&str; 4] = ["mirrored_in_use", "replayed", "redone", "edits_logged"];

/// Starts the call, and returns once its redo process waits, with that process's pid and folder.
fn hold_redo(cluster: &Cluster, session: &Session, sql: String) -> (Background, String, PathBuf) {
    let call = session.spawn(sql);
    let folder = eventually_some("the redo process waits", || {
        assert!(!call.is_finished());
        let mut files = files_below(&cluster.data_dir().join("base/pgsql_tmp")).into_iter();
        files.find(|file| file.ends_with("postmaster.pid") && cluster.data_dir().join("asked").exists())
    });
    (call, fs::read_to_string(&folder).unwrap().lines().next().unwrap().trim_start_matches('-').into(), folder)
}

#[test]
fn a_redo_process_that_is_killed_or_cancelled_leaves_nothing() {
    let (cluster, admin, moment) =
        with_past(quiet_cluster(Fs::Xfs, true).set("restore_command", "touch asked; exec sleep 60"));
    outdate_wal(&admin);
    for signal in ["-KILL", "-SEGV", "cancel"] {
        let _ = fs::remove_file(cluster.data_dir().join("asked"));
        let (call, pid, file) = hold_redo(&cluster, &admin, clone_at("then", &moment));
        if signal == "cancel" {
            call.cancel();
            call.fails().has_code("57014");
        } else {
            std::process::Command::new("kill").args([signal, &pid]).run();
            call.fails().has_code("58000").mentions("signal");
        }
        assert_no_job_is_left(&cluster);
        cluster.wait_for_exit(pid.parse().unwrap());
        assert!(!file.parent().unwrap().exists());
        assert_tidy(&cluster);
    }
}

#[test]
fn damaged_or_missing_wal_is_named() {
    let archive = Archive::new();
    let cluster = archive.read_by(archive.written_by(quiet_cluster(Fs::Xfs, true))).start();
    let admin = app_with_snapshot(&cluster);
    let place = admin.row("SELECT * FROM pg_walfile_name_offset(pg_current_wal_insert_lsn())");
    insert(&cluster, "app", 3);
    let moment = now(&admin);
    archive.complete(&cluster);
    outdate_wal(&admin);
    let segment = archive.path().join(place.text("file_name"));
    fs::File::options()
        .write(true)
        .open(&segment)
        .unwrap()
        .write_all_at(b"damage", place.get::<u64>("file_offset") + 8)
        .unwrap();
    admin.fails(clone_at("then", &moment)).has_code("XX001").mentions("cannot be read");
    fs::remove_file(segment).unwrap();
    admin.fails(clone_at("then", &moment)).has_code("58P01").mentions(place.text("file_name"));
    assert_tidy(&cluster);
}

#[test]
fn a_panic_of_a_redo_routine_is_an_error() {
    let cluster = server().checksums(false).start();
    let admin = app_with_snapshot(&cluster);
    run_in(&cluster, "app", "DELETE FROM t WHERE n = 1");
    let (before, mark) = (cluster.database_dirs(), cluster.log().mark());
    let (hold, call) = cluster.run_until(&admin, "synced", clone_at("then", &now(&admin)));
    let name = cluster.relation_file("app", "t").file_name().unwrap().to_owned();
    let folder = fs::read_dir(cluster.data_dir().join("base")).unwrap().map(|entry| entry.unwrap().path());
    let file = folder.filter(|it| !before.contains(it)).map(|it| it.join(&name)).find(|file| file.exists()).unwrap();
    // The page's rows go.
    fs::File::options().write(true).open(file).unwrap().write_all_at(&24u16.to_ne_bytes(), 12).unwrap();
    hold.release();
    call.fails().has_code("58000").mentions("offset");
    assert!(cluster.log().since(mark).contains("redo process has failed"));
    assert_tidy(&cluster);
}

#[test]
fn an_error_or_a_crash_at_each_step_leaves_no_clone() {
    let (cluster, _, moment) = with_past(server());
    run_in(&cluster, "app", "BEGIN; INSERT INTO t VALUES (4); PREPARE TRANSACTION 'open'");
    let live = "SELECT clone_database('app', 'then', wait => '0')".to_owned();
    let steps = STEPS.map(|step| (step, live.clone())).into_iter();
    for (step, sql) in
        steps.chain(["replayed", "edits_logged", "finished"].map(|step| (step, clone_at("then", &moment))))
    {
        let fail = |action| cluster.admin().exec(format!("SET pg_clone.fault = '{step}:{action}'")).fails(&sql);
        fail("error");
        assert_eq!(cluster.admin().int("SELECT count(*) FROM pg_replication_slots"), 0);
        assert_tidy(&cluster);
        if step == "replayed" {
            fail("crash").mentions("SIGABRT");
        } else {
            cluster.crashing(|| fail("crash"));
            cluster.admin().exec("SELECT remove_clone_orphans()");
        }
        assert!(!cluster.has_database("then"));
    }
    assert_eq!(numbers_at(&cluster, &moment), "1,2");
    assert_tidy(&cluster);
}

#[test]
fn a_committed_clone_survives_a_power_cut() {
    for (fs, checkpoints) in [(Fs::Xfs, false), (Fs::Btrfs, false), (Fs::Xfs, true)] {
        let cluster = quiet_cluster(fs, true).set("wal_keep_size", "1GB").start();
        let (admin, app, writer) = (cluster.admin(), cluster.create_sample("app"), cluster.connect("app"));
        admin.exec("SELECT snapshot_database('app', 'snap')");
        app.exec("DELETE FROM t WHERE id > 100; DROP TABLE docs; CREATE TABLE empty ()")
            .exec("VACUUM t")
            .exec("VACUUM FULL pg_class");
        app.exec("INSERT INTO t SELECT generate_series(101, 500)");
        let expected = app.fingerprint();
        writer.exec("BEGIN; UPDATE t SET v = 'open'");
        admin.exec(clone_at("then", &now(&admin))).exec("SELECT clone_database('app', 'live', wait => '0')");
        writer.exec("COMMIT");
        if checkpoints {
            admin.exec("CHECKPOINT");
        }
        cluster.power_cut();
        cluster.start();
        for name in ["then", "live"] {
            assert_eq!(cluster.fingerprint(name), expected, "{name} on {fs:?}");
            assert_files_match_catalog(&cluster, name);
            cluster.amcheck(name);
        }
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    admin.exec("SELECT snapshot_database('app', 'snap')");
    app.exec("CREATE TABLE t AS SELECT generate_series(1, 1500000) n").exec("CHECKPOINT");
    let _filler = cluster.volume().fill(70 * MIB);
    admin.fails(clone_at("then", &now(&admin))).has_code("53100");
    assert_tidy(&cluster);
}

#[test]
fn a_backup_that_copies_a_table_at_its_longest_has_it_truncated() {
    let archive = Archive::new();
    // The redo process waits for the segment with the truncation, once it has written out the table's pages.
    let command =
        format!("while [ -e wait_%f ]; do touch asked; sleep 0.01; done; cp {}/%f %p", archive.path().display());
    let cluster = archive.written_by(quiet_cluster(Fs::Xfs, true)).set("restore_command", command).start();
    let admin = app_with_snapshot(&cluster);
    run_in(&cluster, "app", "ALTER TABLE t SET (fillfactor = 10); INSERT INTO t SELECT generate_series(10, 250000)");
    let later = admin.exec("SELECT pg_switch_wal()").value("SELECT pg_walfile_name(pg_current_wal_insert_lsn())");
    cluster.connect("app").exec("DELETE FROM t WHERE n >= 10").exec("VACUUM t");
    let moment = now(&admin);
    archive.complete(&cluster);
    outdate_wal(&admin);
    cluster.write_file(&format!("wait_{later}"), "");
    let (call, ..) = hold_redo(&cluster, &admin, clone_at("then", &moment));
    let standby = cluster.standby_with(Fs::Xfs, |same| same.set("restore_command", ""));
    fs::remove_file(cluster.data_dir().join(format!("wait_{later}"))).unwrap();
    call.join();
    standby.catch_up(&cluster);
    assert_eq!(numbers(&standby, "then"), "1,2");
}

#[test]
fn no_folder_vanishes_under_a_backup_that_begins_after_the_record() {
    let (cluster, admin, moment) = with_past(server().set("allow_in_place_tablespaces", "on"));
    admin.exec("CREATE TABLESPACE unused LOCATION ''").exec(clone_at("alone", &moment));
    let (standby, backup) = (cluster.standby(), cluster.admin());
    let (hold, call) = cluster.run_until(&admin, "synced", clone_at("then", &moment));
    backup.exec("SELECT pg_backup_start('overlap', fast => true)");
    hold.release();
    call.join();
    // The redo process needs a folder in every tablespace.
    assert_eq!(["alone", "then"].map(|name| cluster.dirs_of(name).len()), [1, 2]);
    backup.exec("SELECT pg_backup_stop(false)");

    // A standby lacks the empty folder.
    admin.exec("SELECT clone_database('then', 'child')");
    standby.catch_up(&cluster);
    assert_eq!(numbers(&standby, "child"), "1,2");
    admin.exec("DROP TABLESPACE unused");
}

#[test]
fn a_checkpoint_misses_no_file_that_replay_has_removed() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    app.exec("CREATE TABLE t WITH (fillfactor = 10) AS SELECT generate_series(1, 22000) n");
    admin
        .exec("SELECT snapshot_database('app', 'snap')")
        .exec("ALTER DATABASE snap ALLOW_CONNECTIONS true")
        .exec("CHECKPOINT");
    app.exec("DROP TABLE t");
    let (reader, passed, redone) = (cluster.connect("snap"), cluster.hold("passed"), cluster.hold("redone"));
    let call = admin.exec("SET pg_clone.fault = 'passed:hold,redone:hold'").spawn(clone_at("then", &now(&app)));
    passed.wait_until_reached();
    // The next pass copies the pages with new hint bits, and leaves it to the checkpointer to sync them.
    reader.exec(
        "SELECT FROM t WHERE ctid = ANY (ARRAY(SELECT format('(%s,1)', 8 * n)::tid FROM generate_series(1, 120) n))",
    );
    passed.release();
    redone.wait_until_reached();
    app.exec("CHECKPOINT");
    redone.release();
    call.join();
}

#[test]
fn a_checkpoint_removes_no_wal_that_a_call_is_about_to_read() {
    let (cluster, admin, moment) = with_past(quiet_cluster(Fs::Xfs, true));
    let (hold, call) = cluster.run_until(&admin, "synced", clone_at("then", &moment));
    outdate_wal(&cluster.admin());
    hold.release();
    call.join();
    assert_eq!(numbers(&cluster, "then"), "1,2");
}
