//! From the release that `tests/release/previous` names to this build.

use super::*;

const LINEAGE: &str =
    "SELECT database, oid, kind, source_oid, created_at, created_lsn, expires_at FROM pg_clone_databases ORDER BY 1";
const VERSION: &str = "SELECT extversion FROM pg_extension WHERE extname = 'pg_clone'";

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
    let recipe = Cluster::on(Fs::Xfs).without_extension().preloaded(true);
    let old = recipe.clone().installation(previous_bindir()).start();
    let in_snapshot = old.create_sample("app").exec("CREATE EXTENSION pg_clone").fingerprint();
    let admin = old.admin();
    admin.exec("CREATE EXTENSION pg_clone");
    admin.exec("SELECT snapshot_database('app', 'before'), clone_database('app', 'copy', expires_in => '1 day')");
    admin.exec("SELECT clone_database('app', 'gone')").exec("SELECT drop_clone('gone')");
    old.connect("app").exec("DELETE FROM t WHERE id % 2 = 0");
    let in_copy = old.connect("copy").exec("UPDATE t SET v = 'changed' WHERE id < 100").fingerprint();
    let lineage = admin.rows(LINEAGE);
    // A crash, so that the new library also has the old one's records to replay.
    old.kill();

    let new = recipe.restore(|data| copy_folder(old.data_dir(), data));
    new.start();
    let fresh = definitions(new.create_database("fresh").exec("CREATE EXTENSION pg_clone"));
    let admin = new.admin();
    admin.exec("DROP DATABASE fresh WITH (FORCE)");
    for database in ["postgres", "app", "copy"] {
        let session = new.connect(database);
        assert_eq!(session.exec("ALTER EXTENSION pg_clone UPDATE").value(VERSION), env!("CARGO_PKG_VERSION"));
        assert_same_lines(&fresh, &definitions(&session), "The scripts in sql/updates must make up this difference.");
    }
    assert_eq!(admin.rows(LINEAGE), lineage);
    assert_eq!(new.fingerprint("copy"), in_copy);

    // The snapshot still has the old version of the extension inside.
    admin.exec("SELECT restore_database('app', 'before', force => true)");
    let restored = new.connect("app");
    assert_eq!(restored.fingerprint(), in_snapshot);
    assert_same_lines(&fresh, &definitions(restored.exec("ALTER EXTENSION pg_clone UPDATE")), "");
    new.amcheck("app");
    assert!(admin.is("SELECT drop_clone('copy', force => true) AND drop_clone('before')"));
}
