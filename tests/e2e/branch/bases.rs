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
