//! A branch keeps the snapshot that it began as, and goes with it in a cascade.

use super::*;

const REFRESH: &str = "SELECT snapshot_database('app', 'nightly', replace => true)";
const BASE: &str = "SELECT branch_base('mine')";

fn with_nightly(preloaded: bool) -> (Cluster, Session, Session) {
    let cluster = team(preloaded);
    let (keeper, ann) = (login(&cluster, "keeper"), login(&cluster, "ann"));
    keeper.exec(REFRESH).exec("SELECT grant_branch('nightly', 'developers'), grant_branch('app', 'developers')");
    ann.exec("SELECT branch_database('nightly', 'mine')");
    (cluster, keeper, ann)
}

#[test]
fn a_replaced_snapshot_stays_while_a_branch_is_based_on_it() {
    for preloaded in [false, true] {
        let (cluster, keeper, ann) = &with_nightly(preloaded);
        assert_eq!(ann.value(BASE), "nightly");
        run_as(cluster, "keeper", "app", "INSERT INTO t VALUES (2)");
        keeper.exec(REFRESH).exec(REFRESH).exec("SELECT drop_expired_clones()");
        let base = ann.value(BASE);
        assert_eq!(copies(cluster), ["mine", "nightly", &base]);
        assert_eq!(cluster.admin().rows("SELECT * FROM row_diff(branch_base('mine'), 'mine', 't')"), [""; 0]);
        ann.fails(format!("SELECT branch_database('{base}', 'x')")).has_code("42501");

        ann.exec("SELECT reset_clone('mine')");
        assert_eq!((ann.value(BASE), run_as(cluster, "ann", "mine", "TABLE t")), ("nightly".into(), "1,2".into()));
        if !preloaded {
            keeper.exec("SELECT drop_expired_clones()");
        }
        eventually("the base is dropped", || copies(cluster) == ["mine", "nightly"]);
        ann.exec("SELECT reset_clone('mine', 'app')");
        assert_eq!(ann.value(BASE), "app");
        ann.fails("SELECT branch_base('app')").has_code("42809");
    }
}

#[test]
fn a_rotated_snapshot_stays_while_a_branch_is_based_on_it() {
    let cluster = &team(true);
    let (admin, ann) = (cluster.admin(), login(cluster, "ann"));
    admin.exec("SELECT schedule_snapshots('app', 'nightly', '1 day', 1)").exec("SELECT grant_branch('nightly', 'ann')");
    ann.exec("SELECT branch_database('nightly', 'mine')");
    let mark = cluster.log().mark();
    admin.exec("SELECT schedule_snapshots('app', 'nightly', '1 second', 1)");
    cluster.log().wait_for(mark, "dropped scheduled snapshot");
    let base = ann.value(BASE);
    assert!(base.starts_with("nightly_"), "{base}");
    // Or a daily reset would keep its data for ever.
    for call in ["reset_clone('mine', branch_base('mine'))", "branch_database(branch_base('mine'), 'x')"] {
        ann.fails(format!("SELECT {call}")).has_code("42501").mentions("\"nightly\"");
    }
    assert_eq!(ann.rows("SELECT * FROM row_diff(branch_base('mine'), 'mine', 't')"), [""; 0]);
    ann.exec("SELECT drop_clone('mine')");
    eventually("the base is dropped", || !copies(cluster).contains(&base));
}

#[test]
fn a_running_diff_neither_fails_a_replacement_nor_is_failed_by_it() {
    let cluster = &team(true);
    let (admin, reader) = (cluster.admin(), cluster.admin());
    let mask = "SELECT mask_database('app', 'safe', 'DELETE FROM t', replace => true)";
    admin.exec(mask);
    let (hold, diff) = cluster.run_until(&reader, "diff_started", "SELECT count(*) FROM row_diff('safe', 'app', 't')");
    admin.exec(mask);
    hold.release();
    assert_eq!(diff.join()[0].to_string(), "1");
    eventually("the earlier snapshot is dropped", || copies(cluster) == ["safe"]);
}

#[test]
fn a_cascade_drops_whatever_has_the_snapshots_contents_and_nothing_else() {
    for preloaded in [false, true] {
        let (cluster, keeper, ann) = &with_nightly(preloaded);
        let bob = login(cluster, "bob");
        ann.exec("SELECT snapshot_database('mine', 'gone')").exec("SELECT branch_database('gone', 'orphan')");
        ann.exec("SELECT drop_clone('gone')").exec("SELECT reset_clone('mine', 'app', keep_as => 'kept')");
        ann.exec("SELECT snapshot_database('mine', 'clean')").exec("ALTER DATABASE orphan IS_TEMPLATE true");
        bob.exec("SELECT branch_database('nightly', 'back')")
            .exec("SELECT reset_clone('back', 'app', keep_as => 'old')");
        bob.exec("SELECT restore_database('back', 'old')").exec("SELECT drop_clone('old')");
        keeper.exec("SELECT clone_database('nightly', 'promoted')").exec("SELECT promote_clone('promoted')");
        keeper.exec("SELECT snapshot_database('promoted', 'backup')");
        assert_eq!(bob.value("SELECT branch_base('back')"), "nightly");

        let recall = "SELECT drop_clone('nightly', force => true, cascade => true)";
        let (all, inside) = (copies(cluster), cluster.connect_as("bob", "back"));
        ann.fails(recall).has_code("42501");
        cluster.admin().exec("SELECT clone_database('nightly', 'strangers', 'stranger')");
        keeper.fails(recall).has_code("42501").mentions("strangers");
        cluster.admin().exec("SELECT drop_clone('strangers')");
        assert_eq!((copies(cluster), inside.value("TABLE t")), (all, "1".into()));

        ann.exec("BEGIN; COMMENT ON DATABASE kept IS 'held'");
        keeper.exec(recall).warnings().last().unwrap().mentions("\"promoted\" came from");
        assert_eq!(copies(cluster), ["backup", "clean", "mine"]);
    }
}

#[test]
fn a_cascade_catches_a_branch_that_is_being_made_and_spares_what_was_restored() {
    let (cluster, keeper, ann) = &with_nightly(true);
    ann.exec("SELECT snapshot_database('mine', 'saved')").exec("SELECT restore_database('mine', 'saved')");
    ann.exec("SELECT drop_clone('saved', cascade => true)");
    let (hold, call) = cluster.run_until(ann, "checkpointed", "SELECT branch_database('mine', 'late')");
    let recall = keeper.spawn("SELECT drop_clone('nightly', cascade => true)");
    crate::common::wait_for_lock(cluster, "locktype = 'object'");
    hold.release();
    call.join();
    recall.join();
    assert_eq!(copies(cluster), [""; 0]);
}

#[test]
fn a_base_stays_for_whatever_has_come_from_its_branches() {
    let (cluster, keeper, ann) = &with_nightly(false);
    ann.exec("SELECT snapshot_database('mine', 'saved')");
    keeper.exec(REFRESH);
    let base = ann.value(BASE);
    ann.exec("SELECT reset_clone('mine')");
    keeper.exec("SELECT drop_expired_clones()");
    assert_eq!(ann.exec("SELECT restore_database('mine', 'saved')").value(BASE), base);

    ann.exec("SELECT branch_database('mine', 'second')").exec("SELECT drop_clone('saved'), drop_clone('mine')");
    keeper.exec("SELECT drop_expired_clones()").exec(format!("SELECT drop_clone('{base}', cascade => true)"));
    assert_eq!(copies(cluster), ["nightly"]);

    // A later snapshot does not pass for a base that its owner has dropped.
    ann.exec("SELECT branch_database('nightly', 'mine')");
    keeper.exec("SELECT drop_clone('nightly')").exec(REFRESH);
    ann.fails(BASE).has_code("3D000").mentions("reset_clone");
}

#[test]
fn a_cascade_spares_a_clone_that_has_taken_its_sources_place() {
    let (cluster, keeper, _) = &with_nightly(false);
    keeper.exec("SELECT clone_database('nightly', 'fixed'), clone_database('nightly', 'other')");
    keeper.exec("ALTER DATABASE app RENAME TO broken").exec("ALTER DATABASE fixed RENAME TO app");
    keeper.exec("SELECT snapshot_database('app', 'backup')");
    keeper.exec("SELECT drop_clone('nightly', force => true, cascade => true)");
    assert_eq!(copies(cluster), ["app", "backup"]);
    keeper.warnings().last().unwrap().mentions("\"app\" came from");
}

#[test]
fn a_cascade_follows_a_lineage_that_lists_no_ancestors_past_a_restore() {
    let (cluster, keeper, ann) = &with_nightly(false);
    ann.exec("SELECT snapshot_database('mine', 'saved')").exec("SELECT branch_database('mine', 'second')");
    ann.exec("SELECT restore_database('mine', 'saved')").exec("SELECT branch_database('app', 'turned')");
    ann.exec("SELECT snapshot_database('turned', 'earlier')").exec("SELECT reset_clone('turned', 'nightly')");
    // As release 0.2.0 has stored them.
    cluster.admin().exec(
        r"UPDATE pg_db_role_setting SET setconfig = regexp_replace(setconfig::text, ' from=\d+', '', 'g')::text[]",
    );
    keeper.exec("SELECT drop_clone('nightly', cascade => true)");
    assert_eq!(copies(cluster), ["earlier"]);
    keeper.warnings().last().unwrap().mentions("\"earlier\" may have come from");
}

#[test]
fn a_lineage_that_an_owner_has_made_up_gives_no_right() {
    let cluster = &team(true);
    let (admin, keeper, ann) = (cluster.admin(), login(cluster, "keeper"), login(cluster, "ann"));
    admin.exec("SELECT repair_clone_lineage()").exec("CREATE DATABASE hers OWNER ann");
    keeper.exec("SELECT grant_branch('app', 'ann')");
    ann.exec(BRANCH);
    let origin = run_as(cluster, "ann", "mine", "SHOW pg_clone.origin");
    let claim = |session: &Session, name: &str| {
        let [old, new] = ["mine", name].map(|database| cluster.database_oid(database).to_string());
        session.exec(format!("ALTER DATABASE {name} SET pg_clone.origin = {}", literal(&origin.replace(&old, &new))));
    };
    claim(&ann, "hers");
    for call in ["snapshot_database('hers', 'x')", "branch_database('hers', 'x')", "rehearse('hers', 'SELECT')"] {
        ann.fails(format!("SELECT {call}")).has_code("42501");
    }
    ann.exec("SELECT reset_clone('hers', 'app', keep_as => 'kept')");
    ann.fails("SELECT branch_database('kept', 'x')").has_code("42501");

    claim(&keeper, "app");
    keeper.fails("SELECT drop_clone('app', cascade => true)").has_code("42501");
}
