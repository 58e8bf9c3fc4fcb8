//! No clone reaches the real data behind a foreign table unless it is told to.

use super::*;

const DELETE: &str = "DELETE FROM remote";

/// What gives a database the foreign table `remote`, whose rows are those of `t` in the database `other`.
pub fn link_to_other(cluster: &Cluster) -> String {
    cluster.create_database("other");
    run_in(cluster, "other", "CREATE TABLE t AS SELECT 7 AS n");
    let address =
        "SELECT format('host %L, port %L', current_setting('unix_socket_directories'), current_setting('port'))";
    format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({}, dbname 'other');
         CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (user 'postgres', password_required 'false');
         CREATE FOREIGN TABLE remote (n int) SERVER other OPTIONS (table_name 't'); GRANT ALL ON remote TO PUBLIC",
        cluster.admin().value(address)
    )
}

#[test]
fn a_clone_is_restricted_until_it_is_told_otherwise_and_its_source_never_is() {
    let cluster = &team(true);
    let admin = cluster.admin();
    run_in(cluster, "app", link_to_other(cluster));
    admin.exec("ALTER ROLE keeper SET restrict_nonsystem_relation_kind = 'VIEW'");
    admin.exec("SELECT snapshot_database('app', 'snap'), clone_database('app', 'one'), clone_database('snap', 'two')");
    admin.exec("SELECT reset_clone('two', 'app')");
    for (role, database) in [("postgres", "one"), ("postgres", "two"), ("keeper", "one")] {
        let session = cluster.connect_as(role, database);
        for sql in [DELETE, "TRUNCATE remote", "TABLE remote", "INSERT INTO remote VALUES (1)"] {
            session.fails(sql).mentions("restricted");
        }
        cluster.disconnect(session);
    }
    assert_eq!(run_as(cluster, "keeper", "one", "SHOW restrict_nonsystem_relation_kind"), "view, foreign-table");

    admin.exec("SELECT clone_database('snap', 'open', foreign_tables => true)");
    admin.exec("ALTER DATABASE two RESET restrict_nonsystem_relation_kind; SET pg_clone.intercept = on");
    admin.exec("CREATE DATABASE plain TEMPLATE app").exec("SELECT promote_clone('one', replacing => 'app')");
    for database in ["open", "two", "plain", "app"] {
        assert_eq!(run_in(cluster, database, "TABLE remote"), "7", "{database}");
    }
    assert_eq!(admin.exec("SELECT restore_database('app', 'snap')").warnings(), []);
    assert_eq!(run_in(cluster, "app", "TABLE remote"), "7");
}

#[test]
fn a_script_does_not_reach_a_foreign_server_of_its_own() {
    let cluster = &team(false);
    let (admin, script) = (cluster.admin(), literal(&format!("{}; RESET ALL; {DELETE}", link_to_other(cluster))));
    admin.exec("CREATE DATABASE own");
    let error = admin.value(format!("SELECT error FROM rehearse('own', {script}) WHERE statement = '{DELETE}'"));
    assert!(error.contains("restricted"), "{error}");
    admin.fails(format!("SELECT mask_database('own', 'masked', {script})")).mentions("restricted");
    assert_eq!(run_in(cluster, "other", "TABLE t"), "7");
}

/// Gives `app` a trigger that copies each new row of `t` to the database `other`.
fn forward_by_dblink(cluster: &Cluster) {
    cluster.create_database("other").exec("CREATE TABLE t (n int)");
    let other = literal(&cluster.conninfo("other"));
    let sql = format!(
        "CREATE EXTENSION dblink;
         CREATE FUNCTION forward() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql
             AS $$ BEGIN PERFORM dblink_exec({other}, format('INSERT INTO t VALUES (%s)', NEW.n)); RETURN NULL; END $$;
         CREATE TRIGGER forward AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION forward()"
    );
    run_in(cluster, "app", sql);
}

#[test]
fn a_clone_refuses_dblink_as_long_as_it_refuses_foreign_tables() {
    let cluster = &team(true);
    forward_by_dblink(cluster);
    let (admin, other) = (cluster.admin(), literal(&cluster.conninfo("other")));
    admin.exec("SELECT clone_database('app', 'one'), clone_database('app', 'two'), clone_database('app', 'next')");
    admin.exec("SELECT clone_database('app', 'open', foreign_tables => true)").exec(BRANCH);
    admin.exec("SELECT clone_database('app', 'promoted')").exec("SELECT promote_clone('promoted')");
    for database in ["one", "mine", "promoted"] {
        let session = cluster.connect(database);
        session.fails("INSERT INTO t VALUES (0)").has_code("55000").mentions("dblink is restricted");
        for call in [format!("dblink_connect_u({other})"), format!("dblink({other}, 'SELECT 1') AS t (n int)")] {
            session.fails(format!("SELECT * FROM {call}")).mentions("dblink is restricted");
        }
        session.exec("SELECT dblink_get_pkey('t')");
    }
    admin.exec("ALTER DATABASE two RESET restrict_nonsystem_relation_kind");
    admin.exec("SELECT promote_clone('next', replacing => 'app')");
    run_in(cluster, "open", "INSERT INTO t VALUES (1)");
    run_in(cluster, "two", "INSERT INTO t VALUES (2)");
    run_in(cluster, "app", "SET restrict_nonsystem_relation_kind = 'foreign-table'; INSERT INTO t VALUES (3)");
    assert_eq!(run_in(cluster, "other", "TABLE t"), "1,2,3");
}

#[test]
fn without_preloading_a_source_with_dblink_is_cloned_only_on_request() {
    let cluster = &team(false);
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('app', 'earlier')");
    forward_by_dblink(cluster);
    admin.fails("SELECT reset_clone('earlier')").has_code("55000").mentions("dblink");
    for maintenance in ["SELECT", "VACUUM FULL pg_extension"] {
        run_in(cluster, "app", maintenance);
        admin.fails("SELECT clone_database('app', 'one')").has_code("55000").mentions("dblink");
    }
    cluster.assert_no_trace_of("one");
    admin.exec("SELECT snapshot_database('app', 'snap')").exec("SELECT restore_database('app', 'snap')");
    admin.exec("SELECT clone_database('app', 'open', foreign_tables => true)").exec("SELECT reset_clone('open')");
    run_in(cluster, "app", "DROP EXTENSION dblink");
    admin.exec("SELECT clone_database('app', 'one')");
}
