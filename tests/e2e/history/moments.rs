//! What a clone of an earlier moment has, and who gets one.

use std::fs;

use super::*;

const BY_INDEX: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SELECT count(*) FROM t WHERE n = 1";

#[test]
fn a_moment_has_the_commits_up_to_it_and_shares_the_rest() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_sample("app"));
    app.exec("CREATE TABLE still AS SELECT generate_series(1, 100000) n");
    admin.exec("ALTER DATABASE app SET work_mem = '7MB'").exec("SELECT snapshot_database('app', 'snap')");
    app.exec("UPDATE t SET v = 'good' WHERE id = 1");
    let (expected, moment) = (app.fingerprint(), now(&admin));
    app.exec("BEGIN; SAVEPOINT s; UPDATE t SET v = 'bad'; COMMIT");

    let made = admin.row(clone_at("then", &moment));
    let on_disk: u64 = files_below(&cluster.dirs_of("then")[0]).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert_eq!((made.text("database"), made.text("method")), ("then", "reflink"));
    assert!(made.get::<u64>("logical_bytes").abs_diff(on_disk) < MIB / 2, "{made}");
    assert!((8192..2 * MIB).contains(&made.get("copied_bytes")), "{made}");
    assert!(is_shared(&cluster.relation_file("then", "still")));
    assert_eq!(cluster.fingerprint("then"), expected);
    assert_eq!(run_in(&cluster, "then", "SHOW work_mem"), ["7MB"]);
    let lineage =
        format!("SELECT kind, source, created_at = '{moment}' FROM pg_clone_databases WHERE database = 'then'");
    assert_eq!(admin.value(lineage), "clone|app|t");
    admin.fails("SELECT promote_clone('then', replacing => 'app', force => true)").mentions("an earlier moment");

    app.exec("SELECT snapshot_database('app', 'before', before_xid => (SELECT xmin FROM t WHERE id = 1))");
    assert_eq!(admin.value("SELECT snapshot_at('app', now())"), "before");
    admin.exec(format!("SELECT snapshot_database('app', 'before', replace => true, as_of => '{moment}')"));
    admin.exec("SELECT restore_database('app', 'before', force => true)");
    assert_eq!(cluster.fingerprint("app"), expected);
    assert_tidy(&cluster);
}

#[test]
fn a_sequence_gives_out_no_value_again() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    app.exec("CREATE TABLE t (n serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES");
    admin.exec("SELECT snapshot_database('app', 'snap')");
    // The first value has logged these.
    app.exec("INSERT INTO t SELECT FROM generate_series(1, 5)");
    admin.exec(clone_at("then", &now(&admin)));
    assert_eq!(run_in(&cluster, "then", "INSERT INTO t DEFAULT VALUES RETURNING n"), ["34"]);
}

#[test]
fn a_sequence_that_has_gone_just_before_the_snapshot_leaves_no_file() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    app.exec("BEGIN; CREATE SEQUENCE aborted; ROLLBACK").exec("CREATE SEQUENCE dropped").exec("DROP SEQUENCE dropped");
    admin.exec("SELECT snapshot_database('app', 'snap')");
    app.exec("CREATE TABLE later ()");
    admin.exec(clone_at("then", &now(&admin)));
    assert_files_match_catalog(&cluster, "then");
}

#[test]
fn a_crash_that_gives_the_snapshot_later_lsns_hides_no_change() {
    let cluster = server().start();
    create_small(&cluster, "app");
    let admin = cluster.admin();
    let (hold, call) = cluster.run_until(&admin, "validated", "SELECT snapshot_database('app', 'snap')");
    insert(&cluster, "app", 2);
    hold.release();
    call.join();
    // Replay gives the snapshot's pages the LSNs of their images, which follow that row's.
    cluster.kill();
    cluster.start();
    assert_eq!(numbers_at(&cluster, &now(&cluster.admin())), "1,2");
}

#[test]
fn a_snapshot_that_a_reader_has_pruned_still_serves_and_a_written_one_does_not() {
    let cluster = server().start();
    let (admin, app, reader) = (cluster.admin(), cluster.create_database("app"), cluster.connect("app"));
    app.exec("CREATE TABLE t (n int); INSERT INTO t SELECT generate_series(1, 220)");
    admin.exec("SELECT snapshot_database('app', 'older')");
    // The reader keeps the source from pruning the page.
    reader.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    app.exec("DELETE FROM t WHERE n > 2");
    admin.exec("SELECT snapshot_database('app', 'snap')");
    app.exec("INSERT INTO t VALUES (3)");
    reader.exec("COMMIT");
    app.exec("VACUUM t").exec("INSERT INTO t VALUES (4)");
    let moment = now(&admin);
    let in_snapshot = |sql| {
        admin.exec("ALTER DATABASE snap ALLOW_CONNECTIONS true");
        run_in(&cluster, "snap", sql);
        admin.exec("ALTER DATABASE snap ALLOW_CONNECTIONS false");
    };
    in_snapshot("TABLE t");
    assert_eq!(numbers_at(&cluster, &moment), "1,2,3,4");
    in_snapshot("CREATE TABLE foreign_to_app ()");
    admin.exec(clone_at("then", &moment));
    assert_eq!(cluster.fingerprint("then"), cluster.fingerprint("app"));
    admin.exec("SELECT drop_clone('older')");
    admin.fails(clone_at("other", &moment)).has_code("55000").mentions("snapshot \"snap\" has changed");
}

#[test]
fn a_snapshot_that_has_left_a_transaction_out_reaches_past_its_commit() {
    let cluster = server().start();
    create_small(&cluster, "app");
    let (admin, writer, standby) = (cluster.admin(), cluster.connect("app"), cluster.standby());
    writer.exec("BEGIN; UPDATE t SET n = 5; CREATE TABLE new (n int PRIMARY KEY); CREATE TABLE more AS TABLE t");
    admin.exec("SELECT snapshot_database('app', 'snap')");
    let open = now(&admin);
    let id = writer.value("SELECT pg_current_xact_id()::xid");
    writer.exec("COMMIT");
    admin.exec("SELECT count(*) FROM schema_diff('snap', 'app')");
    assert_eq!([inside(&cluster, "snap", numbers), numbers_at(&cluster, &open)], ["1", "1"]);
    admin
        .exec(format!("SELECT clone_database('app', 'before', before_xid => '{id}')"))
        .exec(clone_at("then", &now(&admin)));
    assert_eq!(numbers(&cluster, "before"), "1");
    // Until a checkpoint, the snapshot has an empty file for each of the new tables, which its standby lacks.
    admin.exec("CHECKPOINT").exec(clone_at("later", &now(&admin)));
    standby.catch_up(&cluster);
    standby.promote();
    for name in ["then", "later"] {
        [&cluster, &standby].into_iter().for_each(|server| server.assert_same("app", name));
    }
}

#[test]
fn unlogged_tables_are_empty_and_no_restore_passes_that_on_unasked() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    app.exec("CREATE UNLOGGED TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)");
    admin.exec("SELECT snapshot_database('app', 'snap')");
    app.exec("CREATE UNLOGGED TABLE later (n serial PRIMARY KEY)");
    admin.exec(clone_at("then", &now(&admin)));
    admin.warnings()[0].mentions("unlogged tables of \"then\" are empty");
    run_in(&cluster, "then", "INSERT INTO t VALUES (1); INSERT INTO later DEFAULT VALUES");
    cluster.amcheck("then");

    admin.exec("SELECT snapshot_database('app', 'before', as_of => now())");
    let restore = "SELECT restore_database('app', 'before', force => true)";
    admin.fails(restore).has_code("55000").mentions("require_unlogged_rows");
    admin.exec("SET pg_clone.require_unlogged_rows = off").exec(restore);
}

#[test]
fn roles_are_those_of_the_moment() {
    let (cluster, admin, _) = with_past(server());
    admin.exec("CREATE ROLE reader; CREATE ROLE keeper");
    run_in(&cluster, "app", "GRANT SELECT, UPDATE (n) ON t TO reader; ALTER TABLE t OWNER TO keeper");
    let reader = cluster.connect("app");
    reader.exec("SET ROLE reader; CREATE TEMPORARY TABLE scratch ()");
    let moment = now(&admin);
    cluster.disconnect(reader);
    run_in(&cluster, "app", "DROP TABLE t");
    admin.exec("DROP ROLE reader").exec(clone_at("then", &moment));
    assert!(admin.notices().iter().any(|notice| notice.contains("have been dropped since")));
    let lists = "SELECT relacl, attacl FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum = 1 WHERE relname = 't'";
    assert!(!run_in(&cluster, "then", lists)[0].contains(|letter: char| letter.is_ascii_digit()));
    admin.fails("DROP ROLE keeper").has_code("2BP01");
    admin.exec("SELECT drop_clone('then')").exec("DROP ROLE keeper");
    admin.fails(clone_at("then", &moment)).has_code("42704").mentions("table public.t");
    assert_tidy(&cluster);
}

#[test]
fn a_login_trigger_of_the_moment_fires() {
    let (cluster, admin, _) = with_past(server());
    let event = if major() < 17 { "ddl_command_start" } else { "login" };
    run_in(
        &cluster,
        "app",
        format!(
            "CREATE FUNCTION greet() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (9); END';
             CREATE EVENT TRIGGER greeting ON {event} EXECUTE FUNCTION greet()"
        ),
    );
    let moment = now(&admin);
    run_in(&cluster, "app", "DROP EVENT TRIGGER greeting");
    // This login finds no trigger, and clears the flag in the source's row.
    numbers(&cluster, "app");
    admin.wait_until(
        "SELECT to_jsonb(d) ->> 'dathasloginevt' IS DISTINCT FROM 'true' FROM pg_database d WHERE datname = 'app'",
    );
    admin.exec(clone_at("then", &moment));
    assert_eq!(numbers(&cluster, "then"), if major() < 17 { "1,2,3" } else { "1,2,3,9" });
}

#[test]
fn only_the_owner_gets_the_past_and_never_through_a_masked_snapshot() {
    let (cluster, admin, moment) = with_past(server());
    admin.exec("CREATE ROLE stranger LOGIN CREATEDB; CREATE ROLE keeper LOGIN CREATEDB");
    admin.exec(
        "ALTER DATABASE app IS_TEMPLATE true; ALTER DATABASE app OWNER TO keeper; ALTER DATABASE snap OWNER TO keeper",
    );
    let (stranger, keeper) = (cluster.connect_as("stranger", "postgres"), cluster.connect_as("keeper", "postgres"));
    stranger.fails(clone_at("then", &moment)).has_code("42501");
    assert_eq!([&stranger, &keeper].map(|session| session.rows("SELECT database FROM pg_clone_history").len()), [0, 1]);
    keeper.exec(clone_at("then", &moment));
    assert_eq!(numbers(&cluster, "then"), "1,2");

    run_in(&cluster, "app", "ALTER TABLE t OWNER TO keeper");
    admin
        .exec("SELECT drop_clone('snap')")
        .exec("SELECT mask_database('app', 'masked', script => 'UPDATE t SET n = 0')");
    for source in ["app", "masked"] {
        let sql = format!("SELECT clone_database('{source}', 'other', as_of => clock_timestamp())");
        admin.fails(sql).has_code(INVALID_PARAMETER_VALUE).mentions("No moment can be reached");
    }
}

#[test]
fn bad_arguments_are_refused() {
    let (cluster, admin, moment) = with_past(server());
    let writer = cluster.connect("app");
    let open = writer.exec("BEGIN").value("SELECT pg_current_xact_id()::xid");
    let older = run_in(&cluster, "app", "SELECT xmin FROM t WHERE n = 1").concat();
    for (arguments, cause) in [
        ("as_of => now() - interval '1 day'".into(), "The moments from"),
        ("as_of => now() + interval '1 day'".into(), "The moments from"),
        ("as_of => 'infinity'".into(), "must be finite"),
        ("as_of => now(), before_xid => '900'".into(), "exclude each other"),
        ("before_xid => '2'".into(), "has not run"),
        ("before_xid => '2000000'".into(), "has not run"),
        (format!("before_xid => '{open}'"), "has not ended"),
        (format!("before_xid => '{older}'"), "The moments from"),
    ] {
        let arguments: String = arguments;
        admin
            .fails(format!("SELECT clone_database('app', 'then', {arguments})"))
            .has_code(INVALID_PARAMETER_VALUE)
            .mentions(cause);
    }
    for function in ["clone_database", "snapshot_database"] {
        let nothing =
            ["as_of => (SELECT now() WHERE false)", "before_xid => (SELECT xmin FROM pg_class WHERE oid = 0)"];
        nothing
            .iter()
            .for_each(|it| _ = admin.fails(format!("SELECT {function}('app', 'then', {it})")).has_code("22004"));
    }
    admin
        .fails(format!("SELECT snapshot_database('app', 'snap', replace => true, as_of => '{moment}')"))
        .mentions("leads to");
    admin.fails(clone_at("snap", &moment)).has_code("42P04");
    admin.exec("BEGIN").fails(clone_at("then", &moment)).has_code("25001");
    admin.exec("ROLLBACK");
    writer.exec("COMMIT");
    assert_tidy(&cluster);

    crate::backups::restart_with(&cluster, "");
    cluster.admin().fails(clone_at("then", &moment)).has_code("55000").mentions("preloaded");
}

#[test]
fn an_index_entry_that_a_reader_of_the_snapshot_marks_as_dead_hides_no_later_row() {
    let cluster = server().checksums(false).start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    app.exec("CREATE TABLE t AS SELECT 1 + (i = 50)::int n FROM generate_series(1, 100) i; CREATE INDEX ON t (n)");
    app.exec("DELETE FROM t WHERE n = 2").exec("VACUUM t").exec("SET enable_indexscan = off; DELETE FROM t");
    admin.exec("SELECT snapshot_database('app', 'snap')").exec("ALTER DATABASE snap ALLOW_CONNECTIONS true");
    assert_eq!(run_in(&cluster, "snap", BY_INDEX), ["0"]);
    app.exec("INSERT INTO t VALUES (1)");
    admin.exec(clone_at("then", &now(&admin)));
    assert_eq!(run_in(&cluster, "then", BY_INDEX), ["1"]);
}

#[test]
fn an_index_gets_the_pages_that_its_build_had_logged_and_not_written_at_the_snapshot() {
    let cluster = server().start();
    create_small(&cluster, "app");
    let (admin, app, reader) = (cluster.admin(), cluster.connect("app"), cluster.connect("app"));
    reader.exec("CHECKPOINT").exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    let build = app.spawn("CREATE INDEX CONCURRENTLY by_n ON t (n)");
    admin.wait_until("SELECT EXISTS (SELECT FROM pg_stat_progress_create_index WHERE phase ~ 'old snapshots')");
    // Nothing stops a build between its record and its write, so that write is taken back for a while.
    let file = cluster.relation_file("app", "by_n");
    let pages = fs::read(&file).unwrap();
    fs::write(&file, []).unwrap();
    admin.exec("SELECT snapshot_database('app', 'snap')");
    fs::write(&file, pages).unwrap();
    reader.exec("COMMIT");
    build.join();
    admin.exec(clone_at("then", &now(&admin)));
    assert_eq!(run_in(&cluster, "then", BY_INDEX), ["1"]);
    cluster.amcheck("then");
}

#[test]
fn a_table_that_had_a_file_and_no_catalog_row_at_the_snapshot_has_its_file() {
    let cluster = server().start();
    let (admin, writer, locker) = (cluster.admin(), cluster.create_database("app"), cluster.connect("app"));
    // A new table gets its file first, and then its row type.
    locker.exec("BEGIN; LOCK pg_type IN SHARE MODE");
    let creation = writer.exec("BEGIN; SELECT pg_current_xact_id()").spawn("CREATE TABLE t (n int); COMMIT");
    wait_for_lock(&cluster, "relation = 'pg_type'::regclass");
    // A file that has been dropped stays until a checkpoint.
    admin.exec("SELECT snapshot_database('app', 'snap', wait => '0')").exec("CHECKPOINT");
    locker.exec("COMMIT");
    creation.join();
    assert_eq!(numbers_at(&cluster, &now(&admin)), "");
}

#[test]
fn a_truncated_visibility_map_takes_no_row_with_it() {
    let cluster = server().start();
    let (admin, app) = (cluster.admin(), cluster.create_sample("app"));
    app.exec("CREATE EXTENSION pg_visibility").exec("VACUUM t");
    admin.exec("SELECT snapshot_database('app', 'snap')");
    app.exec("SELECT pg_truncate_visibility_map('t')");
    let standby = cluster.standby();
    admin.exec(clone_at("then", &now(&admin)));
    standby.catch_up(&cluster);
    assert_eq!(
        run_in(&standby, "then", "SELECT (SELECT count(*) FROM t), all_visible FROM pg_visibility_map_summary('t')"),
        ["10000|0"]
    );
}

#[test]
fn large_wal_segments_are_read() {
    let cluster = server().set("min_wal_size", "256MB").start();
    cluster.stop();
    cluster.program("pg_resetwal").args(["--wal-segsize=64", "-D"]).arg(cluster.data_dir()).run();
    cluster.start();
    let admin = app_with_snapshot(&cluster);
    assert_eq!(numbers_at(&cluster, &now(&admin)), "1,2");
}

#[test]
fn without_full_page_writes_a_snapshot_that_has_been_read_is_right_or_refused() {
    let cluster = server().set("full_page_writes", "off").start();
    let (admin, app) = (cluster.admin(), cluster.create_database("app"));
    // Each row has a page of its own.
    app.exec(
        "CREATE TABLE t (n int, pad char(1000) DEFAULT '') WITH (fillfactor = 10); CREATE INDEX ON t USING hash (n)",
    );
    app.exec("INSERT INTO t VALUES (1)").exec("SET enable_indexscan = off; DELETE FROM t").exec("CHECKPOINT");
    admin.exec("SELECT snapshot_database('app', 'snap')").exec("ALTER DATABASE snap ALLOW_CONNECTIONS true");
    app.exec("INSERT INTO t VALUES (1)");
    let moment = now(&admin);
    // Marking the first entry as dead gives the index's page an LSN after that of the second.
    assert_eq!(run_in(&cluster, "snap", BY_INDEX), ["0"]);
    admin.exec(clone_at("then", &moment));
    assert_eq!(run_in(&cluster, "then", BY_INDEX), ["1"]);

    app.exec("ALTER TABLE t RENAME TO other");
    admin.fails(clone_at("later", &now(&admin))).has_code("0A000").mentions("full_page_writes");
}
