//! Dropping a clone must not break the replay of what was done in it.

use pg_clone_tests::*;

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql, restartpoint, wait_for_sweep, write_out};

const BEGIN_TO_REMAP: &str = "BEGIN; REINDEX INDEX pg_class_tblspc_relfilenode_index";

/// Replaying a change to a page makes a missing folder. Replaying one to the relation map does not, so that comes first.
#[test]
fn recovery_replays_a_relation_map_update_of_a_dropped_clone() {
    for (variant, crash) in Variant::PAIRWISE.into_iter().zip(Crash::BOTH.into_iter().cycle()) {
        let mut world = World::new(variant.cluster());
        let cluster = world.cluster.clone();
        let standby = variant.preloaded.then(|| cluster.standby());
        let folders = cluster.database_dirs();
        // The first folder that is kept syncs its parent, which would hide a rename that is not durable.
        world.run([Step::clone_of("src", "dst"), Step::drop("dst"), Step::clone_of("src", "dst")]);
        let dst = cluster.connect("dst");
        dst.exec(BEGIN_TO_REMAP);
        cluster.admin().exec("CHECKPOINT").exec("SELECT remove_clone_orphans()");
        standby.iter().for_each(|standby| restartpoint(&cluster, standby));
        // btrfs then logs the clone's folder and not its parent, and the last commit takes that log to the disk.
        cluster.volume().sync();
        dst.exec("COMMIT");
        drop(dst);
        world.run([Step::drop("dst"), Step::change("wide")]);
        cluster.admin().exec("SELECT remove_clone_orphans()");

        if let Some(standby) = standby {
            standby.catch_up(&cluster);
            crash.and_recover(&standby);
            world.check_standby(&standby);
        }
        crash.and_recover(&cluster);
        world.check();
        assert_eq!(world.clean_up(), 0);
        assert_eq!(cluster.database_dirs(), folders, "recovery ends with a checkpoint, so the emptied folder can go");
    }
}

#[test]
fn recovery_does_not_need_the_emptied_folder_that_went_with_its_tablespace() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    cluster.create_tablespace("space", cluster.volume());
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE src TABLESPACE space").exec(clone_sql("src", "dst")).exec("DROP DATABASE src");
    cluster.visit("dst", |dst| {
        dst.exec(BEGIN_TO_REMAP);
        admin.exec("CHECKPOINT");
        dst.exec("COMMIT");
    });
    admin.exec("SELECT drop_clone('dst')").exec("DROP TABLESPACE space");
    Crash::Kill.and_recover(&cluster);
    cluster.assert_no_trace_of("dst");
}

/// Promotion opens every database's folder that it has listed, and stops the server if one has vanished.
#[test]
fn on_a_standby_only_replay_removes_emptied_folders() {
    let primary = quiet_cluster(Fs::Xfs, true).start();
    let (admin, standby) = (primary.admin(), primary.standby());
    admin.exec(clone_sql("template1", "first")).exec(clone_sql("template1", "second"));
    standby.catch_up(&primary);
    let [first, second] = ["first", "second"].map(|name| standby.dirs_of(name).remove(0));
    admin.exec("SELECT drop_clone('first')");
    restartpoint(&primary, &standby);

    wait_for_sweep(&standby);
    assert!(first.exists());

    admin.exec("SELECT drop_clone('second')");
    restartpoint(&primary, &standby);
    assert!(!first.exists() && second.exists());
    standby.promote();
    eventually("the launcher has taken over", || !second.exists());
}

/// The record that ends a standby's sessions follows the commit.
#[test]
fn standby_that_never_gets_the_drop_record_gives_up_its_sessions_and_slots() {
    let primary = quiet_cluster(Fs::Xfs, true).set("wal_level", "logical").start();
    let (admin, standby) = (primary.admin(), primary.standby());
    admin.exec(clone_sql("template1", "dst"));
    standby.catch_up(&primary);
    let (reader, bystander) = (standby.connect("dst"), standby.admin());
    let pid = reader.pid();
    if major() >= 16 {
        let creating = reader.spawn("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')");
        eventually("the standby has a slot", || {
            admin.exec("CHECKPOINT");
            creating.is_finished()
        });
        creating.join();
    }

    let (_hold, _dropping) = primary.run_until(&admin, "after_commit", "SELECT drop_clone('dst')");
    standby.catch_up(&primary);
    primary.kill();
    standby.wait_for_exit(pid);

    standby.promote();
    assert_eq!(bystander.rows("SELECT remove_clone_orphans()").len(), 1);
    assert_eq!(bystander.int("SELECT count(*) FROM pg_replication_slots"), 0);
}

/// The standby's copy of a slot that lags stays in the hands of the worker that syncs it.
#[test]
fn standby_replays_the_drop_of_a_clone_with_a_failover_slot() {
    let primary = quiet_cluster(Fs::Xfs, true).set("wal_level", "logical").start();
    let admin = primary.admin();
    admin.exec(clone_sql("template1", "dst"));
    primary.visit("dst", |dst| {
        _ = dst.exec("SELECT pg_create_logical_replication_slot('slot', 'pgoutput', failover => true)")
    });
    admin.exec("CREATE TABLE later ()");
    let syncing =
        |builder: ClusterBuilder| builder.set("sync_replication_slots", "on").set("hot_standby_feedback", "on");
    let standby = primary.standby_with(Fs::Xfs, syncing);
    standby.admin().wait_until("SELECT EXISTS (SELECT FROM pg_replication_slots WHERE temporary AND active)");

    admin.exec("SELECT drop_clone('dst')");
    standby.catch_up(&primary);
    assert_eq!(standby.admin().int("SELECT count(*) FROM pg_replication_slots"), 0);
}

#[test]
fn recovery_does_not_make_dropped_clones_again() {
    for variant in Variant::at_level(true) {
        let mut world = World::new(variant.cluster().set("pg_clone.fault", "replay_started:crash"));
        world.cluster.admin().exec("CHECKPOINT");
        for _ in 0..3 {
            world.run([Step::clone_of("src", "dst"), Step::change("dst"), Step::drop("dst")]);
        }
        world.run([Step::Abandon("wide".into())]);
        world.cluster.admin().exec("SELECT remove_clone_orphans()");
        Crash::PowerCut.and_recover(&world.cluster);
        world.check();
        assert_eq!(world.clean_up(), 0);
    }
}

#[test]
fn standby_starts_after_a_crash_that_follows_a_drop() {
    for (variant, crash) in Variant::PAIRWISE.into_iter().zip(Crash::BOTH.into_iter().cycle()) {
        // Without page images, replay needs the pages that the drop has removed.
        let mut world = World::new(variant.cluster().set("full_page_writes", "off"));
        world.run([Step::clone_of("wide", "dst")]);
        let standby = world.cluster.standby();
        restartpoint(&world.cluster, &standby);
        world.run([Step::change("dst"), Step::Maintain("dst".into(), "VACUUM FULL pg_class"), Step::drop("dst")]);
        standby.catch_up(&world.cluster);
        crash.and_recover(&standby);
        world.check_standby(&standby);
        assert_eq!(abandoned_folders(&standby), [""; 0]);
    }
}

/// `DROP DATABASE` leaves no folder, so replay meets the clone's record again with a newer source.
#[test]
fn standby_starts_after_a_crash_that_follows_a_plain_drop_of_a_clone() {
    let primary = quiet_cluster(Fs::Xfs, true).checksums(false).set("full_page_writes", "off").start();
    let src = primary.create_database("src");
    src.exec("CREATE TABLE t AS SELECT 1 AS n");
    let (admin, standby) = (primary.admin(), primary.standby());
    admin.exec(clone_sql("src", "dst"));
    src.exec("INSERT INTO t VALUES (2)");
    primary.visit("dst", |dst| _ = dst.exec("INSERT INTO t VALUES (3)"));
    admin.exec("DROP DATABASE dst");
    standby.catch_up(&primary);
    write_out(&standby, "src");
    Crash::Kill.and_recover(&standby);
    standby.catch_up(&primary);
    assert_eq!(standby.fingerprint("src"), src.fingerprint());
    assert_eq!(abandoned_folders(&standby), [""; 0]);
}

/// PostgreSQL's replay of the move copies the clone's old folder again, so that must not be left empty.
#[test]
fn standby_runs_on_after_a_crash_that_follows_the_move_of_a_clone() {
    let primary = quiet_cluster(Fs::Xfs, true).checksums(false).start();
    primary.create_tablespace("space", primary.volume());
    let src = primary.create_database("src");
    src.exec("CREATE TABLE t AS SELECT 1 AS n").exec("TABLE t");
    let (admin, standby) = (primary.admin(), primary.standby());
    admin.exec(clone_sql("src", "dst")).exec("ALTER DATABASE dst SET TABLESPACE space");
    src.exec("INSERT INTO t VALUES (2)");
    standby.catch_up(&primary);
    write_out(&standby, "src");
    // The second time, the moved folder is one that has been refused.
    for _ in 0..2 {
        Crash::Kill.and_recover(&standby);
        standby.catch_up(&primary);
    }

    // Marking a page all-visible logs no image of it.
    primary.connect("dst").exec("VACUUM t");
    standby.catch_up(&primary);
    assert_eq!(standby.fingerprint("src"), src.fingerprint());
}

#[test]
fn recovery_needs_no_space_for_the_shared_blocks_of_what_was_dropped() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    let (src, admin) = (cluster.create_database("src"), cluster.admin());
    src.exec("CREATE TABLE pages (id int, filler char(900)) WITH (fillfactor = 10)");
    src.exec("INSERT INTO pages SELECT id, '' FROM generate_series(1, 5000) id");
    // Reading a clone must set no hint bits, since replaying those does need space.
    src.exec("VACUUM FREEZE").exec("CHECKPOINT");
    let change_the_last_page = "UPDATE pages SET id = 0 WHERE ctid = '(4999,1)'";
    for (clone, end) in [("dropped", "SELECT"), ("emptied", "TRUNCATE pages"), ("kept", "SELECT")] {
        admin.exec(clone_sql("src", clone));
        cluster.visit(clone, |session| _ = session.exec(change_the_last_page).exec(end));
    }
    admin.exec("SELECT drop_clone('dropped')");
    // Nobody writes to this one, but it logs an image of the changed page.
    admin.exec("BEGIN").exec(clone_sql("kept", "undone")).exec("ROLLBACK");
    let expected = ["emptied", "kept"].map(|clone| cluster.fingerprint(clone));

    let _ballast = cluster.volume().fill(24 << 20);
    Crash::Kill.and_recover(&cluster);
    assert_eq!(["emptied", "kept"].map(|clone| cluster.fingerprint(clone)), expected);
}
