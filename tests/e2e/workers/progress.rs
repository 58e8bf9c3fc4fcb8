//! pg_clone's workers and autovacuum's go on with their work, whatever users set or leave open.

use crate::common::*;

#[test]
fn expiry_ignores_the_settings_of_users() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE app; CREATE ROLE ann");
    for (index, setting) in
        ["role = app", "session_authorization = app", "default_transaction_read_only = on", "statement_timeout = 1"]
            .iter()
            .enumerate()
    {
        admin.exec(format!("ALTER DATABASE postgres RESET ALL; ALTER DATABASE postgres SET {setting}"));
        admin.exec(format!("SELECT clone_database('template0', 'brief{index}', owner => 'ann', expires_in => '0')"));
        cluster.log().wait_for(0, &format!("pg_clone dropped expired database \"brief{index}\""));
    }
}

#[test]
fn a_serializable_standby_still_ends_the_sessions_of_a_replaced_database() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let admin = app_with_snapshot(cluster);
    admin.exec("ALTER ROLE postgres SET default_transaction_isolation = 'read committed'");
    let standby = cluster.standby_with(Fs::Xfs, |same| same.set("default_transaction_isolation", "serializable"));
    let reader = standby.connect("app");
    standby.admin().wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type LIKE 'pg_clone%' AND wait_event_type = 'Extension'");
    admin.exec("SELECT restore_database('app', 'snap', keep_as => 'before')");
    eventually("the session has been ended", || reader.try_query("SELECT").is_err());
    assert!(!standby.log().text().contains("serializable"));
}

#[test]
fn a_clone_that_cannot_expire_holds_up_no_other_and_is_logged_once() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let (admin, other, log) = (cluster.admin(), cluster.admin(), cluster.log());
    admin.exec("SELECT clone_database('template0', name) FROM unnest('{altered,busy,model,broken}'::text[]) name");
    let user = cluster.connect("busy");
    admin.exec("ALTER DATABASE model IS_TEMPLATE true");
    admin.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'pg_clone worker'");
    // The worker cannot run without the launcher, which gives time to set the scene.
    while_launcher_is_stopped(cluster, || {
        admin.exec("SELECT set_clone_expiry(name, '0') FROM unnest('{altered,busy,model}'::text[]) name");
        other.exec("BEGIN; ALTER DATABASE altered SET work_mem = '7MB'");
    });

    for round in 0..2 {
        admin.exec(format!("SELECT clone_database('template0', 'free{round}', expires_in => '0')"));
        log.wait_for(0, &format!("pg_clone dropped expired database \"free{round}\""));
    }
    for (name, cause) in [("altered", "being altered"), ("busy", "being accessed"), ("model", "it is a template")] {
        let (text, start) = (log.text(), format!("pg_clone keeps expired database \"{name}\" for now"));
        let lines: Vec<_> = text.lines().filter(|line| line.contains(&start)).collect();
        assert!(lines.len() == 1 && lines[0].contains(cause), "{lines:?}");
    }
    assert_eq!(admin.rows("SELECT drop_expired_clones()"), [""; 0]);

    // An error in one drop leaves the worker running.
    admin.exec(
        "ALTER DATABASE postgres SET pg_clone.fault = 'before_commit:error'; SELECT set_clone_expiry('broken', '0')",
    );
    log.wait_for(0, "pg_clone keeps expired database \"broken\" for now: fault injected");
    other.exec("COMMIT");
    cluster.disconnect(user);
    admin.exec("ALTER DATABASE postgres RESET ALL; ALTER DATABASE model IS_TEMPLATE false");
    eventually("all have been dropped", || family(&admin).is_empty());
    assert_tidy(cluster);
}

#[test]
fn an_open_transaction_that_has_cloned_or_dropped_does_not_tie_up_autovacuum() {
    let cluster = &Cluster::on(Fs::Xfs).set("autovacuum_naptime", "1s").set("autovacuum_max_workers", 1).start();
    create_small(cluster, "app");
    let (admin, idler) = (cluster.admin(), cluster.admin());
    admin.exec("SELECT clone_database('app', 'doomed'); CREATE TABLE busy (n int)");
    insert(cluster, "doomed", 2);
    let calls = ["SELECT clone_database('app', 'copy'); SAVEPOINT s", "SELECT drop_clone('doomed')"];
    for (round, call) in calls.into_iter().enumerate() {
        idler.exec(format!("BEGIN; {call}"));
        if call.contains("SAVEPOINT") {
            idler.fails("SELECT 1 / 0");
        }
        wait_for_lock(cluster, "locktype IN ('frozenid', 'object')");
        admin.exec("INSERT INTO busy SELECT generate_series(1, 5000); SELECT pg_stat_force_next_flush()");
        admin.wait_until(format!("SELECT autoanalyze_count > {round} FROM pg_stat_user_tables WHERE relname = 'busy'"));
        idler.exec("ROLLBACK");
    }
}

#[test]
fn a_slow_drop_draws_no_second_expiry_worker() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let (admin, hold) = (cluster.admin(), cluster.hold("drop_logged"));
    cluster.alter_system("pg_clone.fault", "'drop_logged:hold,launcher_round:hold'");
    admin.exec("SELECT clone_database('template0', 'first', expires_in => '0')");
    hold.wait_until_reached();
    admin.exec("SELECT clone_database('template0', 'second', expires_in => '0')");
    cluster.wait_for_launcher();
    assert_eq!(admin.int("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'pg_clone worker'"), 1);
    hold.release();
    cluster.log().wait_for(0, "pg_clone dropped expired database \"second\"");
}

#[test]
fn expiry_waits_while_the_preparer_lists_a_clones_files() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let (admin, hold) = (cluster.admin(), cluster.hold("ready_locked"));
    cluster.alter_system("pg_clone.fault", "'ready_locked:hold'");
    admin.exec("SELECT clone_database('template0', 'brief')").exec("SELECT keep_ready('brief', 1)");
    hold.wait_until_reached();
    admin.exec("SELECT set_clone_expiry('brief', '0')");
    let waits = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'pg_clone worker' AND wait_event_type = 'Extension')";
    let has_given_up = || cluster.log().text().contains("keeps expired database");
    eventually("the worker has met the lock", || admin.is(waits) || has_given_up());
    hold.release();
    cluster.log().wait_for(0, "pg_clone dropped expired database \"brief\"");
    assert!(!has_given_up());
}
