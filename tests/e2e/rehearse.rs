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
    assert_eq!(owner.rows("SELECT * FROM table_diff('a', 'kept')"), ["public.t|0|2000|0|t"]);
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
        ("COPY t FROM STDIN", "1|a script cannot use COPY with STDIN or STDOUT"),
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
