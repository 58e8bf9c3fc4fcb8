//! pg_clone's own records need the library wherever they are read.

use pg_clone_tests::*;

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql, restartpoint};

const UNKNOWN_RECORD: &str = "resource manager with ID 203 not registered";

fn preload(cluster: &Cluster, libraries: &str) {
    cluster.configure([("shared_preload_libraries", libraries)]);
}

#[test]
fn standby_without_the_library_stops_at_our_record_until_it_is_added() {
    let mut world = World::new(Variant::PAIRWISE[0].cluster());
    let standby = world.cluster.standby_with(Fs::Xfs, |builder| builder.preloaded(false));
    standby.allow_crashes();
    world.run([Step::clone_of("wide", "dst"), Step::change("wide")]);
    eventually("the standby has shut down", || !standby.is_running());
    assert!(standby.log().text().contains(UNKNOWN_RECORD));
    preload(&standby, "pg_clone");
    standby.start();
    world.check_standby(&standby);
}

#[test]
fn crash_recovery_needs_the_library_until_a_checkpoint_has_passed_our_records() {
    let mut world = World::new(Variant::PAIRWISE[0].cluster());
    world.cluster.admin().exec("CHECKPOINT");
    world.run([Step::clone_of("wide", "dst")]);
    world.cluster.kill();
    preload(&world.cluster, "");
    assert!(world.cluster.try_start().unwrap_err().contains(UNKNOWN_RECORD));
    preload(&world.cluster, "pg_clone");
    world.cluster.start();
    world.check();
}

#[test]
fn clones_outlive_the_removal_of_pg_clone() {
    let mut world = World::new(Variant::PAIRWISE[0].cluster());
    let (primary, standby) = (world.cluster.clone(), world.cluster.standby());
    world.run([Step::clone_of("wide", "dst"), Step::clone_of("src", "dropped"), Step::drop("dropped")]);

    let admin = primary.admin();
    primary.alter_system("pg_clone.max_spare_folders", "0");
    // The preparer may be working on one.
    eventually("no spare folder is left", || {
        admin.exec("CHECKPOINT").exec("SELECT remove_clone_orphans()").is("SELECT count(*) = 0 FROM pg_clone_spares")
    });
    for database in ["postgres", "template1", "src", "wide", "dst"] {
        primary.connect(database).exec("DROP EXTENSION pg_clone");
    }
    restartpoint(&primary, &standby);
    // A crash is the worst way to restart.
    for cluster in [&*primary, &standby] {
        preload(cluster, "");
        Crash::Kill.and_recover(cluster);
    }

    world.run([Step::change("dst"), Step::change("wide")]);
    world.check();
    world.check_standby(&standby);
    primary.admin().exec("DROP DATABASE dst");
    standby.catch_up(&primary);
    assert_eq!([abandoned_folders(&primary), abandoned_folders(&standby)].concat(), [""; 0]);
}

#[test]
fn records_are_described_by_pg_walinspect_and_found_by_pg_waldump() {
    let cluster = quiet_cluster(Fs::Xfs, true).start();
    let admin = cluster.admin();
    let position = "SELECT pg_current_wal_flush_lsn()";
    let start = admin.exec("CREATE EXTENSION pg_walinspect").value(position);
    admin.exec(clone_sql("template1", "dst"));
    let (oid, folder) = (cluster.database_oid("dst"), &cluster.dirs_of("dst")[0]);
    let is_segment = |file: &&std::path::PathBuf| file.file_name().unwrap().to_str().unwrap().parse::<u32>().is_ok();
    let segments = files_below(folder).iter().filter(is_segment).count();
    let end = admin.exec("SELECT drop_clone('dst')").exec("CHECKPOINT").value(position);

    let described = admin.rows(format!(
        "SELECT record_type, description FROM pg_get_wal_records_info('{start}', '{end}')
         WHERE resource_manager = 'pg_clone'"
    ));
    let clone = format!("CLONE|database 1 to {oid}; tablespace 1663, {segments} segments");
    assert_eq!(described, [clone, format!("DROP|database {oid}")]);

    // pg_waldump loads no library, so it knows the records by number only.
    let dump = cluster.program("pg_waldump").args(["--rmgr=custom203", "--start", &start, "--end", &end]).run();
    println!("{dump}");
    assert_eq!(dump.lines().filter(|line| line.starts_with("rmgr: custom203")).count(), 2, "{dump}");
}
