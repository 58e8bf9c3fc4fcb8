//! Direct I/O, and a disk that fills.

use pg_clone_tests::*;

use super::random::{Tally, round};
use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql};

#[test]
fn clones_are_whole_with_direct_io() {
    let mut random = Random::seeded();
    for variant in Variant::PAIRWISE {
        let mut world = World::new(variant.cluster().set("debug_io_direct", "data"));
        let standby = world.cluster.standby();
        world.run([Step::change("wide"), Step::clone_of("wide", "dst")]);
        assert!(is_shared(&world.cluster.relation_file("dst", "t")));
        world.run([Step::change("dst"), Step::change("wide"), Step::clone_of("dst", "grandchild")]);
        world.check_standby(&standby);
        drop(standby);
        round(&mut world, &mut random, &mut Tally::default());
        world.cluster.verify_checksums();
    }
}

/// The source is on a small disk of its own, since PostgreSQL stops when the disk of its WAL fills.
fn source_on_small_disk(variant: Variant) -> (Cluster, Volume, Fingerprint) {
    let (cluster, disk) = (variant.cluster().start(), Volume::with(variant.fs, 320 * MIB, ""));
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
    for variant in Variant::PAIRWISE {
        let (cluster, disk, contents) = source_on_small_disk(variant);
        for (point, reflink) in [("flushed", "never"), ("claimed", "auto"), ("flushed", "auto"), ("logged", "auto")] {
            let (hold, session) = (cluster.hold(point), cluster.admin());
            session.exec(format!("SET pg_clone.fault = '{point}:hold'"));
            let clone = session.spawn(format!("SELECT clone_database('src', 'dst', reflink => '{reflink}')"));
            hold.wait_until_reached();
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
    for variant in Variant::PAIRWISE {
        let (cluster, disk, contents) = source_on_small_disk(variant);
        let admin = cluster.admin();
        admin.exec(clone_sql("src", "dst")).exec("CHECKPOINT");
        let changed = cluster.connect("dst").exec("UPDATE t SET v = upper(v) WHERE id % 10 = 0").fingerprint();
        let ballast = disk.fill(0);

        // No file grows, but a shared block needs a new one to be written to.
        let mark = cluster.log().mark();
        admin.fails("CHECKPOINT");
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
