//! Folders that are made ahead of a clone. A stale one would be a silently wrong clone.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::common::*;

const CLONE: &str = "SELECT * FROM clone_database('app', 'test')";
const DROP: &str = "SELECT drop_clone('test')";
const PATHS: &str = "SELECT path FROM pg_clone_spares";

/// `app` has `pages`, of 2.4 MB with one row in each block, an unlogged table and a sequence.
fn set_up(volume: impl Into<Volume>) -> Cluster {
    let cluster = quiet_cluster(volume, true).start();
    create_small(&cluster, "app");
    run_in(
        &cluster,
        "app",
        "CREATE TABLE pages WITH (fillfactor = 10) AS SELECT id, 0 AS n, repeat('x', 500) FROM generate_series(1, 300) id;
         CREATE UNLOGGED TABLE unlogged AS TABLE t; CREATE SEQUENCE counter; SELECT nextval('counter')",
    );
    run_in(&cluster, "app", "VACUUM (FREEZE, ANALYZE)");
    cluster
}

fn keep_ready(cluster: &Cluster, source: &str, clones: usize) {
    cluster.admin().exec(format!("SELECT keep_ready('{source}', {clones})"));
    cluster.wait_until_ready_folders(source, clones);
}

/// Keeps the preparer from finishing any folder, until the result is dropped.
fn stall_preparer(cluster: &Cluster) -> Hold {
    let hold = cluster.hold("ready_listed");
    cluster.alter_system("pg_clone.fault", "'ready_listed:hold'");
    hold
}

/// Whether the source's files are listed during the call. With this pipe among them, the clone is refused.
fn lists_files(cluster: &Cluster, source: &str, call: &str) -> bool {
    let (admin, pipe) = (cluster.admin(), cluster.dirs_of(source)[0].join("pipe"));
    std::process::Command::new("mkfifo").arg(&pipe).run();
    // The intercept then leaves the statement to PostgreSQL, and says why in a debug message.
    let outcome = admin.exec("SET client_min_messages = debug1").try_query(call);
    fs::remove_file(pipe).unwrap();
    // The preparer may have seen the pipe too. After a login, even a refused one, it looks again.
    drop(cluster.try_connect(source));
    admin.wait_until(format!("SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = '{source}'"));
    let refusal = outcome.err().inspect(|error| _ = error.mentions("pipe"));
    refusal.is_some() || admin.notices().iter().any(|notice| notice.contains("outside its own files"))
}

#[track_caller]
fn assert_same_bytes(cluster: &Cluster, source: &str, clone: &str) {
    let read = |database| {
        let folder = &cluster.dirs_of(database)[0];
        let files = files_below(folder).into_iter();
        let files = files.filter(|file| file.parent() == Some(folder) && !file.ends_with("pg_internal.init"));
        files.map(|file| (file.file_name().unwrap().to_owned(), fs::read(&file).unwrap())).collect::<Vec<_>>()
    };
    let (ours, theirs) = (read(source), read(clone));
    let differing: Vec<_> = ours.iter().zip(&theirs).filter(|(a, b)| a != b).map(|(file, _)| &file.0).collect();
    assert!(differing.is_empty() && ours.len() == theirs.len(), "these files differ: {differing:?}");
}

#[test]
fn a_clone_a_restore_and_the_intercept_take_a_ready_folder_without_looking_at_any_file() {
    for fs in [Fs::Xfs, Fs::Btrfs, Fs::Ext4] {
        let cluster = &set_up(fs);
        let admin = cluster.admin();
        assert!(lists_files(cluster, "app", CLONE));
        admin.exec("SELECT snapshot_database('app', 'snap')");
        admin.exec("ALTER ROLE postgres SET pg_clone.intercept = on");
        for (source, call, made) in [
            ("app", CLONE, "test"),
            ("app", "CREATE DATABASE other TEMPLATE app", "other"),
            ("snap", "SELECT restore_database('app', 'snap')", "app"),
        ] {
            keep_ready(cluster, source, 2);
            assert!(!lists_files(cluster, source, call), "{fs:?}: {call}");
            assert_same_bytes(cluster, source, made);
            cluster.wait_until_ready_folders(source, 2);
        }
        cluster.wait_until_ready_folders("app", 2);
        let made = admin.row("SELECT method, copied_bytes, files > 300 FROM clone_database('app', 'last')");
        assert_eq!(made.to_string(), if fs == Fs::Ext4 { "copy|0|t" } else { "reflink|0|t" });
        cluster.assert_same("app", "last");
        assert_tidy(cluster);
    }
}

#[test]
fn a_ready_folder_misses_no_change_that_the_wal_does_not_show_either() {
    let state = "SELECT (SELECT sum(n) FROM pages), (SELECT sum(n) FROM unlogged), (SELECT last_value FROM counter)";
    for fs in [Fs::Xfs, Fs::Ext4] {
        let cluster = &set_up(fs);
        let admin = cluster.admin();
        // The first value after a checkpoint is logged, and the second is not.
        for change in
            ["SELECT nextval('counter')", "UPDATE unlogged SET n = n + 1", "UPDATE pages SET n = 1 WHERE id % 50 = 0"]
        {
            run_in(cluster, "app", "SELECT nextval('counter')");
            keep_ready(cluster, "app", 2);
            let stalled = stall_preparer(cluster);
            let expected = run_in(cluster, "app", format!("{change}; {state}")).pop().unwrap();
            assert!(!admin.is("SELECT bool_or(ready) FROM pg_clone_spares"));
            admin.exec(CLONE);
            assert_eq!(run_in(cluster, "test", state), [expected], "{fs:?}: {change}");
            admin.exec(DROP);
            stalled.release();
        }
    }
}

#[test]
fn a_change_during_the_preparation_is_not_missed() {
    let cluster = &set_up(Fs::Xfs);
    let admin = cluster.admin();
    for (number, point) in (2..).zip(READY_STEPS) {
        let hold = cluster.hold(point);
        cluster.alter_system("pg_clone.fault", &format!("'{point}:hold'"));
        admin.exec("SELECT keep_ready('app', 1)");
        run_in(cluster, "app", "SELECT");
        hold.wait_until_reached();
        run_in(cluster, "app", format!("UPDATE t SET n = {number}"));
        // A busy preparer keeps no clone waiting.
        admin.exec("SET pg_clone.fault = ''; SELECT clone_database('app', 'early')");
        hold.release();
        cluster.wait_until_ready_folders("app", 1);
        admin.exec(CLONE);
        assert_eq!(["early", "test"].map(|name| numbers(cluster, name)), [number.to_string(), number.to_string()]);
        admin.exec("SELECT drop_clone('early')").exec(DROP);
    }
}

#[test]
fn a_ready_folder_follows_a_snapshot_that_a_vacuum_against_wraparound_changes() {
    let cluster =
        &quiet_cluster(Fs::Xfs, true).set("autovacuum_freeze_max_age", 100_000).set("autovacuum_naptime", "1s").start();
    let admin = app_with_snapshot(cluster);
    keep_ready(cluster, "snap", 2);
    let stalled = stall_preparer(cluster);
    admin.exec("SET synchronous_commit = off");
    admin.exec("DO 'BEGIN FOR n IN 1..140000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'");
    admin.wait_until("SELECT age(datfrozenxid) < 100000 FROM pg_database WHERE datname = 'snap'");
    admin.exec("SELECT clone_database('snap', 'test')");
    // Older files under the snapshot's new row would have rows that need commit status which is gone.
    let oldest = "SELECT max(age(relfrozenxid)) <= (SELECT age(datfrozenxid) FROM pg_database WHERE datname = 'test')
                  FROM pg_class WHERE relkind = 'r' AND NOT relisshared";
    assert_eq!(run_in(cluster, "test", oldest), ["t"]);
    stalled.release();
}

#[test]
fn a_large_file_is_reused_block_by_block() {
    for (fs, options) in [(Fs::Xfs, ""), (Fs::Btrfs, ""), (Fs::Btrfs, "compress-force=zstd")] {
        let cluster = &set_up(Volume::with(fs, 4 * GIB, options));
        cluster.alter_system("pg_clone.max_spare_folders", "1");
        let name = cluster.relation_file("app", "pages").file_name().unwrap().to_owned();
        let identity = || {
            let file = cluster.dirs_of("app")[0].join(&name).metadata().unwrap();
            (file.ino(), file.created().unwrap())
        };
        let admin = cluster.admin();
        admin.exec("SELECT snapshot_database('app', 'snap')");
        for change in [
            "UPDATE pages SET n = 1 WHERE id % 37 = 0",
            "INSERT INTO pages SELECT id + 300, 1, repeat FROM pages",
            "DELETE FROM pages WHERE id > 200",
        ] {
            let before = identity();
            for sql in [change, "VACUUM pages", "SELECT shared_bytes()", "UPDATE pages SET n = 2 WHERE id = 5"] {
                run_in(cluster, "app", sql);
            }
            // The first restore leaves the changed folder as a spare, and the second takes it.
            admin.exec(RESTORE);
            cluster.wait_until_ready_folders("snap", 1);
            admin.exec(RESTORE);
            assert_eq!(identity(), before, "{fs:?} {options}: {change}");
            assert_same_bytes(cluster, "snap", "app");
            cluster.wait_until_ready_folders("snap", 1);
            assert_eq!(admin.int("SELECT count(*) FROM database_diff('snap', 'app')"), 0, "{fs:?} {options}: {change}");
        }
        cluster.amcheck("app");
    }
}

#[test]
fn a_source_in_use_is_followed_and_a_standby_gets_the_same_clones() {
    let cluster = &set_up(Fs::Xfs);
    let (standby, admin, user) = (cluster.standby(), cluster.admin(), cluster.connect("app"));
    keep_ready(cluster, "app", 2);
    for round in 1..=6 {
        user.exec(format!("UPDATE pages SET n = {round} WHERE id % 7 = {round}; INSERT INTO pages VALUES (-{round})"));
        if round % 2 == 0 {
            user.exec("DELETE FROM pages WHERE id > 250 OR id < 0").exec("VACUUM pages");
            cluster.wait_until_ready_folders("app", 2);
        }
        admin.exec(CLONE);
        cluster.assert_same("app", "test");
        standby.catch_up(cluster);
        assert_eq!(
            standby.visit("test", |session| session.value("SELECT sum(n), count(*) FROM pages")),
            user.value("SELECT sum(n), count(*) FROM pages")
        );
        run_in(cluster, "test", "UPDATE pages SET n = -1 WHERE id % 3 = 0; CHECKPOINT");
        admin.exec("SELECT drop_clone('test', force => true)");
    }

    // The request is replicated, and counts from the promotion on.
    standby.catch_up(cluster);
    assert_eq!(standby.admin().int("SELECT count(*) FROM pg_clone_spares"), 0);
    standby.promote();
    standby.wait_until_ready_folders("app", 2);
    standby.admin().exec(CLONE);
    standby.assert_same("app", "test");
}

#[test]
fn a_request_outlasts_restarts_restores_and_replacements_and_is_not_inherited() {
    let cluster = &set_up(Fs::Xfs);
    let admin = cluster.admin();
    admin.exec("SELECT snapshot_database('app', 'snap'), keep_ready('app', 1), keep_ready('snap', 2)");
    admin.exec("BEGIN; SELECT keep_ready('template0', 1); ROLLBACK").exec("ALTER DATABASE app RESET ALL");
    admin.exec(
        "SELECT restore_database('app', 'snap', keep_as => 'kept'), snapshot_database('app', 'snap', replace => true)",
    );
    admin.exec(CLONE);
    cluster.restart();
    let admin = cluster.admin();
    let pools = "SELECT source, count(*) FROM pg_clone_spares WHERE ready GROUP BY 1 ORDER BY 1";
    eventually("the folders are ready again", || admin.rows(pools) == ["app|1", "snap|2"]);

    admin.exec("DROP DATABASE snap");
    eventually("a dropped source's folders are gone", || admin.rows("SELECT source FROM pg_clone_spares") == ["app"]);
    assert_tidy(cluster);
}

#[test]
fn a_spare_keeps_one_name_and_never_counts_as_sharing_with_its_source() {
    let cluster = &set_up(Fs::Xfs);
    let (admin, dropper, user) = (cluster.admin(), cluster.admin(), cluster.connect("app"));
    let look = || (admin.rows(PATHS), user.int("SELECT shared_bytes('pages')"));
    admin.exec(CLONE);
    assert!(look().1 > 0);
    let (exchanged, steps) = (cluster.hold("drop_exchanged"), READY_STEPS.map(|point| cluster.hold(point)));
    cluster.alter_system("pg_clone.fault", &format!("'{}:hold'", READY_STEPS.join(":hold,")));
    let dropping = dropper.exec("SET pg_clone.fault = 'drop_exchanged:hold'").spawn(DROP);
    exchanged.wait_until_reached();
    let (paths, shared) = look();
    assert_eq!((paths.len(), shared), (1, 0));
    exchanged.release();
    dropping.join();
    for step in steps {
        step.wait_until_reached();
        assert_eq!(look(), (paths.clone(), 0));
    }
}

#[test]
fn a_spare_is_given_up_when_its_holder_fails_or_ends() {
    let cluster = &set_up(Fs::Xfs);
    let admin = cluster.admin();
    let is_gone = |path: &str| !cluster.data_dir().join(path).exists() && !admin.rows(PATHS).contains(&path.into());

    // This session goes on after its error.
    admin.exec(CLONE).exec("SET pg_clone.fault = 'drop_exchanged:error'").exec(DROP);
    assert_eq!(admin.rows(PATHS), [""; 0]);

    let hold = cluster.hold("ready_mirrored");
    cluster.alter_system("pg_clone.fault", "'ready_mirrored:hold'");
    admin.exec("RESET pg_clone.fault").exec("SELECT keep_ready('app', 1)");
    hold.wait_until_reached();
    let unfinished = admin.value(PATHS);
    admin
        .exec("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type = 'pg_clone preparer'");
    hold.release();
    assert!(!admin.rows(PATHS).contains(&unfinished));
    eventually("the unfinished folder is gone", || is_gone(&unfinished));

    // Nor does an entry outlast its folder.
    cluster.wait_until_ready_folders("app", 1);
    let removed = admin.value(PATHS);
    fs::remove_dir_all(cluster.data_dir().join(removed)).unwrap();
    admin.exec(CLONE);
    cluster.wait_until_ready_folders("app", 1);
    cluster.assert_same("app", "test");
}

#[test]
fn folders_without_an_entry_are_removed_and_no_others() {
    let cluster = &set_up(Fs::Xfs);
    keep_ready(cluster, "app", 1);
    let (admin, base) = (cluster.admin(), cluster.data_dir().join("base"));
    let ready = admin.value(PATHS);
    // The index and a folder of earlier releases, and a folder from before a restart.
    let strays =
        ["spares", "spare_16384_reflink_1_used", "spare_1_1"].map(|name| base.join(format!("pgsql_tmp_clone_{name}")));
    while_launcher_is_stopped(cluster, || {
        for stray in &strays {
            fs::create_dir(stray).unwrap();
            fs::write(stray.join("file"), "").unwrap();
            give_to_server_user(stray);
        }
        admin.exec("SELECT remove_clone_orphans()");
    });
    assert_eq!(strays.map(|stray| stray.exists()), [false; 3]);
    assert_eq!(admin.rows("SELECT path FROM pg_clone_spares WHERE ready"), [ready]);
}

#[test]
fn a_spare_knows_its_family_after_an_ancestor_has_gone() {
    let cluster = &set_up(Fs::Xfs);
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('app', 'child')").exec("SELECT clone_database('child', 'grandchild')");
    admin.exec("SELECT drop_clone('child')");
    keep_ready(cluster, "grandchild", 1);
    admin.exec("SET client_min_messages = debug1").exec("SELECT clone_database('grandchild', 'test')");
    let [source, family] = ["grandchild", "app"].map(|name| cluster.database_oid(name));
    let expected = format!("of database {source}, of the family of {family}");
    assert!(admin.notices().iter().any(|notice| notice.contains(&expected)));
}

#[test]
fn a_source_that_is_cloned_again_and_again_gets_ready_folders_unasked() {
    let cluster = &set_up(Fs::Xfs);
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('app', 'c' || n) FROM generate_series(1, 3) n");
    cluster.wait_until_ready_folders("app", 2);
    assert!(!lists_files(cluster, "app", CLONE));
    // The preparer replaces the folder that was taken. One that it made after the change would rightly stay.
    admin.wait_until(
        "SELECT count(*) = 0 FROM pg_stat_activity
         WHERE backend_type = 'pg_clone preparer' AND wait_event_type IS DISTINCT FROM 'Extension'",
    );
    insert(cluster, "app", 2);
    eventually("a changed source's folders are gone", || admin.int("SELECT count(*) FROM pg_clone_spares") == 0);
}

#[test]
fn ready_folders_give_way_when_the_disk_is_short() {
    let cluster = &set_up(Volume::with(Fs::Ext4, GIB, ""));
    let (admin, spares) = (cluster.admin(), "SELECT count(*) FROM pg_clone_spares");
    keep_ready(cluster, "app", 2);
    // The ballast would also take the space of folders that go while it grows.
    let ballast = while_launcher_is_stopped(cluster, || cluster.volume().fill(60 * MIB));
    eventually("the folders are gone", || admin.int(spares) == 0 && cluster.volume().free_bytes() > 70 * MIB);
    admin.exec(CLONE).exec(DROP);
    assert_eq!(admin.int(spares), 0);
    drop(ballast);
    cluster.wait_until_ready_folders("app", 2);
}

#[test]
fn a_request_that_cannot_be_met_is_refused() {
    let cluster = &set_up(Fs::Xfs);
    let admin = cluster.admin();
    cluster.create_tablespace("far", cluster.volume());
    admin.exec("CREATE DATABASE moved TABLESPACE far").exec("BEGIN; SELECT keep_ready('template0', 60)");
    for (arguments, code, cause) in [
        ("'app', 5", "53400", "max_ready_folders"),
        ("'app', -1", "22023", "negative"),
        ("'app', NULL", "22004", "clones"),
        ("'App', 1", "3D000", "App"),
        ("'moved', 1", "0A000", "pg_default"),
    ] {
        admin.fails(format!("SAVEPOINT s; SELECT keep_ready({arguments})")).has_code(code).mentions(cause);
        admin.exec("ROLLBACK TO s");
    }
    let unloaded = quiet_cluster(cluster.volume(), false).start();
    unloaded.admin().fails("SELECT keep_ready('template1', 1)").has_code("55000").mentions("shared_preload_libraries");
}
