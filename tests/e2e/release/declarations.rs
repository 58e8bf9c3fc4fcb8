//! A snapshot keeps the previous release's declarations for ever.

use super::*;

#[test]
fn a_clone_of_an_old_snapshot_can_be_dumped_for_pg_upgrade_and_updated() {
    let installation = Installation::previous();
    let cluster = installation.start(true);
    cluster.admin().exec("SELECT snapshot_database('app', 'before')");
    cluster.stop();

    installation.upgrade(&cluster);
    update_extension(&cluster.admin()).exec("SELECT clone_database('before', 'inside')");
    let inside = cluster.connect("inside");
    // pg_upgrade creates each function again, which looks its symbol up as this does.
    let checked = inside.rows("SELECT fmgr_c_validator(oid) FROM pg_proc WHERE probin = '$libdir/pg_clone'");
    assert!(checked.len() > 40, "{}", checked.len());
    assert_eq!(inside.value("SELECT shared_bytes('t') >= pg_relation_size('t')"), "t");

    let call = "SELECT database FROM clone_database('app', 'made')";
    for call in [call, "SELECT * FROM pg_clone_spare_folders()"] {
        inside.fails(call).has_code("55000").mentions("ALTER EXTENSION pg_clone UPDATE");
    }
    assert_eq!(update_extension(&inside).value(call), "made");
}
