//! The review of a branch shows its owner's changes, and gives the owner no more than the branch has.

use super::*;

/// What a handover takes away, beside the owners.
const LOST: &str = "
    CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink;
    CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host 'secret'); GRANT USAGE ON FOREIGN SERVER far TO keeper;
    CREATE USER MAPPING FOR keeper SERVER far OPTIONS (password 'secret');
    GRANT SELECT ON pg_authid TO reader; GRANT EXECUTE ON FUNCTION pg_read_file(text), show_trgm TO reader;
    GRANT SELECT (rolname) ON pg_authid TO billing;
    CREATE FUNCTION tight(int) RETURNS int LEAKPROOF RETURN 1; CREATE FUNCTION tighter(int) RETURNS int STRICT LEAKPROOF COST 2 RETURN 1;
    REVOKE ALL ON FUNCTION tight FROM PUBLIC;
    CREATE FUNCTION watch() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
    CREATE EVENT TRIGGER watch ON sql_drop EXECUTE FUNCTION watch()";

/// `keeper` owns the database `app`. `ann` and `bob` are `developers`, with no other right.
fn team(sql: &str) -> Cluster {
    let cluster = quiet_cluster(Fs::Xfs, false).start();
    let admin = cluster.admin();
    admin.exec(
        "CREATE ROLE keeper LOGIN CREATEDB; CREATE ROLE billing; CREATE ROLE reader LOGIN; CREATE ROLE developers;
         CREATE ROLE ann LOGIN IN ROLE developers; CREATE ROLE bob LOGIN IN ROLE developers",
    );
    admin.exec("CREATE DATABASE app OWNER keeper");
    cluster.visit("app", |session| _ = session.exec(sql));
    cluster
}

fn objects(session: &Session, sides: &str) -> Vec<String> {
    session.rows(format!("SELECT concat_ws(' ', object_type, change, object) FROM schema_diff({sides})"))
}

#[track_caller]
fn assert_same(session: &Session, sides: &str) {
    assert_eq!(session.rows(format!("SELECT * FROM schema_diff({sides})")), [""; 0], "{sides}");
    assert_eq!(session.rows(format!("SELECT * FROM table_diff({sides})")), [""; 0], "{sides}");
}

#[test]
fn the_handover_is_no_change_and_all_that_follows_it_is() {
    let cluster = team(&format!("{}; {LOST}", include_str!("../branch/app.sql")));
    let (admin, ann) = (cluster.admin(), cluster.connect_as("ann", "postgres"));
    admin.exec("SELECT grant_branch('app', 'developers')").exec("SELECT branch_database('app', 'supers')");
    ann.exec("SELECT branch_database('app', 'mine')");
    cluster.connect_as("bob", "postgres").exec("SELECT branch_database('app', 'his')");
    ann.exec("SELECT branch_database('app', 'shared', shared_with => 'reader')");
    admin.exec("SELECT snapshot_database('mine', 'mark')");
    assert_same(&ann, "'app', 'mine'");
    for sides in ["'mine', 'app'", "'mine', 'his'", "'app', 'mark'", "'app', 'supers'", "'app', 'shared'"] {
        assert_same(&admin, sides);
    }
    ann.exec("SELECT branch_database('shared', 'private')");
    assert_same(&ann, "'shared', 'private'");
    assert!(objects(&admin, "'postgres', 'app'").contains(&"user mapping added keeper on server far".into()));

    cluster.connect_as("ann", "shared").exec(
        "CREATE TABLE fresh (); CREATE FUNCTION fresh() RETURNS int RETURN 1; REVOKE DELETE ON moods FROM reader",
    );
    let expected = ["table added public.fresh", "function added public.fresh()", "privileges added public.moods"];
    assert_eq!(objects(&ann, "'app', 'shared'"), expected);

    admin.exec("GRANT billing TO ann");
    cluster.connect_as("ann", "mine").exec(
        "GRANT CREATE ON SCHEMA money TO billing; ALTER TABLE money.recent OWNER TO billing; GRANT SELECT ON moods TO reader;
         REVOKE SELECT (mood) ON users FROM reader; ALTER TABLE audit.log ENABLE ROW LEVEL SECURITY;
         ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT INSERT ON TABLES TO reader; REVOKE ALL ON LARGE OBJECT 42 FROM reader",
    );
    cluster.connect("mine").exec("ALTER EVENT TRIGGER watch ENABLE; GRANT SELECT ON pg_authid TO reader");
    let expected = [
        "table changed audit.log",
        "default acl changed for role ann in schema public on tables",
        "privileges added money",
        "table changed money.recent",
        "privileges added pg_catalog.pg_authid",
        "privileges added public.moods",
        "privileges removed public.users.mood",
        "event trigger changed watch",
    ];
    for (session, sides) in [(&ann, "'app', 'mine'"), (&admin, "'mark', 'mine'")] {
        assert_eq!(objects(session, sides), expected, "{sides}");
    }
    let log = ann.value("SELECT old_definition FROM schema_diff('app', 'mine') WHERE object = 'audit.log'");
    assert_eq!(log, "CREATE TABLE audit.log\nOWNER ann");
    assert_eq!(ann.rows("SELECT * FROM table_diff('app', 'mine')"), ["pg_catalog.pg_largeobject_metadata|0|1|0|f"]);
}

const TABLES: &str = "
    CREATE EXTENSION citext; CREATE TABLE of_extension AS SELECT 1 AS n; ALTER EXTENSION citext ADD TABLE of_extension;
    SET ROLE keeper; CREATE SCHEMA closed; CREATE TABLE closed.t AS SELECT 1 AS n;
    CREATE TABLE guarded AS SELECT generate_series(1, 2) AS n; CREATE TABLE forced AS TABLE guarded;
    ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; ALTER TABLE forced ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY first ON forced USING (n = 1); RESET ROLE";

/// How many rows the session finds in each of the database's tables, or `NULL`.
fn counts(session: &Session, database: &str) -> String {
    session.rows(format!("SELECT deleted FROM table_diff('{database}', 'postgres')")).join(",")
}

#[test]
fn a_grant_opens_the_tables_that_a_branch_would_give() {
    let cluster = team(TABLES);
    let (admin, ann) = (cluster.admin(), cluster.connect_as("ann", "postgres"));
    cluster.connect_as("keeper", "postgres").exec("SELECT grant_branch('app', 'ann')");
    cluster.visit("app", |app| _ = app.exec("CREATE FOREIGN DATA WRAPPER w; CREATE SERVER far FOREIGN DATA WRAPPER w"));
    ann.exec("SELECT branch_database('app', 'mine')");
    assert_eq!(objects(&ann, "'app', 'mine'"), [""; 0]);
    cluster.connect_as("ann", "mine").exec("UPDATE closed.t SET n = 2; DELETE FROM guarded; DELETE FROM forced");
    assert_eq!(
        ann.rows("SELECT old_row FROM row_diff('app', 'mine', 'closed.t') WHERE change = 'removed'"),
        [r#"{"n": 1}"#]
    );
    assert_eq!(ann.int("SELECT count(*) FROM row_diff('app', 'mine', 'guarded')"), 2);
    assert_eq!(ann.int("SELECT count(*) FROM row_diff('app', 'mine', 'forced')"), 1);

    // Its grantor could not hand this table over.
    cluster.connect("app").exec("CREATE TABLE supers AS SELECT 1 AS n");
    assert_eq!(counts(&ann, "app"), "1,1,2,NULL,NULL");
    ann.fails("SELECT row_diff('app', 'mine', 'supers')").has_code("42501");
    admin.exec("SELECT grant_branch('app', 'ann')");
    assert_eq!(counts(&ann, "app"), "1,1,2,NULL,1");
    admin.exec("SELECT revoke_branch('app', 'ann')");
    ann.fails("SELECT table_diff('app', 'mine')").has_code("42501");
    admin.exec("GRANT CONNECT ON DATABASE app TO ann");
    assert_eq!(counts(&ann, "app"), "NULL,NULL,NULL,NULL,NULL");
}

#[test]
fn a_branchs_users_read_its_base_until_the_grant_is_revoked() {
    let cluster = team(TABLES);
    let [admin, ann, bob, reader] =
        ["postgres", "ann", "bob", "reader"].map(|role| cluster.connect_as(role, "postgres"));
    let refresh = "SELECT mask_database('app', 'nightly', 'DELETE FROM closed.t', replace => true)";
    let is_refused = |session: &Session, database: &str| {
        session.fails(format!("SELECT table_diff('{database}', 'postgres')")).has_code("42501");
        session.fails(format!("SELECT schema_diff('{database}', 'postgres')")).has_code("42501");
    };
    admin.exec(refresh).exec("SELECT grant_branch('nightly', 'developers')");
    ann.exec("SELECT branch_database('nightly', 'mine', shared_with => 'reader')");
    ann.exec("SELECT branch_database('nightly', 'ours', shared_with => 'developers')");
    assert_eq!(bob.rows("SELECT relation FROM table_diff('nightly', 'ours') WHERE deleted IS NOT NULL"), [""; 0]);
    assert_eq!(bob.rows("SELECT row_diff('nightly', 'ours', 'guarded')"), [""; 0]);
    ann.exec("SELECT drop_clone('ours')");
    cluster.connect("app").exec("INSERT INTO guarded VALUES (3)");
    admin.exec(refresh);
    let base = ann.value("SELECT branch_base('mine')");

    // Policies bind the one, and forced ones both. Neither gets the extension's table.
    assert_eq!([&ann, &reader].map(|session| counts(session, &base)), ["1,2,NULL", "1,NULL,NULL"]);
    assert_eq!(objects(&reader, "branch_base('mine'), 'mine'"), [""; 0]);
    assert_eq!(ann.rows("SELECT row_diff(branch_base('mine'), 'mine', 'guarded')"), [""; 0]);
    for (session, database) in [(&ann, "app"), (&reader, "app"), (&reader, "nightly"), (&bob, &base)] {
        is_refused(session, database);
    }

    ann.exec("REVOKE CONNECT ON DATABASE mine FROM reader");
    is_refused(&reader, &base);
    ann.exec("GRANT CONNECT ON DATABASE mine TO reader");
    admin.exec("ALTER DATABASE mine OWNER TO bob");
    is_refused(&bob, &base);
    admin.exec("ALTER DATABASE mine OWNER TO ann").exec("SELECT revoke_branch('nightly', 'developers')");
    is_refused(&ann, &base);
    is_refused(&reader, &base);

    admin.exec("SELECT branch_database('nightly', 'given', owner => 'bob')");
    assert_eq!(counts(&bob, "nightly"), "1,3,NULL");
}

#[test]
fn a_default_privilege_that_the_shared_role_has_lost_is_shown() {
    let cluster = team("SELECT");
    cluster.admin().exec("SELECT branch_database('app', 'mine', owner => 'ann', shared_with => 'reader')");
    let (admin, ann, mut expected) = (cluster.admin(), cluster.connect_as("ann", "mine"), Vec::new());
    assert_same(&admin, "'app', 'mine'");
    for kind in ["functions", "schemas", "sequences", "tables", "types"] {
        ann.exec(format!("ALTER DEFAULT PRIVILEGES REVOKE ALL ON {kind} FROM reader"));
        expected.push(format!("default acl added for role ann on {kind}"));
        assert_eq!(objects(&admin, "'app', 'mine'"), expected);
    }
    assert_eq!(objects(&admin, "'mine', 'app'").len(), 5);
    ann.exec("ALTER DEFAULT PRIVILEGES GRANT USAGE ON TYPES TO reader");
    assert_eq!(objects(&admin, "'app', 'mine'"), expected[..4]);
}

#[test]
fn a_table_with_rows_that_a_reviewer_cannot_see_is_listed_only_once_it_is_written() {
    let cluster = team(
        "CREATE FUNCTION me() RETURNS int RETURN 1; CREATE TABLE guarded AS SELECT generate_series(1, 2) AS n;
         CREATE TABLE calling AS TABLE guarded; CREATE TABLE readded AS TABLE guarded;
         CREATE POLICY first ON guarded USING (n = 1); CREATE POLICY first ON calling USING (n = me());
         ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; ALTER TABLE calling ENABLE ROW LEVEL SECURITY;
         ALTER TABLE readded ENABLE ROW LEVEL SECURITY",
    );
    let (admin, reader) = (cluster.admin(), cluster.connect_as("reader", "postgres"));
    admin.exec("SELECT snapshot_database('app', 'snap')");
    admin.exec("SELECT branch_database('snap', 'mine', owner => 'ann', shared_with => 'reader')");
    let (ann, review) = (cluster.connect_as("ann", "mine"), "SELECT * FROM table_diff('snap', 'mine')");
    assert_eq!(reader.rows(review), [""; 0]);
    // These change pages, and no row.
    ann.exec("BEGIN; DELETE FROM guarded; ROLLBACK; ALTER TABLE guarded ADD more int").exec("VACUUM (FREEZE) calling");
    assert_eq!(reader.rows(review), [""; 0]);
    ann.exec("UPDATE guarded SET n = 3 WHERE n = 2; DELETE FROM calling; ALTER TABLE readded DROP n, ADD n int");
    assert_eq!(
        reader.rows(review),
        ["calling", "guarded", "readded"].map(|it| format!("public.{it}|NULL|NULL|NULL|f"))
    );
}
