//! Who may call what.

use crate::common::*;

const ROLES: [&str; 6] = ["postgres", "keeper", "member", "plain_member", "stranger", "monitor"];

/// For each call, one letter for each role: `y` if it succeeds, and `-` if permission is denied.
const TABLE: [(&str, &str); 19] = [
    ("clone_database('app', 'new')", "yyy---"),
    ("clone_database('template1', 'new')", "yyy-y-"),
    ("clone_database('app', 'new', owner => 'stranger')", "y-----"),
    ("snapshot_database('app', 'new')", "yyy---"),
    ("snapshot_database('app', 'snap', replace => true)", "yyy---"),
    ("restore_database('app', 'snap')", "yyy---"),
    ("restore_database('app', 'foreign_snap')", "y-----"),
    ("drop_clone('copy')", "yyyy--"),
    ("set_clone_expiry('copy', '1 day')", "yyyy--"),
    ("keep_ready('app', 0)", "yyyy--"),
    ("drop_expired_clones()", "yyyyyy"),
    ("remove_clone_orphans()", "y-----"),
    ("database_usage('copy')", "yyyy-y"),
    ("database_diff('app', 'copy')", "yyyy-y"),
    ("relation_extents('pg_authid')", "y----y"),
    ("pg_clone_databases", "yyyyyy"),
    ("pg_clone_orphans", "y----y"),
    ("pg_clone_spares", "y----y"),
    ("pg_clone_cluster_metrics", "y----y"),
];

fn set_up(cluster: &Cluster) -> Session {
    create_small(cluster, "app");
    let admin = cluster.admin();
    admin.exec(
        "CREATE ROLE keeper LOGIN CREATEDB; CREATE ROLE member LOGIN CREATEDB IN ROLE keeper;
         CREATE ROLE plain_member LOGIN IN ROLE keeper; CREATE ROLE stranger LOGIN CREATEDB;
         CREATE ROLE monitor LOGIN IN ROLE pg_monitor; ALTER DATABASE app OWNER TO keeper",
    );
    admin.exec("SELECT snapshot_database('app', 'snap'), snapshot_database('app', 'foreign_snap'), clone_database('app', 'copy')");
    admin.exec("ALTER DATABASE foreign_snap OWNER TO stranger; REVOKE CONNECT ON DATABASE copy FROM PUBLIC");
    admin
}

#[test]
fn each_role_may_do_what_create_and_drop_database_would_let_it() {
    at_both_levels(|cluster, _| {
        set_up(cluster);
        let sessions = ROLES.map(|role| cluster.connect_as(role, "postgres"));
        for (call, expected) in TABLE {
            let outcome = |session: &Session| {
                let result = session.try_query(format!("BEGIN; SELECT * FROM {call}"));
                session.exec("ROLLBACK");
                result.map_err(|error| _ = error.has_code("42501")).map_or('-', |_| 'y')
            };
            assert_eq!(sessions.iter().map(outcome).collect::<String>(), expected, "{call} for {ROLES:?}");
        }
    });
}

#[test]
fn force_ends_only_the_sessions_that_the_caller_could_end() {
    at_both_levels(|cluster, _| {
        set_up(cluster).exec("GRANT CONNECT ON DATABASE copy TO stranger");
        let keeper = cluster.connect_as("keeper", "postgres");
        for (database, call) in [("app", "restore_database('app', 'snap', true)"), ("copy", "drop_clone('copy', true)")]
        {
            for role in ["postgres", "stranger"] {
                let other = cluster.connect_as(role, database);
                keeper.fails(format!("SELECT {call}")).has_code("42501");
                cluster.disconnect(other);
            }
            let own = cluster.connect_as("keeper", database);
            keeper.exec(format!("SELECT {call}"));
            assert_eq!(own.fails("SELECT 1").severity, "FATAL");
        }
    });
}

#[test]
fn an_owners_restore_keeps_what_a_superuser_has_set() {
    at_both_levels(|cluster, _| {
        let admin = set_up(cluster);
        admin.exec(
            "ALTER DATABASE app SET log_statement = ddl; ALTER ROLE postgres IN DATABASE app SET work_mem = '7MB'",
        );
        cluster.connect_as("member", "postgres").exec("SELECT restore_database('app', 'snap')");
        assert_eq!(run_in(cluster, "app", "SHOW log_statement; SHOW work_mem"), ["ddl", "7MB"]);
        assert_eq!(admin.value("SELECT owner FROM pg_clone_databases WHERE database = 'app'"), "keeper");
    });
}
