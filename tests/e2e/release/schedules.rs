//! The schedules of release 0.2.0, which every role could read, and which knew of no columns.

use super::*;

const SCRIPT: &str = "UPDATE people SET name = md5('pepper'); ALTER TABLE people DROP phone";
const IS_READABLE: &str = "SELECT count(*) > 0 FROM pg_db_role_setting WHERE setconfig::text ~ 'pepper'";

/// Leaves the server stopped. The schedules `safe` and `plain` are soon due.
fn schedule_with_previous(installation: &Installation) -> Cluster {
    let cluster = installation.start(true);
    cluster.visit("app", |app| {
        app.exec(
            "CREATE TABLE people AS SELECT 'Ada' AS name, '555' AS phone; CREATE SCHEMA audit CREATE TABLE old ()",
        );
    });
    let admin = cluster.admin();
    admin.exec("SELECT schedule_snapshots('app', 'plain', '1 day', 1)");
    admin.exec(format!("SELECT schedule_snapshots('app', 'safe', '1 day', 1, {}, '{{audit.*}}')", literal(SCRIPT)));
    admin.exec("SELECT schedule_snapshots(source, name, '2s', keep, script, empty) FROM pg_clone_schedules");
    assert!(admin.is(IS_READABLE));
    cluster.stop();
    cluster.configure([("max_worker_processes", "16")]);
    cluster
}

#[test]
fn they_go_on_running_and_publish_nothing_that_their_last_snapshot_lacks() {
    let installation = Installation::previous();
    let cluster = schedule_with_previous(&installation);
    installation.upgrade(&cluster);
    let admin = cluster.admin();
    admin.wait_until(format!("SELECT NOT ({IS_READABLE})"));
    update_extension(&admin);
    cluster.visit("app", |app| _ = app.exec("CREATE TABLE audit.new (v text)"));
    let wait_for_runs = || {
        let now = admin.value("SELECT now()");
        admin.wait_until(format!("SELECT min(last_success - last_duration) > '{now}' FROM pg_clone_schedules"));
    };
    wait_for_runs();
    assert_eq!(admin.value("SELECT script FROM pg_clone_schedules WHERE name = 'safe'"), SCRIPT);
    admin.exec("SELECT clone_database('safe', 'look')");
    assert_eq!(cluster.connect("look").value("SELECT people::text = '(' || md5('pepper') || ')' FROM people"), "t");

    cluster.visit("app", |app| _ = app.exec("CREATE RULE copies AS ON UPDATE TO people DO ALSO NOTIFY copied"));
    admin.wait_until("SELECT last_error ~ 'did not run.*rule copies' FROM pg_clone_schedules WHERE name = 'safe'");
    admin.exec(format!("SELECT mask_database('app', 'once', {})", literal(SCRIPT))).warnings()[0]
        .mentions("rule copies");
    cluster.visit("app", |app| _ = app.exec("DROP RULE copies ON people; ALTER TABLE people ADD ssn text"));
    admin.wait_until("SELECT last_error ~ ': public.people.ssn$' FROM pg_clone_schedules WHERE name = 'safe'");
    admin.exec("SELECT drop_clone('safe')");
    admin.wait_until("SELECT last_error ~ 'has no snapshot' FROM pg_clone_schedules WHERE name = 'safe'");
    admin.exec("SELECT schedule_snapshots(source, name, every, keep, script, empty) FROM pg_clone_schedules WHERE name = 'safe'");
    wait_for_runs();
}

#[test]
fn the_update_hides_their_rules_on_a_server_that_no_longer_preloads() {
    let installation = Installation::previous();
    let cluster = schedule_with_previous(&installation);
    cluster.configure([("shared_preload_libraries", "")]);
    installation.upgrade(&cluster);
    let admin = cluster.admin();
    assert!(!update_extension(&admin).is(IS_READABLE));
    assert_eq!(admin.value("SELECT script FROM pg_clone_schedules WHERE name = 'safe'"), SCRIPT);
}
