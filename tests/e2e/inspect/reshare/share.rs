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
