//! What a clone takes over from its source's catalog rows.

use super::*;

#[test]
fn privileges_settings_limit_and_comment_are_inherited() {
    at_both_levels(|cluster| {
        let admin = cluster.admin();
        admin.exec(
            "CREATE ROLE keeper; CREATE ROLE reader LOGIN; CREATE ROLE outsider LOGIN;
             ALTER DATABASE src OWNER TO keeper;
             ALTER DATABASE src CONNECTION LIMIT 17;
             REVOKE ALL ON DATABASE src FROM PUBLIC;
             GRANT CONNECT ON DATABASE src TO reader WITH GRANT OPTION;
             ALTER DATABASE src SET work_mem = '7MB';
             ALTER DATABASE src SET search_path = \"a, b\", public;
             ALTER DATABASE src SET app.motto = 'it''s a=b';
             ALTER ROLE reader IN DATABASE src SET work_mem = '9MB';
             COMMENT ON DATABASE src IS 'it''s \"the\" source'",
        );
        admin.exec(CLONE);

        let described = |name| {
            admin.value(format!(
                "SELECT datdba, datconnlimit, datacl, shobj_description(oid, 'pg_database')
                 FROM pg_database WHERE datname = '{name}'"
            ))
        };
        assert_eq!(described("dst"), described("src"));
        let settings =
            "SELECT current_setting('work_mem'), current_setting('search_path'), current_setting('app.motto')";
        assert_eq!(cluster.connect("dst").value(settings), "7MB|\"a, b\", public|it's a=b");
        assert_eq!(cluster.connect_as("reader", "dst").value("SHOW work_mem"), "9MB");
        cluster.try_connect_as("outsider", "dst").err().unwrap().has_code("42501");

        drop_database(cluster, "dst");
    });
}

#[test]
fn encoding_locale_and_transaction_horizons_are_inherited() {
    let cluster = Cluster::on(Fs::Xfs).start();
    let admin = cluster.admin();
    admin.exec("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1");
    let provider = if major() >= 17 { "LOCALE_PROVIDER builtin BUILTIN_LOCALE 'C.UTF-8'" } else { "" };
    admin.exec(format!("CREATE DATABASE unicode TEMPLATE template0 LC_CTYPE 'C.UTF-8' {provider}"));
    cluster.connect("unicode").exec("VACUUM FREEZE");
    for source in ["latin", "unicode"] {
        admin.exec(format!("SELECT clone_database('{source}', 'copy_of_{source}')"));
        let row = |name: &str| {
            admin.value(format!("SELECT to_jsonb(d) - 'oid' - 'datname' FROM pg_database d WHERE datname = '{name}'"))
        };
        assert_eq!(row(&format!("copy_of_{source}")), row(source));
    }
}

#[test]
fn roles_that_the_clone_needs_cannot_be_dropped() {
    let cluster = on_xfs();
    cluster.connect("src").exec(
        "CREATE ROLE table_owner; ALTER TABLE t OWNER TO table_owner;
         CREATE ROLE grantee; GRANT SELECT (body) ON docs TO grantee",
    );
    let admin = cluster.admin();
    admin.exec(CLONE).exec("DROP DATABASE src");
    for role in ["table_owner", "grantee"] {
        admin.fails(format!("DROP ROLE {role}")).has_code("2BP01").mentions("database dst");
    }
    admin.exec("DROP DATABASE dst").exec("DROP ROLE table_owner, grantee");
}

#[test]
fn login_trigger_still_fires() {
    let cluster = on_xfs();
    // A flag in pg_database says that a database has one.
    cluster.connect("src").exec(
        "CREATE FUNCTION greet() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN SET app.greeted = yes; END $$;
         CREATE EVENT TRIGGER greet ON login EXECUTE FUNCTION greet()",
    );
    cluster.admin().exec(CLONE);
    assert_eq!(cluster.connect("dst").value("SHOW app.greeted"), "yes");
}

#[test]
fn security_label_goes_through_its_provider() {
    let build = Scratch::new("provider");
    let library = build.join("provider.so");
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-o"]).arg(&library);
    compiler.arg("-I").arg(server_headers()).arg("-I").arg(server_headers().join(".."));
    compiler.arg(repo().join("tests/e2e/clone/label_provider.c")).run();
    let load = format!("LOAD '{}'", library.display());

    let cluster = on_xfs();
    let admin = cluster.admin();
    admin.exec(&load).exec("SECURITY LABEL FOR picky ON DATABASE src IS 'secret'");
    admin.exec("SET application_name = untrusted").fails(CLONE).mentions("the provider refuses");
    cluster.admin().fails(CLONE).mentions("\"picky\" is not loaded");
    cluster.assert_no_trace_of("dst");

    admin.exec("RESET application_name").exec(CLONE);
    let labels = "SELECT objname, provider, label FROM pg_seclabels WHERE objtype = 'database' ORDER BY 1";
    assert_eq!(admin.rows(labels), ["dst|picky|secret", "src|picky|secret"]);
}
