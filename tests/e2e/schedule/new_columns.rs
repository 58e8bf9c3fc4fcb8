//! A masking schedule publishes no table or column that its rules were not written for.

use super::*;

#[test]
fn a_run_fails_on_what_is_newer_than_its_rules_until_they_are_set_again() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE SCHEMA audit; CREATE TABLE audit.old (); CREATE TABLE renamed (a int);
         CREATE TYPE place AS (town text); CREATE DOMAIN places AS place[]; CREATE TABLE trips (stops places);
         CREATE TABLE heir () INHERITS (users);
         CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE part_1 PARTITION OF parted FOR VALUES IN (1)",
    );
    let call = format!("SELECT schedule_snapshots('app', 'safe', '1s', 1, {SCRIPT}, empty => '{{audit.*}}')");
    ann.exec(&call);
    as_ann(
        cluster,
        "CREATE TABLE audit.new (v text); ALTER TABLE audit.old ADD v text; CREATE VIEW no_rows AS SELECT 1",
    );
    wait_for_successes(ann, 2);

    as_ann(
        cluster,
        r#"ALTER TABLE users ADD ssn text DEFAULT 'qzx7ss'; CREATE TABLE "New, =" (a int); ALTER TABLE renamed RENAME a TO b;
           ALTER TABLE parted ADD v text; CREATE TABLE part_2 PARTITION OF parted FOR VALUES IN (2);
           ALTER TYPE place ADD ATTRIBUTE street text; ALTER TABLE heir NO INHERIT users; CREATE MATERIALIZED VIEW copied AS SELECT 1"#,
    );
    wait_for(ann, "failures > 0");
    let error = state(ann, "last_error");
    let names = r#"public."New, =", public.copied, public.heir.email,"#;
    let more = r#"public.part_2, public.parted.v, public.renamed.b, public.trips."stops.street", public.users.ssn"#;
    assert!(error.contains(&format!(": {names}")) && error.ends_with(more), "{error}");
    assert_masked(cluster, "safe");

    assert!(ann.exec(&call).notices().iter().any(|notice| notice.contains("public.users.ssn")));
    wait_for_successes(ann, 1);
    stop(cluster, "safe");
    assert_eq!(query_in(cluster, "safe", "SELECT DISTINCT ssn FROM users"), "qzx7ss");
}

#[test]
fn a_column_that_comes_before_the_first_run_is_new_too() {
    let (cluster, ann) = &start();
    ann.exec(format!("BEGIN; SELECT schedule_snapshots('app', 'safe', '1 day', 1, {SCRIPT})"));
    as_ann(cluster, "ALTER TABLE users ADD ssn text");
    ann.exec("COMMIT");
    wait_for(ann, "last_success IS NOT NULL OR failures > 0");
    assert!(state(ann, "last_error").contains("users.ssn") && !cluster.has_database("safe"));
}

#[test]
fn a_column_that_is_dropped_and_added_again_or_becomes_text_is_new() {
    let (cluster, ann) = &start();
    as_ann(cluster, "ALTER TABLE users ADD note text, ADD code int, ADD wider int, ADD parsed text");
    ann.exec(format!("SELECT schedule_snapshots('app', 'safe', '1s', 1, {SCRIPT})"));
    as_ann(
        cluster,
        "ALTER TABLE users DROP note, ADD note text DEFAULT 'qzx7no', ALTER code TYPE text USING 'qzx7co',
             ALTER wider TYPE bigint, ALTER parsed TYPE int USING 0",
    );
    wait_for(ann, "failures > 0");
    assert!(state(ann, "last_error").ends_with(": public.users.code, public.users.note"));
    stop(cluster, "safe");
    assert_masked(cluster, "safe");
}

#[test]
fn a_schedule_with_rules_keeps_its_key_and_pins_what_its_patterns_match() {
    let (cluster, ann) = &start();
    as_ann(cluster, "CREATE TABLE parted (n int, email text) PARTITION BY LIST (n)");
    let call = |name, more| {
        format!(
            r#"SELECT schedule_snapshots('app', '{name}', '1s', 1, rules => '{{"*.*": "keep", "*.email": "email"{more}}}')"#
        )
    };
    let fake = |snapshot| query_in(cluster, snapshot, "SELECT email FROM users WHERE id = 1");
    ann.exec(call("other", ""));
    stop(cluster, "other");
    ann.exec(call("safe", ""));
    let first = fake("safe");
    assert_ne!(first, fake("other"));
    assert_eq!(state(ann, "rules ->> '*.email'"), "email");
    cluster.admin().exec("CREATE ROLE bob LOGIN");
    assert_eq!(state(&cluster.connect_as("bob", "postgres"), "rules"), "NULL");

    as_ann(cluster, "CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (1, 'qzx7ro1')");
    wait_for_successes(ann, 2);
    assert_eq!(query_in(cluster, "safe", "SELECT email FROM part"), first);
    as_ann(cluster, "ALTER TABLE users ADD ssn text; UPDATE users SET ssn = 'qzx7ss'");
    wait_for(ann, "failures > 0");
    assert!(state(ann, "last_error").ends_with(": public.users.ssn"));

    ann.exec(call("safe", r#", "users.ssn": "null""#));
    stop(cluster, "safe");
    assert_eq!(fake("safe"), first);
    assert_masked(cluster, "safe");
}
