//! A clone, and its replay, wait for the base backups of their server.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};

use super::*;

/// A base backup that runs until it is told to finish.
enum Backup {
    /// pg_basebackup, stuck on a pipe that nobody reads yet.
    Streamed(Child),
    LowLevel(Session),
}

/// Starts a backup, and returns the pid of its server process too.
type Start = fn(&Cluster) -> (Backup, i32);

impl Backup {
    fn streamed(cluster: &Cluster) -> (Self, i32) {
        let mut backup = base_backup(cluster, "-".as_ref());
        let backup = Self::Streamed(
            backup
                .args(["--format=tar", "--wal-method=none"])
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let admin = cluster.admin();
        let sending = "SELECT pid FROM pg_stat_progress_basebackup WHERE phase = 'streaming database files'";
        admin.wait_until(format!("SELECT EXISTS ({sending})"));
        (backup, admin.get(sending))
    }

    fn low_level(cluster: &Cluster) -> (Self, i32) {
        let session = cluster.admin();
        // The backup outlives the transaction that began it.
        let pid = session.exec("BEGIN; SELECT pg_backup_start('test', fast => true); ROLLBACK").pid();
        (Self::LowLevel(session), pid)
    }

    /// Lets a streamed backup send a little more of its tens of megabytes.
    fn advance(&mut self) {
        if let Self::Streamed(child) = self {
            std::io::copy(&mut child.stdout.as_mut().unwrap().take(64 << 10), &mut std::io::sink()).unwrap();
        }
    }

    fn finish(&mut self) {
        assert!(self.try_finish());
    }

    fn try_finish(&mut self) -> bool {
        match self {
            Self::Streamed(child) => {
                std::io::copy(child.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
                child.wait().unwrap().success()
            }
            Self::LowLevel(session) => session.try_query("SELECT pg_backup_stop(wait_for_archive => false)").is_ok(),
        }
    }
}

#[test]
fn clone_waits_for_pg_basebackup_with_own_records() {
    clone_waits_for(Backup::streamed, OWN);
}

#[test]
fn clone_waits_for_pg_basebackup_with_stock_records() {
    clone_waits_for(Backup::streamed, STOCK);
}

#[test]
fn clone_waits_for_pg_backup_start_when_preloaded() {
    clone_waits_for(Backup::low_level, OWN);
}

#[test]
fn clone_waits_for_pg_backup_start_in_a_session_without_the_library() {
    clone_waits_for(Backup::low_level, STOCK);
}

fn clone_waits_for(start: Start, setup: Setup) {
    let cluster = setup.on(Fs::Xfs).start();
    cluster.create_sample("src");
    let (admin, cloner) = (cluster.admin(), cluster.admin());
    let impatient = "SELECT clone_database('src', 'dst', wait => '100ms')";
    let assert_refused = |error: Report, pid: i32| {
        error.has_code("55006").mentions("while a base backup is running");
        if setup.preloaded {
            error.mentions(format!("(pid {pid})"));
        }
    };

    // Before and after the clone's record.
    for point in ["mirrored", "logged"] {
        let (hold, clone) = cluster.run_until(&cloner, point, impatient);
        let (mut backup, pid) = start(&cluster);
        hold.release();
        assert_refused(clone.fails(), pid);
        backup.finish();
        // A WAL sender counts as a backup until it exits.
        drop(backup);
        cluster.wait_for_exit(pid);
    }

    let (mut backup, pid) = start(&cluster);
    assert_refused(cloner.exec("RESET pg_clone.fault").fails(impatient), pid);
    admin.exec("CHECKPOINT").exec("SELECT remove_clone_orphans()");
    cluster.assert_no_trace_of("dst");

    let clone = cloner.spawn("SELECT clone_database('src', 'dst', wait => '80s')");
    eventually("the clone waits", || {
        cloner.notices().iter().any(|notice| notice.contains("waiting for a base backup"))
    });
    backup.finish();
    clone.join();
    cluster.assert_same("src", "dst");
}

#[test]
fn standby_cancels_a_backup_that_holds_replay_for_too_long_or_holds_a_promotion() {
    let primary = OWN.on(Fs::Xfs).set("max_standby_streaming_delay", "100ms").start();
    let first = primary.standby();
    let cascaded = first.standby();
    let backups = [Backup::streamed(&first), Backup::low_level(&first), Backup::streamed(&cascaded)];
    primary.admin().exec("SELECT clone_database('template1', 'dst')");
    cascaded.catch_up(&primary);
    for (mut backup, _) in backups {
        assert!(!backup.try_finish());
    }

    cascaded.alter_system("max_standby_streaming_delay", "-1");
    let ((mut backup, pid), mark) = (Backup::low_level(&cascaded), cascaded.log().mark());
    primary.admin().exec("SELECT clone_database('template1', 'last')");
    cascaded.log().wait_for(mark, "pg_clone holds replay");
    cascaded.promote();
    cascaded.log().wait_for(mark, &format!("pg_clone cancels a base backup (pid {pid})"));
    assert!(!backup.try_finish());
}

#[test]
fn backup_that_is_over_holds_up_no_clone() {
    let cluster = OWN.on(Fs::Xfs).start();
    let admin = cluster.admin();
    let clone = |target: &str| _ = admin.exec(format!("SELECT clone_database('template1', '{target}', wait => '1s')"));

    let (abandoned, pid) = Backup::low_level(&cluster);
    drop(abandoned);
    cluster.wait_for_exit(pid);
    clone("after_disconnecting");

    let (mut stopped, _) = Backup::low_level(&cluster);
    stopped.finish();
    clone("after_stopping");

    let failed = cluster.admin();
    failed.fails("SELECT pg_backup_start(repeat('x', 2000))").mentions("backup label too long");
    clone("after_failing");
}

/// A backup fails if a folder vanishes between being listed and being opened.
#[test]
fn emptied_folder_of_a_dropped_clone_outlasts_a_backup() {
    for start in [Backup::streamed, Backup::low_level] {
        let cluster = OWN.on(Fs::Xfs).start();
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('template1', 'dst')");
        let folder = cluster.dirs_of("dst").remove(0);
        admin.exec("SELECT drop_clone('dst')");

        // The backup's checkpoint is the one that the folder was waiting for.
        let (mut backup, _) = start(&cluster);
        admin.exec("SELECT remove_clone_orphans()");
        assert!(folder.exists());
        backup.finish();
        eventually("the launcher has removed the folder", || !folder.exists());
    }
}

/// A backup fails if a folder vanishes between being listed and being opened.
#[test]
fn no_folder_vanishes_during_a_backup() {
    for setup in [OWN, STOCK] {
        let cluster = setup.on(Fs::Xfs).start();
        cluster.create_sample("src");
        cluster.admin().exec("SELECT clone_database('src', 'doomed')");
        cluster.crashing(|| {
            cluster.admin().fails("SET pg_clone.fault = 'published:crash'; SELECT clone_database('src', 'lost')")
        });
        let (admin, open, overtaken) = (cluster.admin(), cluster.admin(), cluster.admin());
        open.exec("BEGIN; SELECT clone_database('src', 'undone')");
        let hold = cluster.hold("logged");
        let clone = overtaken
            .exec("SET pg_clone.fault = 'logged:hold'")
            .spawn("SELECT clone_database('src', 'dst', wait => '0')");
        hold.wait_until_reached();

        let (mut backup, _) = Backup::streamed(&cluster);
        let inodes =
            || cluster.database_dirs().iter().map(|folder| folder.metadata().unwrap().ino()).collect::<Vec<_>>();
        let before = inodes();
        hold.release();
        clone.fails().mentions("base backup");
        open.exec("ROLLBACK");
        assert_eq!(admin.rows("SELECT remove_clone_orphans()").len(), 1);
        let dropping = admin.spawn("SET pg_clone.max_spare_folders = 0; SELECT drop_clone('doomed')");
        // With stock records a drop waits for a signal barrier, which a WAL sender answers only while it can write.
        eventually("the drop ends", || {
            backup.advance();
            dropping.is_finished()
        });
        dropping.join();
        assert_eq!(inodes(), before);
        assert_eq!(admin.int("SELECT count(*) FROM pg_clone_orphans"), 0);

        backup.finish();
        eventually("the emptied folders are gone", || {
            admin.exec("CHECKPOINT").exec("SELECT remove_clone_orphans()");
            cluster.database_dirs().len() == cluster.databases().len()
        });
        cluster.assert_no_leftovers();
    }
}
