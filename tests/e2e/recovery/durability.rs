//! A clone that has been acknowledged stays what it was, whatever happens next.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use pg_clone_tests::*;

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql, write_out};

#[test]
fn recovery_does_not_put_later_changes_of_the_source_into_a_clone() {
    for variant in Variant::some() {
        let mut world = World::new(variant.cluster());
        for (crash, clone) in Crash::BOTH.into_iter().zip(["one", "two"]) {
            world.cluster.admin().exec("CHECKPOINT");
            world.run([Step::clone_of("wide", clone), Step::change("wide")]);
            write_out(&world.cluster, "wide");
            world.cluster.volume().sync();
            crash.and_recover(&world.cluster);
            world.check();
        }
    }
}

#[test]
fn torn_page_is_repaired_after_the_clones_first_change() {
    for variant in Variant::some() {
        let cluster = variant.cluster().start();
        cluster.create_database("src").exec("CREATE TABLE page AS SELECT generate_series(1, 100) AS n");
        // With checksums, the reader logs the hint bits that it sets, which gives the page a new LSN.
        for (clone, last_touch) in [("written", "UPDATE page SET n = n WHERE n = 1"), ("read", "TABLE page")] {
            cluster.connect("src").exec("UPDATE page SET n = n WHERE n = 2");
            let admin = cluster.admin();
            admin.exec("CHECKPOINT").exec(clone_sql("src", &format!("before_{clone}")));
            cluster.connect("src").exec(last_touch);
            admin.exec(clone_sql("src", clone));
            cluster.connect(clone).exec("UPDATE page SET n = 1050 WHERE n = 50");
            write_out(&cluster, clone);
            let file = File::options().write(true).open(cluster.relation_file(clone, "page")).unwrap();
            cluster.kill();
            file.write_all_at(&[0; 4096], 4096).unwrap();
            cluster.start();
            assert_eq!(cluster.connect(clone).value("SELECT count(*), sum(n) FROM page"), "100|6050", "{clone}");
            cluster.amcheck(clone);
        }
        cluster.verify_checksums();
    }
}

/// With this much unwritten on the machine, a clone syncs its files one by one instead of the whole file system.
pub fn unwritten_data() -> Scratch {
    let folder = Scratch::new("unwritten");
    fs::write(folder.join("data"), vec![1; 64 * MIB as usize]).unwrap();
    folder
}

#[test]
fn acknowledged_clone_survives_a_power_cut() {
    for (fs, reflink) in [(Fs::Xfs, "always"), (Fs::Xfs, "never"), (Fs::Btrfs, "always"), (Fs::Ext4, "never")] {
        let cluster = quiet_cluster(fs, true).start();
        let expected = cluster.create_sample("src").fingerprint();
        for (clone, is_machine_busy) in [("calm", false), ("busy", true), ("stock", true)] {
            if clone == "stock" {
                cluster.configure([("shared_preload_libraries", "")]);
                cluster.restart();
            }
            println!("{fs:?}, {reflink}, {clone}");
            let admin = cluster.admin();
            admin.exec("CHECKPOINT");
            let _unwritten = is_machine_busy.then(unwritten_data);
            admin.exec(format!("SELECT clone_database('src', '{clone}', reflink => '{reflink}')"));
            Crash::PowerCut.and_recover(&cluster);
            assert_eq!(cluster.fingerprint(clone), expected);
            cluster.amcheck(clone);
        }
    }
}

/// btrfs makes durable only what is synced, so a folder can outlive the mark that says whose it is.
#[test]
fn folder_that_was_synced_file_by_file_is_an_orphan_after_a_power_cut() {
    let cluster = quiet_cluster(Fs::Btrfs, true).start();
    cluster.create_sample("src");
    cluster.admin().exec(clone_sql("src", "first"));
    for point in ["synced", "checkpointed"] {
        if point == "checkpointed" {
            cluster.connect("src").exec("DELETE FROM t WHERE id = 1");
        }
        let (_unwritten, hold, session) = (unwritten_data(), cluster.hold(point), cluster.admin());
        session.exec(format!("SET pg_clone.fault = '{point}:hold'")).spawn(clone_sql("src", "dst"));
        hold.wait_until_reached();
        Crash::PowerCut.and_recover(&cluster);
        let left = abandoned_folders(&cluster);
        assert_eq!(left.len(), 1, "{point}");
        assert_eq!(cluster.admin().rows("SELECT * FROM remove_clone_orphans()"), left, "{point}");
    }
}
