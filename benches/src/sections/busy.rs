use pg_clone_tests::{Cluster, Fs, Session};

use crate::aging::{age, rest};
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;
use crate::strategy::Strategy;

const RATE: &str = "--rate=2500";

pub fn run(bench: &Bench) {
    let (pause, calls) = bench.size((5, 5), (1, 2));
    let table = Table::new(&format!(
        "Preloaded. An aged source has been under `pgbench -c 8 {RATE}` for {} s, and is then cloned every {pause} s. The \
         peer clones it after the load, with nobody connected. pgbench's own rate is measured without a limit.",
        3 * pause
    ));
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED]);
        let session = Strategy::PgClone.connect(cluster);
        for scale in [bench.aged_scale(), 10 * bench.aged_scale()] {
            Source::Pgbench(scale).create(cluster, "busy");
            let aged = age(cluster, "busy", scale, bench.size(5000, 300));
            let clones = || -> Vec<_> { (0..calls).map(|_| clone_after(&session, pause)).collect() };
            let [unprepared, ready] = pgbench::under_load(cluster, "busy", 8, &[RATE], || {
                session.exec(format!("SELECT pg_sleep({})", 3 * pause));
                [0, 2].map(|folders| {
                    keep_ready(cluster, folders);
                    clones()
                })
            });
            keep_ready(cluster, 0);
            let peer = built_in(bench, cluster);
            let [alone, beside] = [0, 2].map(|folders| {
                keep_ready(cluster, folders);
                std::thread::scope(|scope| {
                    scope.spawn(|| (folders > 0).then(clones));
                    Samples::one(pgbench::throughput(cluster, "busy", pause * calls, &["--client=8"]))
                })
            });

            let case = format!("{}, scale {scale}", label(fs));
            for (how, calls, target) in
                [("unprepared", unprepared, Target::UnderTimes(2.0)), ("kept ready", ready, Target::Ratio(3.0))]
            {
                let [times, copied] = [0, 1].map(|column| calls.iter().map(|call| call[column]).collect::<Samples>());
                table.row(&format!("{case}, {how}"), Unit::Seconds, &times, ("built-in clone, idle", &peer), target);
                let size = Samples::one(session.int("SELECT pg_database_size('busy')") as f64);
                table.row("… copied", Unit::Bytes, &copied, ("the source's size", &size), Target::None);
            }
            table.row("… pgbench meanwhile", Unit::PerSecond, &beside, ("pgbench alone", &alone), Target::Ratio(0.85));
            aged.remove(cluster);
        }
    }
}

/// Without a request, the pool is off too, so that no clone starts from the folder of the last.
fn keep_ready(cluster: &Cluster, folders: usize) {
    cluster.alter_system("pg_clone.max_spare_folders", &folders.to_string());
    cluster.admin().exec(format!("SELECT keep_ready('busy', {folders})"));
    cluster.wait_until_ready_folders("busy", folders);
}

/// The call's time, and the bytes that it has copied.
fn clone_after(session: &Session, pause: u32) -> [f64; 2] {
    session.exec(format!("SELECT pg_sleep({pause})"));
    let mut copied = 0;
    let time =
        seconds(|| copied = session.int("SELECT copied_bytes FROM clone_database('busy', 'copy', wait => '5min')"));
    Strategy::PgClone.drop(session, "copy");
    [time, copied as f64]
}

fn built_in(bench: &Bench, cluster: &Cluster) -> Samples {
    let time = |how: &Strategy| {
        rest(cluster);
        how.time(cluster, "busy", || ())
    };
    bench.plan(3, 5.0).interleave(&[Strategy::BuiltInClone], time)[0][0].clone()
}
