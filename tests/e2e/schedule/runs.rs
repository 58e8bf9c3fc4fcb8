//! The runs that the background worker makes.

use std::fs;

use super::*;

#[test]
fn it_keeps_the_newest_of_its_own_and_drops_no_other() {
    let (cluster, ann) = &start();
    ann.exec("SELECT snapshot_database('app', 'hourly')");
    let by_hand = cluster.database_oid("hourly");
    ann.exec("SELECT schedule_snapshots('app', 'hourly', '1 day', 3)").exec("SELECT keep_ready('hourly', 1)");
    let pinned = cluster.database_oid("hourly");
    ann.exec("ALTER DATABASE hourly RENAME TO before_release").exec("SELECT keep_ready('before_release', 0)");
    ann.exec("SELECT schedule_snapshots('app', 'hourly', '1s', 3)").exec("SELECT keep_ready('hourly', 1)");
    as_ann(cluster, "DELETE FROM users");
    wait_for_successes(ann, 4);
    stop(cluster, "hourly");

    let kept = snapshots(ann);
    assert_eq!((kept.len(), &*kept[0]), (5, "hourly"));
    assert_eq!([&kept[3], &kept[4]].map(|name| cluster.database_oid(name)), [pinned, by_hand]);
    let timed = "SELECT count(*) FROM pg_clone_databases
                 WHERE database ~ ('^hourly_' || to_char(created_at AT TIME ZONE 'UTC', 'YYYYMMDD_HH24MISS'))";
    assert_eq!(ann.int(timed), 3);
    assert_eq!(query_in(cluster, "hourly", "SELECT count(*) FROM users"), "0");
    cluster.wait_until_ready_folders("hourly", 1);
    assert_tidy(cluster);
}

#[test]
fn a_snapshot_that_is_given_an_expiry_or_none_leaves_the_rotation() {
    let (cluster, ann) = &start();
    let mut pinned = Vec::new();
    for (expiry, is_newest) in [("NULL", true), ("'1 day'", true), ("NULL", false), ("'1 day'", false)] {
        ann.exec(format!(
            "SELECT schedule_snapshots('app', 'snap', '1 day', 2, 'DELETE FROM users WHERE id = {}')",
            pinned.len()
        ));
        let oid = cluster.database_oid("snap");
        if !is_newest {
            ann.exec("SELECT schedule_snapshots('app', 'snap', '1 day', 2, 'DELETE FROM users')");
        }
        ann.exec(format!("SELECT set_clone_expiry(datname, {expiry}) FROM pg_database WHERE oid = {oid}"));
        pinned.push(oid);
    }
    ann.exec("SELECT set_clone_expiry('snap', NULL)");
    pinned.push(cluster.database_oid("snap"));
    ann.exec("BEGIN; SELECT schedule_snapshots('app', 'snap', '1s', 2, 'DELETE FROM users'); COMMIT");
    wait_for(ann, "last_success IS NOT NULL");
    wait_for_successes(ann, 3);
    stop(cluster, "snap");

    let kept: Vec<_> = snapshots(ann).iter().rev().map(|name| cluster.database_oid(name)).collect();
    assert_eq!((&kept[..5], kept.len()), (&pinned[..], 5 + 2));
    assert_eq!(ann.int("SELECT count(expires_at) FROM pg_clone_databases"), 2);
}

#[test]
fn a_server_that_has_just_started_keeps_the_snapshots_that_it_found() {
    let (cluster, ann) = &start();
    ann.exec("SELECT schedule_snapshots('app', 'snap', '1s', 1)");
    cluster.restart();
    let admin = cluster.admin();
    wait_for_successes(&admin, 3);
    let found =
        "SELECT count(*) FROM pg_clone_databases WHERE kind = 'snapshot' AND created_at < pg_postmaster_start_time()";
    assert!(admin.int(found) > 0);
    cluster.alter_system("pg_clone.expiry_grace", "0");
    eventually("they are dropped", || admin.int(found) == 0);
}

#[test]
fn a_failed_run_drops_nothing_and_shows_why() {
    let (cluster, ann) = &start();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE bob LOGIN IN ROLE pg_monitor");
    as_ann(cluster, "CREATE TABLE numbers (v text)");
    let script =
        "UPDATE users SET email = id; SELECT v::int FROM numbers; DO $$ BEGIN ASSERT session_user = 'ann'; END $$";
    ann.exec(format!("SELECT schedule_snapshots('app', 'safe', '1s', 1, {})", literal(script)));
    let fails_with = |text: &str| {
        wait_for(&admin, &format!("last_error ~ '{text}'"));
        let (good, due) = (cluster.database_oid("safe"), state(&admin, "due_at"));
        wait_for(&admin, &format!("failures > {}", state(&admin, "failures")));
        assert_eq!((cluster.database_oid("safe"), state(&admin, "due_at")), (good, due));
    };

    // The message quotes real data, so only its role may read it.
    as_ann(cluster, "INSERT INTO numbers VALUES ('private')");
    fails_with("invalid input syntax.*private");
    let bob = cluster.connect_as("bob", "postgres");
    assert!(state(&bob, "last_error").contains("server's log"));
    assert!(!bob.rows("TABLE pg_db_role_setting").concat().contains("private"));
    as_ann(cluster, "TRUNCATE numbers");
    wait_for(ann, "last_error IS NULL AND failures = 0");

    admin.exec("ALTER ROLE ann NOCREATEDB");
    fails_with("permission denied");
    admin.exec("ALTER ROLE ann CREATEDB");
    wait_for(ann, "failures = 0");
    admin.exec("ALTER DATABASE app OWNER TO postgres");
    fails_with("permission denied");
    admin.exec("ALTER DATABASE safe OWNER TO postgres");
    stop(cluster, "safe");
    assert_eq!(snapshots(ann), ["safe"]);
    assert_tidy(cluster);
}

#[test]
fn a_run_that_waits_for_an_open_transaction_holds_up_no_other_clone() {
    let (cluster, ann) = &start();
    ann.exec("SELECT schedule_snapshots('app', 'snap', '1 day', 5)");
    let (slow, first) = (cluster.admin(), cluster.database_oid("snap"));
    slow.exec("BEGIN; SELECT clone_database('snap', 'slow')");
    ann.exec("SELECT schedule_snapshots('app', 'snap', '1s', 5)");
    cluster.admin().wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity
         WHERE backend_type = 'pg_clone scheduler' AND wait_event_type IN ('Lock', 'Extension')
           AND xact_start < now() - interval '0.5s'",
    );
    ann.exec("SELECT clone_database('snap', 'quick', wait => '0.2s')");
    slow.exec("COMMIT");
    eventually("the run ends", || cluster.database_oid("snap") != first);
    assert_eq!(state(ann, "failures"), "0");
}

#[test]
fn a_dropped_role_takes_no_more_snapshots() {
    let (cluster, _) = &start();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE cy LOGIN CREATEDB IN ROLE ann");
    cluster
        .visit("postgres", |cy| _ = cy.exec("SET ROLE cy").exec("SELECT schedule_snapshots('app', 'snap', '1s', 1)"));
    admin.exec("DROP ROLE cy");
    wait_for(&admin, "last_error ~ 'has been dropped'");
}

#[test]
fn a_run_whose_rules_have_been_replaced_does_not_get_the_name() {
    let (cluster, ann) = &start();
    let hold = cluster.hold("mask_script_run");
    cluster.alter_system("pg_clone.fault", "'mask_script_run:hold'");
    ann.exec("BEGIN; SELECT schedule_snapshots('app', 'safe', '1 day', 5, 'DELETE FROM users'); COMMIT");
    hold.wait_until_reached();
    // A long run holds up no other schedule.
    ann.exec("BEGIN; SELECT schedule_snapshots('app', 'plain', '1 day', 1); COMMIT");
    eventually("the other schedule has run", || cluster.has_database("plain"));

    ann.exec("SET pg_clone.fault = ''").exec(format!("SELECT schedule_snapshots('app', 'safe', '1 day', 5, {SCRIPT})"));
    hold.release();
    cluster.log().wait_for(0, "the schedule was changed or removed during the run");
    stop(cluster, "plain");
    assert_masked(cluster, "safe");
    assert_eq!((snapshots(ann).len(), state(ann, "failures")), (2, "0".into()));
}

#[test]
fn after_a_crash_in_a_run_the_next_one_tidies_up() {
    let (cluster, ann) = &start();
    cluster.alter_system("pg_clone.expiry_grace", "0");
    ann.exec("SELECT schedule_snapshots('app', 'snap', '1s', 1)");
    for point in ["finished", "rotated"] {
        let hold = cluster.hold(point);
        cluster.alter_system("pg_clone.fault", &format!("'{point}:hold'"));
        hold.wait_until_reached();
        cluster.admin().exec("ALTER SYSTEM RESET pg_clone.fault");
        cluster.kill();
        cluster.start();
        wait_for_successes(&cluster.admin(), 1);
    }
    stop(cluster, "snap");
    eventually("only the newest is left", || {
        cluster.databases() == ["app", "postgres", "snap", "template0", "template1"]
    });
    assert_tidy(cluster);
}

#[test]
fn a_masking_run_that_is_cancelled_or_terminated_leaves_the_old_snapshot() {
    let (cluster, ann) = &start();
    let admin = cluster.admin();
    ann.exec(format!("SELECT schedule_snapshots('app', 'safe', '1s', 1, {SCRIPT})"));
    let hold = cluster.hold("mask_emptied");
    cluster.alter_system("pg_clone.fault", "'mask_emptied:hold'");
    hold.wait_until_reached();
    let (old, unfinished) = (cluster.database_oid("safe"), "SELECT oid FROM pg_database WHERE datname ~ 'unfinished'");
    for signal in ["pg_cancel_backend", "pg_terminate_backend"] {
        admin.wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname ~ 'unfinished'");
        let copy = admin.value(unfinished);
        admin.exec(format!("SELECT {signal}(pid) FROM pg_stat_activity WHERE backend_type = 'pg_clone scheduler'"));
        eventually("the unmasked copy is dropped", || !admin.rows(unfinished).contains(&copy));
        assert_eq!(cluster.database_oid("safe"), old);
    }
    hold.release();
    wait_for_successes(ann, 1);
    stop(cluster, "safe");
    assert_masked(cluster, "safe");
}

#[test]
fn only_a_primary_runs_it_and_once_for_all_the_runs_that_were_missed() {
    let (cluster, ann) = &start();
    let standby =
        cluster.standby_with(cluster.volume(), |same| same.set("pg_clone.fault", "rotated:hold,launcher_round:hold"));
    ann.exec("SELECT schedule_snapshots('app', 'snap', '2s', 100)");
    standby.catch_up(cluster);
    cluster.stop();
    let admin = standby.admin();
    wait_for(&admin, "now() > next_run");
    standby.wait_for_launcher();
    // Two more turns are missed.
    wait_for(&admin, "now() > next_run + interval '4s'");
    let before = snapshots(&admin).len();
    assert!(!standby.log().text().contains("pg_clone scheduler"));

    // The first run stops after its commit, which keeps the next turn's run from beginning.
    let hold = standby.hold("rotated");
    standby.promote();
    hold.wait_until_reached();
    let after = admin.row(
        "SELECT (SELECT count(*) FROM pg_clone_databases WHERE kind = 'snapshot' AND created_at < last_success) AS snapshots,
                next_run > last_success AS is_ahead
         FROM pg_clone_schedules",
    );
    assert_eq!((after.get::<usize>("snapshots"), after.text("is_ahead")), (before + 1, "t"));
}

#[test]
fn it_can_defragment_its_source() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE TABLE pages WITH (fillfactor = 10) AS SELECT n, repeat('x', 500) FROM generate_series(1, 5000) n",
    );
    ann.exec("SELECT snapshot_database('app', 'old')");
    // Writing every other page again does to a shared file what many rounds of updates do.
    cluster.settle();
    let file = cluster.relation_file("app", "pages");
    let (bytes, handle) = (fs::read(&file).unwrap(), fs::File::options().write(true).open(&file).unwrap());
    for (number, page) in bytes.chunks(8192).enumerate().step_by(2) {
        std::os::unix::fs::FileExt::write_all_at(&handle, page, number as u64 * 8192).unwrap();
    }
    cluster.settle();
    let extents = |name: &str| ann.int(format!("SELECT extents FROM database_usage('{name}')"));
    ann.exec("SELECT schedule_snapshots('app', 'plain', '1 day', 1)");
    assert!(extents("plain") > 4000);
    ann.exec("SELECT schedule_snapshots('app', 'tidy', '1 day', 1, defragment => true)");
    assert!(extents("tidy") < 1000 && extents("app") < 1000);
}
