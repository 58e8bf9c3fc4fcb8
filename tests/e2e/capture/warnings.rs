//! What a user is told when data is at stake.

use crate::common::*;

#[track_caller]
fn only_warning(session: &Session) -> Report {
    let mut warnings = session.warnings();
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    warnings.remove(0)
}

#[test]
fn a_restore_into_a_database_that_was_made_again_names_the_settings_that_differ() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    create_small(cluster, "app");
    let admin = cluster.admin();
    let same = "ALTER DATABASE app SET work_mem = '7MB'";
    let others = "ALTER DATABASE app SET search_path = shop; ALTER ROLE bob IN DATABASE app SET app.key = 'secret'";
    admin.exec(format!("CREATE ROLE bob; {same}; {others}; SELECT snapshot_database('app', 'snap')"));
    assert_eq!(admin.exec("ALTER DATABASE app RESET search_path").exec(RESTORE).warnings(), []);

    admin.exec("DROP DATABASE app").exec("CREATE DATABASE app").exec(same).exec(RESTORE);
    let warning = only_warning(&admin);
    assert!(warning.detail.ends_with("These differ: app.key for role \"bob\", search_path."), "{warning}");
    assert_eq!(numbers(cluster, "app"), "1");
    assert_eq!(admin.exec(others).exec(RESTORE).warnings(), []);
}

#[test]
fn replacing_a_snapshot_says_that_its_expiry_is_gone() {
    let cluster = &quiet_cluster(Fs::Xfs, true).start();
    let admin = app_with_snapshot(cluster);
    let replace = |more: &str| admin.exec(format!("SELECT snapshot_database('app', 'snap', replace => true{more})"));
    for more in ["", ", expires_in => '1 day'", ", expires_in => '2 days'"] {
        assert_eq!(replace(more).warnings(), []);
    }
    let expiry = admin.value("SELECT max(expires_at) FROM pg_clone_databases");
    only_warning(replace("")).mentions("no longer expires").mentions(expiry);
    assert_eq!(cluster.log().text().matches("pg_clone replaced snapshot \"snap\"").count(), 4);
}

#[test]
fn a_restore_is_logged_when_it_commits() {
    at_both_levels(|cluster, _| {
        let (admin, line) = (app_with_snapshot(cluster), "pg_clone restored database \"app\" from snapshot \"snap\"");
        admin.exec(format!("BEGIN; SAVEPOINT s; {RESTORE}; ROLLBACK TO s; COMMIT; BEGIN; {RESTORE}; ROLLBACK"));
        assert!(!cluster.log().text().contains(line));
        for (more, fate) in [("", "discarded"), (", keep_as => 'before'", "kept as \"before\"")] {
            let (mark, oid) = (cluster.log().mark(), cluster.database_oid("app"));
            admin.exec(format!("SELECT restore_database('app', 'snap'{more})"));
            assert!(
                cluster.log().since(mark).contains(&format!("{line}; its earlier contents, OID {oid}, are {fate}"))
            );
        }
    });
}
