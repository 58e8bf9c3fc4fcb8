//! What must stay as it is until the clone commits.

use super::*;

#[test]
fn a_role_that_owns_a_cloned_table_cannot_be_dropped() {
    let (cluster, source) = with_source(server(true));
    source.exec("CREATE ROLE alice; ALTER TABLE debit OWNER TO alice");
    let held = HeldClone::unguarded(&cluster, "logged", "dst");
    source.exec("REASSIGN OWNED BY alice TO postgres");
    let drop_role = spawn_waiting(&cluster, &source, "DROP ROLE alice", "object");
    held.finish();
    drop_role.fails().has_code("2BP01").mentions("database dst");
    assert_eq!(cluster.connect("dst").value("SELECT tableowner FROM pg_tables WHERE tablename = 'debit'"), "alice");
}

#[test]
fn the_source_keeps_its_oldest_ids_until_the_clone_commits() {
    let (cluster, source) = with_source(server(true));
    let admin = cluster.admin();
    let oldest =
        |name: &str| admin.value(format!("SELECT datfrozenxid, datminmxid FROM pg_database WHERE datname = '{name}'"));
    let before = oldest("src");
    let held = HeldClone::unguarded(&cluster, "logged", "dst");
    let vacuum = spawn_waiting(&cluster, &source, "VACUUM FREEZE", "frozenid");
    assert_eq!(oldest("src"), before);
    // The vacuum's request queues ahead of another clone's, which says so.
    admin.fails(clone_as("second", "100ms")).has_code(OBJECT_IN_USE).mentions("A VACUUM is advancing");
    held.finish();
    vacuum.join();
    assert_ne!(oldest("src"), before);
    assert_eq!(oldest("dst"), before);
}
