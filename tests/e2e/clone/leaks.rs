//! Many cycles leave nothing behind. `PG_CLONE_CYCLES` sets their number.

use std::fs;
use std::path::PathBuf;

use crate::common::*;

const WARM_UP: usize = 40;

/// Every tenth cycle also takes the other ways in and out.
fn cycle(cluster: &Cluster, driver: &Session, number: usize) {
    driver.exec("SELECT clone_database('app', 'test')");
    assert_eq!(run_in(cluster, "test", "UPDATE t SET n = n + 1 RETURNING n"), ["2"], "cycle {number}");
    if !number.is_multiple_of(10) {
        driver.exec("SELECT drop_clone('test')");
        return;
    }
    let oid = driver.value("SELECT oid FROM pg_database WHERE datname = 'test'");
    driver.exec("DROP DATABASE test");
    assert!(!driver.is(format!("SELECT pg_stat_have_stats('database', {oid}, 0)")));
    driver.exec("SELECT restore_database('dev', 'snap')");
    driver.exec("BEGIN; SELECT snapshot_database('app', 'undone'); ROLLBACK");
    driver.fails("SELECT clone_database('app', 'dev')").has_code("42P04");
}

#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    threads: i64,
    private_kilobytes: i64,
}

fn holdings(pid: i32) -> Holdings {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    // PostgreSQL opens and closes shared catalogs and the log as it pleases.
    let is_ours = |path: &&PathBuf| !path.iter().any(|part| part == "global" || part == "pg_wal");
    let descriptors = open_files(pid).iter().filter(is_ours).count();
    Holdings { descriptors, threads: field("Threads:"), private_kilobytes: field("RssAnon:") }
}

#[test]
fn cycles_leak_nothing_and_recovery_does_not_repeat_them() {
    let cycles = rounds("PG_CLONE_CYCLES", 200);
    let builder = quiet_cluster(Volume::with(Fs::Xfs, 16 * GIB, ""), true).set("pg_clone.intercept", "on");
    let cluster = &builder.set("checkpoint_timeout", "1d").set("max_wal_size", "100GB").start();
    create_small(cluster, "app");
    run_in(cluster, "app", "CREATE ROLE ann; GRANT SELECT ON t TO ann; ALTER DATABASE app SET work_mem = '7MB'");
    let driver = cluster.admin();
    driver.exec(
        "COMMENT ON DATABASE app IS 'inherited'; SELECT clone_database('app', 'dev'), snapshot_database('dev', 'snap')",
    );
    let rows = |session: &Session| {
        ["pg_database", "pg_db_role_setting", "pg_shdepend", "pg_shdescription"]
            .map(|catalog| session.int(format!("SELECT count(*) FROM {catalog}")))
    };
    let context_bytes = || driver.int("SELECT sum(used_bytes) FROM pg_backend_memory_contexts");
    (0..WARM_UP).for_each(|number| cycle(cluster, &driver, number));
    driver.exec("CHECKPOINT");
    let find_launcher = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_clone launcher'";
    let pids =
        [driver.pid(), eventually_some("the launcher runs", || driver.rows(find_launcher).pop()).parse().unwrap()];
    let (rows_before, _, bytes_before, before) = (rows(&driver), context_bytes(), context_bytes(), pids.map(holdings));

    let mark = cluster.log().mark();
    (0..cycles).for_each(|number| cycle(cluster, &driver, number));
    let (growth, after) = (context_bytes() - bytes_before, pids.map(holdings));
    eprintln!("the caller and the launcher: {before:?}, then {after:?}; memory contexts grew by {growth} bytes");
    assert!(!cluster.log().since(mark).contains("checkpoint starting"));
    assert_eq!(rows(&driver), rows_before);
    assert!(growth < 32 * 1024);
    // The launcher's cleanup lists the emptied folders, of which there is one for each cycle until a checkpoint.
    for ((before, after), kilobytes) in before.iter().zip(&after).zip([512, 512 + cycles as i64 / 4]) {
        assert!(after.descriptors <= before.descriptors + 5 && after.threads == 1);
        assert!(after.private_kilobytes < before.private_kilobytes + kilobytes);
    }
    // The preparer and the launcher take such a lock for an instant.
    driver.wait_until("SELECT count(*) = 0 FROM pg_locks WHERE locktype IN ('advisory', 'object', 'frozenid')");
    assert_eq!(driver.warnings(), []);
    eventually("no process holds a removed file open", || {
        let pids = driver.rows("SELECT pid FROM pg_stat_activity");
        let mut targets = pids.iter().flat_map(|pid| open_files(pid.parse().unwrap()));
        !targets.any(|path| path.starts_with(cluster.data_dir()) && path.to_string_lossy().ends_with("(deleted)"))
    });

    // No checkpoint has passed, so recovery meets every cycle. It would stop here if it made one of their clones.
    cluster.kill();
    cluster.configure([("pg_clone.fault", "replay_mirrored:error")]);
    cluster.start();
    assert_eq!(rows(&cluster.admin()), rows_before);
    assert_eq!(numbers(cluster, "dev"), "1");
    assert_tidy(cluster);
    println!("{cycles} cycles leaked nothing");
}
