//! What a crash leaves on disk, and removing that and nothing else.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use pg_clone_tests::*;

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql};

/// Starts a clone of `wide` for each point, named after it, and leaves it waiting there.
fn clones_held_at(cluster: &Cluster, points: &[&str]) -> Vec<(Hold, Background)> {
    let start = |point: &&str| {
        let (hold, session) = (cluster.hold(point), cluster.admin());
        let clone = session.exec(format!("SET pg_clone.fault = '{point}:hold'")).spawn(clone_sql("wide", point));
        hold.wait_until_reached();
        (hold, clone)
    };
    points.iter().map(start).collect()
}

#[test]
fn orphans_are_listed_and_removed_and_nothing_else_is() {
    for variant in Variant::OPPOSITES {
        let mut world = World::new(variant.cluster());
        let cluster = world.cluster.clone();
        let standby = variant.preloaded.then(|| cluster.standby());
        let doomed = clones_held_at(&cluster, &["published", "mirrored"]);
        standby.iter().for_each(|standby| standby.catch_up(&cluster));
        cluster.kill();
        drop(doomed);
        cluster.start();
        let orphans = abandoned_folders(&cluster);
        assert_eq!(orphans.len(), 4, "two clones, in two tablespaces: {orphans:?}");
        assert!(standby.iter().all(|standby| abandoned_folders(standby).len() == 2), "one of them was logged");

        // A number is what a crashed CREATE DATABASE leaves.
        let foreign: Vec<_> = (cluster.tablespace_dirs().iter())
            .flat_map(|root| ["99999", "notes", "pgsql_tmp_clone_notes"].map(|name| root.join(name).join("1259")))
            .collect();
        for file in &foreign {
            fs::create_dir(file.parent().unwrap()).unwrap();
            give_to_server_user(file.parent().unwrap());
            fs::write(file, "not pg_clone's").unwrap();
        }
        let in_progress = clones_held_at(&cluster, &["before_commit", "placed", "flushed"]);

        let admin = cluster.admin();
        let size = |path: &String| -> u64 {
            files_below(&cluster.data_dir().join(path)).iter().map(|file| file.metadata().unwrap().len()).sum()
        };
        let expected: Vec<_> = orphans.iter().map(|path| format!("{path}|{}", size(path))).collect();
        assert_eq!(admin.rows("SELECT path, logical_bytes FROM pg_clone_orphans ORDER BY 1"), expected);
        assert_eq!(admin.rows("SELECT * FROM remove_clone_orphans() ORDER BY 1"), orphans);
        assert!(orphans.iter().all(|path| !cluster.data_dir().join(path).exists()));
        assert_eq!(admin.int("SELECT count(*) FROM pg_clone_orphans"), 0);
        assert!(foreign.iter().all(|file| file.exists()));

        for (hold, clone) in in_progress {
            hold.release();
            let name = clone.join()[0].text("database").to_owned();
            assert_eq!(cluster.logged_fingerprint(&name), cluster.logged_fingerprint("wide"));
            cluster.amcheck(&name);
            admin.exec(format!("SELECT drop_clone('{name}')"));
        }
        world.check();
        if let Some(standby) = &standby {
            standby.catch_up(&cluster);
            assert_eq!(abandoned_folders(standby), [""; 0]);
        }
    }
}

#[test]
fn what_the_callers_own_transaction_has_cloned_or_dropped_is_no_orphan() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    let admin = cluster.admin();
    admin.exec("BEGIN").exec(clone_sql("template1", "dst"));
    assert_eq!(admin.rows("SELECT * FROM remove_clone_orphans()"), [""; 0]);
    admin.exec("COMMIT").exec("BEGIN").exec("SELECT drop_clone('dst')");
    assert_eq!(admin.rows("SELECT * FROM remove_clone_orphans()"), [""; 0]);
    admin.exec("ROLLBACK");
    cluster.assert_same("template1", "dst");
}

#[test]
fn spare_folder_is_not_trusted_after_a_crash() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    cluster.create_sample("src");
    let table = cluster.relation_file("src", "t");
    // A file that was written just before a clone is never reused, so this one is written by an earlier clone.
    cluster.admin().exec(clone_sql("src", "earlier"));
    cluster.admin().exec(clone_sql("src", "dst")).exec("SELECT drop_clone('dst')");
    cluster.wait_until_ready_folders("src", 1);
    let spare = cluster.admin().value("SELECT path FROM pg_clone_spares");
    let kept = cluster.data_dir().join(spare).join(table.file_name().unwrap());
    // btrfs can fail to mount after a power cut if a folder has just moved to another parent.
    assert_eq!(kept.parent().unwrap().parent(), table.parent().unwrap().parent());
    // Recovery then writes nothing in the source, which would be another reason to give the folder up.
    cluster.admin().exec("CHECKPOINT");
    Crash::Kill.strike(&cluster);

    // A file whose size and time reached the disk, and whose contents did not.
    let file = File::options().write(true).open(&kept).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[0; 8192], 0).unwrap();
    file.set_modified(modified).unwrap();
    cluster.start();
    cluster.admin().exec(clone_sql("src", "dst"));
    cluster.assert_same("src", "dst");
    eventually("the spare is gone", || !kept.parent().unwrap().exists());
}

/// btrfs forgets a removal that was not synced, and replaying PostgreSQL's drop record syncs nothing.
#[test]
fn folder_that_a_power_cut_brings_back_is_an_orphan() {
    let mut world = World::new(quiet_cluster(Fs::Btrfs, false));
    let cluster = world.cluster.clone();
    for is_interrupted in [false, true] {
        world.run([Step::clone_of("wide", "dst")]);
        cluster.volume().sync();
        if is_interrupted {
            let (hold, session) = (cluster.hold("drop_logged"), cluster.admin());
            session.exec("SET pg_clone.fault = 'drop_logged:hold'").spawn("SELECT drop_clone('dst')");
            hold.wait_until_reached();
            Crash::Kill.and_recover(&cluster);
        } else {
            world.run([Step::drop("dst")]);
        }
        cluster.admin().exec("CHECKPOINT").exec("SELECT remove_clone_orphans()");
        // The next marker is synced, and with it the absence of the last.
        let _next = clones_held_at(&cluster, &["marked"]);
        Crash::PowerCut.and_recover(&cluster);
        world.clean_up();
    }
}
