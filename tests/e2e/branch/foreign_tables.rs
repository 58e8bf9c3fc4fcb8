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
