//! What defragmenting gains, and what it keeps.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::*;

/// More than one step's worth.
const PAGES: u32 = 2600;

fn source_becomes_contiguous_and_its_family_keeps_sharing(fs: Fs, options: &str) {
    let cluster =
        quiet(Volume::with(fs, 4 * GIB, options)).preloaded(true).set("pg_clone.max_spare_folders", 1).start();
    create_aged(&cluster, PAGES);
    // These two share pages that the source no longer has.
    cluster.admin().exec("SELECT snapshot_database('old', 'older')").exec("SELECT snapshot_database('src', 'newer')");
    scatter(&cluster, "src", 17);
    let (table, family) = (cluster.relation_file("src", "pages"), ["src", "old", "older", "newer"]);
    let differences = || [(0, 1), (0, 3), (1, 2), (1, 3)].map(|(a, b)| unshared_blocks(&cluster, family[a], family[b]));
    let differences_before = differences();

    cluster.leave_spare_of("src");
    cluster.wait_until_ready_folders("src", 1);
    let spare = cluster.data_dir().join(cluster.admin().value("SELECT path FROM pg_clone_spares WHERE ready"));
    cluster.settle();
    let (contents, spare_contents) = (Contents::of(&cluster, &family), Contents::in_folders([spare.clone()]));
    let free_before = cluster.volume().free_bytes();
    let excess = excess_extents(&cluster);
    assert!(excess > 400, "{excess}");

    let owner = alice(&cluster);
    let result = owner.exec("BEGIN READ ONLY").row(DEFRAGMENT);
    assert_eq!(owner.value("SELECT pg_current_xact_id_if_assigned()"), "NULL");
    owner.exec("COMMIT");
    assert!(result.int("files") > 100 && result.int("extents_before") - result.int("extents_after") > excess - 10);
    // Hint bits can have fragmented some of the catalogs, which have 7 MB in all.
    let beside_the_table = result.int("copied_bytes") - i64::from(PAGES) * BLOCK;
    assert!((0..3 << 20).contains(&beside_the_table), "{beside_the_table}");
    assert_eq!(excess_extents(&cluster), 0);
    assert_eq!(owner.row(DEFRAGMENT).int("copied_bytes"), 0);

    assert!(is_shared(&table), "the spare folder was left on the old blocks");
    wait_for_free_bytes(cluster.volume(), free_before - 2 * MIB);
    spare_contents.assert_unchanged();
    assert_eq!(differences(), differences_before);
    // What is cached says nothing about the new blocks.
    cluster.power_cut();
    contents.assert_unchanged();
}

#[test]
fn source_becomes_contiguous_and_its_family_keeps_sharing_on_xfs() {
    source_becomes_contiguous_and_its_family_keeps_sharing(Fs::Xfs, "");
}

#[test]
fn source_becomes_contiguous_and_its_family_keeps_sharing_on_btrfs() {
    for options in ["", "compress-force=zstd"] {
        source_becomes_contiguous_and_its_family_keeps_sharing(Fs::Btrfs, options);
    }
}

/// Anything else would show a caller where a database of someone else's equals their own.
#[test]
fn equal_blocks_that_were_not_shared_stay_apart() {
    let cluster = quiet(Fs::Xfs).start();
    create_aged(&cluster, 300);
    cluster.admin().exec("SELECT clone_database('src', 'copy', owner => 'bob', reflink => 'never')");
    assert!(alice(&cluster).row(DEFRAGMENT).int("copied_bytes") > 0);
    assert_eq!(unshared_blocks(&cluster, "src", "copy").len(), 300);
}

#[test]
fn holes_a_partial_last_block_and_nocow_are_kept() {
    for fs in Fs::REFLINKING {
        let cluster = quiet(fs).start();
        create_pages(&cluster, 1);
        let path = cluster.dirs_of("src").remove(0).join("1000000");
        let file = File::create(&path).unwrap();
        give_to_server_user(&path);
        if fs == Fs::Btrfs {
            std::process::Command::new("chattr").arg("+C").arg(&path).run();
        }
        let write = |offset, length, byte| file.write_all_at(&vec![byte; length as usize], offset).unwrap();
        write(0, MIB, 1);
        write(9 * MIB, MIB + 100, 2);
        cluster.admin().exec("SELECT clone_database('src', 'old')");
        (0..20).for_each(|n| write(n * 32768, 8192, 3));
        cluster.settle();
        drop(file);

        let contents = Contents::of(&cluster, &["src", "old"]);
        assert_eq!(alice(&cluster).row(DEFRAGMENT).int("copied_bytes") as u64, 2 * MIB, "{fs:?}");
        assert_eq!(excess_extents(&cluster), 0);
        cluster.power_cut();
        contents.assert_unchanged();
    }
}
