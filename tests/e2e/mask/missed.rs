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
fn a_large_table_is_searched_whole_where_its_values_vary() {
    let (cluster, ann) = &start();
    as_ann(cluster, PEOPLE);
    as_ann(
        cluster,
        "CREATE TABLE large (note text, state text, room int8[]) WITH (fillfactor = 10); ALTER TABLE large ALTER room SET STORAGE PLAIN;
         INSERT INTO large SELECT CASE n WHEN 4 THEN 'qzx7ad@mail.test' ELSE 'note ' || n END, 'open', array_fill(0, '{100}')
         FROM generate_series(1, 16500) n",
    );
    ann.fails(by_rules(RULES, "")).mentions(": public.large.note");
    ann.exec(by_rules(&format!(r#"{RULES}, "large.note": "keep_unchecked""#), ""));
    assert!(
        ann.notices().iter().any(|notice| notice.contains("only in a sample") && notice.contains("public.large.state"))
    );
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

    // A script tells no values to look for, but a dropped column's are nobody's to keep.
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
