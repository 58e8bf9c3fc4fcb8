//! The files that psql and migration tools take, in `rehearse` and in `mask_database`.

use crate::common::*;

/// The databases `a` and `empty` belong to a role that is no superuser. Returns its session in `postgres`.
fn start() -> (Cluster, Session) {
    let cluster = quiet_cluster(Fs::Xfs, true).set("fsync", "off").start();
    let admin = cluster.admin();
    admin
        .exec("CREATE ROLE ann LOGIN CREATEDB")
        .exec("CREATE DATABASE a OWNER ann")
        .exec("CREATE DATABASE empty OWNER ann");
    run_in(&cluster, "a", "SET ROLE ann; CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v <> 'bad'))");
    let ann = cluster.connect_as("ann", "postgres");
    (cluster, ann)
}

/// Has both functions run the script, and looks at what each has made.
#[track_caller]
fn after_both(cluster: &Cluster, ann: &Session, source: &str, script: &str, look: impl Fn(&str)) {
    let script = literal(script);
    let errors =
        format!("SELECT statement, error FROM rehearse('{source}', {script}, keep_as => 'made') WHERE error <> ''");
    assert_eq!(ann.rows(errors), [""; 0]);
    look("made");
    cluster.admin().exec("SELECT drop_clone('made')");
    ann.exec(format!("SELECT mask_database('{source}', 'masked', {script})"))
        .exec("SELECT clone_database('masked', 'made')");
    look("made");
    cluster.admin().exec("SELECT drop_clone('made'), drop_clone('masked')");
}

#[track_caller]
fn assert_rows(cluster: &Cluster, ann: &Session, script: &str, expected: &[&str]) {
    after_both(cluster, ann, "a", script, |made| assert_eq!(run_in(cluster, made, "TABLE t ORDER BY id"), expected));
}

#[test]
fn a_plain_dump_gives_the_database_back() {
    let (cluster, ann) = &start();
    run_in(
        cluster,
        "a",
        r#"SET ROLE ann;
           INSERT INTO t VALUES (1, E'tab\t, line\r\n\\.\n'), (2, '\.'), (3, NULL), (4, 'é; -- '' $$'), (5, '-- +goose Down');
           CREATE TABLE "odd; ""name" (n serial, twice int GENERATED ALWAYS AS (2 * n) STORED, b bytea DEFAULT '\x00');
           INSERT INTO "odd; ""name" SELECT FROM generate_series(1, 5000);
           CREATE TABLE nothing (); INSERT INTO nothing DEFAULT VALUES; CREATE TABLE unfilled (n int);
           CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF parted DEFAULT;
           INSERT INTO parted VALUES (1);
           CREATE FUNCTION quoted() RETURNS text LANGUAGE plpgsql AS $f$ BEGIN RETURN $$;'$$; END $f$;
           CREATE FUNCTION "begin"(n int) RETURNS int BEGIN ATOMIC SELECT 1; SELECT CASE WHEN n > 0 THEN 1 END AS "end"; END;
           CREATE RULE twice AS ON DELETE TO unfilled DO (DELETE FROM t; DELETE FROM parted);
           CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM t; COMMENT ON TABLE t IS 'it''s; \';
           ANALYZE t"#,
    );
    let expected = cluster.fingerprint("a");
    for (options, line_end) in
        [(&[][..], "\n"), (&["--clean", "--if-exists"], "\r\n"), (&["--rows-per-insert=999"], "\n")]
    {
        let dump = cluster.program("pg_dump").args(options).arg("a").run();
        // A function's body would keep the new line ends, but the bodies here have one line.
        let script = dump.replace('\n', line_end);
        after_both(cluster, ann, "empty", &script, |made| {
            assert_eq!(cluster.fingerprint(made), expected, "{options:?}")
        });
    }
}

#[test]
fn a_file_can_have_a_byte_order_mark_and_any_line_ends() {
    let (cluster, ann) = &start();
    let script = "\u{feff}\\set ON_ERROR_STOP on\n-- it's a comment\nCOPY t FROM stdin;\n1\té\n\\.\nBEGIN;\n\
                  COPY t (v, id) FROM stdin (FORMAT csv, HEADER, ENCODING latin1) WHERE id < 9;\nv,id\n\"ü;\",2\nx,9\n\\.\n\
                  COMMIT;\nINSERT INTO t VALUES (3, 'last') -- no semicolon";
    for line_end in ["\n", "\r\n", "\r"] {
        assert_rows(cluster, ann, &script.replace('\n', line_end), &["1|é", "2|ü;", "3|last"]);
    }
}

#[test]
fn a_script_is_not_garbled_by_encodings() {
    let (cluster, ann) = &start();
    cluster.admin().exec("CREATE DATABASE latin OWNER ann TEMPLATE template0 ENCODING latin1 LOCALE 'C'");
    let script = "\u{feff}SET client_encoding = 'LATIN1'; CREATE TABLE t (v text); COPY t FROM stdin;\nñ\n\\.\n\
                  DO $$ BEGIN RAISE NOTICE 'got %', (SELECT v FROM t); END $$";
    after_both(cluster, ann, "latin", script, |made| {
        assert_eq!(run_in(cluster, made, "TABLE t"), ["ñ"]);
        assert!(ann.notices().iter().any(|notice| notice.message == "got ñ"));
    });
}

#[test]
fn a_migrations_down_section_is_not_run() {
    let (cluster, ann) = &start();
    let goose = "-- +goose Up\n-- +goose StatementBegin\nDO $$ BEGIN INSERT INTO t VALUES (1, 'goose'); END $$\n\
                 -- +goose StatementEnd\n\n-- +goose Down\n-- +goose StatementBegin\nDROP TABLE t;\n-- +goose StatementEnd\n";
    let dbmate = "-- migrate:up\r\nINSERT INTO t VALUES (2, 'dbmate')\r\n\r\n-- migrate:down\r\nDROP TABLE t\r\n";
    let migrate = "-- +migrate Up\nINSERT INTO t VALUES (3, 'migrate');\n\n-- +migrate Down\nDROP TABLE t;\n";
    assert_rows(cluster, ann, &[goose, dbmate, migrate].concat(), &["1|goose", "2|dbmate", "3|migrate"]);
    let notices = ann.notices();
    for (text, count) in [("from line 6 to 9, is not run", 2), ("Down section", 6), ("single_transaction", 1)] {
        assert_eq!(notices.iter().filter(|notice| notice.contains(text)).count(), count, "{text}");
    }
    ann.fails("SELECT mask_database('a', 'masked', E'-- migrate:up\n-- migrate:down\nTRUNCATE t')")
        .mentions("nothing to mask");
}

#[test]
fn strings_are_read_as_the_statements_so_far_ask() {
    let (cluster, ann) = &start();
    let script = r"SET standard_conforming_strings = off; INSERT INTO t VALUES (1, 'it\'s;'); -- '
                   INSERT INTO t VALUES (2, 'on'); RESET standard_conforming_strings;
                   INSERT INTO t VALUES (3, '\'); INSERT INTO t VALUES (4, ';')";
    assert_rows(cluster, ann, script, &["1|it's;", "2|on", r"3|\", "4|;"]);
}

#[test]
fn an_error_has_its_line_detail_and_hint() {
    let (cluster, ann) = &start();
    let body =
        format!("CREATE FUNCTION f() RETURNS int LANGUAGE sql AS $${}$$;\nSELCT 1", "SELECT 1;\n".repeat(20_000));
    for (script, code, line, message, more) in [
        ("SELECT 1;\r\n\r\n-- why\r\nINSERT INTO t\r\nVALUES (1, 'bad')", "23514", 4, "check constraint", "(1, bad)"),
        ("SELECT 'ééééééé',\r1,\rvv FROM t", "42703", 3, "\"vv\"", "Perhaps you meant"),
        ("COPY t FROM stdin;\n1\ta\n\\.\nCOPY t FROM stdin;\n1\tb\n\\.", "23505", 4, "duplicate key", "(id)=(1)"),
        ("\nDO $$ BEGIN RAISE 'mine' USING ERRCODE = 'ZZ123', HINT = 'try'; END $$", "ZZ123", 2, "mine", "try"),
        ("\nCREATE ROLE other", "0A000", 2, "outside the clone", "Take it out"),
        ("\nCOPY t TO STDOUT", "0A000", 2, "COPY TO STDOUT", "Take it out"),
        ("SELECT 1;\n\\connect other\nSELECT 2", "0A000", 2, r"psql command \connect, at line 2", "as SQL"),
        ("SELECT 1\n\n\\gset", "0A000", 3, r"psql command \gset, at line 3", "as SQL"),
        ("COPY t FROM stdin; SELECT 1;", "0A000", 1, "rest of the line", "next line"),
        (&body, "42601", 20_002, "SELCT", ""),
    ] {
        let script = literal(script);
        let steps = ann.query(format!("SELECT error, concat(detail, hint) AS more FROM rehearse('a', {script})"));
        let last = steps.last().unwrap();
        assert!(last.text("error").contains(message) && last.text("more").contains(more), "{message}: {last:?}");
        let error = ann.fails(format!("SELECT mask_database('a', 'masked', {script})"));
        error.has_code(code).mentions(format!("at line {line}")).mentions(message).mentions(more);
    }
    assert_tidy(cluster);
}

#[test]
fn a_script_shows_and_writes_only_what_its_role_may() {
    let (cluster, ann) = &start();
    cluster.admin().exec("CREATE DATABASE shared IS_TEMPLATE true");
    run_in(
        cluster,
        "shared",
        "CREATE TABLE people (n int CHECK (n > 0), secret text); INSERT INTO people VALUES (1, 'private');
         GRANT UPDATE (n), INSERT (n) ON people TO ann;
         CREATE TABLE guarded (n int); GRANT ALL ON guarded TO ann; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
    );
    for (script, message) in [
        ("UPDATE people SET n = 0", "check constraint"),
        ("COPY people FROM stdin;\n2\tx", "permission denied"),
        ("COPY guarded FROM stdin;\n2", "row-level security"),
    ] {
        let rehearsed = ann.value(format!("SELECT error, detail, hint FROM rehearse('shared', '{script}')"));
        let masked = ann.fails(format!("SELECT mask_database('shared', 'masked', '{script}')")).to_string();
        assert!(
            [&rehearsed, &masked].iter().all(|it| it.contains(message) && !it.contains("private")),
            "{rehearsed} {masked}"
        );
    }
    assert!(!cluster.log().text().contains("private"));
}
