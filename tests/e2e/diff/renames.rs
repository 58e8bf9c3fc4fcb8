//! A renamed table or column, and an added or dropped column, are changes of the schema and not of the rows.

use super::oracle::check_twins;
use super::*;

const SHOP: &str = "
    CREATE TABLE t (id serial PRIMARY KEY, n int NOT NULL CHECK (n >= 0), v text);
    INSERT INTO t (n, v) SELECT n, repeat('x', 100) FROM generate_series(1, 5000) n;
    CREATE INDEX by_n ON t (n); COMMENT ON COLUMN t.n IS 'n of t'; GRANT SELECT (n) ON t TO PUBLIC;
    CREATE POLICY small ON t USING (n < 9); CREATE VIEW v AS SELECT id, n FROM t WHERE n > 1;
    CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT n FROM t';
    CREATE TABLE u (n int REFERENCES t, x int); INSERT INTO u VALUES (1, 1), (1, 2), (2, 3)";

fn objects(session: &Session) -> Vec<String> {
    session.rows("SELECT concat_ws(' ', object_type, change, object) FROM schema_diff('a', 'b')")
}

#[test]
fn a_rename_is_one_change_and_none_of_its_rows() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let sessions = twins(&cluster, SHOP);
    let b = &sessions[1];
    b.exec("ALTER SCHEMA public RENAME TO other; SET search_path = other");
    assert_eq!(objects(b), ["schema renamed other"]);
    b.exec("ALTER SCHEMA other RENAME TO public; RESET search_path; ALTER TABLE t RENAME n TO m");
    assert_eq!(objects(b), ["column renamed public.t.m"]);
    b.exec("ALTER TABLE t RENAME TO w; ALTER TABLE w RENAME id TO number");
    assert_eq!(objects(b), ["table renamed public.w", "column renamed public.w.m", "column renamed public.w.number"]);
    assert_eq!(b.rows(TABLE_DIFF), [""; 0]);

    b.exec("UPDATE w SET m = 0, v = NULL WHERE number = 7");
    assert_eq!(b.rows(TABLE_DIFF), ["public.w|0|1|0|f"]);
    for name in ["t", "w"] {
        let row = b.value(format!("SELECT key, old_row - 'v', new_row - 'v' FROM row_diff('a', 'b', '{name}')"));
        assert_eq!(row, r#"{"number": 7}|{"n": 7, "id": 7}|{"m": 0, "number": 7}"#);
    }
    assert_eq!(b.value("SELECT number, m FROM rows_in(NULL::w, 'a', true)"), "7|7");

    // Names that others have had.
    b.exec("CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE w RENAME v TO old_v; ALTER TABLE w ADD v text");
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|1|0|0|f", "public.w|0|1|0|f"]);
    assert_eq!(check_twins(&sessions), 2);
}

#[test]
fn no_two_tables_are_listed_under_one_name() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(
        &cluster,
        "CREATE TABLE log (id int PRIMARY KEY, n int); CREATE TABLE older (LIKE log INCLUDING ALL);
         CREATE TABLE oldest (LIKE log INCLUDING ALL); INSERT INTO log SELECT generate_series(1, 4);
         INSERT INTO older SELECT generate_series(11, 13); INSERT INTO oldest SELECT generate_series(21, 22)",
    );
    let assert_listed = |sides: &str, expected: [&str; 3]| {
        assert_eq!(b.rows(format!("SELECT relation, inserted, updated, deleted FROM table_diff({sides})")), expected);
        let counts = ["added", "changed", "removed"].map(|it| format!("count(*) FILTER (WHERE change = '{it}')"));
        for (row, (name, _)) in expected.map(|row| (row, row.split_once('|').unwrap())) {
            assert_eq!(
                b.value(format!("SELECT '{name}', {} FROM row_diff({sides}, '{name}')", counts.join(", "))),
                row
            );
        }
    };
    b.exec("UPDATE log SET n = 0; UPDATE older SET n = 0; DROP TABLE oldest");
    b.exec("ALTER TABLE older RENAME TO oldest; ALTER TABLE log RENAME TO older");
    assert_listed("'a', 'b'", ["public.log|0|4|0", "public.older|0|3|0", "public.oldest|0|0|2"]);
    assert_listed("'b', 'a'", ["public.log|0|4|0", "public.older|0|3|0", "public.oldest|2|0|0"]);

    // No name is left for the dropped table, so each name is compared with itself.
    b.exec("CREATE TABLE log (LIKE older INCLUDING ALL); INSERT INTO log VALUES (1)");
    assert_listed("'a', 'b'", ["public.log|0|0|3", "public.older|4|0|3", "public.oldest|3|0|2"]);
}

#[test]
fn a_reference_to_the_object_that_has_taken_a_name_is_a_change() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(
        &cluster,
        "CREATE TABLE t (id int PRIMARY KEY, gone int); COMMENT ON TABLE t IS 'ours'; CREATE TYPE mood AS ENUM ('sad');
         CREATE SEQUENCE counter; CREATE FUNCTION f() RETURNS int RETURN 1; CREATE TYPE pair AS (m mood);
         CREATE TABLE u (id int REFERENCES t, moods mood[], stays mood, n bigint DEFAULT nextval('counter'), whole t);
         CREATE VIEW v AS SELECT id FROM t; CREATE VIEW calls AS SELECT f() AS n; CREATE VIEW follows AS SELECT id FROM t;
         CREATE TABLE swapped (x int, y int, CONSTRAINT less CHECK (x < y));
         CREATE SCHEMA app; CREATE TABLE app.t (); CREATE VIEW far AS TABLE app.t; CREATE TABLE app.moved ()",
    );
    b.exec(
        "ALTER TABLE t RENAME TO old_t; CREATE TABLE t (id int PRIMARY KEY, gone int); ALTER TABLE old_t DROP gone;
         COMMENT ON TABLE old_t IS NULL; COMMENT ON TABLE t IS 'ours';
         ALTER TYPE mood RENAME TO old_mood; CREATE TYPE mood AS ENUM ('sad'); ALTER TYPE pair ALTER ATTRIBUTE m TYPE mood;
         ALTER SEQUENCE counter RENAME TO old_counter; CREATE SEQUENCE counter;
         ALTER FUNCTION f RENAME TO old_f; CREATE FUNCTION f() RETURNS int RETURN 2;
         ALTER TABLE u DROP CONSTRAINT u_id_fkey, ADD FOREIGN KEY (id) REFERENCES t, ALTER moods TYPE mood[] USING NULL,
             ALTER n SET DEFAULT nextval('counter'), ALTER whole TYPE t USING NULL;
         CREATE OR REPLACE VIEW v AS SELECT id FROM t; DROP VIEW calls; CREATE VIEW calls AS SELECT f() AS n;
         ALTER TABLE swapped RENAME x TO z; ALTER TABLE swapped RENAME y TO x; ALTER TABLE swapped RENAME z TO y;
         ALTER TABLE swapped DROP CONSTRAINT less, ADD CONSTRAINT less CHECK (x < y);
         ALTER SCHEMA app RENAME TO old_app; CREATE SCHEMA app; CREATE TABLE app.t (); CREATE OR REPLACE VIEW far AS TABLE app.t;
         ALTER TABLE old_app.moved SET SCHEMA app",
    );
    let expected = [
        "constraint less on public.swapped",
        "view public.calls",
        "view public.far",
        "type public.pair",
        "column public.u.moods",
        "column public.u.n",
        "column public.u.whole",
        "view public.v",
        "constraint u_id_fkey on public.u",
    ];
    for sides in ["'a', 'b'", "'b', 'a'"] {
        let changed = format!("SELECT object_type || ' ' || object FROM schema_diff({sides}) WHERE change = 'changed'");
        assert_eq!(b.rows(changed), expected, "{sides}");
    }
    let found = objects(&b);
    for row in [
        "column removed public.t.gone",
        "comment removed public.t",
        "comment added public.t",
        "table renamed app.moved",
    ] {
        assert!(found.contains(&row.into()), "{row}: {found:?}");
    }
}

#[test]
fn a_new_name_is_no_change_of_the_objects_that_are_shown_as_json() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(
        &cluster,
        "CREATE TABLE t (id int, n int); CREATE PUBLICATION news FOR TABLE t (id, n) WHERE (n > 1);
         CREATE TYPE mood AS ENUM ('sad'); CREATE FUNCTION f(mood) RETURNS int RETURN 1; CREATE CAST (mood AS int) WITH FUNCTION f;
         CREATE FUNCTION plus(int, int) RETURNS int RETURN $1 + $2; CREATE AGGREGATE total(int) (sfunc = plus, stype = int)",
    );
    b.exec(
        r#"ALTER TABLE t RENAME n TO m; ALTER TABLE t RENAME TO "T x"; ALTER TYPE mood RENAME TO feeling;
           ALTER FUNCTION plus RENAME TO more; ALTER PUBLICATION news RENAME TO feed"#,
    );
    let expected = [
        "publication renamed feed",
        r#"table renamed public."T x""#,
        r#"column renamed public."T x".m"#,
        "type renamed public.feeling",
        "function renamed public.more(integer,integer)",
    ];
    assert_eq!(objects(&b), expected);
}

#[test]
fn a_new_name_within_a_type_changes_no_row() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [a, b] = twins(
        &cluster,
        r#"CREATE TYPE mood AS ENUM ('sad', 'so, "so"', 'glad'); CREATE TYPE span AS RANGE (subtype = mood);
           CREATE DOMAIN moods AS mood[]; CREATE TYPE pair AS (note text, gone int, x moods, span span); ALTER TYPE pair DROP ATTRIBUTE gone;
           CREATE TABLE t (mood mood PRIMARY KEY, n int, grid mood[], pairs pair[], spans span_multirange, word text DEFAULT 'sad');
           INSERT INTO t SELECT mood, 0, '[2:3][0:0]={{sad},{NULL}}', ARRAY[('sad', ARRAY[mood], span(mood, 'glad'))::pair, NULL],
                                span_multirange(span(NULL, mood))
           FROM unnest(enum_range(NULL::mood)) mood;
           CREATE TABLE loose AS SELECT 'sad'::mood"#,
    );
    b.exec(
        r#"ALTER TYPE mood RENAME VALUE 'sad' TO 'n\ull {(';  ALTER TYPE mood RENAME VALUE 'so, "so"' TO 'null';
           ALTER TYPE pair RENAME ATTRIBUTE x TO a; ALTER TYPE span RENAME TO stretch"#,
    );
    let is_equal = "SELECT ARRAY(SELECT t::text FROM rows_in(NULL::t, 'a') t ORDER BY mood) = ARRAY(SELECT t::text FROM t ORDER BY mood)";
    assert!(b.is(is_equal));
    // Without this no page would be read.
    b.exec("UPDATE t SET n = n; UPDATE loose SET mood = mood");
    assert_eq!(b.rows(TABLE_DIFF), [""; 0]);
    assert_eq!(b.rows("SELECT * FROM table_diff('b', 'a')"), [""; 0]);
    assert_eq!(b.rows("SELECT * FROM rows_in(NULL::t, 'a', true)"), [""; 0]);
    assert_eq!(a.rows("SELECT * FROM rows_in(NULL::t, 'b', true)"), [""; 0]);

    b.exec("UPDATE t SET n = 1 WHERE mood = 'null'");
    let shown =
        "SELECT key, old_row->>'mood', new_row->>'mood', old_row->'pairs'->0 ? 'x' FROM row_diff('a', 'b', 't')";
    assert_eq!(b.rows(shown), [r#"{"mood": "null"}|so, "so"|null|t"#]);
    assert_eq!(b.rows("SELECT mood, n FROM rows_in(NULL::t, 'a', true)"), ["null|0"]);

    // The same word for another value.
    b.exec("ALTER TYPE mood ADD VALUE 'sad'").exec("UPDATE loose SET mood = 'sad'");
    for sides in ["'a', 'b'", "'b', 'a'"] {
        assert_eq!(b.rows(format!("SELECT * FROM table_diff({sides})")), ["public.loose|1|0|1|f", "public.t|0|1|0|f"]);
    }
    a.fails("SELECT rows_in(NULL::loose, 'b')").has_code("22P02");
}

#[test]
fn a_change_that_looks_like_a_new_name_still_shows() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, &format!("{SHOP}; ALTER TABLE u ADD m int; CREATE VIEW of_u AS SELECT n AS k FROM u"));
    b.exec(
        "ALTER TABLE t RENAME n TO m; CREATE OR REPLACE VIEW of_u AS SELECT m AS k FROM u; ALTER VIEW v RENAME n TO m;
         CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT m FROM t'; COMMENT ON COLUMN t.m IS 'm of t';
         ALTER TABLE t ALTER m SET DEFAULT 1",
    );
    let expected = [
        "function changed public.f()",
        "view changed public.of_u",
        "column changed public.t.m",
        "comment changed public.t.m",
        "view changed public.v",
    ];
    assert_eq!(objects(&b), expected);
}

#[test]
fn columns_that_each_side_has_added_are_no_rename() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [a, b] = twins(&cluster, SHOP);
    a.exec("ALTER TABLE t ADD theirs int DEFAULT 1");
    b.exec("ALTER TABLE t ADD ours int DEFAULT 2; UPDATE t SET ours = 1 WHERE id = 1");
    assert_eq!(objects(&b), ["column added public.t.ours", "column removed public.t.theirs"]);
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|0|1|0|f"]);
    assert_eq!(b.value("SELECT id, ours FROM rows_in(NULL::t, 'a', true)"), "1|2");

    // Nothing is left of this column's transaction in the clone, but a snapshot cannot have added it.
    b.exec("SELECT snapshot_database('a', 'snap')").exec("SELECT clone_database('snap', 'c')");
    cluster.connect("c").exec(
        "ALTER TABLE t RENAME theirs TO mine; GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ALTER mine SET DEFAULT 3",
    );
    assert_eq!(
        b.value("SELECT change, object FROM schema_diff('snap', 'c') WHERE object_type = 'column'"),
        "changed|public.t.mine"
    );
}

#[test]
fn an_added_column_counts_where_it_differs_from_its_default() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, SHOP);
    let pages_read = || {
        assert_no_job_is_left(&cluster);
        b.exec("SELECT pg_stat_force_next_flush()");
        b.int("SELECT heap_blks_read + heap_blks_hit FROM pg_statio_user_tables WHERE relname = 't'")
    };
    b.exec(
        "ALTER TABLE t ADD empty int, ADD since timestamptz DEFAULT now(), ADD state varchar(9) NOT NULL DEFAULT 'new', DROP v;
         ALTER TABLE t ALTER state DROP DEFAULT, ALTER empty SET DEFAULT 5; ALTER TABLE u ADD flag bool DEFAULT true, DROP x",
    );
    assert_eq!(b.rows(TABLE_DIFF), [""; 0]);
    b.exec(
        "UPDATE t SET state = 'old' WHERE id = 1; UPDATE t SET empty = 5 WHERE id = 2; UPDATE t SET n = n WHERE id = 3",
    );
    b.exec("DELETE FROM t WHERE id = 4; UPDATE u SET flag = NULL WHERE n = 2");
    let before = pages_read();
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|0|2|1|f", "public.u|1|0|1|f"]);
    assert!(pages_read() - before < 10, "{}", pages_read() - before);
    let shown = "SELECT change, key->'id', old_row ? 'v', new_row->>'state' FROM row_diff('a', 'b', 't') ORDER BY 2";
    assert_eq!(b.rows(shown), ["changed|1|t|old", "changed|2|t|new", "removed|4|t|NULL"]);
    b.exec("INSERT INTO t SELECT * FROM rows_in(NULL::t, 'a', true) WHERE id = 4");
    assert_eq!(b.value("SELECT n, state FROM t WHERE id = 4"), "4|new");

    b.exec("CREATE DOMAIN positive AS bigint DEFAULT 7 CHECK (VALUE > 0); UPDATE u SET flag = true");
    b.exec("ALTER TABLE u ADD checked positive, ADD twice int GENERATED ALWAYS AS (n * 2) STORED");
    assert_eq!(b.rows(TABLE_DIFF)[1], "public.u|0|0|0|t");
    assert_eq!(b.exec("UPDATE u SET checked = NULL WHERE n = 2").rows(TABLE_DIFF)[1], "public.u|1|0|1|t");
}
