//! Calls take turns at the background workers.

use super::*;

/// With the launcher of logical replication gone, and nothing preloaded, all of these are for jobs.
fn team_with_workers(workers: u32) -> Cluster {
    let server = quiet_cluster(Fs::Xfs, false).set("max_logical_replication_workers", 0);
    team_on(server.set("max_worker_processes", workers))
}

fn queue(cluster: &Cluster, session: &Session, sql: &str) -> Background {
    let (pid, call) = (session.pid(), session.spawn(sql));
    cluster.admin().wait_until(format!("SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {pid}"));
    call
}

#[test]
fn many_calls_at_once_all_succeed_with_the_default_workers() {
    let cluster = &team_on(quiet_cluster(Fs::Xfs, true).set("fsync", "off"));
    cluster.admin().exec("SELECT grant_branch('app', 'ann'), clone_database('app', 'copy')");
    let call = |number| match number % 6 {
        0 => ("keeper", "SELECT count(*) FROM schema_diff('app', 'copy')".into()),
        1 => ("keeper", format!("SELECT schedule_snapshots('app', 's{number}', '1 day', 1, 'DELETE FROM t')")),
        _ => ("ann", format!("SELECT branch_database('app', 'b{number}', wait => '1 min')")),
    };
    let sessions: Vec<_> = (0..24).map(call).map(|(role, sql)| (login(cluster, role), sql)).collect();
    let calls: Vec<_> = sessions.iter().map(|(session, sql)| session.spawn(sql)).collect();
    calls.into_iter().for_each(|call| drop(call.join()));
    assert_eq!(copies(cluster).len(), 21);
}

#[test]
fn calls_begin_in_their_order_and_hold_nothing_meanwhile() {
    let cluster = &team_with_workers(3);
    let [admin, first, second, third] = [(); 4].map(|()| cluster.admin());
    admin.exec("SELECT clone_database('app', 'copy')");
    let (hold, running) = cluster.run_until(&first, "finished", BRANCH);
    let calls = [
        queue(cluster, &second, "SELECT branch_database('app', 'b', wait => '1 min')"),
        queue(cluster, &third, "SELECT branch_database('app', 'a', wait => '1 min')"),
    ];
    admin.fails("SELECT branch_database('app', 'x', wait => '0.1 s')").has_code("53400").mentions("ahead of it: 3");

    let waiter = cluster.admin();
    let late = queue(cluster, &waiter, "SELECT branch_database('copy', 'taken', wait => '1 min')");
    admin.exec("SET lock_timeout = '10 s'").exec("SELECT clone_database('app', 'taken'), drop_clone('copy')");
    hold.release();
    calls.into_iter().chain([running]).for_each(|call| drop(call.join()));
    late.fails().has_code("3D000");
    assert_eq!(
        admin.rows("SELECT database FROM pg_clone_databases WHERE is_branch ORDER BY created_at"),
        ["mine", "b", "a"]
    );
}

#[test]
fn a_call_waits_beyond_its_wait_while_the_queue_moves() {
    let cluster = &team_with_workers(2);
    let sessions = [(); 9].map(|()| cluster.admin());
    let (hold, running) = cluster.run_until(&sessions[0], "finished", BRANCH);
    // Together these take longer than the last call's wait.
    let slow = "SELECT count(*) FROM rehearse('app', 'SELECT pg_sleep(0.7)')";
    let mut calls: Vec<_> = sessions[1..8].iter().map(|session| queue(cluster, session, slow)).collect();
    calls.push(queue(cluster, &sessions[8], "SELECT branch_database('app', 'last', wait => '4.5 s')"));
    hold.release();
    calls.into_iter().chain([running]).for_each(|call| drop(call.join()));
}

#[test]
fn diffs_that_wait_for_each_others_callers_are_a_deadlock() {
    // With two workers, the second call is still in the queue.
    for workers in [4, 2] {
        let cluster = &team_with_workers(workers);
        cluster.admin().exec("SELECT clone_database('app', name) FROM unnest('{a,b}'::text[]) name");
        let [in_a, in_b] = ["a", "b"].map(|database| cluster.connect(database));
        [&in_a, &in_b].iter().for_each(|session| _ = session.exec("BEGIN; LOCK t"));
        let first = in_a.spawn("SELECT count(*) FROM table_diff('app', 'b')");
        cluster.admin().wait_until("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation')");
        let second = in_b.spawn("SELECT count(*) FROM table_diff('app', 'a')");
        let errors: Vec<_> = [first, second].into_iter().filter_map(|call| call.try_join().err()).collect();
        assert!(!errors.is_empty() && errors.iter().all(|error| error.code == "40P01"), "{errors:?}");
    }
}
