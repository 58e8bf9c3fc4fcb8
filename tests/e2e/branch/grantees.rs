//! What a role without CREATEDB can do with its branch, and that all of it stays within the grant.

use super::*;

fn hours_left(session: &Session, name: &str) -> i64 {
    let hours = "round(extract(epoch FROM expires_at - now()) / 3600)";
    session.int(format!("SELECT {hours} FROM pg_clone_databases WHERE database = '{name}'"))
}

#[test]
fn a_grantee_snapshots_restores_branches_and_rehearses_on_its_branch() {
    for preloaded in [false, true] {
        let cluster = &team(preloaded);
        let (ann, bob) = (login(cluster, "ann"), login(cluster, "bob"));
        login(cluster, "keeper").exec("SELECT grant_branch('app', 'developers')");
        ann.exec(BRANCH);
        run_as(cluster, "ann", "mine", "INSERT INTO t VALUES (2)");
        ann.exec("SELECT snapshot_database('mine', 'saved')");
        run_as(cluster, "ann", "mine", "DROP TABLE t");
        ann.exec("SELECT restore_database('mine', 'saved', keep_as => 'broken')");
        ann.exec("SELECT branch_database('mine', 'second')").exec("SELECT branch_database('saved', 'third')");
        assert_eq!(ann.value("SELECT error FROM rehearse('mine', 'DELETE FROM t WHERE n = 1', 'tried')"), "NULL");
        let numbers = ["mine", "second", "third", "tried"].map(|name| run_as(cluster, "ann", name, "TABLE t"));
        assert_eq!(numbers, ["1,2", "1,2", "1,2", "2"]);

        for call in ["snapshot_database('mine', 'x')", "branch_database('saved', 'x')", "rehearse('mine', 'SELECT')"] {
            bob.fails(format!("SELECT {call}")).has_code("42501");
        }
        ann.fails("SELECT snapshot_database('mine', 'x', reflink => 'never')").has_code("42501");
        ann.fails("SELECT snapshot_database('mine', 'pg_clone_replaced_1')").has_code("42939");
        ann.fails("SELECT restore_database('mine', 'saved', keep_as => 'pg_clone_base_1')").has_code("42939");
        // Nothing was handed over in it, so it must give no branch's right to read its source.
        assert!(!ann.is("SELECT is_branch FROM pg_clone_databases WHERE database = 'tried'"));
        ann.fails("SELECT promote_clone('tried')").has_code("42501");
        ann.exec("SELECT reset_clone('tried')");
        assert_eq!(run_as(cluster, "ann", "tried", "TABLE t"), "1,2");
        login(cluster, "keeper").exec("SELECT revoke_branch('app', 'developers')");
        for call in ["snapshot_database('mine', 'x')", "branch_database('mine', 'x')", "rehearse('mine', 'SELECT')"] {
            ann.fails(format!("SELECT {call}")).has_code("42501");
        }
    }
}

#[test]
fn a_grantees_rehearsal_on_the_source_gains_no_more_than_a_branch() {
    let cluster = &team(true);
    run_in(cluster, "app", "CREATE FUNCTION who() RETURNS name LANGUAGE sql SECURITY DEFINER AS 'SELECT current_user'");
    run_in(cluster, "app", "GRANT SELECT ON pg_authid TO ann");
    cluster.admin().exec("SELECT grant_branch('app', 'ann', max_age => '5 hours')");
    let ann = login(cluster, "ann");
    let script = "ALTER TABLE t ADD m int; CREATE TABLE seen AS SELECT who(), session_user; TABLE pg_authid";
    let errors = ann.rows(format!("SELECT error FROM rehearse('app', '{script}', keep_as => 'kept')"));
    assert_eq!(errors, ["NULL", "NULL", "permission denied for table pg_authid"]);
    assert_eq!((run_as(cluster, "ann", "kept", "TABLE seen"), hours_left(&ann, "kept")), ("ann|ann".into(), 5));
    assert!(cluster.try_connect_as("bob", "kept").is_err());
    login(cluster, "bob").fails("SELECT rehearse('app', 'SELECT')").has_code("42501");

    cluster.admin().exec("SELECT grant_branch('app', 'ann', max_age => '1 second')");
    ann.fails("SELECT rehearse('app', 'SELECT pg_sleep(600)')");
    eventually("the draft is dropped", || copies(cluster) == ["kept"]);
}

#[test]
fn all_that_a_grantee_makes_counts_and_ends_with_its_branch() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT grant_branch('app', 'ann', 4, '2 hours')");
    ann.exec(BRANCH);
    admin.exec("SELECT grant_branch('app', 'ann', 4, '10 hours')");
    ann.exec("SELECT snapshot_database('mine', 'saved')").exec("SELECT branch_database('saved', 'second')");
    ann.exec("SELECT rehearse('mine', 'SELECT', 'tried')");
    assert_eq!(["saved", "second", "tried"].map(|name| hours_left(&ann, name)), [2; 3]);
    for call in [
        "snapshot_database('mine', 'x')",
        "snapshot_database('mine', 'saved', replace => true)",
        "branch_database('mine', 'x')",
        "rehearse('mine', 'SELECT')",
        "rehearse('app', 'SELECT')",
        "restore_database('mine', 'saved', keep_as => 'x')",
    ] {
        ann.fails(format!("SELECT {call}")).has_code("53400");
    }
    ann.fails("SELECT set_clone_expiry('saved', '3 hours')").has_code("42501");
    ann.exec("SELECT drop_clone('second')");
    ann.fails("SELECT snapshot_database('mine', 'x'), snapshot_database('mine', 'y')").has_code("53400");

    // New contents get new time, and the old ones do not.
    ann.exec("SELECT reset_clone('mine')").exec("SELECT branch_database('app', 'second')");
    ann.exec("SELECT reset_clone('second', 'saved')");
    assert_eq!(["mine", "second"].map(|name| hours_left(&ann, name)), [10, 2]);
    ann.exec("SELECT restore_database('mine', 'saved')").warnings().last().unwrap().mentions("now expires");
    assert_eq!(hours_left(&ann, "mine"), 2);
}

#[test]
fn a_reset_renews_a_chosen_expiry_and_counts_once() {
    let cluster = &team(true);
    let (admin, ann, other) = (cluster.admin(), login(cluster, "ann"), login(cluster, "ann"));
    admin.exec("SELECT grant_branch('app', 'ann', 2, '10 hours')");
    ann.exec("SELECT branch_database('app', 'mine', expires_in => '1 hour')");
    let expiry = || admin.value("SELECT expires_at FROM pg_clone_databases WHERE database = 'mine'");
    let before = expiry();
    let (hold, reset) = cluster.run_until(&ann, "handed_over", "SELECT reset_clone('mine')");
    other.exec("SELECT branch_database('app', 'second')").fails("SELECT branch_database('app', 'x')").has_code("53400");
    hold.release();
    reset.join();
    other.fails("SELECT branch_database('app', 'x')").has_code("53400");
    assert!(admin.is(format!("SELECT '{}'::timestamptz > '{before}'", expiry())));
    assert_eq!(hours_left(&admin, "mine"), 1);
}

#[test]
fn a_grantees_snapshot_never_passes_for_that_of_a_later_database() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT grant_branch('app', 'ann')");
    ann.exec(BRANCH).exec("SELECT snapshot_database('mine', 'saved')").exec("SELECT drop_clone('mine')");
    admin.exec("SELECT mask_database('app', 'safe', 'DELETE FROM t')").exec("SELECT clone_database('safe', 'mine')");
    admin.fails("SELECT restore_database('mine', 'saved')").has_code("22023");
}

#[test]
fn a_schedules_grant_covers_the_older_snapshots_of_the_same_rules() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    let older =
        || admin.rows("SELECT database FROM pg_clone_databases WHERE database ~ '^nightly.' ORDER BY created_at");
    admin.exec("SELECT schedule_snapshots('app', 'nightly', '1 day', 100, 'UPDATE t SET n = n')");
    admin.exec("SELECT schedule_snapshots('app', 'nightly', '1 second', 100, 'UPDATE t SET n = 0')");
    eventually("the schedule has run again", || older().len() >= 2);
    admin.exec("SELECT unschedule_snapshots('nightly')").exec("SELECT grant_branch('nightly', 'ann', 1)");
    ann.fails(format!("SELECT branch_database('{}', 'leaky')", older()[0])).has_code("42501");
    ann.exec(format!("SELECT branch_database('{}', 'mine')", older()[1]));
    assert_eq!(run_as(cluster, "ann", "mine", "TABLE t"), "0");
    ann.fails("SELECT branch_database('nightly', 'more')").has_code("53400");
}

#[test]
fn a_grant_on_masked_snapshots_does_not_cover_those_from_before_their_source_was_masked() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT clone_database('app', 'staging')");
    admin.exec("SELECT mask_database('app', 'safe', 'UPDATE t SET n = 0')");
    admin.exec("SELECT schedule_snapshots('staging', 'nightly', '1 day', 100)");
    admin.exec("SELECT reset_clone('staging', 'safe')");
    admin.exec("SELECT schedule_snapshots('staging', 'nightly', '1 second', 100)");
    let older =
        || admin.rows("SELECT database FROM pg_clone_databases WHERE database ~ '^nightly.' ORDER BY created_at");
    eventually("the schedule has run again", || older().len() >= 2);
    admin.exec("SELECT unschedule_snapshots('nightly')").exec("SELECT grant_branch('nightly', 'ann')");
    ann.fails(format!("SELECT branch_database('{}', 'leaky')", older()[0])).has_code("42501");
    ann.exec(format!("SELECT branch_database('{}', 'mine')", older()[1]));
}

#[test]
fn restored_contents_come_back_under_their_own_grant() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT mask_database('app', 'open', 'UPDATE t SET n = 0')");
    admin.exec("SELECT grant_branch('app', 'ann', 2), grant_branch('open', 'ann')");
    ann.exec(BRANCH).exec("SELECT snapshot_database('mine', 'saved')").exec("SELECT reset_clone('mine', 'open')");
    ann.exec("SELECT branch_database('app', 'second')");
    ann.fails("SELECT restore_database('mine', 'saved')").has_code("53400");
    ann.exec("SELECT drop_clone('second')").exec("SELECT restore_database('mine', 'saved')");
    ann.fails("SELECT branch_database('app', 'x')").has_code("53400");
    admin.exec("SELECT revoke_branch('app', 'ann')");
    ann.fails("SELECT branch_database('mine', 'x')").has_code("42501");
}

#[test]
fn a_grantees_rehearsal_says_what_it_lacks() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    run_in(cluster, "app", "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w OPTIONS (a '1')");
    admin.exec("ALTER DATABASE app SET session_preload_libraries = auto_explain; SELECT grant_branch('app', 'ann')");
    let hint =
        |session: &Session, script| session.value(format!("SELECT hint FROM rehearse('app', {})", literal(script)));
    assert!(hint(&ann, "ALTER SERVER s OPTIONS (SET a '2')").contains("no options of foreign servers"));
    ann.notices()[0].mentions("the rehearsal does not get these settings: session_preload_libraries");
    assert_eq!([hint(&ann, "DROP TYPE b"), hint(&admin, "ALTER SERVER s OPTIONS (SET b '2')")], ["NULL"; 2]);
}
