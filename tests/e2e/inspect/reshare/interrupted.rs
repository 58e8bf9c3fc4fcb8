//! Errors, cancels, crashes, power cuts and a full disk.

use super::*;

const SHARE: &str = "SELECT * FROM share_blocks('copy', 'src')";

#[test]
fn call_that_ends_early_changes_nothing_and_leaves_nothing() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        create_aged(&cluster, 1000);
        let (contents, free) = (Contents::of(&cluster, &["src", "old"]), cluster.volume().free_bytes());
        let session = alice(&cluster);
        let pid = session.pid();

        session.exec("SET pg_clone.fault = 'reshare_read:error'").fails(DEFRAGMENT).has_code("XX000");
        let (hold, call) = cluster.run_until(&session, "reshare_read", DEFRAGMENT);
        let scratch_files = || open_files(pid).iter().filter(|file| file.to_string_lossy().contains("base/#")).count();
        assert_eq!(scratch_files(), 1);
        // A cancel request can signal the backend twice, and so cancel its next statement too.
        cluster.admin().exec(format!("SELECT pg_cancel_backend({pid})"));
        call.fails().has_code("57014");
        hold.release();
        assert_eq!(scratch_files(), 0);

        session.exec("SET pg_clone.fault = 'reshare_read:crash'");
        cluster.crashing(|| session.fails(DEFRAGMENT));
        contents.assert_unchanged();
        cluster.assert_no_leftovers();
        wait_for_free_bytes(cluster.volume(), free - 2 * MIB);
    }
}

#[test]
fn power_cut_at_any_step_changes_no_byte() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        create_aged(&cluster, 500);
        cluster.admin().exec("SELECT clone_database('src', 'copy', owner => 'alice', reflink => 'never')");
        cluster.settle();
        let contents = Contents::of(&cluster, &["src", "old", "copy"]);
        for (sql, point) in [DEFRAGMENT, SHARE].into_iter().flat_map(|sql| STEPS.map(|point| (sql, point))) {
            let (_hold, call) = held_at(&cluster, point, sql);
            // A commit makes the file system's log durable, and with it the moves so far.
            cluster.admin().exec("SELECT pg_logical_emit_message(true, '', '')");
            cluster.power_cut();
            call.fails();
            contents.assert_unchanged();
            cluster.start();
            cluster.assert_no_leftovers();
        }
    }
}

/// `src` has moved, and `old` is still on the blocks that they shared. If `old` could overwrite those in place, a power cut
/// that undid the move would give `src` that write.
#[test]
fn old_blocks_stay_shared_on_xfs_until_the_move_is_durable() {
    for ending in ["kill", "pg_terminate_backend", "pg_cancel_backend", "none"] {
        let cluster = quiet(Fs::Xfs).start();
        create_aged(&cluster, 300);
        let (old, admin, session) = (cluster.relation_file("old", "pages"), cluster.admin(), alice(&cluster));
        let (contents, pid) = (Contents::of(&cluster, &["src"]), session.pid());
        // A file of another name is no relative, so it stays on the old blocks when the step ends as planned.
        let left = if ending == "none" { old.with_extension("aside") } else { old.clone() };
        fs::rename(&old, &left).unwrap();
        cluster.settle();

        let (hold, call) = cluster.run_until(&session, "reshare_moved", DEFRAGMENT);
        match ending {
            "kill" => {
                cluster.kill();
                let listing = std::process::Command::new("filefrag").arg("-v").arg(&left).run();
                assert_eq!((pins(&cluster), listing.contains("shared")), (1, true), "{listing}");
                cluster.start();
            }
            "none" => {
                hold.release();
                call.join();
            }
            signal => {
                admin.exec(format!("SELECT {signal}({pid})"));
                call.fails();
            }
        }
        eventually("the pin has gone", || pins(&cluster) == 0);
        cluster.power_cut();
        contents.assert_unchanged();
        cluster.start();
        assert_eq!(excess_extents(&cluster), 0, "the move was undone after {ending}");
    }
}

fn pins(cluster: &Cluster) -> usize {
    fs::read_dir(cluster.data_dir().join("base/pgsql_tmp")).map_or(0, Iterator::count)
}

#[test]
fn copying_stops_before_the_disk_is_full() {
    for fs in Fs::REFLINKING {
        let (cluster, disk) = (quiet(Fs::Tmpfs).start(), Volume::with(fs, GIB, ""));
        cluster.create_tablespace("small", &disk);
        cluster.admin().exec("ALTER DATABASE template1 SET TABLESPACE small");
        create_aged(&cluster, 300);
        let contents = Contents::of(&cluster, &["src", "old"]);

        let ballast = disk.fill(100 * MIB);
        alice(&cluster).fails(DEFRAGMENT).has_code("53100").mentions("256 MB is still free");
        drop(ballast);
        wait_for_free_bytes(&disk, 300 * MIB);

        // Somebody else fills it. A file system keeps some blocks for its own records, so the moves may succeed.
        let (hold, call) = held_at(&cluster, "reshare_read", DEFRAGMENT);
        let ballast = disk.fill(0);
        hold.release();
        if let Err(error) = call.try_join() {
            error.has_code("53100");
        }
        drop(ballast);
        wait_for_free_bytes(&disk, 300 * MIB);
        alice(&cluster).exec(DEFRAGMENT);
        assert_eq!(excess_extents(&cluster), 0);
        cluster.stop();
        disk.remount();
        contents.assert_unchanged();
    }
}

/// A cluster whose databases are on a disk that can take no new block while `store` is full.
fn on_thin_disk(store: &Volume) -> (Cluster, Volume) {
    let (cluster, disk) = (quiet(Fs::Tmpfs).start(), Volume::thin(Fs::Xfs, store));
    cluster.create_tablespace("thin", &disk);
    cluster.admin().exec("ALTER DATABASE template1 SET TABLESPACE thin");
    (cluster, disk)
}

#[test]
fn no_file_moves_onto_blocks_whose_write_was_lost() {
    let store = Volume::with(Fs::Tmpfs, GIB, "");
    let (cluster, disk) = on_thin_disk(&store);
    create_aged(&cluster, 300);
    cluster.admin().exec("SELECT clone_database('src', 'copy', owner => 'alice', reflink => 'never')");
    let [from, to] = ["src", "old"].map(|database| cluster.relation_file(database, "pages"));
    cluster.admin().exec("ALTER DATABASE old OWNER TO alice").exec("CHECKPOINT");
    disk.sync();
    let contents = Contents::of(&cluster, &["src", "copy"]);

    // In the page cache, `old` now equals `copy`. Its blocks are shared, so the disk needs new ones, and has none.
    let (bytes, ballast) = (fs::read(from).unwrap(), store.fill(0));
    let file = fs::File::options().write(true).open(to).unwrap();
    std::io::Write::write_all(&mut &file, &bytes).unwrap();
    file.sync_data().unwrap_err();
    drop((file, ballast));

    alice(&cluster).exec("SELECT share_blocks('old', 'copy')");
    cluster.kill();
    disk.remount();
    contents.assert_unchanged();
}
