//! From the release that `tests/release/previous` names to this build.

use super::*;

/// The surface, and the bodies behind it.
fn definitions(session: &Session) -> Vec<String> {
    let bodies = session.rows(
        "SELECT CASE classid WHEN 'pg_proc'::regclass THEN pg_get_functiondef(objid) ELSE pg_get_viewdef(objid) END
         FROM pg_depend JOIN pg_extension ON refobjid = oid AND extname = 'pg_clone'
         WHERE deptype = 'e' AND classid IN ('pg_proc'::regclass, 'pg_class'::regclass) ORDER BY 1",
    );
    [surface(session), bodies].concat()
}

#[test]
fn update_keeps_clones_and_snapshots_and_equals_a_fresh_install() {
    let fresh = Cluster::on(Fs::Tmpfs).without_extension().preloaded(true).start();
    // The database postgres has a table where the others have a view.
    let fresh =
        ["template1", "postgres"].map(|name| definitions(fresh.connect(name).exec("CREATE EXTENSION pg_clone")));
    let assert_updates = |session: &Session| {
        let fresh = &fresh[usize::from(session.is("SELECT current_database() = 'postgres'"))];
        let updated = definitions(update_extension(session));
        assert_same_lines(fresh, &updated, "The scripts in sql/updates must make up this difference.");
    };

    let installation = Installation::previous();
    let cluster = installation.start(true);
    let (admin, in_snapshot) = (cluster.admin(), cluster.fingerprint("app"));
    admin.exec("SELECT snapshot_database('app', 'before'), clone_database('app', 'copy', expires_in => '1 day')");
    admin.exec("SELECT clone_database('app', 'gone')").exec("SELECT drop_clone('gone')");
    cluster.connect("app").exec("DELETE FROM t WHERE id % 2 = 0");
    let in_copy = cluster.connect("copy").exec("UPDATE t SET v = 'changed' WHERE id < 100").fingerprint();
    let lineage = admin.rows(LINEAGE);
    // A crash, so that the new library also has the old one's records to replay.
    cluster.kill();

    installation.upgrade(&cluster);
    let admin = cluster.admin();
    for database in ["postgres", "app", "copy"] {
        cluster.visit(database, |session| {
            assert_eq!(session.rows(LINEAGE), lineage, "before the update of {database}");
            assert_updates(session);
            assert_eq!(session.rows(LINEAGE), lineage, "after the update of {database}");
        });
    }
    assert_eq!(cluster.fingerprint("copy"), in_copy);

    // The snapshot still has the old version of the extension inside. Updating that late must undo nothing.
    admin.exec("SELECT restore_database('app', 'before', force => true), set_clone_expiry('copy', NULL)");
    let (restored, lineage) = (cluster.connect("app"), admin.rows(LINEAGE));
    assert_eq!(restored.fingerprint(), in_snapshot);
    assert_ne!(restored.value(VERSION), env!("CARGO_PKG_VERSION"));
    assert_updates(&restored);
    assert_eq!(restored.rows(LINEAGE), lineage);
    cluster.amcheck("app");
    assert!(admin.is("SELECT drop_clone('copy', force => true) AND drop_clone('before')"));
}

#[test]
fn fresh_install_beside_an_old_one_sees_the_old_lineage() {
    let installation = Installation::previous();
    let cluster = installation.start(false);
    cluster.create_database("fresh");
    let admin = cluster.admin();
    admin.exec("SELECT snapshot_database('app', 'before'), clone_database('app', 'copy', expires_in => '1 day')");
    let lineage = admin.rows(LINEAGE);
    cluster.stop();

    installation.upgrade(&cluster);
    assert_eq!(cluster.connect("fresh").exec("CREATE EXTENSION pg_clone").rows(LINEAGE), lineage);
    assert_eq!(cluster.admin().rows(LINEAGE), lineage);
}

#[test]
fn the_update_keeps_users_privileges_and_objects_and_ties_each_expiry_to_its_name() {
    let installation = Installation::previous();
    let cluster = installation.start(false);
    cluster.admin().exec(
        "REVOKE EXECUTE ON FUNCTION clone_database FROM PUBLIC; CREATE ROLE ann LOGIN CREATEDB;
         CREATE VIEW made AS SELECT database FROM clone_database('app', 'viewed');
         CREATE VIEW rehearsed AS SELECT step, error FROM rehearse('app', 'SELECT 1 / 0');
         SELECT clone_database('app', 'trial', expires_in => '1 day')",
    );
    cluster.stop();

    installation.upgrade(&cluster);
    cluster.admin().fails("TABLE made").has_code("55000").mentions("ALTER EXTENSION pg_clone UPDATE");
    assert_eq!(update_extension(&cluster.admin()).value("TABLE made"), "viewed");
    assert_eq!(cluster.admin().value("TABLE rehearsed"), "1|division by zero");
    cluster.connect_as("ann", "postgres").fails("SELECT clone_database('template1', 'hers')").has_code("42501");
    let fresh = cluster.admin();
    assert!(
        fresh.exec("ALTER DATABASE trial RENAME TO live").is("SELECT max(expires_at) IS NULL FROM pg_clone_databases")
    );
}
