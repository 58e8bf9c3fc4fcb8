use std::process::Command;
use std::thread;

use pg_clone_tests::{Cluster, Fs, Run};

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::report::{Table, Target, Unit};
use crate::strategy::Strategy::PgClone;

const FEW: usize = 10;

pub fn run(bench: &Bench) {
    let (many, cycles) = bench.size((1000, 2000), (40, 80));
    let table = Table::new(&format!(
        "Preloaded. Connected clients share {cycles} cycles. A cycle clones 30 tables, connects, writes, disconnects and \
         drops. A run ends once the dropped files are gone, with a checkpoint and a sync."
    ));
    // Each connection takes several of this process's descriptors.
    Command::new("prlimit").arg(format!("--pid={}", std::process::id())).arg(format!("--nofile={}", 16 * many)).run();
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED, ("max_connections", &(2 * many + 20).to_string())]);
        let template = bench.small().load(cluster);
        cluster.connect(&template).exec("SELECT");
        let [few, crowd] = [FEW, many].map(|clients| batch(cluster, &template, clients, cycles / clients));
        let (case, peer) = (format!("{}, {many} clients", label(fs)), format!("{FEW} clients"));
        table.row(&case, Unit::Seconds, &crowd[0], (&peer, &few[0]), Target::UnderTimes(3.0));
        table.row("… a clone", Unit::Seconds, &crowd[1], (&peer, &few[1]), Target::None);
        table.row("… a drop", Unit::Seconds, &crowd[2], (&peer, &few[2]), Target::None);
    }
}

/// The seconds of the whole, of each clone, and of each drop.
fn batch(cluster: &Cluster, template: &str, clients: usize, cycles_each: usize) -> [Samples; 3] {
    let sessions: Vec<_> = (0..clients).map(|_| PgClone.connect(cluster)).collect();
    let cycle = |session, name: &str| {
        let cloning = seconds(|| PgClone.create(session, template, name));
        let rows = cluster.connect(name).rows("INSERT INTO t1 VALUES (0, 'new'); SELECT count(*) FROM t1");
        assert_eq!(rows, ["51"], "the new database is not its template");
        [cloning, seconds(|| PgClone.drop(session, name))]
    };
    cluster.settle();
    let mut calls = Vec::new();
    let whole = seconds(|| {
        calls = thread::scope(|scope| {
            let client = |(n, session)| {
                scope.spawn(move || (0..cycles_each).map(|_| cycle(session, &format!("test{n}"))).collect::<Vec<_>>())
            };
            let clients: Vec<_> = sessions.iter().enumerate().map(client).collect();
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        empty_pool(cluster);
        cluster.settle();
    });
    let [clones, drops] = [0, 1].map(|call| calls.iter().map(|times| times[call]).collect());
    [Samples::one(whole), clones, drops]
}

/// Removes every spare folder, those that the preparer has yet to remove included.
pub fn empty_pool(cluster: &Cluster) {
    let (admin, base) = (cluster.admin(), cluster.data_dir().join("base"));
    cluster.alter_system("pg_clone.max_spare_folders", "0");
    pg_clone_tests::eventually("the pool is empty", || {
        admin.exec("SELECT remove_clone_orphans()");
        !cowfs::names(&base).unwrap().iter().any(|name| name.starts_with("pgsql_tmp_clone_spare"))
    });
    cluster.alter_system("pg_clone.max_spare_folders", "DEFAULT");
}
