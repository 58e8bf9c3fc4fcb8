//! `snapshot_database`.

use crate::common::*;

#[test]
fn a_snapshot_stays_as_it_was_until_it_is_replaced() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "app");
        let admin = cluster.admin();
        let made = admin.row("SELECT * FROM snapshot_database('app', 'snap')");
        assert_eq!((made.text("database"), made.text("method"), made.int("copied_bytes")), ("snap", "reflink", 0));
        assert_eq!(admin.value("SELECT kind, source FROM pg_clone_databases WHERE database = 'snap'"), "snapshot|app");
        cluster.try_connect("snap").err().unwrap().has_code("55000").mentions("not currently accepting connections");

        insert(cluster, "app", 2);
        admin.fails("SELECT snapshot_database('app', 'snap')").has_code("42P04").mentions("replace => true");
        admin.exec("BEGIN; SELECT snapshot_database('app', 'snap', replace => true); ROLLBACK");
        admin.exec("SET pg_clone.fault = 'before_commit:error'");
        admin.fails("SELECT snapshot_database('app', 'snap', replace => true)").mentions("fault injected");
        admin.exec("RESET pg_clone.fault");
        assert_eq!(inside(cluster, "snap", numbers), "1");

        admin.exec("SELECT snapshot_database('app', 'snap', replace => true)");
        assert_eq!(inside(cluster, "snap", numbers), "1,2");
        admin.exec("SELECT snapshot_database('app', 'new', replace => true)");
        assert_eq!(family(&admin), ["new:snapshot", "snap:snapshot"]);

        admin.exec("DROP DATABASE app").exec("DROP DATABASE new");
        assert_eq!(inside(cluster, "snap", numbers), "1,2");
    });
}

#[test]
fn replace_takes_only_a_snapshot_of_the_same_database() {
    at_both_levels(|cluster, _| {
        create_small(cluster, "app");
        create_small(cluster, "other");
        let admin = cluster.admin();
        admin.exec("SELECT clone_database('app', 'copy'), snapshot_database('other', 'other_snap')");
        let replace = |name| format!("SELECT snapshot_database('app', '{name}', replace => true, wait => '100ms')");
        for name in ["app", "other", "copy"] {
            admin.fails(replace(name)).has_code("42809").mentions(name).mentions("not a snapshot");
            assert_eq!(numbers(cluster, name), "1");
        }
        admin.fails(replace("other_snap")).has_code("22023").mentions("\"other\"").mentions("\"app\"");

        // A transaction that has cloned the snapshot keeps it, and `wait` bounds the wait for that.
        admin.exec("SELECT snapshot_database('app', 'snap')");
        let reader = cluster.admin();
        reader.exec("BEGIN; SELECT clone_database('snap', 'pending')");
        admin.exec("SET statement_timeout = '30s'").fails(replace("snap")).has_code("55006").mentions("snap");
        reader.exec("ROLLBACK");
    });
}
