//! The checks of `CREATE DATABASE` and `ALTER DATABASE … OWNER TO`, made for the data that is taken.

use super::*;

#[test]
fn a_right_that_ends_during_the_wait_gives_no_data() {
    at_both_levels(|cluster| {
        let (admin, writer) = (cluster.admin(), cluster.connect("src"));
        admin.exec("CREATE ROLE ann LOGIN; CREATE ROLE keeper; ALTER DATABASE src OWNER TO keeper");
        let ann = cluster.connect_as("ann", "postgres");
        let pid = ann.pid();
        for (grant, revoke) in [
            ("ALTER DATABASE src IS_TEMPLATE true", "ALTER DATABASE src IS_TEMPLATE false"),
            ("GRANT keeper TO ann", "REVOKE keeper FROM ann"),
            ("ALTER DATABASE src OWNER TO ann", "ALTER DATABASE src OWNER TO keeper"),
            ("ALTER DATABASE src OWNER TO ann", "ALTER ROLE ann NOCREATEDB"),
        ] {
            admin.exec("ALTER ROLE ann CREATEDB").exec(grant);
            writer.exec("BEGIN; INSERT INTO docs (body) VALUES ('secret')");
            let clone = ann.spawn("SELECT clone_database('src', 'dst', wait => '1 min')");
            wait_until_waiting(cluster, pid);
            writer.exec(revoke).exec("COMMIT");
            clone.fails().has_code("42501");
            cluster.assert_no_trace_of("dst");
        }
    });
}

/// A backend empties its cache of roles when it takes a new lock, and this transaction has the catalogs' locks already.
#[test]
fn a_membership_that_ends_at_the_last_moment_counts() {
    let cluster = with_source(quiet_cluster(Fs::Xfs, true));
    let admin = cluster.admin();
    admin.exec("CREATE ROLE ann LOGIN CREATEDB; CREATE ROLE keeper; ALTER DATABASE src OWNER TO keeper");
    admin.exec("SELECT snapshot_database('src', 'snap')");
    for (point, call) in [("mirrored", CLONE), ("evicted", "SELECT restore_database('src', 'snap')")] {
        for (grant, revoke) in [
            ("GRANT keeper TO ann", "REVOKE keeper FROM ann"),
            ("ALTER ROLE ann SUPERUSER", "ALTER ROLE ann NOSUPERUSER"),
        ] {
            admin.exec(grant);
            let ann = cluster.connect_as("ann", "postgres");
            ann.exec("BEGIN; SELECT FROM pg_database, pg_roles, pg_db_role_setting, pg_auth_members LIMIT 0");
            let (hold, call) = cluster.run_until(&ann, point, call);
            admin.exec(revoke);
            hold.release();
            call.fails().has_code("42501");
        }
    }
}

#[test]
fn a_restore_needs_the_right_to_set_role_to_the_owner() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE keeper; CREATE ROLE ann LOGIN CREATEDB IN ROLE keeper; ALTER DATABASE src OWNER TO keeper");
    let (ann, restore) = (cluster.connect_as("ann", "postgres"), "SELECT restore_database('src', 'snap')");
    ann.exec("SELECT snapshot_database('src', 'snap')").exec(restore);
    // Before PostgreSQL 16, every member of a role can set it.
    if major() >= 16 {
        admin.exec("GRANT keeper TO ann WITH SET false");
        ann.fails(restore).has_code("42501").mentions("SET ROLE \"keeper\"");
    }
}

#[test]
fn the_encoding_is_checked_and_a_missing_collation_version_is_recorded() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    admin.exec("CREATE ROLE ann LOGIN CREATEDB");
    admin.exec("CREATE DATABASE unchecked TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C.utf8' OWNER ann");
    let clone = "SELECT clone_database('unchecked', 'dst')";
    cluster.connect_as("ann", "postgres").fails(clone).has_code("22023").mentions("does not match locale");
    admin.exec(clone);

    // The C library gives the C locale no version.
    if has_icu() {
        admin.exec("UPDATE pg_database SET datlocprovider = 'i' WHERE datname = 'template0'");
        let column = if major() >= 17 { "datlocale" } else { "daticulocale" };
        admin.exec(format!("UPDATE pg_database SET {column} = 'en' WHERE datname = 'template0'"));
        admin.exec("SELECT clone_database('template0', 'fresh')");
        assert!(admin.is(
            "SELECT datcollversion = pg_database_collation_actual_version(oid) FROM pg_database WHERE datname = 'fresh'"
        ));
    }
}

#[test]
fn a_transaction_that_has_cleared_an_expiry_cannot_be_prepared() {
    let cluster = on_xfs();
    let admin = cluster.admin();
    admin.exec(CLONE).exec("BEGIN; SELECT set_clone_expiry('dst', NULL)");
    admin.fails("PREPARE TRANSACTION 'p'").has_code("0A000");
}
