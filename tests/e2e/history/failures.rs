//! The redo process fails, or the server does. Nothing is left, and a committed clone is whole.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::*;

/// The fault points that only these clones pass.
pub const STEPS: [&str; 3] = ["mirrored_in_use", "replayed", "edits_logged"];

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
    let file = cluster.dirs_of("snap")[0].join(cluster.relation_file("app", "t").file_name().unwrap());
    // The page's rows go.
    fs::File::options().write(true).open(file).unwrap().write_all_at(&24u16.to_ne_bytes(), 12).unwrap();
    let mark = cluster.log().mark();
    admin.fails(clone_at("then", &now(&admin))).has_code("58000").mentions("offset");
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
