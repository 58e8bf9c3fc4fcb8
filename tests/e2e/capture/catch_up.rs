//! A large file is reflinked whole before the pause, and after that only in the blocks that the log names.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use super::*;

/// A table of 4 MB whose pages are nearly full, so that readers prune them.
pub fn with_large_table(builder: ClusterBuilder) -> (Cluster, Session) {
    let (cluster, source) = with_source(builder);
    source.exec(
        "CREATE TABLE large (id int PRIMARY KEY, version int, filler text) WITH (fillfactor = 85);
         INSERT INTO large SELECT n, 0, repeat('x', 300) FROM generate_series(1, 10000) n",
    );
    source.exec("VACUUM large");
    (cluster, source)
}

pub fn update(remainder: u32) -> String {
    format!("UPDATE large SET version = version + 1 WHERE id % 500 = {remainder}")
}

/// Clones to `dst`, with these writes after the catch-up. Returns whether the clone kept its first file for the table.
pub fn is_patched_after(cluster: &Cluster, source: &Session, writes: &[&str]) -> bool {
    let name = cluster.relation_file("src", "large").file_name().unwrap().to_owned();
    let held = HeldClone::unguarded(cluster, "caught_up", "dst");
    let first = File::open(cluster.stray_files().into_iter().find(|file| file.ends_with(&name)).unwrap()).unwrap();
    writes.iter().for_each(|write| _ = source.exec(write));
    held.finish();
    first.metadata().unwrap().nlink() > 0
}

#[test]
fn a_large_file_is_patched_in_place_with_every_change() {
    for fs in [Fs::Xfs, Fs::Btrfs] {
        let (cluster, source) = with_large_table(Cluster::on(fs).preloaded(true).quiet());
        let grow = "INSERT INTO large SELECT n, 0, 'grown' FROM generate_series(20000, 21000) n";
        assert!(is_patched_after(&cluster, &source, &[&update(1), grow]));
        cluster.assert_same("src", "dst");
    }
}

#[test]
fn a_change_that_comes_too_late_for_one_patch_is_in_the_next() {
    let (cluster, source) = with_large_table(server(true));
    let admin = cluster.admin();
    admin.exec("SET pg_clone.fault = 'caught_up:hold,quiet:hold'; SET pg_clone.max_pause = '20ms'");
    let (caught_up, quiet) = (cluster.hold("caught_up"), cluster.hold("quiet"));
    let call = admin.spawn(clone_as("dst", "80s"));
    caught_up.wait_until_reached();
    source.exec(update(1));
    caught_up.release();
    // The log has been read for this patch. The file's version will count this write, and the patch will not.
    quiet.wait_until_reached();
    // The sleep lets the clock tick, so that the version is settled.
    source.exec(update(250)).exec("CHECKPOINT").exec("SELECT pg_sleep(0.05)");
    quiet.release();
    call.join();
    cluster.assert_same("src", "dst");
}

#[test]
fn a_file_that_shrinks_and_grows_again_keeps_no_old_rows() {
    let (cluster, source) = with_large_table(server(true));
    let grow = "INSERT INTO large SELECT n, 1, repeat('y', 300) FROM generate_series(5001, 11000) n";
    // A file grows by pages of zeros that the log does not name, so only its extents can tell what differs.
    is_patched_after(&cluster, &source, &["DELETE FROM large WHERE id > 5000", "VACUUM large", grow]);
    cluster.assert_same("src", "dst");
}

#[test]
fn pruning_by_readers_costs_no_attempt_and_the_standby_gets_the_clones_pages() {
    let (cluster, source) = with_large_table(server(true).checksums(false).set("full_page_writes", "off"));
    let standby = cluster.standby();
    source.exec("CREATE EXTENSION pageinspect").exec(update(1));
    let dead_rows = |server: &Cluster, database: &str| {
        let pointers =
            "SELECT count(*) FROM heap_page_items(get_raw_page('large', 0)) WHERE lp_flags = 1 AND t_xmax <> 0";
        server.connect(database).int(pointers)
    };
    let held = HeldClone::unguarded(&cluster, "mirrored", "dst");
    source.exec("SELECT sum(version) FROM large");
    assert_eq!(dead_rows(&cluster, "src"), 0, "the reader did not prune");
    assert!(!held.finish().contains(&"it changed".to_owned()));
    standby.catch_up(&cluster);
    assert_eq!((dead_rows(&cluster, "dst"), dead_rows(&standby, "dst")), (1, 1));

    // These records carry no page images, so they need the same pages on both servers.
    let clone = cluster.connect("dst");
    clone.exec(update(1)).exec(update(2)).exec("DELETE FROM large WHERE id % 7 = 0").exec("VACUUM large");
    standby.catch_up(&cluster);
    assert_eq!(standby.fingerprint("dst"), clone.fingerprint());
    standby.amcheck("dst");
}

/// A write sets the file's time when it begins, so a pass can see the new version and the old bytes.
#[test]
fn a_write_that_is_under_way_reaches_a_reused_folder() {
    let scratch = Scratch::new("writer");
    let (code, program) = (scratch.join("stalled_write.c"), scratch.join("stalled_write"));
    std::fs::write(&code, include_str!("stalled_write.c")).unwrap();
    Command::new("cc").args(["-pthread", "-o"]).args([&program, &code]).run();
    let first_bytes = [Fs::Xfs, Fs::Btrfs, Fs::Ext4].map(|fs| {
        let (cluster, _source) = with_source(quiet_cluster(fs, true).set("pg_clone.max_spare_folders", 1));
        let (path, admin) = (cluster.dirs_of("src")[0].join("1000000"), cluster.admin());
        std::fs::write(&path, vec![b'-'; 2 << 20]).unwrap();
        give_to_server_user(&path);
        cluster.leave_spare_of("src");

        let held = HeldClone::unguarded(&cluster, "marked", "dst");
        let mut writer =
            Command::new(&program).arg(&path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writer.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the write stalls");
        // The clock has to tick, so that the version is settled.
        admin.exec("SELECT pg_sleep(0.05)");
        let pid = held.session.pid();
        let clone = std::thread::spawn(|| held.finish());
        eventually("the clone waits for the write, or has missed it", || {
            clone.is_finished() || (open_files(pid).iter().any(|file| file.ends_with("1000000")) && is_blocked(pid))
        });
        assert!(writer.wait().unwrap().success());
        clone.join().unwrap();
        std::fs::read_to_string(cluster.dirs_of("dst")[0].join("1000000")).unwrap()[..3].to_owned()
    });
    assert_eq!(first_bytes, ["new"; 3]);
}
