//! What counts as a changed row, and what finding one costs.

use std::fs;

use super::oracle::check_twins;
use super::*;

const ACCOUNTS: &str = "CREATE TABLE t (id int PRIMARY KEY, v text);
                        INSERT INTO t SELECT n, repeat('x', 100) FROM generate_series(1, 20000) n";

#[test]
fn only_pages_that_differ_are_read_with_or_without_extent_maps() {
    for fs in [Fs::Xfs, Fs::Btrfs, Fs::Ext4, Fs::Tmpfs] {
        let cluster = quiet_cluster(fs, false).start();
        let [a, b] = twins(&cluster, ACCOUNTS);
        let pages_read = || {
            assert_no_job_is_left(&cluster);
            b.exec("SELECT pg_stat_force_next_flush()");
            b.int("SELECT heap_blks_read + heap_blks_hit FROM pg_statio_user_tables WHERE relname = 't'")
        };
        a.exec("UPDATE t SET v = 'a' WHERE id = 7").exec("CHECKPOINT");
        // This stays in a dirty buffer, so the files do not show it.
        b.exec("DELETE FROM t WHERE id = 9000");
        let before = pages_read();
        assert_eq!(b.rows(TABLE_DIFF), ["public.t|0|1|1|f"], "{fs:?}");
        assert!((2..=4).contains(&(pages_read() - before)), "{fs:?}: {}", pages_read() - before);
        let before = pages_read();
        assert_eq!(b.rows("SELECT id FROM rows_in(NULL::t, 'a', true) ORDER BY 1"), ["7", "9000"], "{fs:?}");
        assert!((2..=4).contains(&(pages_read() - before)), "{fs:?}: {}", pages_read() - before);
    }
}

#[test]
fn toast_values_of_unchanged_rows_on_a_changed_page_are_not_read() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let sessions = twins(
        &cluster,
        "CREATE TABLE t (id int PRIMARY KEY, flag bool, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT n, false, repeat(md5(n::text), 320) FROM generate_series(1, 1200) n",
    );
    let [a, b] = &sessions;
    let blocks_read = || {
        assert_no_job_is_left(&cluster);
        b.exec("SELECT pg_stat_force_next_flush()");
        b.int("SELECT toast_blks_read + toast_blks_hit FROM pg_statio_user_tables WHERE relname = 't'")
    };
    b.exec("UPDATE t SET flag = true WHERE id % 150 = 0");
    for (query, expected) in
        [(TABLE_DIFF, "public.t|0|8|0|f"), ("SELECT count(*) FROM rows_in(NULL::t, 'a', true)", "8")]
    {
        let before = blocks_read();
        assert_eq!(b.value(query), expected);
        assert!((8..8 * 4).contains(&(blocks_read() - before)), "{query}: {}", blocks_read() - before);
    }

    // Both sides put a new row in one place, and each has a version that only the other still sees.
    for (session, id) in [(a, 2), (b, 3)] {
        session.exec("DELETE FROM t WHERE id = 1 OR id > 20").exec("VACUUM t");
        session.exec(format!("INSERT INTO t VALUES (1, false, repeat('{id}', 9000)); DELETE FROM t WHERE id = {id}"));
    }
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|1|1|1|f"]);
    assert_eq!(check_twins(&sessions), 1);
    b.exec("ALTER TABLE t ADD more int DEFAULT 1");
    a.exec("ALTER TABLE t ADD more int DEFAULT 2");
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|1|18|1|f"]);
}

#[test]
fn changes_that_touch_no_page_are_found() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let sessions = twins(
        &cluster,
        "CREATE TYPE pair AS (x int); CREATE TABLE named ();
         CREATE TABLE added AS SELECT 1 AS x; CREATE TABLE dropped AS SELECT 1 AS x, 2 AS y;
         CREATE TABLE swapped AS SELECT 1 AS x, 2 AS y; CREATE TABLE again AS SELECT 1 AS x, 2 AS y;
         CREATE TABLE coerced AS SELECT -1 AS x; CREATE TABLE nested AS SELECT ROW(1)::pair AS x;
         CREATE TABLE pointing AS SELECT 'information_schema.views'::regclass AS x, 'named'::regclass::oid AS y;
         CREATE TABLE whole (x int) PARTITION BY LIST (x); CREATE TABLE part PARTITION OF whole DEFAULT;
         INSERT INTO whole VALUES (1); CREATE TABLE same AS SELECT 'x'::varchar(5) AS x",
    );
    let [a, b] = &sessions;
    a.exec("ALTER TABLE added ADD y int DEFAULT 1");
    b.exec(
        "ALTER TABLE added ADD y int DEFAULT 2; ALTER TABLE dropped DROP y; ALTER TABLE again DROP y, ADD y int;
         ALTER TABLE swapped RENAME x TO z; ALTER TABLE swapped RENAME y TO x; ALTER TABLE swapped RENAME z TO y;
         ALTER TABLE coerced ALTER x TYPE oid;
         ALTER TYPE pair DROP ATTRIBUTE x, ADD ATTRIBUTE x int; ALTER VIEW information_schema.views RENAME TO sights;
         ALTER TABLE whole DETACH PARTITION part; ALTER TABLE same ALTER x TYPE text",
    );
    b.exec("CHECKPOINT");
    assert_eq!(check_twins(&sessions), 7);
    assert!(!b.is("SELECT bool_or(rewritten) FROM table_diff('a', 'b')"));

    if major() >= 18 {
        a.exec(
            "ALTER TABLE same ALTER x TYPE text; ALTER TABLE same ADD y int GENERATED ALWAYS AS (length(x)) VIRTUAL",
        );
        b.exec("ALTER TABLE same ADD y int GENERATED ALWAYS AS (length(x) + 1) VIRTUAL");
        assert_eq!(b.rows("SELECT old_row->'y', new_row->'y' FROM row_diff('a', 'b', 'same')").len(), 2);
        assert_eq!(b.value("SELECT * FROM rows_in(NULL::same, 'a', true)"), "x|1");
    }
}

#[test]
fn values_print_as_to_jsonb_and_come_back_exactly_whatever_the_settings() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let sessions = twins(
        &cluster,
        r#"CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
           CREATE TYPE pair AS (y text, gone int, x numeric[]); ALTER TYPE pair DROP ATTRIBUTE gone;
           CREATE TABLE t USING other AS SELECT
               true AS yes, -5::int2 AS small, -6 AS whole, -9007199254740993 AS big, 0.1::float4 AS single, pi() / 3 AS double,
               '{NaN,-Infinity,1e-300}'::float8[] AS odd, 1.500 AS exact, E'"\\\n\t\001é' AS words, 'x'::char(3) AS padded,
               '\x00ff'::bytea AS bytes, date '0044-03-05 BC' AS day, timestamp 'infinity' AS never,
               timestamptz '2024-02-03 04:05:06.789+00' AS moment, interval '-1 day -2 hours' AS span, 12.5::money AS price,
               '{"b": 1,  "a": null}'::json AS document, 'null'::jsonb AS nothing, '[2:3][0:0]={{1},{NULL}}'::int[] AS grid,
               '{}'::text[] AS empty, ARRAY[ROW('NULL', '{1.0}')::pair, NULL] AS pairs, int4multirange(int4range(1, 3)) AS ranges,
               'pg_class'::regclass AS class, 'a:1'::tsvector AS lexemes, box '(1,2),(3,4)' AS frame, NULL::int AS absent;
           CREATE TABLE subtle (id int PRIMARY KEY, n numeric, f float8, j json, b jsonb, a int[]);
           INSERT INTO subtle SELECT id, 1.0, 0, '[1]', NULL, '{1}' FROM generate_series(1, 7) id"#,
    );
    let [a, b] = &sessions;
    let settings =
        ["extra_float_digits = -10", "DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "bytea_output = escape"];
    for setting in
        settings.into_iter().chain(["TimeZone = 'Asia/Tokyo'", "quote_all_identifiers = on", "array_nulls = off"])
    {
        a.exec(format!("ALTER DATABASE a SET {setting}"));
    }
    assert_eq!(b.rows(TABLE_DIFF), [""; 0]);
    b.exec("DELETE FROM t");
    assert_eq!(check_twins(&sessions), 1);
    b.exec(
        "SET array_nulls = off; SET DateStyle = 'German'; INSERT INTO t SELECT * FROM rows_in(NULL::t, 'a'); RESET ALL",
    );
    assert_eq!(b.value("TABLE t"), a.value("TABLE t"));

    b.exec(
        r#"UPDATE subtle SET n = 1.00 WHERE id = 1; UPDATE subtle SET f = '-0' WHERE id = 2;
           UPDATE subtle SET j = '[ 1]' WHERE id = 3; UPDATE subtle SET b = 'null' WHERE id = 4;
           UPDATE subtle SET a = '[2:2]={1}' WHERE id = 5; UPDATE subtle SET j = '"\u0000"' WHERE id = 6"#,
    );
    assert_eq!(
        b.rows("SELECT key->'id' FROM row_diff('a', 'b', 'public.subtle') ORDER BY 1"),
        ["1", "2", "3", "4", "5", "6"]
    );
}

#[test]
fn databases_in_other_encodings_are_compared_by_their_characters() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let admin = cluster.admin();
    let table =
        r#"CREATE TABLE "Bücher" ("größe" text PRIMARY KEY, n int); INSERT INTO "Bücher" VALUES ('ä', 1), ('ö', 2)"#;
    admin.exec("CREATE DATABASE a TEMPLATE template0 ENCODING LATIN1");
    cluster.connect("a").exec(table).exec("CREATE EXTENSION pg_clone");
    admin.exec("SELECT clone_database('a', 'b')");
    let (latin, unicode) = (cluster.connect("b"), cluster.create_database("unicode"));
    unicode.exec(table);
    for (session, name) in [(&latin, "b"), (&unicode, "unicode")] {
        session.exec(r#"UPDATE "Bücher" SET n = 3 WHERE n = 2; COMMENT ON TABLE "Bücher" IS 'für'"#);
        assert_eq!(session.value(r#"SELECT * FROM rows_in(NULL::"Bücher", 'a', true)"#), "ö|2");
        for caller in [&admin, &latin] {
            assert_eq!(
                caller.value(format!("SELECT * FROM table_diff('a', '{name}')")),
                format!(r#"public."Bücher"|0|1|0|{}"#, if name == "b" { "f" } else { "t" })
            );
            assert_eq!(
                caller.value(format!(r#"SELECT key FROM row_diff('a', '{name}', '"Bücher"')"#)),
                r#"{"größe": "ö"}"#
            );
            let comment =
                format!(r#"SELECT object, new_definition FROM schema_diff('a', '{name}') WHERE object ~ 'Bücher'"#);
            assert_eq!(caller.value(comment), r#"public."Bücher"|für"#);
        }
    }
    unicode.exec(r#"INSERT INTO "Bücher" VALUES ('€', 4)"#);
    assert_eq!(latin.value("SELECT inserted FROM table_diff('a', 'unicode')"), "1");
    latin.fails(r#"SELECT row_diff('a', 'unicode', '"Bücher"')"#).has_code("22P05");
    assert_eq!(
        admin.value(r#"SELECT statement, locks, error FROM rehearse('a', 'ALTER TABLE "Bücher" DROP "süß"')"#),
        r#"ALTER TABLE "Bücher" DROP "süß"|{"public.\"Bücher\"": "AccessExclusiveLock"}|column "süß" of relation "Bücher" does not exist"#
    );
}

#[test]
fn reading_a_snapshot_writes_none_of_its_tables_pages_and_leaves_no_statistics() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let (a, admin) = (cluster.create_database("a"), cluster.admin());
    // These pages have no hint bits yet, and have rows to prune.
    a.exec(ACCOUNTS).exec("DELETE FROM t WHERE id % 2 = 0");
    admin.exec("SELECT snapshot_database('a', 'snap')");
    let file = cluster.dirs_of("snap")[0].join(a.value("SELECT pg_relation_filenode('t')"));
    let before = fs::read(&file).unwrap();
    a.exec("VACUUM FULL t");
    assert_eq!(admin.rows("SELECT * FROM table_diff('snap', 'a')"), ["public.t|0|0|0|t"]);
    assert_eq!(a.int("SELECT count(*) FROM rows_in(NULL::t, 'snap')"), 10000);
    assert_eq!(admin.rows("SELECT * FROM schema_diff('snap', 'a')"), [""; 0]);
    let has_statistics = format!("SELECT pg_stat_have_stats('database', {}, 0)", cluster.database_oid("snap"));
    assert!(!admin.is(&has_statistics));
    admin.exec(format!("SET pg_clone.fault = '{STARTED}:error'")).fails("SELECT table_diff('snap', 'a')");
    assert!(!admin.exec("RESET pg_clone.fault").is(&has_statistics));

    admin.exec("CHECKPOINT");
    assert!(fs::read(&file).unwrap() == before);
    assert!(admin.is("SELECT drop_clone('snap')"));
}

#[test]
fn rows_in_another_order_are_paired_on_disk() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, ACCOUNTS);
    b.exec("CREATE INDEX backwards ON t (id DESC); CLUSTER t USING backwards; UPDATE t SET v = '' WHERE id % 1000 = 0");
    assert_eq!(b.exec("SET work_mem = '256kB'").rows(TABLE_DIFF), ["public.t|0|20|0|t"]);
    b.exec("SET temp_file_limit = '100kB'").fails(TABLE_DIFF).has_code("53400");
    assert_eq!(b.exec("SET work_mem = '64MB'").rows(TABLE_DIFF), ["public.t|0|20|0|t"]);
}

#[test]
fn wide_rows_in_another_order_take_work_mem_and_a_few_rows() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let tables = [("many", 2000, 10_000), ("wide", 80, 250_000)];
    let create = |(name, rows, bytes)| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, v text);
                 INSERT INTO {name} SELECT n, repeat('x', {bytes}) FROM generate_series(1, {rows}) n;"
        )
    };
    let [_, b] = twins(&cluster, &tables.map(create).concat());
    for (name, ..) in tables {
        b.exec(format!("CREATE INDEX {name}_down ON {name} (id DESC); CLUSTER {name} USING {name}_down"));
        b.exec(format!("UPDATE {name} SET v = '' WHERE id = 7"));
        let caller = cluster.admin();
        let peak_kilobytes = || {
            let status = fs::read_to_string(format!("/proc/{}/status", caller.pid())).unwrap();
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
            peak.unwrap().parse::<u64>().unwrap()
        };
        caller.exec("SET work_mem = '1MB'").exec(format!("SELECT row_diff('a', 'a', '{name}')"));
        let before = peak_kilobytes();
        assert_eq!(caller.value(format!("SELECT key FROM row_diff('a', 'b', '{name}')")), r#"{"id": 7}"#);
        assert!(peak_kilobytes() - before < 10_000, "{name}: {} kB", peak_kilobytes() - before);
    }
}

#[test]
fn large_objects_are_compared_as_their_two_catalogs() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, "SELECT lo_from_bytea(n, repeat('x', 5000)::bytea) FROM generate_series(1, 2) n");
    assert_eq!(b.rows(TABLE_DIFF), [""; 0]);
    b.exec("SELECT lo_put(1, 3000, 'y')");
    assert_eq!(b.rows(TABLE_DIFF), ["pg_catalog.pg_largeobject|0|1|0|f"]);
    assert_eq!(b.value("SELECT key FROM row_diff('a', 'b', 'pg_largeobject')"), r#"{"loid": "1", "pageno": 1}"#);
    assert_eq!(b.value("SELECT loid, pageno FROM rows_in(NULL::pg_largeobject, 'a', true)"), "1|1");
    b.exec("SELECT lo_unlink(2), lo_create(3); GRANT SELECT ON LARGE OBJECT 1 TO PUBLIC");
    assert_eq!(b.rows(TABLE_DIFF), ["pg_catalog.pg_largeobject|0|1|3|f", "pg_catalog.pg_largeobject_metadata|1|1|1|f"]);
    b.exec("SELECT lo_unlink(1), lo_unlink(3)");
    assert_eq!(b.rows(TABLE_DIFF), ["pg_catalog.pg_largeobject|0|0|6|f", "pg_catalog.pg_largeobject_metadata|0|0|2|f"]);
}

#[test]
fn a_name_without_a_schema_follows_the_callers_search_path() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [a, b] = twins(&cluster, r#"CREATE SCHEMA "App, 1"; CREATE SCHEMA postgres; CREATE TABLE public.t (at text)"#);
    b.exec(r#"INSERT INTO public.t VALUES ('public'); CREATE TABLE "App, 1".t AS SELECT 'app' AS at"#);
    // The caller's own database has none of these schemas and tables.
    let caller = cluster.admin();
    let query = "SELECT change, coalesce(old_row, new_row)->>'at' FROM public.row_diff('a', 'b', 'T')";
    assert_eq!(caller.value(query), "added|public");
    assert_eq!(caller.exec(r#"SET search_path = nowhere, "App, 1", public"#).value(query), "added|app");
    assert_eq!(caller.exec(r#"SET search_path = public, "App, 1""#).value(query), "added|public");
    caller.exec("SET search_path = ''").fails(query).has_code("42P01");
    a.exec("CREATE TABLE postgres.t AS SELECT 'own' AS at");
    assert_eq!(caller.exec("RESET search_path").value(query), "removed|own");
}

#[test]
fn bad_arguments_and_mismatched_columns_are_named() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [a, b] = twins(
        &cluster,
        "CREATE TYPE pair AS (x int, y int); CREATE TABLE t (id int, price numeric(6, 2), pair pair); INSERT INTO t VALUES (1, 2.25);
         CREATE VIEW v AS TABLE t",
    );
    for (call, code, words) in [
        ("table_diff(NULL, 'b')", "22004", "a must not"),
        ("schema_diff('a', 'nowhere')", "3D000", "nowhere"),
        ("row_diff('a', 'b', NULL)", "22004", "relation"),
        ("row_diff('a', 'b', 'v')", "42P01", "table v"),
        ("row_diff('a', 'a', 'pg_catalog.pg_authid')", "42P01", "pg_authid"),
        ("row_diff('a', 'b', 'a.b.c')", "42602", "a.b.c"),
        ("row_diff('a', 'b', 't; DROP TABLE t')", "22023", "identifier"),
        ("rows_in(1, 'a')", "42809", "integer"),
        ("rows_in(NULL::v, 'a')", "42809", "type v"),
        ("rows_in(NULL::t, 'postgres')", "42P01", "public.t"),
        ("rows_in(NULL::t, 'a', NULL)", "22004", "changed_only"),
        ("rehearse('a', NULL)", "22004", "script"),
        ("rehearse('a', '', keep_as => 'b')", "42P04", "\"b\""),
    ] {
        b.fails(format!("SELECT * FROM {call}")).has_code(code).mentions(words);
    }
    b.fails("SELECT snapshot_database('a', 'new'); SELECT table_diff('new', 'a')").has_code("25001");
    for call in
        ["table_diff('b', 'b')", "schema_diff('b', 'b')", "row_diff('b', 'b', 't')", "rows_in(NULL::t, 'b', true)"]
    {
        assert_eq!(b.rows(format!("SELECT {call}")), [""; 0]);
    }
    for (change, words) in [
        ("ALTER TABLE t ALTER price TYPE numeric(6, 1)", "numeric(6,1)"),
        ("ALTER TYPE pair DROP ATTRIBUTE x, ADD ATTRIBUTE x int", "(y integer, x integer)"),
    ] {
        b.exec(format!("BEGIN; DROP VIEW v; {change}"))
            .fails("SELECT rows_in(NULL::t, 'a')")
            .has_code("42804")
            .mentions(words);
        b.exec("ROLLBACK");
    }
    a.exec("DROP VIEW v; ALTER TABLE t DROP id, ADD id int DEFAULT 5");
    assert_eq!(b.value("SELECT * FROM rows_in(NULL::t, 'a')"), "5|2.25|NULL");
    assert_no_job_is_left(&cluster);
}

#[test]
fn a_standby_compares_all_but_unlogged_tables() {
    let primary = quiet_cluster(Fs::Xfs, true).start();
    let standby = primary.standby();
    let [_, b] = twins(&primary, &format!("{ACCOUNTS}; CREATE UNLOGGED TABLE u ()"));
    b.exec("SELECT snapshot_database('a', 'snap')").exec("DELETE FROM t WHERE id = 5; CREATE VIEW v AS SELECT");
    standby.catch_up(&primary);
    let session = standby.connect("b");
    assert_eq!(
        session.rows("SELECT * FROM table_diff('snap', 'b')"),
        ["public.t|0|0|1|f", "public.u|NULL|NULL|NULL|f"]
    );
    assert_eq!(session.value("SELECT id FROM rows_in(NULL::t, 'snap', true)"), "5");
    assert_eq!(session.value("SELECT object FROM schema_diff('snap', 'b')"), "public.v");
    session.fails("SELECT rehearse('a', '')").has_code("25006");
}

#[test]
fn json_that_jsonb_refuses_is_shown_as_a_string() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, "CREATE TABLE t (id int PRIMARY KEY, j json, more json[])");
    let refused = [r#""\ud83d""#, r#"{"\ude00": 1}"#, "1e200000", "[1e131072]", "-1.5e-16383", "1e99999999999"];
    let taken = [r#""\ud83d\ude00""#, "1e131071", "1.5e-16382", r#""1e200000""#];
    for (id, json) in refused.iter().chain(&taken).enumerate() {
        b.exec(format!("INSERT INTO t VALUES ({id}, '{json}', ARRAY['{json}'::json])"));
        assert_eq!(b.try_query(format!("SELECT '{json}'::jsonb IS NULL")).is_err(), id < refused.len(), "{json}");
    }
    let expected = format!("CASE WHEN id < {} THEN to_jsonb(j::text) ELSE j::jsonb END", refused.len());
    let alike = format!(
        "SELECT count(*) FROM row_diff('a', 'b', 't') JOIN t ON key->'id' = to_jsonb(id)
         WHERE new_row->'j' = {expected} AND new_row->'more'->0 = new_row->'j'"
    );
    assert_eq!(b.int(alike), 10);
}

#[test]
fn a_detached_partition_is_a_new_table_to_both_diffs() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(
        &cluster,
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2)",
    );
    b.exec("ALTER TABLE t DETACH PARTITION one; INSERT INTO t VALUES (3)");
    assert_eq!(b.rows(TABLE_DIFF), ["public.one|1|0|0|f", "public.t|1|0|1|f"]);
    let changes = |call| b.rows(format!("SELECT change FROM row_diff({call}) ORDER BY 1")).join(",");
    let calls = ["'a', 'b', 'one'", "'b', 'a', 'one'", "'a', 'b', 't'", "'a', 'b', 'rest'"];
    assert_eq!(calls.map(changes), ["added", "removed", "added,removed", "added"]);
}
