//! Real values that the rules, or a script, have overlooked.

use super::*;

const PEOPLE: &str = "
    CREATE TABLE people AS SELECT 'qzx7ad@mail.test' AS email, 'Ada' AS given, 'Lovelace' AS family, '+44 20 7946 0958' AS phone,
                                  '12 Baker Street' AS street, 'b0b@mail.test wrote this' AS remark";
const RULES: &str = r#""*.email": "email", "people.given": "first_name", "people.family": "last_name", "people.phone": "null",
                       "people.street": "address", "people.remark": "text""#;

fn file_of(cluster: &Cluster, table: &str) -> [String; 2] {
    let sql = format!("SELECT pg_relation_filenode('{table}')");
    [run_in(cluster, "app", &sql).concat(), query_in(cluster, "safe", &sql)]
}

#[test]
fn a_replaced_value_in_a_kept_column_fails_the_call_unless_it_is_waived() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    as_ann(
        cluster,
        r#"CREATE TYPE pair AS (n int, v text);
           CREATE TABLE copies AS SELECT
               repeat('padding ', 9000) || 'Ask QZX7AD@Mail.Test.' AS a, '{"log": ["x\nqzx7ad@mail.test"]}'::jsonb AS b,
               ARRAY['LOVELACE, Ada'] AS c, 'ring (020) 7946-0958'::char(40) AS d, to_tsvector('simple', 'qzx7ad@mail.test') AS e,
               (1, '12 baker street, London')::pair AS f, 'From: b0b@mail.test'::bytea AS g, 'Ada bakes in the street' AS harmless;
           ALTER TABLE copies ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"#,
    );
    let error = ann.fails(by_rules(RULES, ""));
    let names = ["a", "b", "c", "d", "e", "f", "g"].map(|column| format!("public.copies.{column}")).join(", ");
    assert!(error.code == "55000" && error.contains(&names) && !error.contains("harmless"), "{error}");
    assert!(!error.to_string().to_lowercase().contains(MARK) && !cluster.has_database("safe"));

    let waived = format!(r#"{RULES}, "copies.*": "keep_unchecked""#);
    let copied =
        ", script => 'ALTER TABLE copies NO FORCE ROW LEVEL SECURITY; CREATE TABLE made AS SELECT a FROM copies'";
    ann.fails(by_rules(&waived, copied)).mentions(": public.made.a");
    ann.exec(by_rules(&waived, ""));
    let [before, after] = file_of(cluster, "copies");
    assert_eq!(before, after);
}

#[test]
fn one_value_is_found_among_any_number_of_equal_ones() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    as_ann(
        cluster,
        "CREATE TABLE large (id int, state text, note text) WITH (fillfactor = 10);
         INSERT INTO large SELECT n, CASE n WHEN 103 THEN 'qzx7ad@mail.test' ELSE 'sixteen letters.' END || repeat(' ', 800),
                                  CASE n WHEN 211 THEN 'qzx7ad@mail.test' END
         FROM generate_series(1, 16500) n;
         CREATE TABLE shifted (a int8, b int8, v text) WITH (fillfactor = 10);
         INSERT INTO shifted SELECT NULL, NULL, CASE n WHEN 99 THEN 'qzx7ad@mail.test' ELSE 'sixteen letters.' END
         FROM generate_series(1, 99) n;
         CREATE TABLE rolled_back (v text) WITH (fillfactor = 10)",
    );
    let long = "INSERT INTO rolled_back SELECT repeat('x', 3000) || ' qzx7ad@mail.test' FROM generate_series(1, 30)";
    as_ann(cluster, &format!("BEGIN; {long}; ROLLBACK"));
    as_ann(cluster, long);
    ann.fails(by_rules(RULES, ""))
        .mentions(": public.large.note, public.large.state, public.rolled_back.v, public.shifted.v");
}

#[test]
fn each_value_is_looked_for_when_they_do_not_fit_in_memory() {
    let (cluster, ann) = &start();
    let names = Vec::from_iter((1..=8).map(|n| format!("public.copies.c{n}")));
    let columns = Vec::from_iter((1..=8).map(|n| format!("'to {}@mail.test' AS c{n}", n * 5000)));
    as_ann(
        cluster,
        &format!(
            "CREATE TABLE people AS SELECT n || '@mail.test' AS email FROM generate_series(1, 40000) n;
             CREATE TABLE copies AS SELECT {}, '0@mail.test' AS harmless",
            columns.join(", ")
        ),
    );
    ann.exec("SET maintenance_work_mem = '1MB'");
    let mask = by_rules(r#""people.email": "null""#, "");
    let error = ann.fails(&mask);
    assert!(error.contains(&names.join(", ")) && !error.contains("harmless"), "{error}");
    cluster.admin().exec("ALTER ROLE ann SET temp_file_limit = 0");
    ann.fails(&mask).has_code("53400");
}

#[test]
fn names_are_found_in_search_columns_and_large_objects() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    as_ann(
        cluster,
        "CREATE TABLE copies AS SELECT to_tsvector('simple', 'Ada Lovelace bought a kettle') AS a,
             lo_from_bytea(0, (repeat(' ', 4090) || 'qzx7ad@mail.test')::bytea) AS b, lo_from_bytea(0, 'Ada') AS harmless",
    );
    let error = ann.fails(by_rules(RULES, ""));
    assert!(error.contains(": public.copies.a, public.copies.b") && !error.contains("harmless"), "{error}");
}

#[test]
fn what_an_expression_passes_on_is_searched_and_so_are_an_emptied_tables_values() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    as_ann(cluster, "CREATE TABLE copies AS SELECT jsonb_build_object('to', email, 'ssn', 1) AS j FROM people");
    let by_sql = |sql| by_rules(&format!(r#"{RULES}, "copies.j": {{"sql": "{sql}"}}"#), "");
    ann.fails(by_sql("j - 'ssn'")).mentions(": public.copies.j");
    ann.exec(by_sql("j - 'to'"));
    ann.fails(by_rules(r#""users.email": "null""#, ", empty => '{people}'")).mentions(": public.copies.j");
}

#[test]
fn a_kept_table_is_rewritten_if_a_deleted_row_can_hide_a_value_by_compression() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    let tables = [("inline", 300, "qzx7ad"), ("toasted", 90_000, "qzx7ad"), ("harmless", 300, "nobody")];
    for (table, times, name) in tables {
        let text = format!("repeat('to {name} ', {times}) || '{name}@mail.test'");
        as_ann(cluster, &format!("CREATE TABLE {table} AS SELECT {text} AS v; UPDATE {table} SET v = 'kept'"));
    }
    ann.exec(by_rules(RULES, ""));
    assert!(
        ann.notices().iter().any(|notice| notice.contains(": public.inline, public.toasted")),
        "{:?}",
        ann.notices()
    );
    assert_masked(cluster, "safe");
}

#[test]
fn no_replaced_value_stays_in_a_kept_tables_index_or_in_an_outdated_view() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    as_ann(
        cluster,
        "CREATE TABLE queue (v text PRIMARY KEY); CREATE INDEX ON queue (lower(v)); INSERT INTO queue SELECT email FROM people;
         CREATE MATERIALIZED VIEW outdated AS TABLE queue; DELETE FROM queue;
         CREATE MATERIALIZED VIEW harmless AS SELECT 'kept' AS v",
    );
    as_ann(cluster, "VACUUM queue");
    ann.exec(by_rules(RULES, ""));
    assert_masked(cluster, "safe");
    assert_eq!(query_in(cluster, "safe", "SELECT count(*) FROM outdated"), "0");
    for [before, after] in ["queue", "harmless"].map(|table| file_of(cluster, table)) {
        assert_eq!(before, after);
    }
}

#[test]
fn a_kept_table_is_rewritten_if_its_files_have_what_no_query_shows() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    let tables = ["deleted", "vacuumed", "toasted", "aborted", "narrowed", "harmless"];
    for table in tables {
        as_ann(
            cluster,
            &format!("CREATE TABLE {table} AS SELECT 'kept' AS v; ALTER TABLE {table} ALTER v SET STORAGE EXTERNAL"),
        );
    }
    as_ann(
        cluster,
        "INSERT INTO deleted VALUES ('qzx7ad@mail.test'); INSERT INTO vacuumed TABLE deleted; INSERT INTO harmless VALUES ('old');
         INSERT INTO toasted VALUES (repeat('x', 9000) || 'qzx7ad@mail.test');
         ALTER TABLE narrowed ADD ssn text; UPDATE narrowed SET ssn = 'qzx7dc'; ALTER TABLE narrowed DROP ssn",
    );
    as_ann(cluster, "BEGIN; INSERT INTO aborted VALUES ('qzx7ad@mail.test'); ROLLBACK");
    as_ann(cluster, &tables.map(|table| format!("DELETE FROM {table} WHERE v <> 'kept';")).concat());
    as_ann(cluster, "VACUUM vacuumed");
    ann.exec(by_rules(RULES, ""));
    assert_masked(cluster, "safe");
    let [before, after] = file_of(cluster, "harmless");
    assert_eq!(before, after);

    for script in ["UPDATE people SET email = NULL", "DELETE FROM people"] {
        ann.exec(format!("SELECT mask_database('app', 'safe', '{script}', '{{users}}', replace => true)"));
        assert_masked(cluster, "safe");
        let [before, after] = file_of(cluster, "harmless");
        assert_eq!(before, after);
    }

    // This script leaves the address, but a dropped column's values are nobody's to keep.
    ann.exec(format!("SELECT mask_database('app', 'safe', {SCRIPT}, replace => true)"));
    assert_eq!(marks(cluster, "safe"), ["ad"]);
    as_ann(cluster, "VACUUM FULL narrowed");
    ann.exec(format!("SELECT mask_database('app', 'safe', {SCRIPT}, replace => true)"));
    let [before, after] = file_of(cluster, "narrowed");
    assert_eq!(before, after);
}

#[test]
fn a_column_that_a_trigger_derives_from_a_masked_one_is_not_kept() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "ALTER TABLE users ADD digest text, ADD changed timestamptz;
         CREATE FUNCTION derive() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN NEW.digest := md5(NEW.email); NEW.changed := now(); RETURN NEW; END';
         CREATE TRIGGER derive BEFORE INSERT OR UPDATE ON users FOR EACH ROW EXECUTE FUNCTION derive(); UPDATE users SET id = id",
    );
    let script = |script: &str| format!("SELECT mask_database('app', 'safe', {}, replace => true)", literal(script));
    for call in [
        by_rules(r#""users.email": "email""#, ""),
        script("UPDATE users SET email = id"),
        script("WITH done AS (UPDATE users SET email = id) SELECT"),
        script("MERGE INTO users USING (SELECT) one ON true WHEN MATCHED THEN UPDATE SET email = id"),
    ] {
        ann.fails(call).has_code("55000").mentions(": public.users.digest (trigger derive)");
    }
    for call in [
        by_rules(
            r#""users.email": "email", "users.digest": "null""#,
            ", script => 'UPDATE users SET digest = md5(email)'",
        ),
        script("UPDATE users SET email = id; UPDATE users SET digest = md5(email)"),
        script("ALTER TABLE users ENABLE TRIGGER derive; UPDATE users SET email = id"),
    ] {
        ann.exec(call);
        assert_eq!(
            query_in(cluster, "safe", "SELECT count(*) FROM users WHERE digest = md5(email) AND email !~ 'qzx7'"),
            "200"
        );
    }
}

#[test]
fn a_trigger_that_cannot_be_followed_counts_as_deriving_the_columns_that_it_names() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        r"ALTER TABLE users ADD digest text, ADD colour text;
          CREATE FUNCTION derive() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN RETURN jsonb_populate_record(NEW, jsonb_build_object(TG_ARGV[2], md5(NEW.email))); END';
          CREATE TRIGGER derive BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION derive('\000', '0 ', digest)",
    );
    let error = ann.fails(by_rules(r#""users.email": "email""#, ""));
    assert!(error.contains(": public.users.digest (trigger derive)") && !error.contains("colour"), "{error}");
}

#[test]
fn a_view_of_a_foreign_table_is_not_passed_on_without_rules() {
    let (cluster, ann) = &start();
    cluster.write_file("remote.txt", "qzx7fo\n");
    run_in(
        cluster,
        "app",
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE remote (v text) SERVER files OPTIONS (filename 'remote.txt'); GRANT SELECT ON remote TO ann",
    );
    as_ann(cluster, "CREATE MATERIALIZED VIEW copied AS TABLE remote");
    ann.fails(by_rules(r#""users.email": "email""#, "")).mentions("public.copied");
    ann.exec(by_rules(r#""users.email": "email""#, ", empty => '{copied}'"));
    assert_masked(cluster, "safe");
}
