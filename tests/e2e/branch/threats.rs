//! A branch's owner gains nothing outside the branch. Each threat in docs/how-it-works.md is tried here, as `ann`.

use super::*;

/// Prepares the source as a superuser, and gives `ann`'s sessions in `postgres` and in her branch of it.
fn branch_of(cluster: &Cluster, set_up: &str) -> (Session, Session) {
    run_in(cluster, "app", set_up);
    cluster.admin().exec("SELECT grant_branch('app', 'developers')");
    let ann = login(cluster, "ann");
    ann.exec(BRANCH);
    (ann, cluster.connect_as("ann", "mine"))
}

/// Leaves out the notices with which a slow call reports its progress.
fn notices_of(session: &Session) -> Vec<Report> {
    session.notices().into_iter().filter(|notice| !notice.message.starts_with("cloning database")).collect()
}

#[test]
fn no_code_runs_as_another_role() {
    let cluster = &team(true);
    let (ann, mine) = branch_of(
        cluster,
        "CREATE EXTENSION citext;
         CREATE FUNCTION who() RETURNS name LANGUAGE sql SECURITY DEFINER AS 'SELECT current_user';
         CREATE FUNCTION member() RETURNS name LANGUAGE sql SECURITY DEFINER AS 'SELECT current_user';
         CREATE FUNCTION pg_catalog.system() RETURNS name LANGUAGE sql SECURITY DEFINER AS 'SELECT current_user';
         CREATE FUNCTION tight(int) RETURNS int LANGUAGE sql LEAKPROOF IMMUTABLE AS 'SELECT 1';
         CREATE VIEW passwords AS SELECT rolpassword FROM pg_authid;
         CREATE TABLE indexed (n int); CREATE INDEX ON indexed (tight(n));
         CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
         CREATE EVENT TRIGGER watch ON ddl_command_end EXECUTE FUNCTION on_ddl();
         ALTER FUNCTION current_schemas SECURITY DEFINER; ALTER EXTENSION citext ADD FUNCTION member()",
    );
    let notices = notices_of(&ann);
    notices[0].mentions("run as their callers").mentions("function public.member()").mentions("function system()");
    notices[1].mentions("disabled").mentions("event trigger watch");
    assert_eq!(mine.value("SELECT who(), member(), pg_catalog.system()"), "ann|ann|ann");
    assert_eq!(mine.rows("SELECT proname FROM pg_proc WHERE prosecdef"), ["who"]);
    mine.fails("TABLE passwords").has_code("42501");
    mine.fails("ALTER FUNCTION member SECURITY DEFINER").has_code("42501");
    assert!(!mine.is("SELECT proleakproof FROM pg_proc WHERE proname = 'tight'"));

    // A trusted extension's script runs as a superuser, and so would the event trigger in it.
    mine.exec(
        "CREATE OR REPLACE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'ran'; END$$",
    );
    mine.exec("CREATE EXTENSION hstore").fails("ALTER EVENT TRIGGER watch ENABLE").has_code("42501");

    mine.exec(
        "CREATE OR REPLACE FUNCTION tight(int) RETURNS int LANGUAGE plpgsql IMMUTABLE
             AS $$BEGIN RAISE LOG 'indexed by %', current_user; RETURN 1; END$$;
         INSERT INTO indexed VALUES (1)",
    );
    let mark = cluster.log().mark();
    cluster.connect("mine").exec("ANALYZE indexed");
    cluster.log().wait_for(mark, "indexed by ann");
}

#[test]
fn grants_on_the_system_and_on_extensions_do_not_come_along() {
    let cluster = &team(false);
    let (_, mine) = branch_of(
        cluster,
        "ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO ann; CREATE EXTENSION pg_buffercache;
         CREATE TABLE settings (n int PRIMARY KEY); INSERT INTO settings VALUES (7);
         ALTER EXTENSION pg_buffercache ADD TABLE settings;
         GRANT ALL ON settings, pg_buffercache, pg_shadow TO PUBLIC; GRANT SELECT (rolpassword) ON pg_authid TO developers;
         GRANT UPDATE ON pg_proc TO ann WITH GRANT OPTION; GRANT CREATE ON SCHEMA pg_catalog TO PUBLIC;
         GRANT EXECUTE ON FUNCTION pg_read_file(text), pg_buffercache_pages(), pg_reload_conf() TO developers;
         REVOKE EXECUTE ON FUNCTION pg_sleep FROM PUBLIC",
    );
    for sql in [
        "TABLE pg_shadow",
        "SELECT rolpassword FROM pg_authid",
        "UPDATE pg_proc SET prosecdef = true",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT pg_reload_conf()",
        "SELECT pg_sleep(0)",
        "TABLE pg_buffercache",
        "SELECT pg_buffercache_pages()",
        "DELETE FROM settings",
        "CREATE TABLE pointing (n int REFERENCES settings)",
        "CREATE TRIGGER hook BEFORE UPDATE ON settings FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "CREATE FUNCTION pg_catalog.planted() RETURNS int RETURN 1",
    ] {
        mine.fails(sql).has_code("42501");
    }
    assert_eq!(mine.value("TABLE settings"), "7");
    mine.exec("TABLE information_schema.columns; TABLE pg_stats; SELECT subname FROM pg_subscription");
    mine.exec("UPDATE pg_settings SET setting = '5MB' WHERE name = 'work_mem'");
    run_in(cluster, "app", "DROP OWNED BY developers");
    cluster.admin().exec("DROP ROLE developers");
}

#[test]
fn a_branch_reaches_no_foreign_server() {
    let cluster = &team(false);
    let (host, port, role) = (cluster.socket_dir().display(), cluster.port(), cluster.admin().value("SELECT user"));
    let (_, mine) = branch_of(
        cluster,
        &format!(
            "CREATE EXTENSION postgres_fdw; CREATE EXTENSION file_fdw; CREATE EXTENSION dblink;
             CREATE SERVER real FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{host}', port '{port}', dbname 'app');
             CREATE USER MAPPING FOR PUBLIC SERVER real OPTIONS (user '{role}', password 'hunter2', password_required 'false');
             CREATE FOREIGN TABLE remote (n int) SERVER real OPTIONS (table_name 't');
             CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
             CREATE FOREIGN TABLE version (v text) SERVER files OPTIONS (filename 'PG_VERSION');
             ANALYZE pg_foreign_server"
        ),
    );
    mine.exec("SET restrict_nonsystem_relation_kind = ''");
    for sql in ["INSERT INTO remote VALUES (2)", "TABLE remote", "TABLE version"] {
        mine.fails(sql).has_code("55000").mentions("has no handler");
    }
    mine.fails("SELECT dblink_connect('real')").has_code("42501");
    mine.fails("ALTER FOREIGN DATA WRAPPER postgres_fdw HANDLER postgres_fdw_handler").has_code("42501");
    assert_eq!(
        mine.value("SELECT (SELECT count(*) FROM pg_user_mappings), count(srvoptions) FROM pg_foreign_server"),
        "0|0"
    );
    let samples = "SELECT count(*) FROM pg_stats WHERE attname = 'srvoptions' AND most_common_elems::text ~ 'host='";
    assert_eq!([run_in(cluster, "app", samples), mine.value(samples)], ["1", "0"]);
    mine.exec("ALTER FOREIGN TABLE remote ADD m int; DROP SERVER real CASCADE");
    assert_eq!(run_in(cluster, "app", "TABLE remote"), "1");
}

#[test]
fn a_source_that_cannot_be_handed_over_safely_is_refused_by_the_objects_name() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    run_in(
        cluster,
        "app",
        "CREATE EXTENSION citext; CREATE TABLE member (n int PRIMARY KEY); ALTER EXTENSION citext ADD TABLE member;
         CREATE FUNCTION theirs(int) RETURNS int IMMUTABLE RETURN 1; ALTER EXTENSION citext ADD FUNCTION theirs;
         CREATE FUNCTION ours(int) RETURNS int IMMUTABLE RETURN 1; CREATE TABLE plain (n int REFERENCES member)",
    );
    for (change, object) in [
        (
            "CREATE FUNCTION peek(text) RETURNS text LANGUAGE internal AS 'pg_read_file_all'",
            "function public.peek(text)",
        ),
        ("CREATE INDEX calls ON member (ours(n))", "index public.calls"),
        ("CREATE INDEX looks_up ON member (theirs(n))", "index public.looks_up"),
        (
            "CREATE OPERATOR ## (function = theirs, rightarg = int); ALTER EXTENSION citext ADD OPERATOR ## (NONE, int);
             CREATE INDEX operates ON member ((## n))",
            "index public.operates",
        ),
        ("CREATE STATISTICS counted ON (ours(n)) FROM member", "statistics object public.counted"),
        (
            "ALTER TABLE t ADD UNIQUE (n); ALTER TABLE member ADD CONSTRAINT tied FOREIGN KEY (n) REFERENCES t (n)",
            "member",
        ),
        ("CREATE TABLE narrow (n smallint CONSTRAINT converts REFERENCES member)", "constraint converts"),
        (
            "CREATE FUNCTION f(int) RETURNS text RETURN ''; CREATE CAST (int AS text) WITH FUNCTION f",
            "cast from integer to text",
        ),
        (
            "CREATE FUNCTION c(json, json) RETURNS int RETURN 0; CREATE OPERATOR CLASS j DEFAULT FOR TYPE json USING btree AS FUNCTION 1 c",
            "operator class public.j",
        ),
    ] {
        admin.exec("SELECT clone_database('app', 'odd'), grant_branch('odd', 'ann')");
        run_in(cluster, "odd", change);
        ann.fails("SELECT branch_database('odd', 'mine')").has_code("0A000").mentions("safely").mentions(object);
        admin.exec("SELECT drop_clone('odd')");
    }
    assert_eq!(copies(cluster), [""; 0]);
    admin.exec("SELECT branch_database('app', 'mine', owner => 'ann')");
}

#[test]
fn a_branch_has_only_the_settings_that_its_owner_could_give_it() {
    let cluster = &team(false);
    let (ann, mine) = branch_of(
        cluster,
        "ALTER DATABASE app SET work_mem = '7MB'; ALTER DATABASE app SET log_statement = 'none';
         ALTER DATABASE app SET role = 'developers'; ALTER ROLE keeper IN DATABASE app SET search_path = 'theirs';
         ALTER ROLE ann IN DATABASE app SET lo_compat_privileges = on; ALTER ROLE ann IN DATABASE app SET jit = off;
         ALTER ROLE CURRENT_USER IN DATABASE app SET role = 'none'",
    );
    notices_of(&ann)[0].mentions("settings: lo_compat_privileges, log_statement, role");
    let settings = "SELECT c FROM pg_db_role_setting, unnest(setconfig) c, pg_database d
                    WHERE d.oid = setdatabase AND datname = 'mine' AND c !~ '^pg_clone' ORDER BY 1";
    assert_eq!(mine.rows(settings), ["jit=off", "restrict_nonsystem_relation_kind=foreign-table", "work_mem=7MB"]);
}

#[test]
fn a_grantee_cannot_pause_the_source_or_get_into_an_unfinished_branch() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT grant_branch('app', 'ann'); ALTER ROLE ann CREATEDB");
    let writer = cluster.connect("app");
    writer.exec("BEGIN; INSERT INTO t VALUES (2)");
    assert_eq!(ann.value("SELECT paused FROM branch_database('app', 'mine', wait => '50 ms')"), "00:00:00");
    ann.exec("SELECT drop_clone('mine')");
    cluster.alter_system("full_page_writes", "off");
    ann.fails("SELECT branch_database('app', 'mine', wait => '50 ms')").has_code("55006").mentions("owner");
    writer.exec("COMMIT");

    let (hold, call) = cluster.run_until(&ann, "handed_over", BRANCH);
    let (name, other) = (copies(cluster).remove(0), login(cluster, "ann"));
    other.fails(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true")).has_code("42501");
    for call in [format!("clone_database('{name}', 'x')"), format!("branch_database('{name}', 'x')")] {
        other.fails(format!("SELECT {call}")).has_code("42501");
        admin.fails(format!("SELECT {call}")).has_code("55000").mentions("unfinished");
    }
    hold.release();
    call.join();
}

#[test]
fn a_branch_gains_nothing_by_its_name() {
    let cluster = &team(false);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT snapshot_database('app', 'nightly'), grant_branch('nightly', 'ann')");
    let reserved = format!("pg_clone_replaced_{}", cluster.database_oid("app"));
    ann.fails(format!("SELECT branch_database('nightly', '{reserved}')")).has_code("42939");

    admin.exec("DROP DATABASE app");
    ann.exec("SELECT branch_database('nightly', 'app')");
    ann.fails(format!("SELECT reset_clone('app', keep_as => '{reserved}')")).has_code("42939");
    for call in ["restore_database('app', 'nightly')", "snapshot_database('app', 'nightly', replace => true)"] {
        admin.fails(format!("SELECT {call}")).has_code("22023").mentions("not of the branch");
    }
}

/// The other way round: whoever wrote the source's code must not become a superuser through a superuser's branch.
#[test]
fn a_superuser_is_given_no_objects() {
    let cluster = &team(false);
    run_as(cluster, "keeper", "app", "CREATE FUNCTION who() RETURNS name SECURITY DEFINER RETURN current_user");
    cluster.admin().exec(BRANCH);
    assert_eq!(run_in(cluster, "mine", "SELECT who()"), "keeper");
}
