//! Names are taken literally, and bad arguments change nothing.

use super::*;

#[test]
fn bad_arguments_get_a_clear_error_and_create_nothing() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    // A name that was cut to 63 bytes would find these.
    let longest = "n".repeat(63);
    admin.exec(format!("CREATE ROLE {longest}")).exec(format!("SELECT clone_database('src', '{longest}')"));
    let (databases, original) = (cluster.databases(), cluster.fingerprint("src"));

    for (arguments, code, word) in [
        ("'missing', 'dst'", "3D000", "missing"),
        ("'SRC', 'dst'", "3D000", "SRC"),
        ("'\"src\"', 'dst'", "3D000", "src"),
        ("'src', 'postgres'", "42P04", "postgres"),
        ("'src', 'src'", "42P04", "src"),
        ("NULL, 'dst'", "22004", "source"),
        ("'src', NULL", "22004", "target"),
        ("'', 'dst'", "42602", "source"),
        ("'src', ''", "42602", "target"),
        ("'src', repeat('x', 64)", "42622", "63"),
        ("'src', repeat('é', 32)", "42622", "63"),
        ("'src', repeat('x', 1000000)", "42622", "63"),
        ("repeat('n', 64), 'dst'", "42622", "63"),
        ("'src', 'dst', owner => repeat('n', 64)", "42622", "63"),
        ("'src', 'dst', owner => ''", "42602", "owner"),
        ("'src', 'dst', owner => 'nobody_here'", "42704", "nobody_here"),
        ("'src', 'dst', reflink => 'sometimes'", "22023", "always"),
        ("'src', 'dst', reflink => NULL", "22004", "reflink"),
        ("'src', 'dst', wait => '-1s'", "22023", "wait"),
        ("'src', 'dst', wait => NULL", "22004", "wait"),
    ] {
        println!("{arguments}");
        admin.fails(format!("SELECT clone_database({arguments})")).has_code(code).mentions(word);
    }
    assert_eq!(cluster.databases(), databases);
    cluster.assert_no_trace_of("dst");
    assert_eq!(cluster.fingerprint("src"), original);
}

#[test]
fn odd_names_stay_text() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    let (longest, multibyte) = ("x".repeat(63), "é".repeat(31) + "x");
    let mut source = "src";
    for target in
        ["Src", " a b ", "q\"; DROP DATABASE src; --", "it's \\ %s %n {0}", "../1", "a=b,c", &longest, &multibyte]
    {
        let made = admin.row(format!("SELECT * FROM clone_database({}, {})", literal(source), literal(target)));
        assert_eq!(made.text("database"), target);
        assert_eq!(cluster.connect(target).int("SELECT count(*) FROM t"), 10000);
        let origin = format!("SELECT source FROM pg_clone_databases WHERE database = {}", literal(target));
        assert_eq!(admin.value(origin), source);
        source = target;
    }
    assert!(cluster.has_database("src"));
}

#[test]
fn names_work_from_a_database_that_is_not_utf8() {
    let cluster = on_xfs();
    cluster.admin().exec("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1");
    let latin = cluster.connect("latin");
    latin.exec("CREATE EXTENSION pg_clone");
    assert_eq!(latin.value("SELECT database FROM clone_database('src', 'café')"), "café");
    assert_eq!(latin.value("SELECT count(*) FROM pg_database WHERE datname = 'café'"), "1");
    latin.fails("SELECT clone_database('src', 'café')").has_code("42P04").mentions("caf");
}

#[test]
fn extreme_waits_are_accepted() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('src', 'none', wait => '0')");
    admin.exec("SELECT clone_database('src', 'ages', wait => '170000000 years')");
    assert!(cluster.has_database("none") && cluster.has_database("ages"));
}

#[test]
fn half_dropped_source_is_refused() {
    let cluster = on_xfs();
    // An interrupted DROP DATABASE leaves this mark.
    cluster.admin().exec("UPDATE pg_database SET datconnlimit = -2 WHERE datname = 'src'");
    cluster.admin().fails(CLONE).has_code("55000").mentions("invalid");
    cluster.assert_no_trace_of("dst");
}

#[test]
fn callers_search_path_cannot_redirect_anything() {
    let cluster = with_source(Cluster::on(Fs::Xfs).without_extension());
    let admin = cluster.admin();
    admin.exec(
        "CREATE SCHEMA \"Clone Tools\";
         CREATE EXTENSION pg_clone SCHEMA \"Clone Tools\";
         COMMENT ON DATABASE src IS 'real';
         CREATE SCHEMA decoy;
         CREATE FUNCTION decoy.trap(oid, oid) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'decoy ran'; END $$;
         CREATE FUNCTION decoy.trap(text, text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'decoy ran'; END $$;
         CREATE OPERATOR decoy.= (FUNCTION = decoy.trap, LEFTARG = oid, RIGHTARG = oid);
         CREATE OPERATOR decoy.= (FUNCTION = decoy.trap, LEFTARG = text, RIGHTARG = text);
         CREATE TEMP TABLE pg_database (); CREATE TEMP TABLE pg_shdepend (); CREATE TEMP TABLE pg_tablespace ();
         CREATE TEMP TABLE pg_db_role_setting (); CREATE TEMP TABLE pg_shdescription ();
         SET search_path = pg_temp, decoy, pg_catalog",
    );
    admin.fails("SELECT 1::oid = 1::oid").mentions("decoy ran");
    admin.exec("SELECT \"Clone Tools\".clone_database('src', 'dst')");
    assert!(admin.rows("SELECT database, source FROM \"Clone Tools\".pg_clone_databases").contains(&"dst|src".into()));
    let comment = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = 'dst'";
    assert_eq!(cluster.admin().value(comment), "real");
    cluster.assert_same("src", "dst");
}
