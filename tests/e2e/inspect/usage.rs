//! The sizes of databases, and the views of them.

use super::*;

#[test]
fn database_usage_agrees_with_filefrag_and_btrfs_du() {
    for mount in SHARING {
        let cluster = quiet(mounted(mount)).start();
        create_pages(&cluster, 300);
        let clone = clone_as(&cluster, "dst");
        clone.exec("UPDATE pages SET n = 1 WHERE id % 7 = 0; CREATE TABLE added AS SELECT generate_series(1, 9000)");
        let usage = cluster.admin().row("SELECT *, pg_database_size('dst') AS size FROM database_usage('dst')");

        let folder = cluster.dirs_of("dst").remove(0);
        let extents: Vec<_> = files_below(&folder).iter().flat_map(|file| filefrag(file)).collect();
        let bytes = |flag| extents.iter().filter(|e| e.flags.contains(flag)).map(|e| e.length).sum::<i64>();
        let ours = ["logical_bytes", "shared_bytes", "exclusive_bytes", "compressed_bytes", "extents", "pending_bytes"];
        let theirs = [
            usage.int("size"),
            bytes("shared"),
            bytes("") - bytes("shared"),
            bytes("encoded"),
            extents.len() as i64,
            0,
        ];
        assert_eq!(ours.map(|column| usage.int(column)), theirs, "{mount:?}");
        assert_eq!(usage.int("compressed_bytes") > 0, mount == ZSTD);

        if mount.0 == Fs::Btrfs {
            let du = Command::new("btrfs").args(["filesystem", "du", "--raw", "-s"]).arg(&folder).run();
            let exclusive: i64 = du.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
            // It leaves out the two tiny files that btrfs keeps inline, and rounds the relation cache's file up.
            assert!((usage.int("exclusive_bytes") - exclusive).abs() < 4096, "{mount:?}: {usage} against {du}");
        }
        let view = "SELECT kind, source, shared_bytes, exclusive_bytes FROM pg_clone_usage WHERE database = 'dst'";
        assert_eq!(cluster.admin().value(view), format!("clone|src|{}|{}", theirs[1], theirs[2]));
        let sums = clone.row("SELECT shared_bytes() + exclusive_bytes() AS both, pg_database_size('dst') AS size");
        assert_eq!(sums.int("both"), sums.int("size"));
    }
}

#[test]
fn views_count_unwritten_changes_and_write_nothing() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        create_pages(&cluster, 64).exec("CREATE TABLE nothing (id int)");
        let clone = clone_as(&cluster, "dst");
        clone.exec("CREATE TABLE added AS SELECT 1");
        let row = |name| {
            let columns = "state, exclusive_bytes, pending_bytes";
            clone.value(format!("SELECT {columns} FROM pg_clone_relations WHERE relation = '{name}'::regclass"))
        };
        assert_eq!(["pages", "nothing", "added"].map(row), ["shared|0|0", "empty|0|0", "private|8192|8192"]);

        // Three pages and the visibility map's, in shared buffers.
        clone.exec("UPDATE pages SET n = 1 WHERE id IN (1, 20, 40)");
        for view in ["pg_clone_usage", "pg_clone_storage", "database_usage('dst', flush => false)"] {
            clone.exec(format!("SELECT * FROM {view}"));
        }
        assert_eq!(row("pages"), "diverged|0|32768", "{fs:?}");
        assert!(clone.is("SELECT pending_bytes >= 32768 FROM pg_clone_usage WHERE database = 'dst'"));
        assert!(clone.is("SELECT pending_bytes >= 32768 FROM database_usage('dst', false)"));

        clone.exec("SELECT database_usage('dst')");
        assert_eq!(row("pages"), "diverged|32768|0", "{fs:?}");
    }
}

#[test]
fn a_page_that_left_shared_buffers_is_still_pending() {
    let cluster = quiet(Fs::Xfs).set("fsync", "off").set("checkpoint_flush_after", 0).start();
    create_pages(&cluster, 64);
    let clone = clone_as(&cluster, "dst");
    // With these settings a checkpoint hands pages to the kernel and no further.
    clone.exec("UPDATE pages SET n = 1 WHERE id = 1").exec("CHECKPOINT");
    let sizes = clone.row("SELECT * FROM pg_clone_relations WHERE relation = 'pages'::regclass");
    assert!(sizes.int("pending_bytes") + sizes.int("exclusive_bytes") >= 2 * BLOCK, "{sizes}; this needs Linux 6.5");
}

#[test]
fn exclusive_and_reserved_bytes_are_what_a_drop_frees() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        // The clone gets a file system of its own, where no WAL comes and goes.
        let volume = Volume::new(fs);
        cluster.create_tablespace("own", &volume);
        cluster.admin().exec("CREATE DATABASE src TABLESPACE own");
        let writer = clone_as(&cluster, "dst");
        writer.exec(
            "CREATE UNLOGGED TABLE added (padding text) WITH (fillfactor = 10);
             INSERT INTO added SELECT repeat('x', 500) FROM generate_series(1, 6400)",
        );
        // XFS gives back what it has allocated ahead when the writer closes the file.
        cluster.disconnect(writer);
        let cost = cluster.admin().int("SELECT exclusive_bytes + reserved_bytes FROM database_usage('dst')") as u64;
        assert!(cost > 50 * MIB, "{fs:?}: {cost}");

        let before = volume.free_bytes();
        cluster.admin().exec("DROP DATABASE dst");
        eventually("df shows the clone's cost as freed", || volume.free_bytes().abs_diff(before + cost) < 2 * MIB);
    }
}

#[test]
fn everything_works_on_a_standby() {
    let primary = quiet(Fs::Xfs).start();
    let source = create_pages(&primary, 64);
    source.exec("CREATE UNLOGGED TABLE unlogged AS SELECT 1");
    let standby = primary.standby();
    source.exec("UPDATE pages SET n = 1");
    standby.catch_up(&primary);

    let reader = standby.connect("src");
    assert!(reader.is("SELECT pending_bytes > 0 FROM pg_clone_usage WHERE database = 'src'"));
    assert!(
        reader.is("SELECT logical_bytes = pg_database_size('src') AND pending_bytes = 0 FROM database_usage('src')")
    );
    assert!(reader.is("SELECT sum(length) = exclusive_bytes('pages') FROM relation_extents('pages')"));
    assert_eq!(reader.value("SELECT sharing_map('pages', 3), shared_bytes('unlogged')"), "###|0");
    assert!(reader.is("SELECT reflink AND physical_bytes > 0 FROM pg_clone_storage WHERE tablespace = 'pg_default'"));
    assert!(reader.is("SELECT count(*) > 0 FROM database_diff('src', 'postgres') WHERE relation = 'pages'::regclass"));
    for view in ["database", "relation", "tablespace", "cluster"] {
        assert!(!reader.rows(format!("SELECT * FROM pg_clone_{view}_metrics")).is_empty());
    }
}

#[test]
fn what_only_a_spare_folder_shares_counts_as_exclusive() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).preloaded(true).set("pg_clone.max_spare_folders", 1).start();
        let (source, admin) = (create_pages(&cluster, 300), cluster.admin());
        let sizes = |database: &str| {
            let columns = "shared_bytes, exclusive_bytes";
            let flushed = admin.value(format!("SELECT {columns} FROM database_usage('{database}')"));
            assert_eq!(
                admin.value(format!("SELECT {columns} FROM pg_clone_usage WHERE database = '{database}'")),
                flushed
            );
            flushed
        };
        cluster.leave_spare_of("src");
        assert_eq!(source.value("SELECT shared_bytes('pages'), exclusive_bytes('pages') >= 300 * 8192"), "0|t");

        admin.exec("SELECT snapshot_database('src', 'snap')");
        source.exec("UPDATE pages SET n = 1 WHERE id % 2 = 0").exec("SELECT shared_bytes()");
        let alone = sizes("snap");
        cluster.leave_spare_of("snap");
        // btrfs calls a whole extent shared while any part of it is, so only XFS has an exact figure to compare with.
        if fs == Fs::Xfs {
            assert_eq!(sizes("snap"), alone);
        }
        source.exec("DROP TABLE pages").exec("CHECKPOINT");
        admin.wait_until("SELECT exclusive_bytes >= 300 * 8192 FROM database_usage('snap')");
        assert!(admin.is("SELECT count(*) = 1 FROM pg_clone_spares WHERE source = 'snap'"));
    }
}
