//! Bad arguments, and an unfit source, change nothing.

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
