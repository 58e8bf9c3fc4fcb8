use std::fs;

use pg_clone_tests::{Cluster, Fs, Session, give_to_server_user};

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::Samples;
use crate::report::{Table, Target, Unit};
use crate::sources::{PAGE, fragment};
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let files = bench.size(100_000, 2_000);
    let cluster = bench.server(fs, &[]);
    cluster.create_database("crowded");
    // Neither side reads the catalogs to find the files, so these need no tables.
    let folder = cluster.dirs_of("crowded").remove(0);
    for number in 0..files {
        let file = folder.join((1_000_000 + number).to_string());
        fs::write(&file, vec![0; if number % 4 == 0 { PAGE as usize } else { 0 }]).unwrap();
        give_to_server_user(&file);
    }
    cluster.settle();

    // An fsync for each file would take the built-in clone minutes, and needs no memory.
    let [ours, theirs] = [(Strategy::PgClone, "on"), (Strategy::BuiltInClone, "off")].map(|(how, fsync)| {
        let session = how.connect(bench.server(fs, &[("fsync", fsync)]));
        let before = memory(session.pid(), "VmRSS:");
        how.create(&session, "crowded", "copy");
        let growth = memory(session.pid(), "VmHWM:") - before;
        session.exec("DROP DATABASE copy");
        Samples::one(growth)
    });
    let table = Table::new(&format!("On {}, not preloaded: how far the backend's resident memory rises.", label(fs)));
    let peer = (Strategy::BuiltInClone.name(), &theirs);
    table.row(&format!("{files} files"), Unit::Bytes, &ours, peer, Target::AtMost(64e6));
    cluster.admin().exec("DROP DATABASE crowded");
    with_many_extents(bench, fs, &table);
}

/// The first clone maps every extent, and the second compares the maps of a file whose time has changed.
fn with_many_extents(bench: &Bench, fs: Fs, table: &Table) {
    let (cluster, (tables, extents)) = (bench.server(fs, &[PRELOADED]), bench.size((16, 65_536), (2, 1_000)));
    let user = cluster.create_database("fragmented");
    let create = |n| user.exec(format!("CREATE TABLE t{n} ()"));
    (0..tables).for_each(|n| _ = create(n));
    cluster.disconnect(user);
    (0..tables).for_each(|n| fragment(&cluster.relation_file("fragmented", &format!("t{n}")), extents));
    let growth = |session: &Session, sql: &str| {
        let before = memory(session.pid(), "VmRSS:");
        Samples::one(memory(session.exec(sql).pid(), "VmHWM:") - before)
    };
    let peer = Strategy::BuiltInClone;
    let theirs = growth(&peer.connect(cluster), "CREATE DATABASE copy TEMPLATE fragmented STRATEGY FILE_COPY");
    cluster.admin().exec("DROP DATABASE copy").exec("SELECT snapshot_database('fragmented', 'saved')");
    for (case, sql) in [
        ("the first restore", "SELECT restore_database('fragmented', 'saved')"),
        ("the second restore", "SELECT restore_database('fragmented', 'saved')"),
        ("defragment_database", "SELECT defragment_database('fragmented')"),
    ] {
        let (case, ours) = (format!("preloaded, {} extents: {case}", tables * extents), growth(&cluster.admin(), sql));
        table.row(&case, Unit::Bytes, &ours, (peer.name(), &theirs), Target::AtMost(64e6));
    }
    cluster.admin().exec("DROP DATABASE fragmented").exec("DROP DATABASE saved");
}

/// The most that a new session and its jobs and their programs have together during the query, apart from shared memory and files.
pub fn private_peak(cluster: &Cluster, query: &str) -> Samples {
    let (caller, watcher, mut most) = (cluster.admin(), cluster.admin(), 0f64);
    let pids =
        format!("SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_clone job' OR pid = {}", caller.pid());
    let private_bytes = |pid: &String| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB"))?;
        Some(kibibytes.parse::<f64>().ok()? * 1024.0)
    };
    let running = caller.spawn(query);
    while !running.is_finished() {
        let mut pids = watcher.exec("SELECT pg_sleep(0.01)").rows(&pids);
        let children =
            pids.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok());
        pids.extend(children.collect::<String>().split_whitespace().map(String::from));
        most = most.max(pids.iter().filter_map(private_bytes).sum());
    }
    running.join();
    Samples::one(most)
}

pub fn memory(pid: i32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    kibibytes.unwrap().parse::<f64>().unwrap() * 1024.0
}
