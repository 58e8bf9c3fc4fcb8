//! Incremental backups. PostgreSQL's WAL summaries know nothing of our own records.

use super::history::History;
use super::*;

#[test]
fn combined_backup_has_every_clone_with_own_records() {
    combined_backup_has_every_clone(OWN);
}

#[test]
fn combined_backup_has_every_clone_with_stock_records() {
    combined_backup_has_every_clone(STOCK.without_checksums());
}

fn combined_backup_has_every_clone(setup: Setup) {
    let volume = Volume::new(Fs::Xfs);
    let primary = setup.on(&volume).set("summarize_wal", "on").start();
    let history = History::begin(&primary);
    let (full, increment) = (volume.folder("full"), volume.folder("increment"));
    base_backup(&primary, &full).run();
    let state = history.go_on(setup);
    base_backup(&primary, &increment).arg("--incremental").arg(full.join("backup_manifest")).run();

    let in_increment = |database| files_below(&increment.join(format!("base/{}", primary.database_oid(database))));
    let is_partial = |file: &std::path::PathBuf| file.to_string_lossy().contains("/INCREMENTAL.");
    assert!(in_increment("kept").iter().any(is_partial));
    assert!(!in_increment("reused").iter().any(is_partial));

    let copy = setup.on(&volume).restore(|data| {
        program("pg_combinebackup").args([&full, &increment]).args(["--no-sync", "--output"]).arg(data).run();
        for backup in [&full, &increment, data] {
            program("pg_verifybackup").arg(backup).run();
        }
    });
    recover(&copy);
    history.assert_restored(&state, &copy);
}
