//! `restore_database`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::common::*;

/// All that the shared catalogs say about `app`, apart from its OID.
fn attributes(admin: &Session) -> Vec<String> {
    admin.rows(
        "SELECT datdba::regrole, datacl, datconnlimit, datallowconn, shobj_description(oid, 'pg_database')
         FROM pg_database WHERE datname = 'app';
         SELECT setrole::regrole, entry FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase,
             unnest(setconfig) entry WHERE datname = 'app' AND entry NOT LIKE 'pg_clone.origin=%' ORDER BY 1, 2;
         SELECT refobjid::regrole, deptype FROM pg_shdepend JOIN pg_database d ON d.oid = objid
             WHERE datname = 'app' ORDER BY 1, 2;
         SELECT kind, source, source_oid, created_at, created_lsn, expires_at
         FROM pg_clone_databases WHERE database = 'app'",
    )
}

#[test]
fn a_restore_changes_the_contents_and_nothing_else() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "base");
        let admin = cluster.admin();
        admin.exec("CREATE ROLE ann; CREATE ROLE bob; CREATE ROLE late");
        admin.exec("SELECT clone_database('base', 'app', expires_in => '1 day')");
        admin.exec("ALTER DATABASE app SET lock_timeout = '9s'; SELECT snapshot_database('app', 'snap')");
        admin.exec("SELECT clone_database('app', 'child')");
        run_in(cluster, "app", "INSERT INTO t VALUES (2); CREATE TABLE added (); ALTER TABLE added OWNER TO late");
        admin.exec(
            "ALTER DATABASE app OWNER TO ann; ALTER DATABASE app CONNECTION LIMIT 7;
             REVOKE ALL ON DATABASE app FROM PUBLIC; GRANT CONNECT ON DATABASE app TO bob;
             ALTER DATABASE app RESET lock_timeout; ALTER DATABASE app SET work_mem = '7MB';
             ALTER ROLE bob IN DATABASE app SET search_path = a, b; COMMENT ON DATABASE app IS 'it''s mine'",
        );
        let before = attributes(&admin);
        assert_eq!(before.len(), 7, "{before:?}");

        for _ in 0..2 {
            let made = admin.row("SELECT * FROM restore_database('app', 'snap')");
            assert_eq!((made.text("database"), made.text("method")), ("app", "reflink"));
            assert_eq!(attributes(&admin), before);
            assert_eq!(
                run_in(cluster, "app", "TABLE t; SELECT to_regclass('added'); SHOW work_mem"),
                ["1", "NULL", "7MB"]
            );
            insert(cluster, "app", 3);
        }
        let children = "SELECT database FROM pg_clone_databases
                        WHERE source = 'app' AND source_oid = (SELECT oid FROM pg_database WHERE datname = 'app') ORDER BY 1";
        assert_eq!(admin.rows(children), ["child", "snap"]);
        admin.exec("DROP ROLE late");
        cluster.amcheck("app");
    });
}

#[test]
fn keep_as_makes_a_restore_undoable() {
    at_both_levels(|cluster, _| {
        let admin = app_with_snapshot(cluster);
        for taken in ["snap", "app"] {
            admin.fails(format!("SELECT restore_database('app', 'snap', keep_as => '{taken}')")).has_code("42P04");
        }
        admin.exec("SELECT restore_database('app', 'snap', keep_as => 'before')");
        assert_eq!(numbers(cluster, "app"), "1");
        assert_eq!(
            admin.value("SELECT kind, source FROM pg_clone_databases WHERE database = 'before'"),
            "snapshot|app"
        );
        cluster.try_connect("before").err().unwrap().has_code("55000");
        admin.fails("SELECT drop_clone('app')").has_code("42809");

        // A snapshot follows its database through a rename, and serves one that was made again under its name.
        admin.exec("ALTER DATABASE app RENAME TO renamed").exec("SELECT restore_database('renamed', 'before')");
        assert_eq!(numbers(cluster, "renamed"), "1,2");
        admin.exec("CREATE DATABASE app").fails(RESTORE).has_code("22023").mentions("renamed");
        admin.exec("DROP DATABASE renamed").exec(RESTORE);
        assert_eq!(numbers(cluster, "app"), "1");
    });
}

#[test]
fn a_refused_failed_or_rolled_back_restore_leaves_the_data() {
    for preloaded in [false, true] {
        let cluster = &quiet_cluster(Fs::Xfs, preloaded).set("wal_level", "logical").start();
        let admin = app_with_snapshot(cluster);
        create_small(cluster, "other");
        admin.exec("SELECT clone_database('app', 'copy')");
        let oid = cluster.database_oid("app");

        admin
            .fails("SELECT restore_database('other', 'snap')")
            .has_code("22023")
            .mentions("\"app\"")
            .mentions("\"other\"");
        admin.fails("SELECT restore_database('app', 'copy')").has_code("42809").mentions("not a snapshot");
        for (arguments, code) in [
            ("'nothing', 'snap'", "3D000"),
            ("'app', 'nothing'", "3D000"),
            ("NULL, 'snap'", "22004"),
            ("'app', ''", "42602"),
            ("'app', 'snap', force => NULL", "22004"),
            ("'app', 'snap', keep_as => repeat('x', 64)", "42622"),
        ] {
            admin.fails(format!("SELECT restore_database({arguments})")).has_code(code);
        }
        admin.exec("ALTER DATABASE app IS_TEMPLATE true").fails(RESTORE).has_code("42809").mentions("template");
        admin.exec("ALTER DATABASE app IS_TEMPLATE false");

        let app = cluster.connect("app");
        app.fails(FORCE).has_code("55006").mentions("currently open");
        app.exec("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')");
        admin.fails(FORCE).has_code("55006").mentions("slot");
        app.exec("SELECT pg_drop_replication_slot('slot')");
        app.exec("CREATE SUBSCRIPTION sub CONNECTION '' PUBLICATION p WITH (connect = false, slot_name = NONE)");
        admin.fails(FORCE).has_code("55006").mentions("subscription");
        app.exec("DROP SUBSCRIPTION sub").exec("BEGIN; INSERT INTO t VALUES (9); PREPARE TRANSACTION 'open'");
        admin.fails(FORCE).has_code("55006").mentions("prepared transaction");
        app.exec("ROLLBACK PREPARED 'open'");
        cluster.disconnect(app);

        for statement in [RESTORE, "SELECT restore_database('app', 'snap', keep_as => 'before')"] {
            admin.exec(format!("BEGIN; {statement}; ROLLBACK"));
            for point in ["logged", "evicted", "published", "before_commit"] {
                admin.exec(format!("SET pg_clone.fault = '{point}:error'")).fails(statement).mentions("fault injected");
            }
            admin.exec("RESET pg_clone.fault");
        }
        assert_eq!(cluster.databases(), ["app", "copy", "other", "postgres", "snap", "template0", "template1"]);
        assert_eq!((cluster.database_oid("app"), numbers(cluster, "app").as_str()), (oid, "1,2"));
        assert_tidy(cluster);
    }
}

#[test]
fn only_force_ends_the_targets_sessions() {
    at_both_levels(|cluster, preloaded| {
        let admin = app_with_snapshot(cluster);
        let user = cluster.connect("app");
        user.exec("BEGIN; INSERT INTO t VALUES (3)");
        // This takes five seconds, and is the same at both levels.
        if preloaded {
            admin.fails(RESTORE).has_code("55006").mentions(format!("pid {}", user.pid())).mentions("force => true");
        }
        assert_eq!(user.int("SELECT count(*) FROM t"), 3);
        admin.exec(FORCE);
        assert_eq!(user.fails("COMMIT").severity, "FATAL");
        assert_eq!(numbers(cluster, "app"), "1");
    });
}

#[test]
fn with_stock_records_a_later_call_drops_the_replaced_database() {
    let cluster = &quiet_cluster(Fs::Xfs, false).start();
    let admin = app_with_snapshot(cluster);
    let replaced = || admin.rows("SELECT oid FROM pg_clone_databases WHERE kind = 'replaced'");
    for _ in 0..2 {
        let old = cluster.database_oid("app");
        admin.exec(RESTORE);
        assert_eq!(replaced(), [old.to_string()]);
        let name = format!("pg_clone_replaced_{old}");
        cluster.try_connect(&name).err().unwrap().has_code("55000");
        // The refused backend sends its error before it lets go of the database.
        admin.wait_until(format!(
            "SELECT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'object' AND objid = {old})"
        ));
        admin.fails(format!("SELECT clone_database('{name}', 'copy')")).mentions("invalid");
    }
    assert_eq!(admin.rows("SELECT drop_expired_clones()").len(), 1);

    // The transaction that sets a database aside must not destroy it, whatever it calls next.
    insert(cluster, "app", 2);
    admin.exec(format!(
        "BEGIN; {RESTORE}; {RESTORE}; SELECT drop_expired_clones(); SET LOCAL pg_clone.fault = 'before_commit:error'"
    ));
    admin.fails("COMMIT").mentions("fault injected");
    assert_eq!(numbers(cluster, "app"), "1,2");

    admin.exec(RESTORE).exec("SELECT drop_clone('snap')");
    assert_eq!(replaced(), [""; 0]);
    assert_tidy(cluster);
}

#[test]
fn a_client_that_connects_during_a_restore_waits_for_its_outcome() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let admin = app_with_snapshot(cluster);
    for (end, expected) in [("ROLLBACK", "1,2"), ("COMMIT", "1")] {
        admin.exec(format!("BEGIN; {RESTORE}"));
        thread::scope(|scope| {
            let client = scope.spawn(|| numbers(cluster, "app"));
            wait_for_lock(cluster, "true");
            admin.exec(end);
            assert_eq!(client.join().unwrap(), expected);
        });
    }
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_databases WHERE kind = 'replaced'"), 0);
    assert_tidy(cluster);
}

#[test]
fn a_pool_that_reconnects_through_200_restores_always_finds_the_database() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("fsync", "off").start();
    let admin = app_with_snapshot(cluster);
    admin.exec(RESTORE);
    let is_done = AtomicBool::new(false);
    let client = || {
        let mut served = 0;
        while !is_done.load(Relaxed) {
            let outcome = cluster.try_connect("app").and_then(|session| {
                assert_eq!(session.try_query("INSERT INTO t VALUES (3); SELECT FROM t WHERE n < 3")?.len(), 1);
                served += 1;
                // Holds the connection until a restore ends it.
                session.try_query("SELECT pg_sleep(0.5)")
            });
            if let Err(error) = outcome {
                assert!(["57P01", "08006"].contains(&error.code.as_str()), "{error}");
            }
        }
        served
    };
    thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(client));
        let restores = (0..200).try_for_each(|round| {
            if round % 20 == 0 {
                admin.wait_until("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
            }
            admin.try_query(FORCE).map(drop)
        });
        is_done.store(true, Relaxed);
        restores.unwrap();
        assert!(clients.into_iter().map(|client| client.join().unwrap()).sum::<usize>() >= 10);
    });
    assert_eq!(cluster.databases(), ["app", "postgres", "snap", "template0", "template1"]);
    assert!(!cluster.log().text().contains("does not exist"));
    assert_tidy(cluster);
}

#[test]
fn a_restore_keeps_a_change_that_was_made_while_it_waited_for_sessions() {
    at_both_levels(|cluster, preloaded| {
        let (admin, restorer, hold) = (app_with_snapshot(cluster), cluster.admin(), cluster.hold("evicted"));
        let restore = restorer.exec("SET pg_clone.fault = 'evicted:hold'").spawn(RESTORE);
        hold.wait_until_reached();
        // A session without the library does not wait for the restore.
        let alter = cluster.admin().spawn("ALTER DATABASE app CONNECTION LIMIT 3");
        if preloaded {
            wait_for_lock(cluster, "locktype = 'advisory'");
        } else {
            eventually("the database has been altered", || alter.is_finished());
        }
        hold.release();
        restore.join();
        alter.join();
        assert_eq!(admin.int("SELECT datconnlimit FROM pg_database WHERE datname = 'app'"), 3);
        admin.exec("SELECT drop_expired_clones()");
    });
}
