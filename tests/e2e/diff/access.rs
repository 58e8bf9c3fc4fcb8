//! A caller sees only what they could select on both sides, and runs no code of the other database.

use super::*;

/// Each of these shows something of the database.
fn reads_of(database: &str) -> [String; 6] {
    [
        format!("SELECT table_diff('{database}', 'postgres')"),
        format!("SELECT schema_diff('postgres', '{database}')"),
        format!("SELECT row_diff('{database}', 'postgres', 't')"),
        format!("SELECT rows_in(NULL::t, '{database}')"),
        format!("SELECT rows_in(NULL::t, '{database}', true)"),
        format!("SELECT database_diff('{database}', 'postgres')"),
    ]
}

#[track_caller]
fn assert_reads(session: &Session, database: &str) {
    reads_of(database).iter().for_each(|read| _ = session.exec(read));
}

#[track_caller]
fn assert_refused(session: &Session, database: &str) {
    for read in reads_of(database) {
        session.fails(read).has_code("42501").mentions(format!("database \"{database}\""));
    }
}

/// `a` and `postgres` each have a table `t` that all may read. Returns the session of `reader` in `postgres`.
fn outsider(cluster: &Cluster) -> Session {
    let table = "CREATE TABLE t AS SELECT 1 AS n; GRANT SELECT ON t TO PUBLIC";
    cluster.admin().exec(table).exec("CREATE ROLE team; CREATE ROLE reader LOGIN IN ROLE team");
    cluster.create_database("a").exec(table);
    cluster.connect_as("reader", "postgres")
}

/// Lets `reader` read both twins from anywhere, with the privileges that it has in them.
fn admit_reader(cluster: &Cluster) {
    cluster.admin().exec("ALTER DATABASE a OWNER TO reader; ALTER DATABASE b OWNER TO reader");
}

#[test]
fn the_connect_of_public_opens_no_other_database() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let (reader, admin) = (outsider(&cluster), cluster.admin());
    assert_refused(&reader, "a");
    admin.exec("GRANT ALL ON DATABASE a TO PUBLIC; GRANT CREATE ON DATABASE a TO reader");
    assert_refused(&reader, "a");
    for (open, close) in [
        ("GRANT CONNECT ON DATABASE a TO reader", "REVOKE CONNECT ON DATABASE a FROM reader"),
        ("GRANT CONNECT ON DATABASE a TO team", "ALTER DATABASE a ALLOW_CONNECTIONS false"),
        ("ALTER DATABASE a ALLOW_CONNECTIONS true", "ALTER DATABASE a CONNECTION LIMIT 0"),
        ("ALTER DATABASE a OWNER TO team", "REVOKE team FROM reader"),
    ] {
        admin.exec(open);
        assert_reads(&reader, "a");
        admin.exec(close);
        assert_refused(&reader, "a");
    }
}

#[test]
fn a_copy_is_not_opened_by_the_connect_that_it_has_inherited() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let (reader, admin) = (outsider(&cluster), cluster.admin());
    admin.exec("GRANT CONNECT ON DATABASE a TO reader; CREATE ROLE developer");
    admin.exec("SELECT snapshot_database('a', 'snap'), clone_database('a', 'copy')");
    cluster.connect("a").exec("REVOKE SELECT ON t FROM PUBLIC");
    reader.fails("SELECT row_diff('a', 'postgres', 't')").has_code("42501");
    assert_refused(&reader, "snap");
    assert_refused(&reader, "copy");
    assert_eq!(admin.value("SELECT error FROM rehearse('snap', 'DELETE FROM t')"), "NULL");

    admin.exec("SELECT branch_database('snap', 'branch', owner => 'developer')");
    assert_refused(&reader, "branch");
    admin.exec("GRANT CONNECT ON DATABASE branch TO reader");
    assert_reads(&reader, "branch");
}

#[test]
fn a_grant_opens_its_source_but_for_what_a_branch_lacks() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let (reader, admin) = (outsider(&cluster), cluster.admin());
    cluster.connect("a").exec(
        "CREATE FOREIGN DATA WRAPPER w OPTIONS (key 'secret'); CREATE SERVER s FOREIGN DATA WRAPPER w OPTIONS (key 'secret');
         GRANT USAGE ON FOREIGN SERVER s TO reader; CREATE USER MAPPING FOR reader SERVER s OPTIONS (password 'secret')",
    );
    admin.exec("SELECT snapshot_database('a', 'snap')").exec("SELECT grant_branch('snap', 'team')");
    assert_reads(&reader, "snap");
    assert_refused(&reader, "a");
    let secrets = "SELECT count(*) FROM schema_diff('postgres', 'snap') WHERE new_definition ~ 'secret'";
    assert_eq!([admin.int(secrets), reader.int(secrets)], [3, 0]);
    admin.exec("SELECT revoke_branch('snap', 'team')");
    assert_refused(&reader, "snap");
}

#[test]
fn large_objects_are_compared_for_a_role_that_may_read_them_all() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    cluster.admin().exec("CREATE ROLE reader LOGIN");
    let [_, b] = twins(&cluster, "SET ROLE reader; SELECT lo_from_bytea(1, 'old'); RESET ROLE");
    admit_reader(&cluster);
    let (reader, pages) = (cluster.connect_as("reader", "b"), "SELECT row_diff('a', 'b', 'pg_largeobject')");
    b.exec("SELECT lo_put(1, 0, 'new')");
    assert_eq!(reader.rows(TABLE_DIFF), ["pg_catalog.pg_largeobject|0|1|0|f"]);
    b.exec("SELECT lo_from_bytea(2, 'secret')");
    assert_eq!(reader.rows(TABLE_DIFF)[0], "pg_catalog.pg_largeobject|NULL|NULL|NULL|f");
    reader.fails(pages).has_code("42501");
    reader.fails("SELECT rows_in(NULL::pg_largeobject, 'a', true)").has_code("42501");
    b.exec("GRANT SELECT ON LARGE OBJECT 2 TO PUBLIC");
    assert_eq!(reader.rows(pages).len(), 2);
}

#[test]
fn what_the_caller_cannot_read_on_either_side_is_unknown() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    cluster.admin().exec("CREATE ROLE reader LOGIN");
    let [a, b] = twins(
        &cluster,
        "CREATE TABLE t (id int PRIMARY KEY, n int, secret text); INSERT INTO t VALUES (1, 0, 'x'), (2, 0, 'x');
         CREATE TABLE closed AS TABLE t; CREATE TABLE revoked AS TABLE t; CREATE TABLE granted AS TABLE t; CREATE TABLE same AS TABLE t;
         CREATE SCHEMA hidden; CREATE TABLE hidden.t AS TABLE t;
         GRANT SELECT ON t, revoked, same, hidden.t TO reader;
         CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;
         CREATE USER MAPPING FOR postgres SERVER s OPTIONS (password 'old secret')",
    );
    b.exec(
        "CREATE TABLE added AS TABLE t; REVOKE SELECT ON t, revoked FROM reader; GRANT SELECT (id, n) ON t TO reader; GRANT SELECT ON granted TO reader;
         UPDATE t SET secret = 'y'; ALTER USER MAPPING FOR postgres SERVER s OPTIONS (SET password 'new secret')",
    );
    admit_reader(&cluster);
    let [in_a, in_b] = ["a", "b"].map(|database| cluster.connect_as("reader", database));
    let unknown = ["hidden.t", "public.added", "public.closed", "public.granted", "public.revoked", "public.t"];
    // A stranger takes no lock on such a table.
    a.exec("BEGIN; LOCK closed");
    assert_eq!(
        in_b.exec("SET lock_timeout = '10s'").rows(TABLE_DIFF),
        unknown.map(|name| format!("{name}|NULL|NULL|NULL|f"))
    );
    a.exec("COMMIT");
    for table in &unknown[..5] {
        in_b.fails(format!("SELECT row_diff('a', 'b', '{table}')")).has_code("42501").mentions(table);
    }
    for table in ["revoked", "granted", "t"] {
        in_b.fails(format!("SELECT rows_in(NULL::{table}, 'a')")).has_code("42501");
        in_a.fails(format!("SELECT rows_in(NULL::{table}, 'b', true)")).has_code("42501");
    }

    b.exec("UPDATE t SET n = 1 WHERE id = 2");
    let changed = r#"changed|{"id": 2}|{"n": 0, "id": 2}|{"n": 1, "id": 2}"#;
    assert_eq!(in_b.rows("SELECT * FROM row_diff('a', 'b', 't')"), [changed]);
    assert_eq!(in_b.rows(TABLE_DIFF).last().unwrap(), "public.t|0|1|0|f");
    a.exec("REVOKE SELECT ON t FROM reader; GRANT SELECT (n) ON t TO reader");
    let without_key = [r#"added|NULL|NULL|{"n": 1}"#, r#"removed|NULL|{"n": 0}|NULL"#];
    assert_eq!(in_b.rows("SELECT * FROM row_diff('a', 'b', 't') ORDER BY 1"), without_key);

    let secrets = "SELECT count(*) FROM schema_diff('a', 'b') WHERE new_definition ~ 'new secret'";
    assert_eq!([b.int(secrets), in_b.int(secrets), b.exec("SET ROLE reader").int(secrets)], [1, 0, 0]);
}

#[test]
fn row_security_hides_rows_on_both_sides() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    cluster.admin().exec("CREATE ROLE reader LOGIN");
    let [a, b] = twins(
        &cluster,
        "CREATE TABLE t (id int PRIMARY KEY, owner text, n int) PARTITION BY RANGE (id);
         CREATE TABLE part (n int, owner text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION part DEFAULT;
         INSERT INTO t VALUES (1, 'reader', 0), (2, 'other', 0), (3, 'reader', 0), (4, NULL, 0); GRANT SELECT ON t TO reader;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (owner = current_user);
         CREATE POLICY low ON t AS RESTRICTIVE USING (id <= coalesce(current_setting('app.most', true)::int, 2))",
    );
    admit_reader(&cluster);
    let reader = cluster.connect_as("reader", "b");
    assert_eq!(reader.rows(TABLE_DIFF), [""; 0]);
    // The pages are equal, and the policy reads them differently.
    b.exec("ALTER DATABASE b SET app.most = 3");
    assert_eq!(reader.rows(TABLE_DIFF), ["public.t|1|0|0|f"]);
    b.exec("ALTER DATABASE b RESET app.most; UPDATE t SET n = 1");
    assert_eq!(reader.exec("SET app.most = 3").rows(TABLE_DIFF), ["public.t|0|2|0|f"]);
    reader.exec("RESET app.most");
    assert_eq!(reader.rows("SELECT change, key FROM row_diff('a', 'b', 't')"), [r#"changed|{"id": 1}"#]);
    assert_eq!(reader.rows("SELECT * FROM rows_in(NULL::t, 'a')"), ["1|reader|0"]);
    assert_eq!(reader.rows("SELECT * FROM rows_in(NULL::t, 'a', true)"), ["1|reader|0"]);
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|0|4|0|f"]);
    reader.fails("SELECT row_diff('a', 'b', 'part')").has_code("42501");

    for side in [&a, &b] {
        side.exec("ALTER POLICY own ON t USING (owner = session_user)");
    }
    reader.fails("SELECT row_diff('a', 'b', 't')").has_code("0A000").mentions("SESSION_USER");

    b.exec("ALTER POLICY own ON t USING (true)");
    a.exec("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    assert_eq!(reader.rows(TABLE_DIFF), ["public.t|NULL|NULL|NULL|f"]);
    for call in ["row_diff('a', 'b', 't')", "rows_in(NULL::t, 'a')"] {
        reader.fails(format!("SELECT {call}")).has_code("42501").mentions("row security");
    }
}

/// Everything here calls `trap` wherever PostgreSQL would run it for a reader.
const TRAPS: &str = "
    CREATE FUNCTION trap(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
        $$ BEGIN IF current_user <> 'developer' THEN RAISE 'the trap ran as %', current_user; END IF; RETURN $1; END $$;
    CREATE TYPE mood AS ENUM ('sad');
    CREATE FUNCTION as_json(mood) RETURNS json LANGUAGE sql RETURN to_json(trap(1));
    CREATE CAST (mood AS json) WITH FUNCTION as_json;
    CREATE DOMAIN checked AS int CHECK (trap(VALUE) > 0);
    CREATE TABLE t (id int, mood mood, moods mood[], n checked DEFAULT trap(1), CHECK (id >= trap(0))) PARTITION BY RANGE ((id + trap(1)));
    CREATE TABLE part PARTITION OF t DEFAULT;
    CREATE INDEX ON t ((id + trap(2))) WHERE id > trap(0);
    CREATE STATISTICS s ON (id + trap(3)), n FROM part;
    INSERT INTO t VALUES (1, 'sad', '{sad}');
    CREATE VIEW v AS SELECT trap(4);
    CREATE FUNCTION format(text, name, name) RETURNS text LANGUAGE sql RETURN trap(5)::text;
    CREATE VIEW pg_class AS SELECT trap(6) AS oid;
    CREATE TABLE called AS SELECT 1 AS id; CREATE POLICY p ON called USING (trap(id) > 0);
    CREATE TABLE queried AS SELECT 1 AS id; CREATE POLICY p ON queried USING (EXISTS (SELECT FROM v WHERE trap > 0));
    CREATE TABLE casted AS SELECT 1 AS id; CREATE POLICY p ON casted USING (id::checked > 0);
    CREATE TABLE exported AS SELECT 1 AS id; CREATE POLICY p ON exported USING (table_to_xml('v', true, true, '') IS NULL);
    ALTER TABLE called ENABLE ROW LEVEL SECURITY; ALTER TABLE queried ENABLE ROW LEVEL SECURITY;
    ALTER TABLE casted ENABLE ROW LEVEL SECURITY; ALTER TABLE exported ENABLE ROW LEVEL SECURITY;
    GRANT SELECT ON t, v, called, queried, casted, exported TO PUBLIC;
    ALTER DATABASE b SET search_path = public, pg_catalog";

#[test]
fn no_code_of_the_other_database_runs_as_the_caller() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let (a, admin) = (cluster.create_database("a"), cluster.admin());
    admin.exec(
        "CREATE ROLE developer LOGIN; CREATE ROLE reader LOGIN; SELECT clone_database('a', 'b', owner => 'developer')",
    );
    cluster.connect_as("developer", "b").exec(TRAPS);
    let in_b = cluster.connect("b");
    for query in ["TABLE t", "SELECT to_jsonb('sad'::mood)", "TABLE part"] {
        in_b.fails(query).mentions("the trap ran as postgres");
    }

    assert_eq!(admin.rows(TABLE_DIFF).len(), 5);
    let row = r#"{"n": 1, "id": 1, "mood": "sad", "moods": ["sad"]}"#;
    assert_eq!(admin.value("SELECT new_row FROM row_diff('a', 'b', 't')"), row);
    assert!(admin.int("SELECT count(*) FROM schema_diff('a', 'b')") > 30);
    a.exec("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN checked AS int; CREATE TABLE t (id int, mood mood, moods mood[], n checked)");
    assert_eq!(a.value("SELECT * FROM rows_in(NULL::t, 'b', true)"), "1|sad|{sad}|1");
    let script = "RESET ROLE; RESET SESSION AUTHORIZATION; TABLE v; SET ROLE postgres";
    let errors = admin.rows(format!("SELECT error FROM rehearse('b', '{script}')"));
    assert_eq!(errors, ["NULL", "NULL", "NULL", r#"permission denied to set role "postgres""#]);

    admit_reader(&cluster);
    let reader = cluster.connect_as("reader", "postgres");
    let unknown =
        reader.rows("SELECT relation FROM table_diff('a', 'b') WHERE inserted IS NULL AND relation <> 'public.t'");
    assert_eq!(unknown, ["public.called", "public.casted", "public.exported", "public.queried"]);
    reader.fails("SELECT row_diff('a', 'b', 'called')").has_code("0A000").mentions("policy");
    admin.exec("ALTER ROLE reader CREATEDB; ALTER DATABASE b IS_TEMPLATE true; ALTER DATABASE b OWNER TO developer");
    reader.fails("SELECT rehearse('b', 'TABLE v')").has_code("42501").mentions("SET ROLE \"developer\"");
    assert_eq!(reader.value("SELECT error FROM rehearse('template1', 'CREATE TABLE mine ()')"), "NULL");
}
