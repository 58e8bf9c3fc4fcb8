//! Each side is read at one instant, whatever other sessions do meanwhile.

use super::*;

const TABLES: &str =
    "CREATE TABLE t AS SELECT generate_series(1, 1000) AS id; CREATE TABLE u AS TABLE t; CREATE VIEW v AS TABLE t";

fn wait_for_a_lock_request(cluster: &Cluster) {
    cluster.admin().wait_until("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
}

#[test]
fn what_commits_after_the_start_is_not_seen() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let ([a, b], admin, open) = (twins(&cluster, TABLES), cluster.admin(), cluster.connect("b"));
    b.exec("DELETE FROM t WHERE id = 1");
    open.exec("BEGIN; DELETE FROM u WHERE id = 2; INSERT INTO u VALUES (0)");
    let (hold, diff) = cluster.run_until(&admin, STARTED, TABLE_DIFF);
    open.exec("COMMIT");
    a.exec("UPDATE t SET id = -id").exec("VACUUM t");
    b.exec("INSERT INTO t VALUES (1)").exec("SELECT count(*) FROM u").exec("CHECKPOINT");
    let truncate = b.spawn("TRUNCATE u");
    wait_for_a_lock_request(&cluster);
    hold.release();
    assert_eq!(diff.join().iter().map(Row::to_string).collect::<Vec<_>>(), ["public.t|0|0|1|f"]);
    truncate.join();
}

#[test]
fn a_table_that_is_rewritten_while_the_diff_waits_does_not_look_empty() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let ([_, b], admin) = (twins(&cluster, TABLES), cluster.admin());
    b.exec("BEGIN; ALTER TABLE u ALTER id TYPE bigint");
    let cancelled = admin.spawn(TABLE_DIFF);
    wait_for_a_lock_request(&cluster);
    cancelled.cancel();
    cancelled.fails().has_code("57014");
    assert_no_job_is_left(&cluster);

    let diff = admin.spawn(TABLE_DIFF);
    wait_for_a_lock_request(&cluster);
    b.exec("COMMIT");
    assert_eq!(diff.join().iter().map(Row::to_string).collect::<Vec<_>>(), ["public.u|0|0|0|t"]);
    b.fails(format!("LOCK u; {TABLE_DIFF}")).has_code("40P01");
}

const CHANGED: &str = "SELECT id FROM rows_in(NULL::t, 'a', changed_only => true) ORDER BY 1";

#[test]
fn changed_only_sees_the_callers_own_transaction() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(
        &cluster,
        "CREATE FUNCTION is_fine(int) RETURNS bool RETURN true;
         CREATE FUNCTION check_it(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN is_fine($1); END';
         CREATE DOMAIN checked AS int CHECK (check_it(VALUE));
         CREATE TABLE t (id int, n checked, day date DEFAULT '2024-02-03') PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (3); CREATE TABLE high PARTITION OF t DEFAULT;
         INSERT INTO t SELECT id, id FROM generate_series(1, 1000) id",
    );
    b.exec("SET DateStyle = German; BEGIN; UPDATE t SET n = 0 WHERE id IN (1, 500); DELETE FROM t WHERE id = 1000");
    b.exec("SAVEPOINT s; DELETE FROM t WHERE id = 7; CHECKPOINT");
    assert_eq!(b.rows(CHANGED), ["1", "7", "500", "1000"]);
    assert_eq!(b.exec("ROLLBACK TO s; TRUNCATE low").rows(CHANGED), ["1", "2", "500", "1000"]);
    b.exec("UPDATE t SET n = was.n FROM rows_in(NULL::t, 'a', true) was WHERE t.id = was.id");
    b.exec("INSERT INTO t SELECT * FROM rows_in(NULL::t, 'a', true)");
    assert_eq!(b.rows(CHANGED), [""; 0]);
    assert_eq!(b.exec("COMMIT").rows(TABLE_DIFF), ["public.t|0|0|0|t"]);
}

#[test]
fn changed_only_sees_what_a_query_of_the_caller_would() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let ([_, b], other) = (twins(&cluster, TABLES), cluster.connect("b"));
    other.exec("BEGIN; DROP VIEW v; ALTER TABLE t ALTER id TYPE int USING id + 0");
    let waiting = b.spawn(CHANGED);
    wait_for_a_lock_request(&cluster);
    other.exec("COMMIT");
    assert_eq!(waiting.join().len(), 0);

    b.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    other.exec("UPDATE t SET id = 0 WHERE id = 1");
    assert_eq!(b.rows(CHANGED), [""; 0]);
    // All pages are shared with this snapshot, which has a row that the caller does not see.
    cluster.admin().exec("SELECT snapshot_database('b', 'newer')").exec("CHECKPOINT");
    assert_eq!(b.rows("SELECT id FROM rows_in(NULL::t, 'newer', true)"), ["0"]);
}

#[test]
fn no_other_diff_overlooks_the_callers_own_writes() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(&cluster, TABLES);
    b.exec("BEGIN; DELETE FROM t WHERE id = 1; ALTER TABLE u ADD n int; CREATE TABLE w AS SELECT 1");
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|0|0|1|f", "public.w|1|0|0|f"]);
    assert_eq!(b.value("SELECT change, new_row FROM row_diff('b', 'a', 't')"), r#"added|{"id": 1}"#);
    assert_eq!(b.int("SELECT count(*) FROM rows_in(NULL::t, 'b')"), 999);
    b.fails("SELECT schema_diff('a', 'b')").has_code("25001").mentions("Commit");
    // Storing the result is no reason to refuse.
    b.exec("ROLLBACK").exec("CREATE TABLE found AS SELECT * FROM schema_diff('a', 'b')");
    assert!(b.warnings().is_empty());
}

#[test]
fn a_schema_that_changes_while_it_is_printed_is_read_again() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let ([_, b], admin) = (twins(&cluster, TABLES), cluster.admin());
    b.exec("ALTER TABLE t ADD early int; CREATE TEMP TABLE mine (id serial PRIMARY KEY)");
    let hold = cluster.hold(STARTED);
    admin.exec(format!("SET pg_clone.fault = '{STARTED}:hold'"));
    let diff = admin.spawn("SELECT object FROM schema_diff('a', 'b')");
    hold.wait_until_reached();
    b.exec("ALTER TABLE t ADD late int; ALTER TABLE u ADD late int");
    hold.release();
    let objects: Vec<_> = diff.join().iter().map(Row::to_string).collect();
    assert_eq!(objects, ["public.t.early", "public.t.late", "public.u.late"]);

    cluster.crashing(|| admin.exec(format!("SET pg_clone.fault = '{STARTED}:crash'")).fails(TABLE_DIFF));
    assert_eq!(cluster.admin().rows(TABLE_DIFF), [""; 0]);
}

#[test]
fn an_old_snapshot_meets_the_partitions_that_a_query_would() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let [_, b] = twins(
        &cluster,
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE two PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (1), (2); CREATE TABLE u AS SELECT 3 AS id",
    );
    let (other, writer) = (cluster.connect("b"), cluster.connect("b"));
    b.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    writer.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE mine ()");
    other.exec("DROP TABLE one; ALTER TABLE t ATTACH PARTITION u DEFAULT");
    assert_eq!(b.rows("SELECT id FROM t ORDER BY 1"), ["2", "3"]);
    assert_eq!(b.rows(TABLE_DIFF), ["public.t|1|0|1|f", "public.u|0|0|1|f"]);
    assert_eq!(b.rows(CHANGED), ["1"]);
    writer.fails(CHANGED).has_code("40001").mentions("public.t");
}

#[test]
fn a_diff_that_waits_for_a_replacement_reads_the_new_snapshot() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let ([a, b], admin) = (twins(&cluster, TABLES), cluster.admin());
    admin.exec("SELECT snapshot_database('a', 'snap')");
    for (call, change) in [
        ("table_diff('snap', 'b')", "DELETE FROM t WHERE id = 1"),
        ("schema_diff('b', 'snap')", "DROP VIEW v"),
        ("rows_in(NULL::u, 'snap', true)", "INSERT INTO u VALUES (0)"),
    ] {
        a.exec(change);
        admin.exec("BEGIN; SELECT snapshot_database('a', 'snap', replace => true)");
        let diff = b.spawn(format!("SELECT * FROM {call}"));
        wait_for_a_lock_request(&cluster);
        admin.exec("COMMIT");
        assert_eq!(diff.join().len(), 1, "{call}");
    }
}
