use std::fs;

use pg_clone_tests::{Cluster, GIB, Volume};

use crate::bench::{Bench, FILESYSTEMS, PRELOADED, label, recipe};
use crate::measure::Samples;
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;

/// Each with its name, and the transactions that a client makes in about a fifth of a second.
const SCRIPTS: [(&str, &str, u32); 2] =
    [("`pgbench -S`", "--builtin=select-only", 1000), ("default pgbench", "--builtin=tpcb-like", 160)];
const COUNTER: &[&str] = &["valgrind", "--quiet", "--vgdb=no", "--tool=cachegrind", "--cache-sim=no"];
const WITHOUT: &str = "not preloaded";
const LEAST: f64 = 0.98;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&FILESYSTEMS) else { return };
    bench.stop_servers();
    let volume = Volume::with(fs, 8 * GIB, "");
    let server = |launcher| {
        let builder = recipe(&volume).set("synchronous_commit", "off").set("log_connections", "on");
        let cluster = builder.launcher(launcher).start();
        Source::Pgbench(bench.size(4, 1)).create(&cluster, "busy");
        cluster
    };
    let table = Table::new(&format!(
        "On {}, with no clone running. Commits do not wait for the disk, which would hide the cost. For throughput, two \
         servers take turns at short runs of `pgbench -c 4`, and swap roles at restarts; the ratio is the median over \
         pairs of runs, with its 95% confidence interval. Instructions are one backend's, outside the kernel, counted \
         by valgrind.",
        label(fs)
    ));
    throughput(bench, &table, [server(&[]), server(&[])]);
    instructions(bench, &table, &server(COUNTER));
}

/// Gives every run the same tables, already in memory.
fn restart(cluster: &Cluster, is_preloaded: bool) {
    cluster.configure([if is_preloaded { PRELOADED } else { (PRELOADED.0, "") }]);
    cluster.restart();
    cluster.connect("busy").exec("TRUNCATE pgbench_history").exec("VACUUM (DISABLE_PAGE_SKIPPING)");
}

fn throughput(bench: &Bench, table: &Table, mut servers: [Cluster; 2]) {
    let mut pairs = SCRIPTS.map(|_| Vec::new());
    for _ in 0..bench.plan(8, f64::INFINITY).most {
        servers.reverse();
        servers.iter().zip([true, false]).for_each(|(cluster, is_preloaded)| restart(cluster, is_preloaded));
        for ((_, script, each), pairs) in SCRIPTS.into_iter().zip(&mut pairs) {
            for round in 0..bench.size(20, 2) {
                let mut rates = [0.0; 2];
                for side in [round % 2, 1 - round % 2] {
                    rates[side] = pgbench::burst(&servers[side], "busy", each, &["--client=4", script]);
                }
                pairs.push(rates);
            }
        }
    }
    for ((case, ..), pairs) in SCRIPTS.into_iter().zip(pairs) {
        table.paired_rates(case, &pairs, WITHOUT, LEAST);
    }
}

fn instructions(bench: &Bench, table: &Table, cluster: &Cluster) {
    let (few, many) = bench.size((500, 3500), (20, 120));
    let [with, without] = [true, false].map(|is_preloaded| {
        restart(cluster, is_preloaded);
        // The difference between two runs leaves out what a backend does once.
        SCRIPTS.map(|(_, script, _)| {
            let [few_take, many_take] = [few, many].map(|transactions| count(cluster, script, transactions));
            Samples::one(((many_take - few_take) / f64::from(many - few)).round())
        })
    });
    for (index, (case, ..)) in SCRIPTS.into_iter().enumerate() {
        let case = format!("{case}, instructions for each transaction");
        table.row(&case, Unit::Count, &with[index], (WITHOUT, &without[index]), Target::Ratio(LEAST));
    }
}

/// The instructions of the backend that serves one client, which writes its count to a file as it ends.
fn count(cluster: &Cluster, script: &str, transactions: u32) -> f64 {
    let mark = cluster.log().mark();
    pgbench::burst(cluster, "busy", transactions, &["--random-seed=1", script]);
    let log = cluster.log().since(mark);
    let connection = log.lines().rfind(|line| line.contains("connection authorized")).expect("connections are logged");
    let pid = connection.split(['[', ']']).nth(1).unwrap().parse().unwrap();
    cluster.wait_for_exit(pid);
    let counts = fs::read_to_string(cluster.socket_dir().join(format!("cachegrind.out.{pid}"))).unwrap();
    counts.rsplit_once("summary:").unwrap().1.trim().parse().unwrap()
}
