//! A library meets SQL declarations that are not its own when the extension has not been updated.

use super::*;

#[test]
fn a_declaration_that_does_not_match_the_library_is_refused() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE src");
    let sizes = |last: &str| {
        let first: String = ('a'..='f').map(|name| format!(", OUT {name} bigint")).collect();
        format!("(text, boolean{first}{last})")
    };
    let usage = "'src', false";
    // The symbol, its declaration, the arguments of the call, and the cause that the error must name.
    let cases = [
        ("database_usage", sizes(""), usage, "returns 6 columns in SQL, and 8"),
        ("database_usage", sizes(", OUT g bigint, OUT h bigint, OUT i text"), usage, "returns 9 columns in SQL, and 8"),
        ("database_usage", sizes(", OUT g bigint, OUT h text"), usage, "Column 8 has the type text in SQL, and bigint"),
        ("database_usage", sizes(", OUT g bigint"), usage, "returns 7 columns in SQL, and 8"),
        ("database_usage", "(text, boolean) RETURNS text".into(), usage, "does not return a row"),
        ("pg_clone_lineages", "() RETURNS TABLE (a text, b oid)".into(), "", "returns 2 columns in SQL, and 9"),
        ("pg_clone_lineages", "() RETURNS SETOF text".into(), "", "does not return a row"),
        ("pg_clone_orphan_folders", "() RETURNS TABLE (a text, b text)".into(), "", "Column 2 has the type text"),
        ("drop_expired_clones", "() RETURNS SETOF bigint".into(), "", "The result has the type bigint"),
        ("database_shared_bytes", "() RETURNS text".into(), "", "The result has the type text"),
        ("label", "(bigint) RETURNS text".into(), "1", "Argument 1 has the type bigint"),
        ("drop_clone", "(text, boolean) RETURNS boolean".into(), usage, "takes 2 arguments in SQL, and 4"),
    ];
    for (symbol, declaration, arguments, cause) in cases {
        admin.exec(format!("CREATE FUNCTION wrong{declaration} LANGUAGE c AS 'pg_clone', '{symbol}_wrapper'"));
        for place in ["", "* FROM"] {
            let error = admin.fails(format!("SELECT {place} wrong({arguments})"));
            error.has_code("55000").mentions("wrong(").mentions(cause).mentions("ALTER EXTENSION pg_clone UPDATE");
        }
        admin.exec("DROP FUNCTION wrong");
    }
}

#[test]
fn every_function_checks_its_declaration() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let admin = cluster.admin();
    let symbols = admin.rows("SELECT prosrc FROM pg_proc WHERE probin = '$libdir/pg_clone'");
    assert!(symbols.len() > 40, "{symbols:?}");
    for symbol in symbols {
        admin.exec(format!("CREATE FUNCTION {symbol}(int2) RETURNS SETOF int2 LANGUAGE c AS 'pg_clone'"));
        admin.fails(format!("SELECT {symbol}('1')")).has_code("55000").mentions("ALTER EXTENSION pg_clone UPDATE");
    }
}

#[test]
fn a_clone_whose_result_does_not_fit_is_undone() {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE src").exec("ALTER TYPE pg_clone_result DROP ATTRIBUTE method");
    admin.fails("SELECT clone_database('src', 'new')").has_code("55000");
    cluster.assert_no_trace_of("new");
}
