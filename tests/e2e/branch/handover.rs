//! A branch belongs wholly to its owner, and its source stays as it is.

use super::*;
use crate::real::dump;

fn team_with_app(preloaded: bool) -> Cluster {
    let cluster = team(preloaded);
    cluster.admin().exec("CREATE ROLE billing; CREATE ROLE reader LOGIN");
    run_in(&cluster, "app", include_str!("app.sql"));
    cluster
}

/// Every row that ties an object of the database to a role.
fn ties(cluster: &Cluster, database: &str) -> String {
    let query = "SELECT pg_describe_object(classid, objid, objsubid), refobjid::regrole, deptype FROM pg_shdepend
                 WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                   AND classid NOT IN ('pg_default_acl'::regclass, 'pg_extension'::regclass) ORDER BY 1, 2, 3";
    run_in(cluster, database, query)
}

#[test]
fn the_owner_can_migrate_everything_and_the_source_is_unchanged() {
    for preloaded in [false, true] {
        let cluster = &team_with_app(preloaded);
        let (admin, before) = (cluster.admin(), dump(cluster, "app"));
        admin.exec("SELECT grant_branch('app', 'developers')");
        let (user_of_source, mark) = (cluster.connect("app"), cluster.log().mark());
        user_of_source.exec("CREATE TEMP TABLE scratch AS TABLE users; CREATE TEMP VIEW pin AS TABLE users");

        let ann = login(cluster, "ann");
        assert_eq!(ann.value("SELECT database, method FROM branch_database('app', 'mine')"), "mine|reflink");
        let listed = "SELECT owner, kind, source, is_branch FROM pg_clone_databases WHERE database = 'mine'";
        assert_eq!(ann.value(listed), "ann|clone|app|t");
        cluster.log().wait_for(mark, r#"branched database "app" as "mine" for role "ann" (role "ann")"#);
        for other in ["bob", "keeper", "reader"] {
            cluster.try_connect_as(other, "mine").err().unwrap().has_code("42501");
        }

        let mine = cluster.connect_as("ann", "mine");
        mine.exec(
            "ALTER TABLE users ADD name text; ALTER TYPE mood ADD VALUE 'calm'; ALTER DOMAIN positive SET NOT NULL;
             CREATE TABLE money.older PARTITION OF money.invoices DEFAULT; ALTER SEQUENCE money.invoices_id_seq RESTART 9;
             INSERT INTO users (email, mood, level) VALUES ('c@example.com', 'sad', 3); REFRESH MATERIALIZED VIEW levels;
             CREATE TABLE fresh (id serial); CREATE EXTENSION hstore; SELECT lo_put(42, 0, 'LOW');
             GRANT CONNECT ON DATABASE mine TO reader",
        );
        assert_eq!(
            mine.value(
                "SELECT count(*), (TABLE levels), (SELECT what FROM audit.log ORDER BY at DESC LIMIT 1) FROM users"
            ),
            "3|6|ann"
        );
        // Privileges, policies and default privileges go on as in the source.
        assert_eq!(
            run_as(cluster, "reader", "mine", "SELECT id FROM users; TABLE fresh; SELECT nextval('fresh_id_seq')"),
            "1,1"
        );
        mine.exec("DROP TABLE money.invoices; DROP VIEW moods; DROP MATERIALIZED VIEW levels; DROP TABLE users");
        mine.exec(
            "SELECT lo_unlink(oid) FROM pg_largeobject_metadata; DROP PUBLICATION everything; DROP EXTENSION pg_trgm",
        );
        mine.exec("DROP SCHEMA audit, money, public CASCADE");
        assert!(dump(cluster, "app") == before);
        assert_eq!(admin.value("SELECT datdba::regrole FROM pg_database WHERE datname = 'app'"), "keeper");
    }
}

/// PostgreSQL's own statements are the oracle.
#[test]
fn the_catalogs_are_as_reassign_owned_and_alter_owner_leave_them() {
    let cluster = &team_with_app(true);
    let admin = cluster.admin();
    admin
        .exec("SELECT branch_database('app', 'mine', owner => 'ann')")
        .exec("SELECT clone_database('app', 'oracle', 'ann')");
    run_in(
        cluster,
        "oracle",
        "REASSIGN OWNED BY keeper, billing TO ann; ALTER SCHEMA audit OWNER TO ann; ALTER TABLE audit.log OWNER TO ann;
         ALTER FUNCTION audit.note OWNER TO ann; ALTER OPERATOR FAMILY audit.unused USING btree OWNER TO ann;
         ALTER PUBLICATION everything OWNER TO ann",
    );
    let text = |database| {
        let dump = String::from_utf8(dump(cluster, database)).unwrap();
        let is_compared = |line: &&str| !line.starts_with("--") && !line.is_empty() && !line.contains("DEFAULT PRIV");
        dump.lines().filter(is_compared).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(text("mine"), text("oracle"));
    assert_eq!(ties(cluster, "mine"), ties(cluster, "oracle"));
    let owners = "SELECT relname, relowner FROM pg_class UNION ALL SELECT typname, typowner FROM pg_type ORDER BY 1, 2";
    assert_eq!(run_in(cluster, "mine", owners), run_in(cluster, "oracle", owners));
    let defaults = "SELECT defaclrole::regrole, defaclacl FROM pg_default_acl ORDER BY oid";
    assert_eq!(run_in(cluster, "mine", defaults), "ann|{reader=r/ann},ann|{ann=rwU/ann,reader=U/ann}");
    cluster.amcheck("mine");
}

#[test]
fn an_owner_hands_over_only_what_it_could_itself() {
    let cluster = &team(false);
    let (admin, keeper, ann) = (cluster.admin(), login(cluster, "keeper"), login(cluster, "ann"));
    admin.exec("CREATE ROLE billing");
    run_in(
        cluster,
        "app",
        "CREATE EXTENSION pg_trgm; CREATE TABLE secret (n int PRIMARY KEY); ALTER TABLE secret OWNER TO billing",
    );
    keeper.exec("SELECT grant_branch('app', 'developers')");
    for caller in [&keeper, &ann] {
        caller
            .fails(BRANCH)
            .has_code("42501")
            .mentions("table public.secret")
            .mentions("\"billing\"")
            .mentions("superuser");
    }
    run_in(cluster, "app", "DROP TABLE secret; SELECT lo_from_bytea(7, 'secret')");
    ann.fails(BRANCH).has_code("42501").mentions("large object 7");
    assert_eq!(copies(cluster), [""; 0]);

    admin.exec("SELECT grant_branch('app', 'keeper', max_branches => 1)");
    keeper.exec(BRANCH).exec("SELECT branch_database('app', 'unlimited')");
    keeper.fails("SELECT branch_database('app', 'theirs', owner => 'ann')").has_code("42501").mentions("SET ROLE");
    run_in(cluster, "app", "SELECT lo_unlink(7)");
    ann.exec("SELECT branch_database('app', 'hers')");
    assert_eq!(run_as(cluster, "ann", "hers", "ALTER TABLE t ADD m int; SELECT similarity('a', 'a')"), "1");
    cluster.connect_as("ann", "hers").fails("DROP EXTENSION pg_trgm").has_code("42501");
}

#[test]
fn if_not_exists_accepts_only_the_same_branch() {
    let cluster = &team(true);
    let (admin, ann, bob) = (cluster.admin(), login(cluster, "ann"), login(cluster, "bob"));
    admin.exec("SELECT snapshot_database('app', 'nightly'), grant_branch('nightly', 'developers', max_branches => 1)");
    let again = "SELECT database, method, files FROM branch_database('nightly', 'mine', if_not_exists => true)";
    let (hold, first) = cluster.run_until(&ann, "handed_over", again);
    let second = login(cluster, "ann").spawn(again);
    admin.wait_until("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
    hold.release();
    assert_eq!((first.join()[0].text("method"), second.join()[0].to_string()), ("reflink", "mine|NULL|NULL".into()));

    run_as(cluster, "ann", "mine", "INSERT INTO t VALUES (2)");
    admin.exec("SELECT snapshot_database('app', 'nightly', replace => true), grant_branch('app', 'developers')");
    assert_eq!(ann.value(again), "mine|NULL|NULL");
    ann.notices().last().unwrap().mentions("already exists, skipping");
    assert_eq!(run_as(cluster, "ann", "mine", "TABLE t"), "1,2");
    ann.fails("SELECT branch_database('nightly', 'mine')").has_code("42P04");
    bob.fails(again).has_code("42P04").mentions("belongs to role \"bob\"");
    ann.fails(again.replace("nightly", "app")).has_code("42P04").mentions("not a branch of \"app\"");
    ann.fails(again.replace("'mine'", "'postgres'")).has_code("42P04");
}

#[test]
fn bad_calls_get_clear_errors_and_leave_nothing() {
    let cluster = &team(false);
    let admin = cluster.admin();
    for (call, code, cause) in [
        ("branch_database('App', 'x')", "3D000", "letter case"),
        ("branch_database('app', repeat('x', 64))", "42622", "64 bytes"),
        ("branch_database('app', NULL)", "22004", "target"),
        ("branch_database('app', 'x', owner => 'Ann')", "42704", "letter case"),
        ("branch_database('app', 'x', expires_in => '-1 day')", "22023", "expires_in"),
        ("grant_branch('app', 'nobody')", "42704", "nobody"),
        ("grant_branch('app', 'ann', max_branches => 0)", "22023", "revoke_branch"),
        ("grant_branch('app', 'ann', max_age => '0')", "22023", "max_age"),
        ("reset_clone('app')", "42809", "not a clone"),
        ("promote_clone('app')", "42809", "not a clone"),
        ("promote_clone('app', keep_as => 'x')", "22023", "replacing"),
    ] {
        admin.fails(format!("SELECT {call}")).has_code(code).mentions(cause);
    }
    admin.exec("BEGIN").fails(BRANCH).has_code("25001");
    admin.exec("ROLLBACK").fails(format!("CREATE TABLE written (); {BRANCH}")).has_code("25001");
    admin.exec("SET default_transaction_read_only = on").fails(BRANCH).has_code("25006");
    assert_eq!(copies(cluster), [""; 0]);
    cluster.assert_no_leftovers();
}
