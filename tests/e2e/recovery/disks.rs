//! Direct I/O, a disk that fills, and one that loses a write.

use std::process::Command;

use pg_clone_tests::*;

use super::random::{Tally, round};
use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql};

#[test]
fn clones_are_whole_with_direct_io() {
    let mut random = Random::seeded();
    for variant in Variant::some() {
        let mut world = World::new(variant.cluster().set("debug_io_direct", "data"));
        let standby = variant.preloaded.then(|| world.cluster.standby());
        world.run([Step::change("wide"), Step::clone_of("wide", "dst")]);
        assert!(is_shared(&world.cluster.relation_file("dst", "t")));
        world.run([Step::change("dst"), Step::change("wide"), Step::clone_of("dst", "grandchild")]);
        standby.into_iter().for_each(|standby| world.check_standby(&standby));
        round(&mut world, &mut random, &mut Tally::default());
        world.cluster.verify_checksums();
    }
}

/// Such a write takes no lock that a copy would wait for, and it has set the file's time when it began.
#[test]
fn copy_with_direct_io_waits_for_writes_that_follow_the_flush() {
    let cluster = quiet_cluster(Fs::Ext4, false).set("debug_io_direct", "data").set("bgwriter_lru_maxpages", 0).start();
    cluster.create_database("src").exec("CREATE TABLE t AS SELECT generate_series(1, 1000)");
    let (admin, cloner) = (cluster.admin(), cluster.admin());
    let [flushed, mirrored] = ["flushed", "mirrored"].map(|point| cluster.hold(point));
    cloner.exec("SET pg_clone.fault = 'flushed:hold,mirrored:hold'");
    let clone = cloner.spawn("SELECT clone_database('src', 'dst', wait => '80s')");
    let (pages, source) = ("SELECT FROM pg_buffercache WHERE isdirty", cluster.database_oid("src"));
    admin.exec("CREATE EXTENSION pg_buffercache");
    let has_dirty_pages = || admin.is(format!("SELECT EXISTS ({pages} AND reldatabase = {source})"));

    flushed.wait_until_reached();
    cluster.visit("src", |src| _ = src.exec("SELECT count(*) FROM t"));
    assert!(has_dirty_pages());
    flushed.release();
    mirrored.wait_until_reached();
    assert!(!has_dirty_pages());
    mirrored.release();
    clone.join();
    cluster.assert_same("src", "dst");
}

/// The source is on a small disk of its own, since PostgreSQL stops when the disk of its WAL fills.
fn source_on_small_disk(variant: Variant) -> (Cluster, Volume, Fingerprint) {
    source_on(variant, Volume::with(variant.fs, 320 * MIB, ""))
}

fn source_on(variant: Variant, disk: Volume) -> (Cluster, Volume, Fingerprint) {
    let cluster = variant.cluster().start();
    cluster.create_tablespace("small", &disk);
    cluster.admin().exec("CREATE DATABASE src TABLESPACE small");
    let src = cluster.connect("src");
    src.exec("CREATE TABLE t (id int PRIMARY KEY, v text) WITH (fillfactor = 40)");
    let contents = src.exec("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 20000) n").fingerprint();
    src.exec("VACUUM FREEZE").exec("CHECKPOINT");
    (cluster, disk, contents)
}

#[test]
fn disk_that_fills_during_a_clone_leaves_it_whole_or_absent() {
    for variant in Variant::some() {
        let (cluster, disk, contents) = source_on_small_disk(variant);
        for (point, reflink) in [("flushed", "never"), ("marked", "auto"), ("flushed", "auto"), ("logged", "auto")] {
            let (hold, clone) = cluster.run_until(
                &cluster.admin(),
                point,
                format!("SELECT clone_database('src', 'dst', reflink => '{reflink}')"),
            );
            let ballast = disk.fill(0);
            hold.release();
            let outcome = clone.try_join();
            println!("{point}, {reflink}: {outcome:?}");
            assert_eq!(abandoned_folders(&cluster), [""; 0]);
            drop(ballast);
            eventually("the space is free again", || disk.free_bytes() > 50 * MIB);
            match outcome {
                Err(error) => {
                    error.has_code("53100");
                    assert!(!cluster.has_database("dst"));
                }
                // A reflink takes no blocks for data, and a file system keeps some in reserve for its own records.
                Ok(_) => {
                    assert_ne!(reflink, "never");
                    cluster.assert_same("src", "dst");
                    cluster.admin().exec("SELECT drop_clone('dst')");
                }
            }
        }
        Crash::PowerCut.and_recover(&cluster);
        assert_eq!(cluster.fingerprint("src"), contents);
        cluster.admin().exec(clone_sql("src", "dst"));
        cluster.assert_same("src", "dst");
        cluster.verify_checksums();
    }
}

#[test]
fn disk_that_fills_after_a_clone_fails_checkpoints_and_loses_nothing() {
    for variant in Variant::some() {
        let (cluster, disk, contents) = source_on_small_disk(variant);
        let admin = cluster.admin();
        admin.exec(clone_sql("src", "dst")).exec("CHECKPOINT");
        let changed = cluster.connect("dst").exec("UPDATE t SET v = upper(v) WHERE id % 10 = 0").fingerprint();
        let ballast = disk.fill(0);

        // No file grows, but a shared block needs a new one to be written to.
        let mark = cluster.log().mark();
        admin.fails("CHECKPOINT").has_code("XX000").mentions("checkpoint request failed");
        cluster.log().wait_for(mark, "No space left on device");
        assert_eq!(cluster.fingerprint("dst"), changed);

        cluster.kill();
        drop(ballast);
        eventually("the space is free again", || disk.free_bytes() > 50 * MIB);
        cluster.start();
        for (database, expected) in [("src", contents), ("dst", changed)] {
            assert_eq!(cluster.fingerprint(database), expected);
            cluster.amcheck(database);
        }
        cluster.verify_checksums();
    }
}

const MEASURE: &str = "SELECT database_usage('src', flush => true)";

/// Runs `sql`, which writes the source out, while its thin disk can take no new block.
fn lose_a_write(cluster: &Cluster, sql: &str, disk: &Volume, store: &Volume) {
    let session = cluster.admin();
    disk.sync();
    let ballast = store.fill(0);
    session.fails(sql).has_code("53100");
    drop(ballast);
    // The first sync of the whole file system is told as well.
    Command::new("sync").arg("--file-system").arg(disk.path()).try_run().unwrap_err();
}

/// The kernel tells one reflink or extent map of a failed write, and the next reflink shares the block as it was before.
#[test]
fn source_that_has_lost_a_write_is_not_cloned_until_recovery_has_repaired_it() {
    for finder in [clone_sql("src", "dst"), MEASURE.to_owned()] {
        let store = Volume::with(Fs::Tmpfs, GIB, "");
        let (cluster, disk, _) = source_on(Variant::PAIRWISE[0], Volume::thin(Fs::Xfs, &store));
        // From here on, a change to the source needs new blocks.
        let admin = cluster.admin();
        admin.exec(clone_sql("src", "sharer"));
        let changed = cluster.connect("src").exec("UPDATE t SET v = upper(v)").fingerprint();
        // This gives the next checkpoint so much to write that a clone could commit before it fails.
        admin.exec("CREATE TABLE ballast AS SELECT generate_series(1, 500000)");
        lose_a_write(&cluster, &finder, &disk, &store);

        // Another of the source's files may have its own error to tell.
        let attempts = || std::iter::repeat_with(|| admin.try_query(clone_sql("src", "dst"))).take(10);
        let is_final = |outcome: &Result<_, Report>| !outcome.as_ref().is_err_and(|error| error.severity == "ERROR");
        let outcome = cluster.crashing(|| attempts().find(is_final).unwrap());
        assert!(outcome.is_err() && !cluster.has_database("dst"), "a clone was made from stale blocks");
        cluster.admin().exec(clone_sql("src", "dst"));
        assert_eq!(cluster.fingerprint("dst"), changed);
    }
}

/// Another program's reflink takes the error that pg_clone's own would have met.
#[test]
fn write_whose_loss_another_program_has_met_gives_no_clone() {
    let store = Volume::with(Fs::Tmpfs, GIB, "");
    let (cluster, disk, _) = source_on(Variant::PAIRWISE[0], Volume::thin(Fs::Xfs, &store));
    let admin = cluster.admin();
    admin.exec(clone_sql("src", "sharer")).exec("CHECKPOINT");
    let changed = cluster.connect("src").exec("UPDATE t SET v = upper(v)").fingerprint();
    // This gives the next checkpoint so much to write that a clone could commit before it fails.
    admin.exec("CREATE TABLE ballast AS SELECT generate_series(1, 500000)");
    let (folder, hold) = (cluster.dirs_of("src").remove(0), cluster.hold("written_out"));
    disk.sync();
    let ballast = store.fill(0);
    let clone = admin.exec("SET pg_clone.fault = 'written_out:hold'").spawn(clone_sql("src", "dst"));
    hold.wait_until_reached();
    Command::new("cp")
        .args(["-r", "--reflink=always"])
        .arg(folder)
        .arg(disk.path().join("copy"))
        .try_run()
        .unwrap_err();
    drop(ballast);
    let _ = Command::new("sync").arg("--file-system").arg(disk.path()).try_run();

    let outcome = cluster.crashing(|| {
        hold.release();
        clone.try_join()
    });
    assert!(outcome.is_err() && !cluster.has_database("dst"), "a clone was made from stale blocks");
    // The checkpointer would only have won a race.
    let log = cluster.log().text();
    assert!(log.contains("PANIC:  could not write file") && !log.contains("PANIC:  could not fsync"), "{log}");
    cluster.admin().exec(clone_sql("src", "dst"));
    assert_eq!(cluster.fingerprint("dst"), changed);
}

#[test]
fn standby_that_has_lost_a_write_stops_before_it_replays_a_clone() {
    let (primary, store) = (Variant::PAIRWISE[0].cluster().start(), Volume::with(Fs::Tmpfs, GIB, ""));
    let src = primary.create_sample("src");
    let disk = Volume::thin(Fs::Xfs, &store);
    let standby = primary.standby_with(&disk, |builder| builder.set("bgwriter_lru_maxpages", 0));
    primary.admin().exec(clone_sql("src", "sharer"));
    let changed = src.exec("UPDATE t SET v = upper(v)").fingerprint();
    standby.catch_up(&primary);
    lose_a_write(&standby, MEASURE, &disk, &store);

    standby.allow_crashes();
    primary.admin().exec(clone_sql("src", "dst"));
    eventually("the standby has stopped", || !standby.is_running());
    // The lost pages are still in the kernel's cache.
    standby.power_cut();
    standby.start();
    standby.catch_up(&primary);
    assert_eq!(standby.fingerprint("dst"), changed);
}
