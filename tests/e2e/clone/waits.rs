//! Restores and drops beside other transactions: nothing hangs, and no change is lost.

use std::thread;

use crate::common::*;

const REPLACE: &str = "SELECT snapshot_database('app', 'snap', replace => true, wait => '1 min')";

fn wait_until_held_up(cluster: &Cluster, pid: i32) {
    let waits = "wait_event_type IN ('Lock', 'Extension')";
    cluster.admin().wait_until(format!("SELECT state = 'active' AND {waits} FROM pg_stat_activity WHERE pid = {pid}"));
}

#[test]
fn a_restore_and_the_replacement_of_its_snapshot_take_turns() {
    at_both_levels(|cluster, _| {
        let admin = app_with_snapshot(cluster);
        for (first, second, expected) in [(FORCE, REPLACE, "1"), (REPLACE, FORCE, "1,3")] {
            let (leader, follower, hold) = (cluster.admin(), cluster.admin(), cluster.hold("marked"));
            let (pid, leading) = (follower.pid(), leader.exec("SET pg_clone.fault = 'marked:hold'").spawn(first));
            hold.wait_until_reached();
            let following = follower.spawn(second);
            wait_until_held_up(cluster, pid);
            assert!(numbers(cluster, "app").starts_with('1'), "clients are served meanwhile");
            hold.release();
            leading.join();
            following.join();
            assert_eq!([numbers(cluster, "app"), inside(cluster, "snap", numbers)], [expected; 2]);
            insert(cluster, "app", 3);
        }
        admin.exec("SELECT drop_expired_clones()");
    });
}

#[test]
fn the_deadlock_detector_sees_transactions_that_take_names_in_opposite_orders() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("deadlock_timeout", "50ms").start();
    create_small(cluster, "app");
    let clone = |name| format!("SELECT clone_database('app', '{name}', wait => '1 min')");
    let [one, other] = ["a", "b"].map(|name| {
        let session = cluster.admin();
        session.exec(format!("BEGIN; {}", clone(name)));
        session
    });
    let calls = [one.spawn(clone("b")), other.spawn(clone("a"))];
    let errors: Vec<_> = calls.into_iter().filter_map(|call| call.try_join().err()).map(|error| error.code).collect();
    assert_eq!(errors, ["40P01"]);

    // A shorter lock_timeout counts too, and `wait` leaves none behind.
    let admin = cluster.admin();
    admin.exec("SET lock_timeout = '20ms'").fails(clone("a")).has_code("55P03");
    admin.exec("RESET lock_timeout").fails("SELECT clone_database('app', 'a', wait => '20ms')").has_code("55006");
    assert_eq!(admin.value("SHOW lock_timeout"), "0");
}

#[test]
fn force_ends_a_session_of_the_target_that_holds_a_lock() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "base");
        let admin = cluster.admin();
        let calls = [
            "SELECT snapshot_database('app', 'other')",
            "SELECT set_clone_expiry('app', '1 day')",
            "SELECT snapshot_database('app', 'snap', replace => true)",
            "ALTER DATABASE app SET work_mem = '7MB'",
        ];
        admin.exec(
            "SELECT clone_database('base', 'app'), snapshot_database('app', 'snap'); SET statement_timeout = '30s'",
        );
        for call in calls {
            for ending in [FORCE, "SELECT drop_clone('app', force => true), clone_database('snap', 'app')"] {
                let user = cluster.connect("app");
                user.exec(format!("BEGIN; {call}"));
                admin.exec(ending);
                assert_eq!(user.fails("COMMIT").severity, "FATAL", "{call}");
            }
        }
        assert_eq!(family(&admin), ["app:clone", "snap:snapshot"]);
        admin.exec("SELECT drop_expired_clones()");
    });
}

/// Each case waits five seconds, so they run together.
#[test]
fn a_restore_gives_up_on_a_transaction_that_it_cannot_end() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("statement_timeout", "30s").start();
    let cases = [
        ("a", "a", "SELECT snapshot_database('a', 'a2')", "restore_database('a', 'a_snap')", "accessed by other users"),
        (
            "b",
            "postgres",
            "SELECT clone_database('b', 'b2')",
            "restore_database('b', 'b_snap', true)",
            "in use by another",
        ),
        (
            "c",
            "postgres",
            "ALTER DATABASE c SET work_mem = '7MB'",
            "restore_database('c', 'c_snap', true)",
            "being altered",
        ),
        ("d", "postgres", "ALTER DATABASE d CONNECTION LIMIT 3", "drop_clone('d')", "being altered"),
        ("e", "postgres", "ALTER DATABASE e RESET ALL", "set_clone_expiry('e', '1 day')", "being altered"),
        ("f", "f", "SELECT clone_database('f', 'f2')", "drop_clone('f')", "accessed by other users"),
    ];
    create_small(cluster, "base");
    thread::scope(|scope| {
        for (name, home, open, call, cause) in cases {
            scope.spawn(move || {
                let admin = cluster.admin();
                admin.exec(format!(
                    "SELECT clone_database('base', '{name}'), snapshot_database('{name}', '{name}_snap')"
                ));
                let (bystander, user) = (call.contains("true").then(|| cluster.connect(name)), cluster.connect(home));
                user.exec(format!("BEGIN; {open}"));
                admin.fails(format!("SELECT {call}")).has_code("55006").mentions(cause);
                bystander
                    .inspect(|session| assert_eq!(session.int("TABLE t"), 1, "a refused restore has ended a session"));
                user.exec("COMMIT");
            });
        }
    });
    assert_tidy(cluster);
}

#[test]
fn a_restore_waits_for_an_uncommitted_alteration_and_keeps_it() {
    at_both_levels(|cluster, _| {
        let (admin, other) = (app_with_snapshot(cluster), cluster.admin());
        let pid = admin.exec("CREATE ROLE ann").pid();
        let row = |condition| format!("SELECT {condition} FROM pg_database d WHERE datname = 'app'");
        for (change, proof) in [
            (
                "ALTER DATABASE app SET work_mem = '7MB'",
                row(
                    "EXISTS (SELECT FROM pg_db_role_setting WHERE setdatabase = d.oid AND 'work_mem=7MB' = ANY (setconfig))",
                ),
            ),
            ("ALTER DATABASE app CONNECTION LIMIT 3", row("datconnlimit = 3")),
            ("GRANT CREATE ON DATABASE app TO ann", row("has_database_privilege('ann', oid, 'CREATE')")),
            ("ALTER DATABASE app OWNER TO ann", row("datdba = 'ann'::regrole")),
        ] {
            other.exec(format!("BEGIN; {change}"));
            let restore = admin.spawn(RESTORE);
            wait_until_held_up(cluster, pid);
            other.exec("COMMIT");
            restore.join();
            assert!(admin.is(proof), "{change}");
        }

        // A change that ends the caller's right counts too.
        other.exec("BEGIN; ALTER DATABASE app IS_TEMPLATE true");
        let restore = admin.spawn(RESTORE);
        wait_until_held_up(cluster, pid);
        other.exec("COMMIT");
        restore.fails().has_code("42809");
        admin.exec("SELECT drop_expired_clones()");
    });
}

#[test]
fn an_alteration_that_begins_during_a_restore_applies_to_the_restored_database() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let admin = app_with_snapshot(cluster);
    admin.exec("BEGIN; SELECT restore_database('app', 'snap', keep_as => 'before')");
    let alter = cluster.admin().spawn("ALTER DATABASE app SET work_mem = '7MB'");
    wait_for_lock(cluster, "true");
    admin.exec("COMMIT");
    alter.join();
    assert_eq!(run_in(cluster, "app", "SHOW work_mem"), ["7MB"]);
}

#[test]
fn an_owners_force_gets_past_autovacuum() {
    let cluster =
        &Cluster::on(Fs::Xfs).preloaded(true).set("autovacuum_naptime", "1s").set("pg_clone.intercept", "on").start();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE ann LOGIN CREATEDB").exec("CREATE DATABASE base OWNER ann");
    run_in(
        cluster,
        "base",
        "CREATE TABLE t (n int) WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)",
    );
    let ann = cluster.connect_as("ann", "postgres");
    for sql in [FORCE, "SELECT drop_clone('app', force => true)", "DROP DATABASE app WITH (FORCE)"] {
        ann.exec("SELECT drop_clone('snap', if_exists => true), drop_clone('app', if_exists => true)");
        ann.exec("SELECT clone_database('base', 'app'), snapshot_database('app', 'snap')");
        run_in(cluster, "app", "INSERT INTO t SELECT generate_series(1, 100000)");
        admin.wait_until(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = 'app' AND query LIKE 'autovacuum:%public.t'",
        );
        let user = cluster.connect_as("ann", "app");
        ann.exec(sql);
        assert_eq!(user.fails("SELECT").severity, "FATAL");
    }
}
