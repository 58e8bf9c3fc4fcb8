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
    b.exec("DROP TABLE u; ALTER TABLE w RENAME TO u");
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|1|0|0|f", "public.u|0|1|3|f"]);
    assert_eq!(check_twins(&sessions), 2);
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
