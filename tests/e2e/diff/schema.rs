//! schema_diff, against pg_dump.

use super::*;

const SCHEMA: &str = "
    CREATE SEQUENCE counter; CREATE TYPE mood AS ENUM ('sad');
    CREATE TABLE t (id int PRIMARY KEY, n bigint DEFAULT nextval('counter'), spare int, body text);
    CREATE VIEW v AS SELECT id, n FROM t; CREATE FUNCTION f(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE TABLE parent (id int); CREATE TABLE child (id int);
    CREATE TABLE whole (id int) PARTITION BY LIST (id); CREATE TABLE part (id int)";

const SCHEMA_DIFF: &str = "SELECT concat_ws(' ', object_type, change, object) FROM schema_diff('a', 'b')";

/// Each line of schema.txt has a row that its statement must cause. One side is a few statements ahead of the other.
#[test]
fn each_kind_of_change_is_listed_until_the_other_side_has_it_too() {
    let cluster = quiet_cluster(Fs::Xfs, false).set("fsync", "off").start();
    cluster.admin().exec("CREATE ROLE someone");
    let [a, b] = twins(&cluster, SCHEMA);
    let steps: Vec<_> = include_str!("schema.txt").lines().map(|line| line.split_once(" <- ").unwrap()).collect();
    let is_long = rounds("PG_CLONE_DIFF_ROUNDS", 1) > 1;
    for (number, (expected, sql)) in steps.into_iter().enumerate() {
        let found = b.exec(sql).rows(SCHEMA_DIFF);
        assert!(found.iter().any(|row| row == expected), "{sql} gave {found:?}");
        let is_dumped = is_long || number % 25 == 24;
        assert!(!is_dumped || dump(&cluster, "a") != dump(&cluster, "b"), "{sql}");
        a.exec(sql);
        if is_dumped {
            assert_eq!(a.rows("SELECT * FROM schema_diff('a', 'b')"), [""; 0], "{sql}");
            assert_eq!(dump(&cluster, "a"), dump(&cluster, "b"));
        }
    }
    assert_eq!(a.rows(SCHEMA_DIFF), [""; 0]);
}

#[test]
fn both_definitions_are_shown_and_what_a_dump_lacks_is_no_change() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, SCHEMA);
    b.exec("INSERT INTO t VALUES (1); GRANT ALL ON t TO PUBLIC; REVOKE ALL ON t FROM PUBLIC; ALTER TABLE t ADD x int; ALTER TABLE t DROP x");
    b.exec("CREATE TEMP TABLE mine (id serial PRIMARY KEY); SELECT lo_create(0); DROP VIEW v; CREATE VIEW v AS SELECT id, n FROM t");
    b.exec("REINDEX TABLE CONCURRENTLY t").exec("VACUUM (FULL, ANALYZE) t, pg_class, pg_attribute");
    assert_eq!(b.rows(SCHEMA_DIFF), [""; 0]);
    cluster.create_database("unrelated").exec(SCHEMA);
    assert_eq!(b.rows("SELECT * FROM schema_diff('a', 'unrelated')"), [""; 0]);

    b.exec("ALTER TABLE t ALTER spare TYPE text, DROP body; CREATE INDEX ON t (lower(spare)); COMMENT ON TABLE t IS 'it''s'; CREATE EXTENSION citext");
    let expected = [
        "comment|public.t|added|NULL|it's",
        "column|public.t.body|removed|body text|NULL",
        "column|public.t.spare|changed|spare integer|spare text",
        "index|public.t_lower_idx|added|NULL|CREATE INDEX t_lower_idx ON public.t USING btree (lower(spare))",
    ];
    assert_eq!(b.rows("SELECT * FROM schema_diff('a', 'b') WHERE object <> 'citext'"), expected);
}

/// A deparser looks each relation up by an index, and an inventory uses none.
#[test]
fn objects_are_printed_for_their_schemas_name_and_not_for_its_privileges() {
    const TABLES: i64 = 300;
    let cluster = quiet_cluster(Fs::Xfs, false).set("fsync", "off").start();
    let part = |n| format!("CREATE TABLE app.part{n} PARTITION OF app.whole FOR VALUES IN ({n});");
    let parts: String = (1..TABLES).map(part).collect();
    let whole = "CREATE SCHEMA app; CREATE TABLE app.whole (id int) PARTITION BY LIST (id)";
    let [_, b] = twins(&cluster, &format!("CREATE ROLE someone; {whole}; {parts}"));
    let lookups = || {
        assert_no_job_is_left(&cluster);
        b.exec("SELECT pg_stat_force_next_flush()")
            .int("SELECT idx_scan FROM pg_stat_sys_tables WHERE relname = 'pg_class'")
    };
    b.exec("GRANT USAGE ON SCHEMA app TO PUBLIC; ALTER SCHEMA app OWNER TO someone; COMMENT ON SCHEMA app IS 'ours'");
    let before = lookups();
    assert_eq!(b.rows(SCHEMA_DIFF), ["schema changed app", "comment added app", "privileges added app"]);
    assert!(lookups() - before < TABLES, "{}", lookups() - before);

    b.exec("ALTER SCHEMA app RENAME TO other");
    assert_eq!(b.rows(SCHEMA_DIFF), ["schema changed other", "comment added other", "privileges added other"]);
    assert!(lookups() - before > TABLES, "{}", lookups() - before);
}

#[test]
fn the_name_of_a_not_null_constraint_counts_on_a_domain_and_a_partition() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [a, b] = twins(&cluster, "CREATE TABLE whole (id int NOT NULL) PARTITION BY LIST (id)");
    for (session, name) in [(&a, "one"), (&b, "other")] {
        session.exec(format!(
            "CREATE DOMAIN d AS int CONSTRAINT {name} NOT NULL; CREATE TABLE plain PARTITION OF whole FOR VALUES IN (1);
             CREATE TABLE part (id int CONSTRAINT {name} NOT NULL); ALTER TABLE whole ATTACH PARTITION part DEFAULT"
        ));
    }
    // Earlier majors do not keep these names.
    let owners = [("d", 17), ("part", 18)].into_iter().filter(|&(_, first)| major() >= first);
    let row = |change| owners.clone().map(move |(on, _)| format!("constraint {change} on public.{on}"));
    assert_eq!(b.rows(SCHEMA_DIFF), Vec::from_iter(row("removed one").chain(row("added other"))));
    assert_eq!(dump(&cluster, "a") != dump(&cluster, "b"), major() >= 17);
}
