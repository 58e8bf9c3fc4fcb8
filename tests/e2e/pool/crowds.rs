//! Many drops at once leave their files to the preparer, and many clones at once take turns.

use std::fs;

use super::reuse::{assert_same_files, folder, identity, leave_out_preparer};
use crate::common::*;

fn folders_in_pool(cluster: &Cluster) -> usize {
    let entries = fs::read_dir(cluster.data_dir().join("base")).unwrap();
    entries.filter(|entry| entry.as_ref().unwrap().file_name().to_str().unwrap().contains("clone_spare")).count()
}

#[test]
fn drops_beyond_a_full_pool_remove_no_file_and_their_folders_can_still_serve() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("pg_clone.max_spare_folders", 1).start();
    create_small(cluster, "app");
    leave_out_preparer(cluster);
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('app', 'c' || n) FROM generate_series(1, 20) n");
    insert(cluster, "c20", 2);
    admin.exec("CHECKPOINT");
    let home = identity(&folder(cluster, "c20"));
    while_launcher_is_stopped(cluster, || {
        admin.exec("SELECT drop_clone('c' || n) FROM generate_series(1, 20) n");
        assert_eq!((folders_in_pool(cluster), admin.int("SELECT count(*) FROM pg_clone_spares")), (20, 1));
        admin.exec("SELECT clone_database('app', 'first'), clone_database('app', 'second')");
    });
    assert_eq!(identity(&folder(cluster, "second")), home);
    assert_same_files(cluster, "app", "second");
    eventually("the launcher has removed the rest", || folders_in_pool(cluster) == 0);
}

#[test]
fn the_preparer_removes_the_folders_that_the_pool_has_no_place_for() {
    let cluster = &quiet_cluster(Fs::Xfs, true).set("pg_clone.max_spare_folders", 1).start();
    let admin = cluster.admin();
    admin.exec("SELECT keep_ready('template1', 1)");
    cluster.wait_until_ready_folders("template1", 1);
    admin.exec("SELECT clone_database('template0', 'c' || n) FROM generate_series(1, 4) n");
    while_launcher_is_stopped(cluster, || {
        admin.exec("SELECT drop_clone('c' || n) FROM generate_series(1, 4) n");
        eventually("one folder of each source is left", || folders_in_pool(cluster) == 2);
    });
}

#[test]
fn a_clone_gets_the_space_of_dropped_databases_whose_files_are_still_there() {
    let cluster = &quiet_cluster(Fs::Ext4, true).start();
    leave_out_preparer(cluster);
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('template0', 'c' || n) FROM generate_series(1, 6) n").exec("CHECKPOINT");
    // What is known of their files does not outlast a restart, so they can only be removed.
    cluster.restart();
    let admin = cluster.admin();
    admin.wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'pg_clone launcher'");
    while_launcher_is_stopped(cluster, || {
        // The first lacks the space for its copy, and the second any at all.
        for (first, missing) in [(1, -2), (4, 2)] {
            admin.exec("RESET pg_clone.min_free_space");
            admin.exec(format!("SELECT drop_clone('c' || n) FROM generate_series({first}, {first} + 2) n"));
            assert_eq!(folders_in_pool(cluster), 3);
            let free = (cluster.volume().free_bytes() / MIB) as i64;
            admin.exec(format!("SET pg_clone.min_free_space = {}", free + missing));
            admin.exec(format!("SELECT clone_database('template0', 'new{first}')"));
        }
    });
}

#[test]
fn a_crowd_takes_turns_and_clones_that_are_stuck_hold_nobody_up_for_long() {
    let turns = 4 * std::thread::available_parallelism().unwrap().get().min(8);
    let cluster = &quiet_cluster(Fs::Xfs, true).set("max_connections", 200).start();
    let (admin, hold) = (cluster.admin(), cluster.hold("marked"));
    let clients: Vec<_> = (0..3 * turns).map(|_| cluster.admin()).collect();
    clients.iter().for_each(|client| _ = client.exec("SET pg_clone.fault = 'marked:hold'; LOAD 'pg_clone'"));
    let began = std::time::Instant::now();
    let call = |(n, client): (usize, &Session)| client.spawn(format!("SELECT clone_database('template0', 'c{n}')"));
    let calls: Vec<_> = clients.iter().enumerate().map(call).collect();

    // Each clone makes its marker as it begins. A turn lasts a second, so the third round begins after two.
    let markers = || fs::read_dir(cluster.data_dir().join("base/pgsql_tmp_clone_claims")).map_or(0, Iterator::count);
    eventually("all clones have begun", || markers() == clients.len());
    assert!(began.elapsed().as_secs() >= 2);
    calls.iter().skip(2).for_each(Background::cancel);
    let mut calls = calls.into_iter();
    let spared: Vec<_> = calls.by_ref().take(2).collect();
    calls.for_each(|call| _ = call.fails().has_code("57014"));
    hold.release();
    spared.into_iter().for_each(|call| _ = call.join());
    assert_eq!(family(&admin), ["c0:clone", "c1:clone"]);
    assert_tidy(cluster);
}
