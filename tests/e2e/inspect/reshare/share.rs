//! Sharing blocks again.

use super::*;

const PAGES: u32 = 2200;

#[test]
fn clones_in_a_base_backup_share_again_on_the_standby() {
    for fs in Fs::REFLINKING {
        let primary = quiet(fs).preloaded(true).start();
        create_pages(&primary, PAGES);
        primary.admin().exec("SELECT clone_database('src', 'dst', owner => 'alice')");
        scatter(&primary, "dst", 50);
        let changed = unshared_blocks(&primary, "src", "dst");
        let standby = primary.standby();
        standby.catch_up(&primary);
        // This one shares with `dst` on the standby, and must go on doing so.
        primary.admin().exec("SELECT clone_database('dst', 'later', owner => 'bob')");
        standby.catch_up(&primary);
        standby.settle();
        let had_shared = unshared_blocks(&standby, "dst", "later");
        assert_eq!(unshared_blocks(&standby, "src", "dst").len(), PAGES as usize);
        let (contents, free) = (Contents::of(&standby, &["src", "dst", "later"]), standby.volume().free_bytes());

        let owner = alice(&standby);
        let result = owner.row("SELECT * FROM share_blocks('src', 'dst')");
        let size = owner.int("SELECT pg_database_size('dst')");
        assert!(result.int("files") > 100 && (size * 98 / 100..=size).contains(&result.int("compared_bytes")));
        let differing = result.int("compared_bytes") - result.int("shared_bytes");
        assert!((0..20).contains(&(differing / BLOCK - changed.len() as i64)), "{result:?}");
        assert_eq!(unshared_blocks(&standby, "src", "dst"), changed);
        assert_eq!((had_shared, unshared_blocks(&standby, "dst", "later")), (vec![], vec![]));
        wait_for_free_bytes(standby.volume(), free + size as u64 * 8 / 10);

        let again = owner.row("SELECT * FROM share_blocks('src', 'dst')");
        assert_eq!((again.int("compared_bytes"), again.int("shared_bytes")), (differing, 0));
        assert!(owner.row("SELECT * FROM defragment_database('dst')").int("copied_bytes") > 0);
        assert_eq!(unshared_blocks(&standby, "src", "dst"), changed);
        standby.power_cut();
        contents.assert_unchanged();
    }
}

/// How often XFS has been made to write its log.
fn log_forces(volume: &Volume) -> u64 {
    let device = volume.path().metadata().unwrap().dev();
    let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xf_ff00);
    let name = fs::read_link(format!("/sys/dev/block/{major}:{minor}")).unwrap();
    let stats =
        fs::read_to_string(PathBuf::from("/sys/fs/xfs").join(name.file_name().unwrap()).join("stats/stats")).unwrap();
    stats.lines().find_map(|line| line.strip_prefix("log ")?.split(' ').nth(3)?.parse().ok()).unwrap()
}

#[test]
fn syncs_grow_with_neither_files_nor_relatives() {
    let cluster = quiet(Fs::Xfs).start();
    create_aged(&cluster, 2600);
    let admin = cluster.admin();
    (0..12).for_each(|n| _ = admin.exec(format!("SELECT clone_database('src', 'relative{n}')")));
    admin.exec("SELECT clone_database('src', 'copy', reflink => 'never')");
    let syncs = [DEFRAGMENT, "SELECT * FROM share_blocks('src', 'copy')"].map(|sql| {
        cluster.settle();
        let before = log_forces(cluster.volume());
        let result = admin.row(sql);
        assert!(result.int("files") > 100);
        log_forces(cluster.volume()) - before
    });
    assert!(syncs.iter().all(|count| *count < 10), "{syncs:?}");
    assert_eq!((excess_extents(&cluster), unshared_blocks(&cluster, "relative11", "copy")), (0, vec![]));
}
