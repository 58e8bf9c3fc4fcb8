//! Blocks are shared wherever the file system can, and copied, with the reason, where it cannot.

use std::process::Command;

use super::*;

fn clone_with(reflink: &str) -> String {
    format!("SELECT * FROM clone_database('src', 'dst', reflink => '{reflink}')")
}

#[track_caller]
fn assert_reflinks(cluster: &Cluster) {
    let admin = cluster.admin();
    let made = admin.row(CLONE);
    assert_eq!((made.text("method"), made.int("copied_bytes")), ("reflink", 0));
    assert_eq!(admin.warnings(), []);
    assert!(is_shared(&cluster.relation_file("dst", "t")));
    cluster.assert_same("src", "dst");
}

#[test]
fn xfs_and_btrfs_share_blocks_and_take_almost_no_space() {
    for fs in Fs::REFLINKING {
        // A volume of its own keeps WAL out of the measurement.
        let (cluster, volume) = (Cluster::on(Fs::Tmpfs).quiet().start(), Volume::new(fs));
        cluster.create_tablespace("space", &volume);
        cluster.admin().exec("CREATE DATABASE src TABLESPACE space");
        let src = cluster.connect("src");
        src.exec("CREATE TABLE t WITH (fillfactor = 10) AS SELECT generate_series(1, 50000) n").exec("CHECKPOINT");
        let free = volume.free_bytes();
        let size: u64 = cluster
            .admin()
            .row("SELECT * FROM clone_database('src', 'other', reflink => 'always')")
            .get("logical_bytes");
        let used = free.saturating_sub(volume.free_bytes());
        assert!(used < size / 10, "{used} of {size} bytes on {fs:?}");
        assert_reflinks(&cluster);
    }
}

#[test]
fn compressed_btrfs_shares_blocks() {
    let cluster = with_source(Cluster::on(Volume::with(Fs::Btrfs, GIB, "compress-force=zstd")));
    assert_reflinks(&cluster);
    let extents = Command::new("filefrag").arg("-v").arg(cluster.relation_file("dst", "docs_pkey")).run();
    assert!(extents.contains("encoded"), "{extents}");
}

#[test]
fn btrfs_shares_blocks_whichever_side_is_nodatacow() {
    for (when_created, when_cloned) in [("+C", "+C"), ("+C", "-C"), ("-C", "+C")] {
        println!("created with {when_created}, cloned with {when_cloned}");
        let cluster = Cluster::on(Fs::Btrfs).start();
        let chattr = |flag| Command::new("chattr").arg(flag).arg(cluster.data_dir().join("base")).run();
        chattr(when_created);
        cluster.create_sample("src");
        chattr(when_cloned);
        assert_reflinks(&cluster);
    }
}

#[test]
fn btrfs_shares_blocks_when_only_some_files_are_nodatacow() {
    let cluster = with_source(Cluster::on(Fs::Btrfs));
    Command::new("chattr").arg("+C").arg(&cluster.dirs_of("src")[0]).run();
    cluster.connect("src").exec("VACUUM FULL t");
    assert_reflinks(&cluster);
}

#[test]
fn without_reflinks_auto_copies_and_says_why_and_always_fails() {
    for (fs, cause) in [(Fs::Ext4, "ext4"), (Fs::Tmpfs, "tmpfs"), (Fs::XfsWithoutReflink, "reflink=")] {
        let cluster = with_source(Cluster::on(fs));
        let admin = cluster.admin();
        admin.fails(clone_with("always")).has_code("0A000").mentions(cause);
        cluster.assert_no_trace_of("dst");

        let made = admin.row(CLONE);
        assert_eq!((made.text("method"), made.int("copied_bytes")), ("copy", made.int("logical_bytes")));
        let warnings = admin.warnings();
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        warnings[0].mentions(cause);
        cluster.assert_same("src", "dst");
    }
}

#[test]
fn never_copies_without_a_warning() {
    for fs in Fs::REFLINKING {
        let cluster = with_source(Cluster::on(fs));
        let admin = cluster.admin();
        let made = admin.row(clone_with("never"));
        assert_eq!((made.text("method"), made.int("copied_bytes")), ("copy", made.int("logical_bytes")));
        assert_eq!(admin.warnings(), []);
        assert!(!is_shared(&cluster.relation_file("dst", "t")));
        cluster.assert_same("src", "dst");
    }
}

#[test]
fn each_tablespace_gets_the_best_that_its_file_system_can_do() {
    let cluster = on_xfs();
    let on_ext4 = cluster.create_tablespace("on_ext4", Fs::Ext4);
    cluster.create_tablespace("on_btrfs", Fs::Btrfs);
    let src = cluster.connect("src");
    src.exec("ALTER TABLE t SET TABLESPACE on_ext4; ALTER INDEX t_pkey SET TABLESPACE on_btrfs");
    let admin = cluster.admin();
    admin.fails(clone_with("always")).has_code("0A000").mentions("ext4");
    cluster.assert_no_trace_of("dst");

    let made = admin.row(CLONE);
    let copied = files_below(&on_ext4)
        .into_iter()
        .filter(|file| file.parent().unwrap().ends_with(cluster.database_oid("dst").to_string()));
    assert_eq!(made.text("method"), "mixed");
    assert_eq!(made.get::<u64>("copied_bytes"), copied.map(|file| file.metadata().unwrap().len()).sum::<u64>());
    admin.warnings()[0].mentions("ext4");
    assert!(is_shared(&cluster.relation_file("dst", "t_pkey")));
    cluster.assert_same("src", "dst");
}

#[test]
fn reflink_that_is_refused_or_left_short_halfway_becomes_a_copy_or_an_error() {
    for (fault, cause) in [("refuse", "refused"), ("short", "short")] {
        let cluster = on_xfs();
        let admin = cluster.admin();
        admin.exec(format!("SET pg_clone.fault = 'files:{fault}'"));
        admin.fails(clone_with("always")).mentions(cause);
        cluster.assert_no_trace_of("dst");

        let made = admin.row(CLONE);
        assert_eq!(made.text("method"), "mixed");
        assert!((1..made.int("logical_bytes")).contains(&made.int("copied_bytes")));
        admin.warnings()[0].mentions(cause);
        cluster.assert_same("src", "dst");
        cluster.verify_checksums();
    }
}

#[test]
fn the_check_of_a_machine_passes_and_leaves_nothing() {
    let (volume, home) = (Volume::new(Fs::Xfs), Scratch::new("script"));
    std::fs::copy(repo().join("scripts/check-machine"), home.join("check")).unwrap();
    let said = as_server_user("sh").arg(home.join("check")).arg(volume.path()).run();
    assert!(said.ends_with("The method was reflink."), "{said}");
    assert_eq!(std::fs::read_dir(volume.path()).unwrap().count(), 0);
}

/// ZFS shows through overlayfs only by its lack of extent maps. Here that is taken from XFS.
#[test]
fn overlayfs_is_asked_for_reflinks_only_if_what_lies_below_cannot_be_zfs() {
    let below = Volume::new(Fs::Overlay);
    let known = with_source(quiet_cluster(&below, true));
    assert_eq!(known.admin().row(CLONE).text("method"), "reflink");

    let unknown = with_source(quiet_cluster(&below, true).launcher(&["PG_CLONE_WITHOUT=ExtentMaps"]));
    let (standby, admin) = (unknown.standby_with(&below, |same| same), unknown.admin());
    assert_eq!(admin.row(CLONE).text("method"), "copy");
    admin.warnings()[0].mentions("can hide a ZFS");
    standby.catch_up(&unknown);
    assert!(!is_shared(&standby.relation_file("dst", "t")));
    standby.assert_same("src", "dst");
}

#[test]
fn without_reliable_file_times_only_an_idle_source_is_cloned() {
    let cluster = with_source(quiet_cluster(Fs::Xfs, true));
    let (stored, shown) = (cluster.volume().folder("stored"), cluster.volume().folder("fuse"));
    let _fuse = Fuse::mount(&stored, &shown);
    let (admin, user) = (cluster.admin(), cluster.connect("src"));
    admin.exec(format!("CREATE TABLESPACE far LOCATION '{}'", shown.display()));
    user.exec("CREATE UNLOGGED TABLE cache TABLESPACE far AS SELECT 1 AS n");
    let impatient = "SELECT clone_database('src', 'dst', wait => '50ms')";
    admin.fails(impatient).has_code("55006").mentions("has to be idle").mentions(format!("pid {}", user.pid()));
    cluster.disconnect(user);

    let (hold, clone) = cluster.run_until(&admin, "mirrored", CLONE);
    std::thread::scope(|scope| {
        scope.spawn(|| _ = cluster.connect("src").exec("UPDATE cache SET n = 2"));
        cluster.admin().wait_until("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
        hold.release();
    });
    clone.join();
    assert_eq!(["src", "dst"].map(|name| cluster.connect(name).int("TABLE cache")), [2, 1]);
    // The clone's checkpoint may still be running, and would panic at a file that it can no longer sync.
    cluster.kill();
}

/// From version 16 on, PostgreSQL replaces the map like this whenever it rewrites a catalog such as `pg_class`.
#[test]
fn a_relation_map_that_is_replaced_while_btrfs_lists_it_is_not_taken_for_missing() {
    let cluster = with_source(quiet_cluster(Fs::Btrfs, true).set("fsync", "off").set("pg_clone.max_spare_folders", 0));
    let (map, next) = (cluster.dirs_of("src")[0].join("pg_filenode.map"), cluster.data_dir().join("next_map"));
    let clones = cluster.admin().spawn("SELECT clone_database('src', 'dst' || n) FROM generate_series(1, 20) n");
    while !clones.is_finished() {
        std::fs::copy(&map, &next).unwrap();
        give_to_server_user(&next);
        std::fs::rename(&next, &map).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    clones.join();
    cluster.assert_same("src", "dst20");
}
