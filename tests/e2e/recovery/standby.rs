//! A streaming standby follows clones, snapshots, restores and drops, through crashes of its own.

use pg_clone_tests::*;

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, restartpoint, wait_for_sweep, write_out};

/// Every operation, with changes between them. The second `dst` takes the first's folder where folders are reused.
fn every_operation() -> [Step; 14] {
    [
        Step::change("wide"),
        Step::snapshot("wide", "snap"),
        Step::change("wide"),
        Step::clone_of("wide", "kept"),
        Step::change("kept"),
        Step::restore("wide", "snap"),
        Step::change("wide"),
        Step::snapshot("wide", "snap"),
        Step::Abandon("wide".into()),
        Step::clone_of("src", "dst"),
        Step::change("dst"),
        Step::drop("dst"),
        Step::clone_of("src", "dst"),
        Step::change("src"),
    ]
}

#[test]
fn standby_follows_every_operation() {
    for variant in Variant::at_level(true) {
        let mut world = World::new(variant.cluster());
        let standby = world.cluster.standby();
        world.run(every_operation());
        world.check_standby(&standby);
        let lineages = |cluster: &Cluster| cluster.admin().rows("SELECT * FROM pg_clone_databases ORDER BY oid");
        standby.catch_up(&world.cluster);
        assert_eq!(lineages(&standby), lineages(&world.cluster));
        assert_eq!(abandoned_folders(&standby), [""; 0]);

        world.run([Step::clone_of("wide", "fresh")]);
        standby.catch_up(&world.cluster);
        for relation in ["t", "t_pkey"] {
            assert!(is_shared(&standby.relation_file("fresh", relation)), "{relation}");
        }
        standby.verify_checksums();
    }
}

#[test]
fn standby_that_crashes_before_a_restartpoint_keeps_its_clones() {
    for variant in Variant::at_level(true) {
        let mut world = World::new(variant.cluster());
        let standby = world.cluster.standby();
        restartpoint(&world.cluster, &standby);
        let start = || standby.admin().value("SELECT redo_lsn FROM pg_control_checkpoint()");
        let before = start();
        world.run(every_operation());
        for crash in Crash::BOTH {
            world.run([Step::change("src"), Step::change("wide")]);
            standby.catch_up(&world.cluster);
            ["src", "wide"].into_iter().for_each(|source| write_out(&standby, source));
            standby.volume().sync();
            assert_eq!(start(), before, "recovery will replay all of it");
            crash.and_recover(&standby);
            world.check_standby(&standby);
            assert_eq!(abandoned_folders(&standby), [""; 0]);
        }
        standby.verify_checksums();
    }
}

#[test]
fn standby_that_crashes_while_it_replays_a_clone_makes_it_whole() {
    for variant in Variant::at_level(true) {
        let mut world = World::new(variant.cluster());
        let faults = REPLAY_STEPS.map(|point| format!("{point}:hold")).join(",");
        let standby = world.cluster.standby_with(variant.fs, |builder| builder.set("pg_clone.fault", faults));
        for (point, crash) in REPLAY_STEPS.into_iter().flat_map(|point| Crash::BOTH.map(|crash| (point, crash))) {
            println!("{crash:?} at {point}");
            let (hold, clone) = (standby.hold(point), format!("{point}_{crash:?}").to_lowercase());
            world.run([
                Step::change("wide"),
                Step::clone_of("wide", &clone),
                Step::change("wide"),
                Step::change(&clone),
            ]);
            hold.wait_until_reached();
            crash.strike(&standby);
            hold.release();
            standby.start();
            standby.catch_up(&world.cluster);
        }
        world.check_standby(&standby);
        assert_eq!(abandoned_folders(&standby), [""; 0]);
        standby.verify_checksums();
    }
}

#[test]
fn standby_without_reflinks_copies_and_ends_the_sessions_of_a_dropped_clone() {
    let mut world = World::new(Variant::PAIRWISE[0].cluster());
    let standby = world.cluster.standby_with(Fs::Ext4, |same| same);
    world.run([Step::clone_of("wide", "dst"), Step::change("wide")]);
    standby.catch_up(&world.cluster);
    Crash::PowerCut.and_recover(&standby);
    world.check_standby(&standby);
    let reader = standby.connect("dst");
    world.run([Step::drop("dst")]);
    standby.catch_up(&world.cluster);
    assert_eq!(reader.fails("TABLE digest").severity, "FATAL");
    assert_eq!(abandoned_folders(&standby), [""; 0]);
}

/// Such a restore writes no drop record.
#[test]
fn standby_ends_the_sessions_of_a_database_that_a_restore_only_sets_aside() {
    let primary = quiet_cluster(Fs::Xfs, true).start();
    let admin = primary.admin();
    admin.exec("CREATE DATABASE app").exec("CREATE DATABASE closed");
    let standby = primary.standby();
    admin.exec("SELECT snapshot_database('app', 'snap')");
    standby.catch_up(&primary);
    wait_for_sweep(&standby);
    let bystander = standby.connect("closed");
    admin.exec("ALTER DATABASE closed ALLOW_CONNECTIONS false");
    let reader = standby.connect("app");
    let pid = reader.pid();
    admin.exec("SELECT restore_database('app', 'snap', keep_as => 'kept')");
    standby.wait_for_exit(pid);
    assert!(bystander.is("SELECT true"));
}

#[test]
fn session_that_the_launcher_has_missed_runs_no_statement_in_a_replaced_database() {
    let primary = quiet_cluster(Fs::Xfs, true).start();
    let admin = primary.admin();
    admin.exec("CREATE DATABASE app").exec("CREATE DATABASE renamed").exec("SELECT snapshot_database('app', 'snap')");
    let standby = primary.standby();
    let [reader, writer, bystander] = ["app", "app", "renamed"].map(|database| standby.connect(database));
    // The old database is open again by the launcher's next look.
    bystander.exec("SELECT pg_wal_replay_pause()").wait_until("SELECT pg_get_wal_replay_pause_state() = 'paused'");
    admin.exec("SELECT restore_database('app', 'snap', keep_as => 'kept')");
    admin.exec("ALTER DATABASE kept ALLOW_CONNECTIONS true").exec("ALTER DATABASE renamed RENAME TO other");
    bystander.exec("SELECT pg_wal_replay_resume()");
    standby.catch_up(&primary);

    assert_eq!(reader.fails("SELECT 1").severity, "FATAL");
    standby.promote();
    assert_eq!(writer.fails("CREATE TABLE lost ()").severity, "FATAL");
    assert!(bystander.is("SELECT true") && standby.connect("kept").is("SELECT true"));
}
