//! rehearse.

use crate::common::*;

const SHOP: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT id, 0 FROM generate_series(1, 2000) id;
                    CREATE TABLE u (id int)";

fn rehearse(session: &Session, columns: &str, script: &str) -> Vec<String> {
    session.rows(format!("SELECT {columns} FROM rehearse('a', {})", literal(script)))
}

/// The database `a` belongs to a role that is no superuser, whose session this returns.
fn shop() -> (Cluster, Session) {
    let cluster = quiet_cluster(Fs::Xfs, true).set("fsync", "off").start();
    cluster.admin().exec("CREATE ROLE owner LOGIN CREATEDB").exec("CREATE DATABASE a OWNER owner");
    let owner = cluster.connect_as("owner", "a");
    owner.exec(SHOP);
    (cluster, owner)
}

#[track_caller]
fn assert_no_clone_is_left(cluster: &Cluster) {
    cluster.admin().wait_until("SELECT count(*) = 4 FROM pg_database WHERE datconnlimit <> -2");
    assert_no_job_is_left(cluster);
}

#[test]
fn each_statement_has_its_locks_rewrites_time_and_wal() {
    let (cluster, owner) = shop();
    let before = cluster.fingerprint("a");
    let script = "
        BEGIN;
        SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
        INSERT INTO u VALUES (1);
        SAVEPOINT s;
        ALTER TABLE t ALTER n TYPE bigint;
        ROLLBACK TO s;
        ALTER TABLE t ADD note text DEFAULT ';';
        COMMIT;
        CREATE INDEX CONCURRENTLY t_n ON t (n);
        DO $$ BEGIN TRUNCATE u; COMMIT; PERFORM pg_sleep(0.1); END $$;
        ALTER TABLE u RENAME TO w;
        DROP TABLE w;
        VACUUM FULL t;
        UPDATE t SET n = 1 / (id - 9);
        SELECT 'not reached'";
    let steps = owner.query(format!(
        "SELECT step, statement, extract(epoch FROM elapsed) AS seconds, wal_bytes, error,
                concat_ws(' ', locks->>'public.t', locks->>'public.u', locks->>'public.w', nullif(rewritten, '{{}}')) AS effects
         FROM rehearse('a', {}, keep_as => 'kept')",
        literal(script)
    ));
    let expected = [
        "",
        "",
        "RowExclusiveLock",
        "",
        "AccessExclusiveLock {public.t}",
        "",
        "AccessExclusiveLock",
        "",
        "ShareUpdateExclusiveLock",
        "AccessExclusiveLock {public.u}",
        "AccessExclusiveLock",
        "AccessExclusiveLock",
        "AccessExclusiveLock {public.t}",
        "RowExclusiveLock",
    ];
    assert_eq!(steps.iter().map(|step| step.text("effects")).collect::<Vec<_>>(), expected);
    assert_eq!((steps[6].int("step"), steps[6].text("statement")), (7, "ALTER TABLE t ADD note text DEFAULT ';'"));
    assert!(steps[9].get::<f64>("seconds") >= 0.1);
    assert!(steps[0].int("wal_bytes") == 0 && steps[4].int("wal_bytes") > 100_000);
    let errors: Vec<_> = steps.iter().filter_map(|step| step.maybe("error")).collect();
    assert_eq!((errors, steps[13].maybe("error").is_some()), (vec!["division by zero"], true));

    assert_eq!(cluster.fingerprint("a"), before);
    assert_eq!(
        owner.value("SELECT kind, source, owner FROM pg_clone_databases WHERE database = 'kept'"),
        "clone|a|owner"
    );
    assert_eq!(owner.rows("SELECT * FROM table_diff('a', 'kept')"), ["public.t|0|0|0|t"]);
    cluster.amcheck("kept");
    // This waits for pg_amcheck's backend, which is a superuser's and so not the owner's to end.
    owner.exec("SELECT drop_clone('kept')");
    assert_no_clone_is_left(&cluster);
}

#[test]
fn a_step_in_a_transaction_lists_only_the_locks_that_it_adds() {
    let (_cluster, owner) = shop();
    let script = "BEGIN; TABLE u; LOCK u; CREATE TABLE w (); ALTER TABLE u SET UNLOGGED; ALTER TABLE u SET LOGGED;
                  ALTER TABLE u RENAME TO x; COMMIT AND CHAIN; LOCK x; ROLLBACK";
    let steps = rehearse(&owner, "locks, rewritten", script);
    let expected = [
        "{}|{}",
        r#"{"public.u": "AccessShareLock"}|{}"#,
        r#"{"public.u": "AccessExclusiveLock"}|{}"#,
        r#"{"public.w": "AccessExclusiveLock"}|{}"#,
        "{}|{public.u}",
        "{}|{public.u}",
        "{}|{}",
        "{}|{}",
        r#"{"public.x": "AccessExclusiveLock"}|{}"#,
        "{}|{}",
    ];
    assert_eq!(steps, expected);
}

#[test]
fn locks_that_a_handled_exception_gives_up_are_listed() {
    let (_cluster, owner) = shop();
    let block = |body| format!("DO $$ BEGIN {body}; PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN END $$;");
    let script = [block("LOCK u"), "BEGIN;".into(), block("DELETE FROM u"), block("LOCK u"), "LOCK u; COMMIT".into()];
    let locks = rehearse(&owner, "locks->>'public.u'", &script.concat());
    assert_eq!(
        locks,
        ["AccessExclusiveLock", "NULL", "RowExclusiveLock", "AccessExclusiveLock", "AccessExclusiveLock", "NULL"]
    );
}

/// The tables outnumber the slots of the fast path, and a strong lock moves a weak one out of it.
#[test]
fn the_locks_of_a_long_transaction_are_those_that_pg_locks_shows() {
    let (_cluster, owner) = shop();
    owner.exec(String::from_iter((0..100).map(|n| format!("CREATE TABLE t{n} ();"))));
    let modes = ["ACCESS SHARE", "ROW SHARE", "ROW EXCLUSIVE", "ACCESS SHARE", "SHARE", "ACCESS EXCLUSIVE"];
    let statement = |n: usize| match n % 90 {
        60 => "SAVEPOINT s".into(),
        89 => "ROLLBACK TO s".into(),
        _ => format!("LOCK t{} IN {} MODE", n * 37 % 100, modes[(n * n + n / 100) % 7 % 6]),
    };
    let script = Vec::from_iter(std::iter::once("BEGIN".into()).chain((0..400).map(statement)));
    let order = "ARRAY['AccessShareLock', 'RowShareLock', 'RowExclusiveLock', 'ShareLock', 'AccessExclusiveLock']";
    let strongest = format!(
        "SELECT relation::regclass::text AS name, max(array_position({order}, mode)) AS level FROM pg_locks
         WHERE pid = pg_backend_pid() AND relation >= 16384 GROUP BY 1"
    );
    let mut held = "{}".to_owned();
    let added = |statement: &String| {
        let row = owner.exec(statement).row(format!(
            "SELECT coalesce(jsonb_object_agg(name, level), '{{}}') AS held,
                    coalesce(jsonb_object_agg('public.' || name, ({order})[level])
                             FILTER (WHERE level > coalesce(('{held}'::jsonb->name)::int, 0)), '{{}}') AS added
             FROM ({strongest}) locks"
        ));
        held = row.get("held");
        row.get::<String>("added")
    };
    let expected = Vec::from_iter(script.iter().map(added));
    assert_eq!(rehearse(owner.exec("ROLLBACK"), "locks", &script.join(";")), expected);
}

#[test]
fn a_single_transaction_holds_its_locks_and_fails_as_one() {
    let (_cluster, owner) = shop();
    let wrapped = |columns: &str, script: &str, more: &str| {
        owner
            .rows(format!("SELECT {columns} FROM rehearse('a', {}, single_transaction => true{more})", literal(script)))
    };
    let locks = wrapped("step, statement, locks->>'public.u'", "LOCK u; TABLE u", "");
    assert_eq!(locks, ["1|LOCK u|AccessExclusiveLock", "2|TABLE u|NULL", "3|COMMIT|NULL"]);
    let late = "DELETE FROM t; ALTER TABLE u ADD UNIQUE (id) INITIALLY DEFERRED; INSERT INTO u VALUES (1), (1)";
    assert_eq!(wrapped("statement, detail", late, ", keep_as => 'kept'")[3], "COMMIT|Key (id)=(1) already exists.");
    assert_eq!(owner.rows("SELECT * FROM table_diff('a', 'kept')"), [""; 0]);
    assert_eq!(wrapped("statement", "BEGIN; COMMIT", ""), ["BEGIN", "COMMIT"]);

    let index = "\nCREATE INDEX CONCURRENTLY ON t (n);";
    assert!(wrapped("error", &format!("-- +goose Up{index}"), "")[0].contains("inside a transaction block"));
    for start in
        ["-- +goose NO TRANSACTION\n-- +goose Up", "-- migrate:up transaction:false", "-- +migrate Up notransaction"]
    {
        owner.notices();
        assert_eq!(wrapped("error", &format!("{start}{index}"), ""), ["NULL"]);
        assert!(owner.notices().iter().any(|notice| notice.contains("without a transaction")));
    }
}

#[test]
fn a_rehearsal_has_the_settings_and_libraries_of_its_owners_login() {
    let (cluster, owner) = shop();
    let admin = cluster.admin();
    admin.exec(
        "CREATE ROLE deployer; GRANT deployer TO owner; ALTER ROLE owner IN DATABASE a SET role = deployer;
         ALTER ROLE owner SET lock_timeout = '7s'; ALTER DATABASE a SET statement_timeout = '9min';
         ALTER DATABASE a SET default_transaction_isolation = serializable; ALTER DATABASE a SET TimeZone = 'Asia/Tokyo';
         ALTER DATABASE a SET session_preload_libraries = auto_explain; ALTER DATABASE a SET auto_explain.log_level = notice",
    );
    let settings = "SELECT jsonb_object_agg(name, setting) || jsonb_build_object('role', current_user) FROM pg_settings
                    WHERE name !~ '^(application_name|client_|pg_clone|restrict_nonsystem)'";
    let real = cluster.connect_as("owner", "a").value(settings);
    assert!(real.contains("auto_explain.log_verbose") && real.contains("deployer"));
    owner.exec("SET work_mem = '77MB'; SET lock_timeout = '1h'");
    let script = format!("SET lock_timeout = 1; RESET ALL; DO $$ BEGIN RAISE '%', ({settings}); END $$");
    let rehearsed = &rehearse(&owner, "error", &script)[2];
    let differences =
        format!("SELECT * FROM jsonb_each({}) EXCEPT SELECT * FROM jsonb_each({})", literal(&real), literal(rehearsed));
    assert_eq!(admin.rows(differences), [""; 0]);

    admin.exec("ALTER DATABASE a SET statement_timeout = '50ms'");
    assert_eq!(rehearse(&owner, "error", "SELECT pg_sleep(60)"), ["canceling statement due to statement timeout"]);
    admin.exec("ALTER DATABASE a RESET statement_timeout; ALTER DATABASE a SET default_transaction_read_only = on");
    assert!(rehearse(&owner, "error", "CREATE TEMP TABLE w ()")[0].contains("read-only"));
}

#[test]
fn a_script_alters_foreign_servers_and_the_kept_clone_has_none_of_their_secrets() {
    let (cluster, _) = shop();
    let admin = cluster.admin();
    cluster.connect("a").exec(
        "CREATE EXTENSION postgres_fdw; CREATE FOREIGN DATA WRAPPER w OPTIONS (debug 'on');
         CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (dbname 'far', fetch_size '5'); ALTER SERVER s OWNER TO owner;
         CREATE USER MAPPING FOR owner SERVER s OPTIONS (password 'secret'); CREATE USER MAPPING FOR PUBLIC SERVER s",
    );
    let script = "ALTER SERVER s OPTIONS (SET dbname 'other', DROP fetch_size); DROP USER MAPPING FOR PUBLIC SERVER s;
                  ALTER USER MAPPING FOR owner SERVER s OPTIONS (SET password 'new'); ALTER SERVER s OPTIONS (ADD dbname 'x')";
    let errors = admin.rows(format!("SELECT error FROM rehearse('a', {}, keep_as => 'kept')", literal(script)));
    assert_eq!(errors, ["NULL", "NULL", "NULL", r#"option "dbname" provided more than once"#]);
    let left = "SELECT (SELECT count(*) FROM pg_user_mapping), (SELECT count(srvoptions) FROM pg_foreign_server),
                       count(fdwoptions), count(nullif(fdwhandler, 0)) FROM pg_foreign_data_wrapper";
    assert_eq!(run_in(&cluster, "kept", left), ["0|0|0|0"]);
}

#[test]
fn a_script_stops_at_its_first_error_of_any_kind() {
    let (cluster, owner) = shop();
    for (script, last) in [
        ("SELECT 'é;'; DELETE FROM t -- why;\n WHER x = ';'; SELECT 3", r#"2|syntax error at or near "x""#),
        ("SELECT 1; SELECT 'open; SELECT 3", r#"2|unterminated quoted string at or near "'open; SELECT 3""#),
        ("SET statement_timeout = '50ms'; SELECT pg_sleep(60)", "2|canceling statement due to statement timeout"),
        (
            "BEGIN; CREATE INDEX CONCURRENTLY ON t (n); COMMIT",
            "2|CREATE INDEX CONCURRENTLY cannot run inside a transaction block",
        ),
        ("COPY t TO STDOUT", "1|a script cannot use COPY TO STDOUT"),
        ("SELECT 1; /* open; SELECT 3", r#"2|unterminated /* comment at or near "/* open; SELECT 3""#),
        ("BEGIN; PREPARE TRANSACTION 'x'", "2|a script cannot use PREPARE TRANSACTION"),
        (
            "ALTER TABLE u ADD UNIQUE (id) INITIALLY DEFERRED; BEGIN; INSERT INTO u VALUES (1), (1); COMMIT",
            r#"4|duplicate key value violates unique constraint "u_id_key""#,
        ),
    ] {
        assert_eq!(rehearse(&owner, "step, error", script).last().unwrap(), last);
    }
    assert_eq!(rehearse(&owner, "step", " ; -- nothing"), [""; 0]);
    owner.notices();
    assert_eq!(rehearse(&owner, "error", "BEGIN; DELETE FROM t"), ["NULL", "NULL"]);
    owner.warnings()[0].mentions("open transaction");
    owner.fails("BEGIN; SELECT rehearse('a', '')").has_code("25001");
    cluster.admin().exec("ALTER ROLE owner NOCREATEDB");
    owner.exec("ROLLBACK").fails("SELECT rehearse('a', '')").has_code("42501");
    assert_no_clone_is_left(&cluster);
}

#[test]
fn nothing_outside_the_clone_is_changed_or_reached() {
    let cluster = quiet_cluster(Fs::Xfs, true).set("fsync", "off").start();
    let (a, admin) = (cluster.create_database("a"), cluster.admin());
    let (sockets, file) = (cluster.socket_dir().display(), cluster.socket_dir().join("written"));
    admin
        .exec("CREATE ROLE someone; CREATE TABLE real (n int); GRANT CREATE ON DATABASE a TO someone")
        .exec("SELECT clone_database('a', 'b')");
    a.exec(format!(
        "CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink;
         CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{sockets}', dbname 'postgres');
         CREATE USER MAPPING FOR postgres SERVER s; CREATE FOREIGN TABLE real (n int) SERVER s; INSERT INTO real VALUES (1)"
    ));
    let outside = || {
        let globals = cluster.program("pg_dumpall").arg("--globals-only").run();
        let databases = "SELECT d, shobj_description(oid, 'pg_database'), (SELECT count(*) FROM pg_db_role_setting), (SELECT count(*) FROM real)
                         FROM pg_database d WHERE datconnlimit <> -2 ORDER BY oid";
        (globals.lines().filter(|line| !line.starts_with('\\')).collect::<String>(), admin.rows(databases))
    };
    // After the first start, the expiry worker gives template1 a setting and grants a parameter, in one transaction.
    admin.wait_until("SELECT EXISTS (SELECT FROM pg_db_role_setting WHERE setdatabase = 1)");
    let before = outside();
    let nested = [
        "CREATE ROLE new".to_owned(),
        "ALTER ROLE someone LOGIN".into(),
        "ALTER ROLE someone SET work_mem = 100".into(),
        "ALTER ROLE someone RENAME TO other".into(),
        "GRANT pg_monitor TO someone".into(),
        "DROP OWNED BY someone".into(),
        "REASSIGN OWNED BY someone TO postgres".into(),
        "ALTER DATABASE a SET work_mem = 100".into(),
        "ALTER DATABASE a CONNECTION LIMIT 5".into(),
        "ALTER DATABASE a OWNER TO someone".into(),
        "COMMENT ON DATABASE a IS NULL".into(),
        "REVOKE ALL ON DATABASE a FROM PUBLIC".into(),
        "GRANT SET ON PARAMETER work_mem TO someone".into(),
        "ALTER TABLESPACE pg_default SET (seq_page_cost = 2)".into(),
        "UPDATE pg_database SET datconnlimit = 7".into(),
        "PERFORM drop_clone('b')".into(),
        "PERFORM postgres_fdw_disconnect_all()".into(),
        "PERFORM pg_create_physical_replication_slot('slot')".into(),
        format!("PERFORM dblink_exec('{}', 'DELETE FROM real')", cluster.conninfo("postgres")),
        format!("COPY (SELECT) TO '{}'", file.display()),
    ];
    // One script tries them all, and fails if any gets another answer than the refusal.
    let attempt =
        |sql: &String| format!("DO $$ BEGIN {sql}; RAISE 'it ran'; EXCEPTION WHEN feature_not_supported THEN END $$;");
    let errors = rehearse(&admin, "statement, error", &nested.iter().map(attempt).collect::<String>());
    assert!(errors.len() == nested.len() && errors.last().unwrap().ends_with("|NULL"), "{:?}", errors.last());
    for (sql, what) in [
        ("DROP DATABASE b", "DROP DATABASE"),
        ("ALTER SYSTEM SET work_mem = 100", "ALTER SYSTEM"),
        ("VACUUM FULL", "VACUUM"),
        ("REINDEX SYSTEM a", "REINDEX"),
        (&nested[0], "CREATE ROLE"),
    ] {
        assert_eq!(
            rehearse(&admin, "error", sql),
            [format!("{what} is refused, since it would act outside the clone")]
        );
    }
    assert_eq!(
        rehearse(&admin, "error", "DELETE FROM real"),
        [r#"foreign-data wrapper "postgres_fdw" has no handler"#]
    );
    assert_eq!(outside(), before);
    assert!(!file.exists());
}

#[test]
fn nobody_reads_the_clone_meanwhile_and_a_cancel_leaves_none() {
    let (cluster, owner) = shop();
    let admin = cluster.admin();
    let running = owner.spawn("SELECT rehearse('a', 'SELECT pg_sleep(600)', keep_as => 'kept')");
    let clone = eventually_some("the script runs", || {
        admin.rows("SELECT datname FROM pg_stat_activity WHERE wait_event = 'PgSleep'").pop()
    });
    assert!(cluster.try_connect(&clone).is_err());
    admin.fails(format!("SELECT table_diff('a', '{clone}')")).has_code("55000").mentions("unfinished");
    running.cancel();
    running.fails().has_code("57014");
    assert_no_clone_is_left(&cluster);
}
