//! Lineage stays out of an owner's way, and out of an owner's reach.

use crate::common::*;

const LINEAGE: &str = "SELECT * FROM pg_clone_databases WHERE database = 'copy'";

/// `ann` owns `app` and its clone `copy`. Neither has an extension, which only a superuser could restore.
fn anns_clone(cluster: &Cluster) -> Session {
    let admin = cluster.admin();
    admin.exec("CREATE ROLE ann LOGIN CREATEDB").exec("CREATE DATABASE app TEMPLATE template0 OWNER ann");
    run_in(cluster, "app", "SET ROLE ann; CREATE TABLE t AS SELECT 1 AS n");
    admin.exec("ALTER DATABASE app SET work_mem = '7MB'; SELECT clone_database('app', 'copy', expires_in => '1 day')");
    admin
}

fn origin(cluster: &Cluster, database: &str) -> String {
    run_in(cluster, database, "SELECT current_setting('pg_clone.origin', true)").remove(0)
}

#[test]
fn an_owner_restores_a_dump_of_a_clone_or_a_restored_database() {
    at_both_levels(|cluster, _| {
        let admin = anns_clone(cluster);
        admin.exec("SELECT snapshot_database('app', 'snap')").exec(RESTORE).exec("SELECT drop_expired_clones()");
        for database in ["copy", "app"] {
            let dump = cluster.socket_dir().join("dump");
            cluster.program("pg_dump").args(["-U", "ann", "-Fc", database, "-f"]).arg(&dump).run();
            let options = ["-U", "ann", "-d", "postgres", "--create", "--clean", "--exit-on-error"];
            cluster.program("pg_restore").args(options).arg(&dump).run();
            assert_eq!(run_in(cluster, database, "TABLE t; SHOW work_mem"), ["1", "7MB"]);
        }
        assert_eq!(family(&admin), ["snap:snapshot"]);
        eventually("the dropped databases' marks are gone", || {
            admin.exec("SELECT remove_clone_orphans()");
            cluster.stray_files().is_empty()
        });
    });
}

#[test]
fn no_change_to_the_settings_changes_the_lineage() {
    at_both_levels(|cluster, preloaded| {
        let admin = anns_clone(cluster);
        let (lineage, value) = (admin.value(LINEAGE), origin(cluster, "copy"));
        assert!(value.starts_with("v1 oid="), "{value}");
        let forged = format!("SET pg_clone.origin = {}", literal(&value.replace("kind=clone", "kind=snapshot")));
        for role in ["ann", "postgres"] {
            for change in ["RESET ALL", "RESET pg_clone.origin", "SET pg_clone.origin = ''", &forged] {
                cluster.connect_as(role, "postgres").exec(format!("ALTER DATABASE copy {change}"));
                assert_eq!(admin.value(LINEAGE), lineage, "{role}: {change}");
                // A session without the library sees only the setting.
                if !preloaded {
                    assert_ne!(origin(cluster, "copy"), value);
                    admin.exec("SELECT repair_clone_lineage()");
                }
                assert_eq!(origin(cluster, "copy"), value, "{role}: {change}");
            }
        }

        // pg_upgrade takes the setting over, so a session with the library puts it back.
        admin.exec("ALTER DATABASE copy RESET ALL");
        let settings = format!(
            "SELECT setconfig[1] FROM pg_db_role_setting WHERE setrole = 0 AND setdatabase = {}",
            cluster.database_oid("copy")
        );
        assert_eq!(admin.value(settings), format!("pg_clone.origin={value}"));
    });
}

#[test]
fn an_owner_cannot_give_a_database_a_lineage() {
    at_both_levels(|cluster, _| {
        let (admin, ann) = (anns_clone(cluster), cluster.connect_as("ann", "postgres"));
        let forged = format!(
            "v1 oid={0} id={0} kind=snapshot source=x source_oid=5 source_id=5 created=0 lsn=0/0",
            cluster.database_oid("app")
        );
        ann.exec(format!("ALTER DATABASE app SET pg_clone.origin = '{forged}'"));
        assert_eq!(family(&admin), ["copy:clone"]);
        admin.exec("SELECT repair_clone_lineage()");
        assert_eq!(family(&admin), ["copy:clone"]);
        // pg_upgrade would have made the setting count.
        assert_eq!(
            admin.int("SELECT count(*) FROM pg_db_role_setting WHERE setconfig::text LIKE '%kind=snapshot%'"),
            0
        );

        ann.fails("SELECT repair_clone_lineage()").has_code("42501");
        admin.exec("GRANT EXECUTE ON FUNCTION repair_clone_lineage TO ann");
        ann.fails("SELECT repair_clone_lineage()").has_code("42501").mentions("superuser");
    });
}

#[test]
fn a_lineage_that_is_only_a_setting_counts_and_then_is_protected() {
    at_both_levels(|cluster, preloaded| {
        let admin = anns_clone(cluster);
        let lineage = admin.value(LINEAGE);
        // This is what pg_upgrade leaves.
        admin.exec("DELETE FROM pg_db_role_setting WHERE setrole = 'pg_database'::regclass");
        assert_eq!(admin.value(LINEAGE), lineage);
        cluster.restart();
        let admin = cluster.admin();
        if !preloaded {
            admin.exec("SELECT repair_clone_lineage()");
        }
        admin.wait_until("SELECT count(*) = 2 FROM pg_db_role_setting WHERE setrole = 'pg_database'::regclass");
        admin.exec("ALTER DATABASE copy RESET pg_clone.origin");
        assert_eq!(admin.value(LINEAGE), lineage);
    });
}
