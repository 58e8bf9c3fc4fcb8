use pg_clone_tests::{Cluster, Fs};

use super::aged::change_and_restore;
use crate::aging::{age, rest};
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;
use crate::strategy::Strategy;

const PEER: &str = "built-in clone";

pub fn run(bench: &Bench) {
    let table = Table::new(
        "Preloaded, with `keep_ready`. A time is that of the call, once a folder is ready. A rate is that of clones and \
         drops without a break, until the background work is done.",
    );
    for fs in bench.each_of(&Fs::REFLINKING) {
        let row = |case: &str, unit, ours: &Samples, peer: (&str, &Samples), target| {
            table.row(&format!("{}, {case}", label(fs)), unit, ours, peer, target);
        };
        let cluster = bench.server(fs, &[PRELOADED]);
        let small = Ready::of(bench, cluster, &bench.small().load(cluster)).clones;

        // A dense file's extents and many files are the two things that a clone's time follows.
        let (scale, updates) = (bench.aged_scale(), bench.size(5000, 300));
        Strategy::FileCopy.create(&cluster.admin(), &bench.wide().load(cluster), "aged");
        pgbench::initialize(cluster, "aged", scale);
        let aged = age(cluster, "aged", scale, updates);
        let (peer, ready) = (built_in(bench, cluster, "aged"), Ready::of(bench, cluster, "aged"));
        let case = format!("aged, with {}", bench.wide().describe(cluster));
        for (call, ours) in [("a clone", &ready.clones), ("a restore", &ready.restores)] {
            row(&format!("{case}: {call}"), Unit::Seconds, ours, (PEER, &peer), Target::Ratio(30.0));
            row("… the same", Unit::Seconds, ours, ("a ready clone of 30 tables", &small), Target::UnderTimes(2.0));
        }
        let their_rate = Samples::one(1.0 / peer.median());
        row("… clones and drops", Unit::PerSecond, &ready.rate, ("built-in clones alone", &their_rate), Target::None);
        aged.remove(cluster);

        Source::Pgbench(10 * scale).create(cluster, "aged");
        let aged = age(cluster, "aged", 10 * scale, updates);
        let (large, peer) = (Ready::of(bench, cluster, "aged").clones, ("a ready clone of 30 tables", &small));
        row(&format!("aged, scale {}: a clone", 10 * scale), Unit::Seconds, &large, peer, Target::UnderTimes(2.0));
        aged.remove(cluster);
    }
}

fn built_in(bench: &Bench, cluster: &Cluster, source: &str) -> Samples {
    let time = |how: &Strategy| {
        rest(cluster);
        how.time(cluster, source, || ())
    };
    bench.plan(3, 5.0).interleave(&[Strategy::BuiltInClone], time)[0][0].clone()
}

struct Ready {
    clones: Samples,
    restores: Samples,
    rate: Samples,
}

impl Ready {
    /// Measures with a snapshot of the source that is kept ready. The source ends up restored from it.
    fn of(bench: &Bench, cluster: &Cluster, source: &str) -> Self {
        let (session, runs) = (Strategy::PgClone.connect(cluster), bench.plan(9, 0.0).most);
        session.exec(format!("SELECT snapshot_database('{source}', 'saved')")).exec("SELECT keep_ready('saved', 2)");
        let wait = || {
            cluster.wait_until_ready_folders("saved", 2);
            session.wait_until("SELECT bool_and(ready) FROM pg_clone_spares WHERE source = 'saved'");
            rest(cluster);
        };
        let cycle = || {
            let time = seconds(|| Strategy::PgClone.create(&session, "saved", "copy"));
            Strategy::PgClone.drop(&session, "copy");
            time
        };
        let clones = (0..runs).map(|_| wait()).map(|()| cycle()).collect();
        wait();
        let batch = seconds(|| {
            (0..2 * runs).for_each(|_| _ = cycle());
            wait();
        });
        let restores = (0..runs).map(|_| change_and_restore(cluster, &session, source, wait)).collect();
        session.exec("DROP DATABASE saved");
        Self { clones, restores, rate: Samples::one(2.0 * runs as f64 / batch) }
    }
}
