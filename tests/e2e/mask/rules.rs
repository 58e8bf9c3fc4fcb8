//! What `mask_database` takes, what it refuses, and where masked data may go.

use super::*;

#[test]
fn a_mistake_is_an_error_and_leaves_nothing() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE TABLE orders (buyer int REFERENCES users);
         CREATE TABLE guarded AS SELECT 1 AS n; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE TABLE divisors AS SELECT 1 AS n; CREATE MATERIALIZED VIEW inverse AS SELECT 1 / n FROM divisors",
    );
    run_in(cluster, "app", "CREATE TABLE not_hers (n int)");
    for (arguments, code, text) in [
        ("wait => '1s'", "22023", "nothing to mask"),
        ("empty => '{}'", "22023", "nothing to mask"),
        ("script => ' -- to do'", "22023", "nothing to mask"),
        ("empty => '{orders, NULL}'", "22004", "pattern"),
        ("empty => '{a.b.c}'", "22023", "a.b.c"),
        ("empty => '{orders, user}'", "42P01", "\"user\""),
        ("empty => '{pg_class}'", "42P01", "pg_class"),
        ("empty => '{(}'", "2201B", "regular expression"),
        ("empty => '{users}'", "2BP01", "public.orders"),
        ("empty => '{not_hers}'", "42501", "not_hers"),
        ("script => 'SELECT 1'", "22023", "changes nothing"),
        ("script => 'UPDATE user SET'", "42601", "syntax"),
        ("script => 'BEGIN; DELETE FROM orders'", "25001", "open"),
        ("script => 'DELETE FROM guarded'", "42501", "row-level security"),
        ("script => 'RESET SESSION AUTHORIZATION; RESET ROLE; SET ROLE postgres'", "42501", "postgres"),
        ("script => 'ALTER DATABASE app SET work_mem = 100'", "0A000", "outside the clone"),
        ("script => 'UPDATE divisors SET n = 0'", "55000", "public.inverse"),
    ] {
        let error = ann.fails(format!("SELECT mask_database('app', 'safe', {arguments})"));
        assert!(error.code == code && error.to_string().to_lowercase().contains(text), "{arguments}: {error}");
        assert_eq!(cluster.databases(), ["app", "postgres", "template0", "template1"]);
    }
    let mask = format!("SELECT mask_database('app', 'safe', {SCRIPT})");
    ann.exec("BEGIN").fails(&mask).has_code("25001");
    ann.exec("ROLLBACK").fails(format!("SELECT mask_database('app', 'postgres', {SCRIPT})")).has_code("42P04");
    cluster.admin().exec("CREATE ROLE bob LOGIN CREATEDB");
    cluster.connect_as("bob", "postgres").fails(&mask).has_code("42501");
    assert_tidy(cluster);
}

#[test]
fn patterns_match_as_in_pg_dump() {
    let (cluster, ann) = &start();
    let tables = ["log_1", "log_22", "\"Odd.\"\"é\"", "side.log_1", "side.t", "low"];
    let create = |table| format!("CREATE TABLE {table} AS SELECT 1 AS n;");
    as_ann(cluster, &format!("CREATE SCHEMA side; {}", tables.map(create).concat()));
    as_ann(
        cluster,
        "CREATE TABLE parted (n int) PARTITION BY LIST (n); ALTER TABLE parted ATTACH PARTITION low DEFAULT",
    );
    let counts = format!("SELECT {}", tables.map(|table| format!("(SELECT count(*) FROM {table})")).join(" || '' || "));
    let dumped = |patterns: &[&str]| {
        let mut dump = cluster.program("pg_dump");
        let text = dump.args(patterns.iter().map(|pattern| format!("--exclude-table-data={pattern}"))).arg("app").run();
        let has_rows = |table: &str| {
            text.contains(&format!("COPY {}{table} ", if table.starts_with("side") { "" } else { "public." }))
        };
        tables.map(|table| u8::from(has_rows(table)).to_string()).concat()
    };
    let masked = |patterns: &[&str]| {
        let list = patterns.iter().map(|pattern| literal(pattern)).collect::<Vec<_>>().join(",");
        ann.exec(format!("SELECT mask_database('app', 'safe', empty => ARRAY[{list}], replace => true)"));
        query_in(cluster, "safe", &counts)
    };
    for patterns in [&["LOG_?", "\"Odd.\"\"é\""][..], &["*.log_[0-9]+"], &["side.*", "lo(w|ng)"]] {
        assert_eq!(masked(patterns), dumped(patterns), "{patterns:?}");
    }
    // pg_dump would keep the rows of the partitions.
    assert_eq!(masked(&["parted"]), "111110");
}

#[test]
fn a_pattern_passes_over_no_table_in_another_letter_case() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        r#"CREATE TABLE audit_jobs AS SELECT 1; CREATE TABLE "AuditLog" AS SELECT 1;
           CREATE SCHEMA side CREATE TABLE t (); CREATE SCHEMA "Side" CREATE TABLE t ()"#,
    );
    let mask = |empty| format!("SELECT mask_database('app', 'safe', empty => {empty}, replace => true)");
    for (empty, missed) in [
        (r#"'{"Audit*"}'"#, r#"public."AuditLog""#),
        (r#"'{"AuditLog"}'"#, r#"public."AuditLog""#),
        ("'{side.*}'", r#""Side".t"#),
        (r#"ARRAY['side."t"']"#, r#""Side".t"#),
    ] {
        ann.fails(mask(empty)).has_code("42P09").mentions(missed);
    }
    let left = r#"SELECT (SELECT count(*) FROM audit_jobs), (SELECT count(*) FROM "AuditLog")"#;
    for (empty, counts) in
        [(r#"ARRAY['"Audit"*']"#, "1|0"), (r#"ARRAY['"audit"*']"#, "0|1"), (r#"ARRAY['audit*', '"AuditLog"']"#, "0|0")]
    {
        ann.exec(mask(empty));
        assert_eq!(query_in(cluster, "safe", left), counts, "{empty}");
    }
}

#[test]
fn the_widest_pattern_leaves_the_schema_alone_and_the_script_can_add_rows() {
    let (cluster, ann) = &start();
    as_ann(
        cluster,
        "CREATE TABLE orders (buyer int REFERENCES users) PARTITION BY HASH (buyer);
         CREATE TABLE all_orders PARTITION OF orders FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO orders VALUES (1); CREATE MATERIALIZED VIEW emails AS SELECT email FROM users;
         SELECT lo_from_bytea(0, email::bytea) FROM users; ANALYZE",
    );
    run_in(cluster, "app", "CREATE TABLE units AS SELECT 1; ALTER EXTENSION amcheck ADD TABLE units");
    ann.exec(
        "SELECT mask_database('app', 'safe', $$INSERT INTO users VALUES (0, 'test')$$, '{*.*}', expires_in => '1 day')",
    );
    assert!(ann.notices().iter().any(|notice| notice.contains("public.units")));
    assert_masked(cluster, "safe");
    let left =
        "SELECT (SELECT string_agg(email, '') FROM users), (SELECT count(*) FROM orders), (SELECT count(*) FROM units),
                       (SELECT count(*) FROM pg_largeobject_metadata), (SELECT ispopulated FROM pg_matviews)";
    assert_eq!(query_in(cluster, "safe", left), "test|0|1|0|f");
    as_ann(cluster, "SELECT lo_unlink(oid) FROM pg_largeobject_metadata");
    ann.exec("SELECT mask_database('app', 'bare', empty => '{*.*}')");
    assert_masked(cluster, "bare");
    let row = "SELECT kind, source, owner, expires_at > now() FROM pg_clone_databases WHERE database = 'safe'";
    assert_eq!(ann.value(row), "snapshot|app|ann|t");
}

#[test]
fn a_script_reaches_a_database_in_another_encoding() {
    let (cluster, _) = &start();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
    run_in(cluster, "latin", "CREATE TABLE café AS SELECT 'é' AS v; CREATE TABLE thé AS SELECT 1");
    admin.exec("SELECT mask_database('latin', 'safe', $$UPDATE café SET v = 'ü'$$, '{thé}')");
    assert_eq!(query_in(cluster, "safe", "SELECT v, (SELECT count(*) FROM thé) FROM café"), "ü|0");
    admin.fails("SELECT mask_database('latin', 'other', $$UPDATE café SET v = '€'$$)").has_code("22P05");
}

#[test]
fn masked_data_and_real_data_never_take_each_others_place() {
    let (cluster, ann) = &start();
    let refused = |call: &str| _ = ann.fails(format!("SELECT {call}")).has_code("42809").mentions("masked");
    ann.exec("SELECT snapshot_database('app', 'real')").exec(format!("SELECT mask_database('app', 'safe', {SCRIPT})"));
    refused("restore_database('app', 'safe', force => true)");
    refused("snapshot_database('app', 'safe', replace => true)");
    refused("schedule_snapshots('app', 'safe', '1 day', 1)");
    assert_eq!(ann.value("SELECT snapshot_at('app', now())"), "real");

    // A clone of it is masked too, and has snapshots like any database.
    ann.exec("SELECT clone_database('safe', 'dev')").exec("SELECT snapshot_database('dev', 'dev_snap')");
    ann.exec("SELECT snapshot_database('dev', 'dev_snap', replace => true)");
    ann.exec("SELECT restore_database('dev', 'dev_snap', keep_as => 'kept')");
    assert_eq!(ann.value("SELECT snapshot_at('dev', 'infinity')"), "kept");

    let masked = ann.rows("SELECT database FROM pg_clone_databases WHERE is_masked ORDER BY 1");
    assert_eq!(masked, ["dev", "dev_snap", "kept", "safe"]);

    // Nor does it get there through a branch, a reset, or a source that is itself a clone.
    ann.exec("SELECT branch_database('safe', 'pr')").exec("SELECT clone_database('app', 'copy')");
    ann.exec(format!("SELECT mask_database('copy', 'of_copy', {SCRIPT})"))
        .exec("SELECT clone_database('of_copy', 'far')");
    ann.exec("SELECT clone_database('app', 'turned')").exec("SELECT snapshot_database('turned', 'was_real')");
    ann.exec("SELECT reset_clone('turned', 'safe')");
    for clone in ["dev", "pr", "far", "turned"] {
        refused(&format!("promote_clone('{clone}', replacing => 'app', discard_writes => true)"));
    }
    refused("reset_clone('copy', 'of_copy')");
    cluster.admin().exec("CREATE ROLE developers");
    ann.exec("SELECT grant_branch('turned', 'developers')");
    refused("restore_database('turned', 'was_real')");
    refused("reset_clone('turned', 'app')");
    refused("promote_clone('copy', replacing => 'turned', discard_writes => true)");
    ann.exec("SELECT revoke_branch('turned', 'developers')").exec("SELECT restore_database('turned', 'was_real')");
    ann.exec("SELECT promote_clone('turned', replacing => 'app', discard_writes => true)");
    assert_eq!(marks(cluster, "app"), ["ro"]);
    // A database that holds masked data can be replaced by more of it.
    ann.exec("SELECT promote_clone('dev')")
        .exec("SELECT promote_clone('pr', replacing => 'dev', discard_writes => true)");

    // A source that has been loaded again under its name is no less real.
    ann.exec("DROP DATABASE app").exec("CREATE DATABASE app");
    refused("restore_database('app', 'safe')");
    assert_masked(cluster, "safe");
    assert_tidy(cluster);
}
