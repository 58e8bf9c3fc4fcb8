use std::thread;
use std::time::{Duration, Instant};

use pg_clone_tests::{Cluster, Fs};

use crate::bench::{Bench, PRELOADED, label};
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let (scale, seconds) = bench.size((10, 3), (1, 1));
    let cluster = bench.server(fs, &[PRELOADED]);
    let source = bench.small().load(cluster);
    Source::Pgbench(scale).create(cluster, "busy");
    let table = Table::new(&format!(
        "On {}, preloaded: `pgbench -c 4` at scale {scale}, for {seconds} s after a checkpoint, while {} is cloned \
         once a second. WAL is the whole server's.",
        label(fs),
        bench.small().describe(cluster)
    ));
    let contenders = [Some(Strategy::PgClone), Some(Strategy::BuiltInClone), None];
    let results =
        bench.plan(3, f64::INFINITY).interleave(&contenders, |&how| disturbed(cluster, how, &source, seconds));
    for (figure, case, unit) in [(0, "transactions", Unit::PerSecond), (1, "WAL for each transaction", Unit::Bytes)] {
        for (how, theirs) in contenders.iter().zip(&results).skip(1) {
            let other = (how.map_or("no cloning", Strategy::name), &theirs[figure]);
            table.row(case, unit, &results[0][figure], other, Target::None);
        }
    }
    cluster.admin().exec("DROP DATABASE busy");
}

/// Transactions a second, and bytes of WAL for each.
fn disturbed(cluster: &Cluster, how: Option<Strategy>, source: &str, seconds: u32) -> [f64; 2] {
    cluster.settle();
    let admin = cluster.admin();
    let start_lsn = admin.value("SELECT pg_current_wal_insert_lsn()");
    let clones = || how.into_iter().flat_map(|how| (0..seconds).map(move |n| (how, n)));
    let rate = thread::scope(|scope| {
        scope.spawn(|| {
            let first = Instant::now() + Duration::from_millis(250);
            for (how, n) in clones() {
                thread::sleep((first + Duration::from_secs(n.into())).saturating_duration_since(Instant::now()));
                how.create(&how.connect(cluster), source, &format!("copy{n}"));
            }
        });
        pgbench::throughput(cluster, "busy", seconds, &["--client=4"])
    });
    let wal: f64 = admin.get(format!("SELECT pg_current_wal_insert_lsn() - '{start_lsn}'"));
    for (_, n) in clones() {
        admin.exec(format!("DROP DATABASE copy{n}"));
    }
    [rate, wal / (rate * f64::from(seconds))]
}
