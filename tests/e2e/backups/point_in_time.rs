//! Recovery from one base backup to each point in a history of clones.

use super::*;

#[test]
fn recovery_reaches_each_point() {
    let (setup, fs) = (OWN, Fs::Xfs);
    let (volume, archive) = (Volume::new(fs), Archive::new());
    let primary = archive.written_by(setup.on(&volume)).start();
    primary.create_sample("src");
    let backup = volume.folder("backup");
    base_backup(&primary, &backup).arg("--wal-method=none").run();

    let admin = primary.admin();
    let mark = |point: &'static str| {
        primary.admin().exec(format!("SELECT pg_create_restore_point('{point}')"));
        (point, State::of(&primary))
    };
    change(&primary, "src");
    let before = mark("before");
    admin.exec("BEGIN; SELECT clone_database('src', 'dst')");
    let uncommitted = mark("uncommitted");
    admin.exec("COMMIT");
    change(&primary, "src");
    let cloned = mark("cloned");
    assert_eq!(cloned.1.contents["dst"], before.1.contents["src"]);

    change(&primary, "dst");
    let in_snapshot = primary.fingerprint("src");
    admin.exec("SELECT snapshot_database('src', 'snap')");
    change(&primary, "src");
    admin.exec("SELECT restore_database('src', 'snap')");
    let restored = mark("restored");
    assert_eq!(restored.1.contents["src"], in_snapshot);

    admin.exec("SELECT drop_clone('dst')").exec("SELECT clone_database('src', 'again')");
    change(&primary, "src");
    change(&primary, "again");
    let dropped = mark("dropped");
    archive.complete(&primary);

    for (point, state) in [before, uncommitted, cloned, restored, dropped] {
        let copy = archive.restore(setup.on(&volume).set("recovery_target_name", point), &backup);
        recover(&copy);
        state.assert_in(&copy);
        let orphans = copy.admin().rows("SELECT remove_clone_orphans()");
        assert_eq!(orphans.len(), usize::from(point == "uncommitted"), "{point}: {orphans:?}");
        if point == "dropped" {
            assert_snapshot_holds(&copy, "snap", &in_snapshot);
            copy.verify_checksums();
        }
    }
}
