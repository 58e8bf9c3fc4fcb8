//! A promotion never drops writes unless it is told to.

use super::*;

const CLONE: &str = "SELECT clone_database('app', 'next', expires_in => '1 day')";
const PROMOTE: &str = "SELECT promote_clone('next', replacing => 'app')";

#[test]
fn a_promoted_clone_is_an_ordinary_database() {
    let cluster = &team(false);
    let (keeper, mark) = (login(cluster, "keeper"), cluster.log().mark());
    keeper.exec(CLONE).exec("SELECT snapshot_database('next', 'snap')");
    let inside = cluster.connect("next");
    login(cluster, "ann").fails("SELECT promote_clone('next')").has_code("42501");
    keeper.fails("SELECT promote_clone('snap')").has_code("42809");
    assert_eq!(keeper.value("SELECT database, method FROM promote_clone('next')"), "next|NULL");
    assert_eq!(
        keeper.value("SELECT kind, source, expires_at FROM pg_clone_databases WHERE database = 'next'"),
        "database|NULL|NULL"
    );
    cluster.log().wait_for(mark, r#"promoted database "next" (role "keeper")"#);
    cluster.disconnect(inside);
    keeper.exec("SELECT restore_database('next', 'snap')").fails("SELECT drop_clone('next')").has_code("42809");
}

#[test]
fn it_takes_the_name_privileges_settings_and_snapshots_of_the_database_that_it_replaces() {
    for preloaded in [false, true] {
        let cluster = &team(preloaded);
        let keeper = login(cluster, "keeper");
        keeper
            .exec("SELECT snapshot_database('app', 'snap')")
            .exec("SELECT clone_database('snap', 'next', expires_in => '1 day')");
        keeper.exec("ALTER DATABASE next SET jit = on; ALTER DATABASE app SET work_mem = '9MB'; GRANT CONNECT ON DATABASE app TO bob");
        run_as(cluster, "keeper", "next", "INSERT INTO t VALUES (2)");
        keeper.exec("BEGIN").exec(PROMOTE).exec("ROLLBACK");
        assert_eq!([run_in(cluster, "app", "TABLE t"), run_in(cluster, "next", "TABLE t")], ["1", "1,2"]);

        keeper.exec("SELECT promote_clone('next', replacing => 'app', keep_as => 'old')");
        assert_eq!(run_as(cluster, "bob", "app", "SHOW work_mem; SHOW jit"), "9MB,on");
        assert_eq!(run_in(cluster, "app", "TABLE t"), "1,2");
        let listed =
            "SELECT database, kind, source, expires_at FROM pg_clone_databases WHERE owner = 'keeper' ORDER BY 1";
        assert_eq!(keeper.rows(listed), ["app|database|NULL|NULL", "old|snapshot|app|NULL", "snap|snapshot|app|NULL"]);
        keeper.exec("SELECT restore_database('app', 'old')");
        assert_eq!(run_in(cluster, "app", "TABLE t"), "1");
    }
}

#[test]
fn writes_to_the_replaced_database_stop_it_but_reading_and_vacuum_do_not() {
    let cluster = &team_on(quiet_cluster(Fs::Xfs, true).checksums(true));
    let keeper = login(cluster, "keeper");
    let in_app = |sql: &str| run_as(cluster, "keeper", "app", sql);
    in_app(
        "CREATE SEQUENCE numbers; CREATE TABLE dead AS SELECT generate_series(1, 5000) n; DELETE FROM dead WHERE n > 9",
    );
    in_app("CREATE TABLE words (w text[]); CREATE INDEX ON words USING gin (w); INSERT INTO words VALUES ('{a}')");
    in_app("CREATE STATISTICS doubled ON (n * 2) FROM dead");
    run_in(cluster, "app", "VACUUM FULL");
    keeper.exec(CLONE);
    ["TABLE dead", "ANALYZE", "VACUUM FREEZE"].into_iter().for_each(|sql| _ = in_app(sql));
    keeper.exec(PROMOTE);

    for write in [
        "INSERT INTO t VALUES (2)",
        "TRUNCATE dead",
        "DROP TABLE dead",
        "SELECT setval('numbers', 9)",
        "BEGIN; SAVEPOINT s; SELECT nextval('numbers'); COMMIT",
        "DO $$ BEGIN PERFORM nextval('numbers') FROM generate_series(1, 99); EXCEPTION WHEN OTHERS THEN END $$",
        "SELECT lo_create(0)",
    ] {
        keeper.exec(CLONE);
        in_app(write);
        keeper.fails(PROMOTE).has_code("55000").mentions("has been written to").mentions("discard_writes");
        keeper.exec("SELECT drop_clone('next')");
    }

    // Before the clone's checkpoint, nextval can give out a value that an earlier record covers.
    in_app("SELECT nextval('numbers')");
    let (hold, call) = cluster.run_until(&keeper, "validated", CLONE);
    in_app("SELECT nextval('numbers')");
    hold.release();
    call.join();
    keeper.fails(PROMOTE).mentions("has been written to");
    run_in(cluster, "next", "SELECT setval('numbers', last_value) FROM numbers");
    keeper.fails(PROMOTE).mentions("has been written to");
    keeper.exec("SELECT drop_clone('next')");

    // A write that comes between the first look and the end of the sessions.
    keeper.exec(CLONE);
    let (hold, call) = cluster.run_until(&keeper, "evicted", PROMOTE);
    in_app("INSERT INTO t VALUES (3)");
    hold.release();
    call.fails().mentions("has been written to");
    let inside = cluster.connect_as("keeper", "app");
    keeper.fails("SELECT promote_clone('next', replacing => 'app', force => true)").mentions("has been written to");
    inside.exec("SELECT 1");
    keeper.exec("SELECT promote_clone('next', 'app', force => true, discard_writes => true)");
    keeper.warnings()[0].mentions("are lost");
    assert!(inside.try_query("SELECT 1").is_err());
    assert_eq!(in_app("TABLE t"), "1,2");
}

#[test]
fn it_refuses_where_it_cannot_tell() {
    let cluster = &team_on(quiet_cluster(Fs::Xfs, true).set("wal_keep_size", 0));
    let (admin, keeper) = (cluster.admin(), login(cluster, "keeper"));
    let refuses = |reason: &str| {
        keeper.fails(PROMOTE).has_code("55000").mentions("may have been written to").mentions(reason);
        keeper.exec("SELECT drop_clone('next')");
    };
    let remove_wal = || {
        let segment = admin.value("SELECT pg_walfile_name(pg_current_wal_insert_lsn())");
        eventually("the WAL has gone", || {
            admin.exec("SELECT pg_switch_wal()").exec("CHECKPOINT");
            !cluster.data_dir().join("pg_wal").join(&segment).exists()
        });
    };
    keeper.exec("SELECT clone_database('template1', 'next')");
    refuses("no copy of it");
    keeper.exec("SELECT snapshot_database('app', 'snap')").exec(CLONE).exec("SELECT restore_database('app', 'snap')");
    refuses("no copy of it");
    keeper.exec(CLONE).exec("SELECT snapshot_database('next', 'early')");
    run_in(cluster, "app", "INSERT INTO t VALUES (2)");
    keeper.exec("SELECT reset_clone('next')").exec("SELECT restore_database('next', 'early')");
    refuses("no copy of it");
    keeper.exec(CLONE).exec("SELECT promote_clone('next', 'app', keep_as => 'old')");
    keeper.exec("SELECT clone_database('old', 'next')");
    refuses("no copy of it");
    keeper.exec(CLONE).exec("SELECT snapshot_database('next', 'stale')");
    run_in(cluster, "app", "INSERT INTO t VALUES (2)");
    keeper
        .exec("SELECT clone_database('app', 'fresh')")
        .exec("SELECT snapshot_database('next', 'stale', replace => true)");
    keeper.exec("SELECT drop_clone('next')").exec("ALTER DATABASE fresh RENAME TO next");
    keeper.exec("SELECT restore_database('next', 'stale')");
    refuses("no copy of it");

    keeper.exec(CLONE);
    run_in(cluster, "app", "INSERT INTO t VALUES (3)");
    remove_wal();
    refuses("WAL that says why");
    keeper.exec(CLONE);
    remove_wal();
    keeper.exec(PROMOTE);
}

#[test]
fn an_unlogged_table_stops_it_only_if_it_was_written_to() {
    let cluster = &team(true);
    let keeper = login(cluster, "keeper");
    let run = |database, statements: &[&str]| statements.iter().for_each(|sql| _ = run_in(cluster, database, sql));
    run(
        "app",
        &["CREATE UNLOGGED TABLE cache (n serial PRIMARY KEY); INSERT INTO cache SELECT generate_series(101, 900)"],
    );
    run("app", &["DELETE FROM cache WHERE n > 500", "BEGIN; INSERT INTO cache VALUES (0); ROLLBACK"]);
    keeper.exec(CLONE);
    run("app", &["TABLE cache", "VACUUM FREEZE ANALYZE cache"]);
    keeper.exec(PROMOTE).exec(CLONE);
    run("next", &["UPDATE cache SET n = -n"]);
    keeper.exec(PROMOTE);

    for writes in [
        &["INSERT INTO cache VALUES (0)"][..],
        &["UPDATE cache SET n = 5000 WHERE n = 0"],
        &["SELECT nextval('cache_n_seq')"],
        &["DELETE FROM cache", "VACUUM cache"],
    ] {
        keeper.exec(CLONE);
        run("app", writes);
        keeper.fails(PROMOTE).has_code("55000").mentions("unlogged");
        keeper.exec("SELECT drop_clone('next')");
    }
    run("app", &["INSERT INTO cache VALUES (1)"]);
    keeper.exec(CLONE);
    run("next", &["VACUUM FULL cache"]);
    run("app", &["DELETE FROM cache"]);
    keeper.fails(PROMOTE).mentions("unlogged");
}

#[test]
fn it_keeps_the_settings_that_either_side_has_changed() {
    let cluster = &team(false);
    let admin = cluster.admin();
    let settings =
        "SELECT setrole::regrole || ' ' || entry FROM pg_db_role_setting, unnest(setconfig) entry, pg_database
                    WHERE oid = setdatabase AND datname = 'app' AND entry !~ '^pg_clone' ORDER BY entry";
    let alter = |database: &str, changes: &[&str]| {
        changes.iter().for_each(|change| _ = admin.exec(format!("ALTER DATABASE {database} {change}")));
    };
    alter("app", &["SET app.a = 1", "SET app.b = 1", "SET app.c = 1", "SET app.d = 1", "SET app.e = 1"]);
    admin.exec("SELECT clone_database('app', 'first'); ALTER ROLE bob IN DATABASE first SET app.f = 2");
    alter("first", &["SET app.a = 2", "RESET app.b", "SET search_path = shop", "SET app.e = 2"]);
    admin.exec("SELECT snapshot_database('first', 'snap')").exec("SELECT clone_database('snap', 'next')");
    alter("app", &["SET app.c = 3", "RESET app.d", "SET app.e = 3"]);
    admin.fails(PROMOTE).has_code("55000").mentions("have changed: app.e");
    alter("next", &["SET app.e = 3"]);
    admin.exec("SELECT promote_clone('next', 'app', keep_as => 'old')");
    let promoted = ["- app.a=2", "- app.c=3", "- app.e=3", "bob app.f=2", "- search_path=shop"];
    assert_eq!(admin.rows(settings), promoted);
    admin.exec("SELECT restore_database('app', 'old', keep_as => 'new')");
    assert_eq!(admin.rows(settings), ["- app.a=1", "- app.b=1", "- app.c=3", "- app.e=3"]);
    assert_eq!(admin.exec("SELECT restore_database('app', 'new')").rows(settings), promoted);

    // A clone that has been renamed into place is as real as any database.
    admin.exec(CLONE).exec("SELECT mask_database('app', 'safe', 'DELETE FROM public.t')");
    alter("next", &["SET app.g = 1"]);
    admin.exec("DROP DATABASE app").exec("ALTER DATABASE next RENAME TO app").exec(CLONE);
    admin.fails("SELECT restore_database('app', 'safe')").mentions("masked");
    admin.exec("SELECT clone_database('safe', 'look')").fails("SELECT reset_clone('app', 'look')").mentions("masked");
    alter("app", &["RESET app.g", "RESET restrict_nonsystem_relation_kind"]);
    assert_eq!(admin.exec(PROMOTE).rows(settings), promoted);

    // A reset leaves the clone's settings as they were, which is no change of its own.
    admin.exec("SELECT snapshot_database('app', 'nightly')").exec("SELECT clone_database('nightly', 'next')");
    alter("app", &["SET app.c = 4"]);
    admin.exec("SELECT snapshot_database('app', 'nightly', replace => true)").exec("SELECT reset_clone('next')");
    assert_eq!(admin.exec(PROMOTE).rows(settings)[1], "- app.c=4");

    // What a clone has never had is not something that its migration has reset.
    admin.exec(
        "ALTER DATABASE app SET log_statement = ddl; ALTER DATABASE app IS_TEMPLATE true; ALTER ROLE ann CREATEDB",
    );
    login(cluster, "ann").exec(CLONE);
    admin.exec("ALTER DATABASE app IS_TEMPLATE false").exec(PROMOTE);
    assert_eq!(admin.rows(settings).len(), 6);
}

#[test]
fn contents_that_were_cut_off_or_handed_over_replace_only_their_like() {
    let cluster = &team(true);
    let admin = cluster.admin();
    admin.exec("SELECT rehearse('app', 'ALTER TABLE t ADD m int', keep_as => 'next')").exec(PROMOTE);
    run_in(cluster, "app", super::foreign_tables::link_to_other(cluster));
    admin.exec("SELECT rehearse('app', 'SELECT 1', keep_as => 'rehearsed')").exec(BRANCH);
    admin.exec(
        "SELECT snapshot_database('rehearsed', 'snap'), clone_database('snap', 'heir'), clone_database('mine', 'copy')",
    );
    for clone in ["rehearsed", "heir", "mine", "copy"] {
        let promote = format!("SELECT promote_clone('{clone}', 'app', force => true, discard_writes => true)");
        admin.fails(promote).has_code("42809").mentions("foreign servers");
    }
    admin.exec(CLONE).fails("SELECT reset_clone('next', 'heir')").has_code("42809");
    admin.exec("SELECT drop_clone('rehearsed')").exec("ALTER DATABASE app RENAME TO rehearsed");
    admin.fails("SELECT restore_database('rehearsed', 'snap')").has_code("42809");
    assert_eq!(run_in(cluster, "rehearsed", "TABLE remote"), "7");
    admin.exec("SELECT promote_clone('copy', replacing => 'mine')");
}

#[test]
fn only_the_owner_of_both_replaces_a_database() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec(
        "SELECT grant_branch('app', 'ann'), clone_database('app', 'next', owner => 'ann'); ALTER ROLE ann CREATEDB",
    );
    ann.exec(BRANCH).exec("CREATE DATABASE hers");
    ann.fails("SELECT promote_clone('next', 'app', force => true)").has_code("42501");
    ann.fails("SELECT promote_clone('mine', 'hers', force => true)").has_code("42501").mentions("under a grant");
    login(cluster, "keeper").fails("SELECT promote_clone('mine', 'app', force => true)").has_code("42501");
    admin.fails("SELECT promote_clone('mine', 'mine')").has_code("22023");
}
