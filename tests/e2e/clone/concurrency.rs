//! Clones beside other clones, connections and commands.

use super::*;

#[test]
fn many_sessions_clone_one_source_at_once() {
    at_both_levels(|cluster| {
        let sessions: Vec<_> = (0..6).map(|_| cluster.admin()).collect();
        let clone = |(n, session): (usize, &Session)| {
            session.spawn(format!("SELECT clone_database('src', 'dst{n}', wait => '60s')"))
        };
        let running: Vec<_> = sessions.iter().enumerate().map(clone).collect();
        running.into_iter().for_each(|clone| drop(clone.join()));
        for n in 0..6 {
            assert_eq!(cluster.fingerprint(&format!("dst{n}")), cluster.fingerprint("src"));
        }
        assert!(cluster.stray_files().is_empty());
    });
}

#[test]
fn uncommitted_clone_holds_up_neither_connections_nor_writers_nor_other_clones() {
    at_both_levels(|cluster| {
        let (first, original) = (cluster.admin(), cluster.fingerprint("src"));
        first.exec("BEGIN").exec(CLONE);
        cluster.connect("src").exec("DELETE FROM t WHERE id > 5");
        cluster.admin().exec("SELECT clone_database('src', 'second')");
        first.exec("COMMIT");
        assert_eq!(cluster.fingerprint("dst"), original);
        cluster.assert_same("src", "second");
    });
}

#[test]
fn only_one_of_two_clones_gets_a_name() {
    let cluster = on_xfs();
    let (first, second) = (cluster.admin(), cluster.admin());
    let pid = second.pid();
    for (target, end) in [("taken", "COMMIT"), ("given_up", "ROLLBACK")] {
        let clone = format!("SELECT clone_database('src', '{target}', wait => '60s')");
        first.exec("BEGIN").exec(&clone);
        let late = second.spawn(clone);
        wait_until_waiting(&cluster, pid);
        first.exec(end);
        if end == "COMMIT" {
            late.fails().has_code("42P04").mentions(target);
        } else {
            late.join();
        }
        cluster.assert_same("src", target);
        assert!(cluster.stray_files().is_empty());
    }
}

#[test]
fn caller_may_be_connected_to_the_source_unless_it_has_written_there() {
    at_both_levels(|cluster| {
        let src = cluster.connect("src");
        src.exec("BEGIN; DELETE FROM t").fails(CLONE).has_code("25001");
        src.exec("ROLLBACK");
        cluster.assert_no_trace_of("dst");

        src.exec("SELECT clone_database('src', name) FROM unnest('{dst,other}'::text[]) name");
        cluster.assert_same("src", "dst");
        cluster.assert_same("src", "other");
    });
}

#[test]
fn clone_waits_for_a_writer_without_holding_up_drop_database() {
    at_both_levels(|cluster| {
        cluster.create_database("third");
        let (writer, admin) = (cluster.connect("src"), cluster.admin());
        writer.exec("BEGIN; DELETE FROM t WHERE id > 5");
        let pid = admin.pid();
        let clone = admin.spawn("SELECT clone_database('src', 'dst', wait => '1h')");
        wait_until_waiting(cluster, pid);
        // This waits until every backend has answered a signal barrier.
        cluster.admin().exec("DROP DATABASE third");
        assert!(!clone.is_finished());
        writer.exec("COMMIT");
        clone.join();
        assert_eq!(cluster.connect("dst").int("SELECT count(*) FROM t"), 5);
    });
}

#[test]
fn source_cannot_be_dropped_under_a_running_clone() {
    let cluster = on_xfs();
    let (admin, dropper, original) = (cluster.admin(), cluster.admin(), cluster.fingerprint("src"));
    let (hold, clone) = cluster.run_until(&admin, FILES_IN_PLACE, CLONE);
    let pid = dropper.pid();
    let drop = dropper.spawn("DROP DATABASE src");
    wait_until_waiting(&cluster, pid);
    hold.release();
    clone.join();
    drop.join();
    assert_eq!(cluster.fingerprint("dst"), original);
}

#[test]
fn owner_cannot_be_dropped_under_an_uncommitted_clone() {
    let cluster = on_xfs();
    let (admin, dropper) = (cluster.admin(), cluster.admin());
    admin.exec("CREATE ROLE heir").exec("BEGIN; SELECT clone_database('src', 'dst', owner => 'heir')");
    let pid = dropper.pid();
    let drop = dropper.spawn("DROP ROLE heir");
    wait_until_waiting(&cluster, pid);
    admin.exec("COMMIT");
    drop.fails().has_code("2BP01").mentions("owner of database dst");
}
