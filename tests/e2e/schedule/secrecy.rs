//! Only a schedule's role reads its rules, and a run that cannot read them fails.

use super::*;

const SET: &str =
    "SELECT schedule_snapshots('app', 'safe', '1s', 1, 'UPDATE users SET email = id -- qzx7key', '{qzx7*}')";

#[test]
fn no_other_role_and_no_file_of_a_database_has_the_rules() {
    let (cluster, ann) = &start();
    as_ann(cluster, "CREATE TABLE qzx7 ()");
    let admin = cluster.admin();
    admin.exec("CREATE ROLE bob LOGIN IN ROLE pg_monitor");
    ann.exec(SET.replace("1s", "1 day"));
    let (bob, rules) = (cluster.connect_as("bob", "postgres"), "script ~ 'qzx7key', empty");
    assert_eq!([ann, &admin, &bob].map(|session| state(session, rules)), ["t|{qzx7*}", "t|{qzx7*}", "NULL|NULL"]);
    assert_masked(cluster, "postgres");
    assert_masked(cluster, "safe");

    admin.exec("SELECT prepare_clone_upgrade()");
    let settings = bob.rows("TABLE pg_db_role_setting").concat();
    assert!(settings.contains("pg_clone.carried") && !settings.contains("qzx7") && !settings.contains("email"));
    assert!(bob.is("SELECT NOT rolcanlogin AND NOT rolsuper FROM pg_roles WHERE rolname = 'pgclone_key'"));
}

#[test]
fn a_promoted_standby_masks_by_the_same_rules() {
    let (cluster, ann) = &start();
    let standby = cluster.standby_with(cluster.volume(), |same| same);
    ann.exec(format!("SELECT schedule_snapshots('app', 'safe', '1s', 1, {SCRIPT})"));
    standby.catch_up(cluster);
    cluster.stop();
    standby.promote();
    wait_for_successes(&standby.admin(), 1);
    stop(&standby, "safe");
    assert_masked(&standby, "safe");
}

#[test]
fn without_its_key_a_run_fails_until_the_rules_are_set_again() {
    let (cluster, ann) = &start();
    let admin = cluster.admin();
    // A role that has taken the name is not trusted with the key.
    admin.exec("CREATE ROLE pgclone_key PASSWORD 'known'");
    as_ann(cluster, "CREATE TABLE qzx7 ()");
    ann.exec(SET);
    admin.exec("DROP ROLE pgclone_key");
    wait_for_successes(ann, 2);

    admin.fails("DROP ROLE pgclone_key_").has_code("2BP01").mentions("unschedule_snapshots");
    for loss in ["ALTER ROLE pgclone_key_ PASSWORD NULL", "ALTER ROLE pgclone_key_ PASSWORD 'other'"] {
        // This keeps a run from reading the rules with the old key, and storing them with the new one.
        ann.exec("BEGIN; SELECT unschedule_snapshots('safe')");
        admin.exec(loss);
        ann.exec("ROLLBACK");
        wait_for(ann, "last_error ~ 'cannot be decrypted'");
        assert_masked(cluster, "safe");
        ann.exec(SET);
        wait_for(ann, "failures = 0");
    }
}
