//! Promotion, and bringing the old primary back with pg_rewind.

use std::sync::Arc;

use pg_clone_tests::*;
use rustix::process::{Pid, Signal, kill_process};

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, clone_sql, wait_for_sweep};

/// A primary and its promoted standby, whose OID counters agree, so that both would give a clone the same OID.
fn split(primary: &Cluster) -> Cluster {
    let standby = primary.standby();
    primary.restart();
    standby.catch_up(primary);
    standby.promote();
    standby
}

fn rewindable(builder: ClusterBuilder) -> ClusterBuilder {
    builder.set("wal_log_hints", "on").set("wal_keep_size", "128MB")
}

fn rewind(old: &Cluster, new: &Cluster) {
    old.stop();
    new.admin().exec("CHECKPOINT");
    let mut rewind = old.program("pg_rewind");
    rewind
        .args(["--no-sync", "--source-server", &new.conninfo("postgres"), "--target-pgdata"])
        .arg(old.data_dir())
        .run();
    old.reset_configuration();
    old.follow(new);
    old.start();
    old.catch_up(new);
}

#[test]
fn promoted_standby_has_the_clones_and_makes_more() {
    for variant in Variant::at_level(true) {
        let mut world = World::new(variant.cluster());
        let standby = world.cluster.standby();
        // A snapshot's unlogged rows do not reach a standby, which would then refuse it.
        world.run([Step::Maintain("wide".into(), "TRUNCATE scratch")]);
        world.run([Step::snapshot("wide", "snap"), Step::clone_of("wide", "old"), Step::change("wide")]);
        // The primary dies with a clone logged, and not committed.
        let unfinished = world.cluster.admin();
        unfinished.exec("BEGIN").exec(clone_sql("src", "unfinished"));
        standby.catch_up(&world.cluster);
        world.cluster.kill();
        standby.promote();
        world.cluster = Arc::new(standby);

        world.run([Step::change("old"), Step::clone_of("old", "new"), Step::restore("wide", "snap")]);
        world.run([Step::change("new"), Step::drop("old")]);
        Crash::PowerCut.and_recover(&world.cluster);
        world.check();
        assert_eq!(world.clean_up(), 1);
        world.cluster.verify_checksums();
    }
}

#[test]
fn rewound_primary_gives_up_its_own_clones_for_the_new_primarys() {
    for variant in Variant::at_level(true) {
        let old = rewindable(variant.cluster()).start();
        old.create_sample("src");
        old.create_database("other").exec("CREATE TABLE t AS SELECT 1 AS id");
        old.admin().exec(clone_sql("src", "before"));
        let new = split(&old);

        old.admin().exec(clone_sql("other", "dst")).exec(clone_sql("src", "lost")).exec("SELECT drop_clone('before')");
        old.connect("src").exec("UPDATE t SET v = 'old primary' WHERE id % 50 = 0");
        new.admin().exec(clone_sql("src", "dst")).exec(clone_sql("src", "brief"));
        for clone in ["dst", "brief"] {
            new.connect(clone).exec("DELETE FROM t WHERE id % 70 = 0");
        }
        new.admin().exec("SELECT drop_clone('brief')").exec("CHECKPOINT").exec("SELECT remove_clone_orphans()");
        new.connect("src").exec("UPDATE t SET v = 'new primary' WHERE id % 30 = 0");

        rewind(&old, &new);
        assert_eq!(old.databases(), new.databases());
        for database in ["src", "before", "dst"] {
            assert_eq!(old.fingerprint(database), new.fingerprint(database), "{database}");
            old.amcheck(database);
        }
        assert_eq!(abandoned_folders(&old), [""; 0]);
        old.verify_checksums();
    }
}

/// Until a checkpoint begins, a first change to a page of such a clone logs no image of the page.
#[test]
fn promotion_hurries_its_checkpoint_for_a_clone_since_the_last_restartpoint() {
    let primary = quiet_cluster(Fs::Xfs, true).start();
    let standby = primary.standby();
    primary.admin().exec(clone_sql("template1", "dst"));
    standby.catch_up(&primary);
    let checkpointer = standby.admin().value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    let signal = |name| kill_process(Pid::from_raw(checkpointer.parse().unwrap()).unwrap(), name).unwrap();

    // This stands for a restartpoint that takes its time.
    signal(Signal::STOP);
    standby.promote();
    (0..2).for_each(|_| wait_for_sweep(&standby));
    signal(Signal::CONT);
    standby.log().wait_for(0, "checkpoint starting: immediate");
}

#[test]
fn first_change_to_a_new_clone_after_a_failover_logs_an_image_of_its_page() {
    let primary = quiet_cluster(Fs::Xfs, true).start();
    let standby = primary.standby();
    primary.create_database("src").exec("CREATE TABLE t AS SELECT 1 AS n").exec("VACUUM FREEZE t");
    primary.admin().exec(clone_sql("src", "dst"));
    standby.catch_up(&primary);
    let (admin, reader) = (standby.admin(), standby.connect("dst"));
    let checkpointer = admin.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    let signal = |name| kill_process(Pid::from_raw(checkpointer.parse().unwrap()).unwrap(), name).unwrap();
    let pid = reader.pid();

    signal(Signal::STOP);
    standby.promote();
    let change = reader.spawn("EXPLAIN (ANALYZE, WAL, FORMAT YAML) DELETE FROM t");
    std::thread::scope(|scope| {
        let login = scope.spawn(|| standby.connect("dst"));
        let waits =
            format!("SELECT count(*) = 1 FROM pg_stat_activity WHERE pid = {pid} AND wait_event_type = 'Extension'");
        eventually("the change waits or is made", || change.is_finished() || admin.is(&waits));
        // Other databases are not held.
        standby.connect("src").exec("DELETE FROM t");
        let was_let_in = login.is_finished();
        signal(Signal::CONT);
        assert!(!was_let_in);
    });
    let has_images = |line: &str| line.trim().strip_prefix("WAL FPI: ").is_some_and(|count| count != "0");
    let plan = change.join().remove(0);
    assert!(plan.text("QUERY PLAN").lines().any(has_images), "{plan:?}");
}
