use pg_clone_tests::{Cluster, Fs};

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::Samples;
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::fragment;
use crate::strategy::Strategy;

const PEER: &str = "built-in clone, idle";

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    // A limit would turn the longest pauses into retries, and so hide them.
    let cluster = bench.server(fs, &[PRELOADED, ("pg_clone.max_pause", "30s")]);
    let table = Table::new(&format!(
        "On {}, preloaded, with `pg_clone.max_pause` out of the way: how long writers are paused, against the whole \
         time that the built-in clone takes once they have disconnected.",
        label(fs)
    ));
    let copy_of = |source: String| Strategy::FileCopy.create(&Strategy::FileCopy.connect(cluster), &source, "live");

    // Writing beside clones fragments the source, which slows both sides more with every clone. So start afresh often.
    let (mut pauses, mut idle) = (Samples::default(), Samples::default());
    for _ in 0..bench.size(10, 1) {
        copy_of(bench.large().load(cluster));
        compare(cluster, bench.size(5, 3), 8, &[], &mut pauses, &mut idle);
    }
    let case = format!("{}, `pgbench -c 8`", bench.large().describe(cluster));
    table.row(&case, Unit::Seconds, &pauses, (PEER, &idle), Target::Ratio(1.0));
    let worst = format!("… the worst of {}", pauses.count());
    table.row(&worst, Unit::Seconds, &Samples::one(pauses.max()), (PEER, &idle), Target::UnderTimes(5.0));

    cluster.write_file("writer.sql", "UPDATE t1 SET v = random() WHERE id = 1");
    let script = format!("--file={}", cluster.data_dir().join("writer.sql").display());
    let growth = |case: String| {
        let (mut pauses, mut idle) = (Samples::default(), Samples::default());
        compare(cluster, bench.size(3, 1), 1, &[&script], &mut pauses, &mut idle);
        table.row(&format!("{case}, one writer"), Unit::Seconds, &pauses, (PEER, &idle), Target::None);
    };
    for source in [bench.small(), bench.wide()] {
        copy_of(source.load(cluster));
        growth(source.describe(cluster));
    }
    for extents in bench.size([5_000, 50_000], [100, 1_000]) {
        copy_of(bench.small().load(cluster));
        cluster.connect("live").exec("CREATE TABLE fragmented ()");
        fragment(&cluster.relation_file("live", "fragmented"), extents);
        growth(format!("30 tables and one of {extents} extents"));
    }
}

/// Adds some pauses under load, and the built-in clone's time after the load has ended. Drops `live` afterwards.
fn compare(cluster: &Cluster, clones: u32, clients: u32, options: &[&str], pauses: &mut Samples, idle: &mut Samples) {
    let admin = cluster.admin();
    pgbench::under_load(cluster, "live", clients, options, || {
        for _ in 0..clones {
            // Lets the writers dirty some buffers again.
            admin.exec("SELECT pg_sleep(0.2)");
            pauses.push(
                admin.get("SELECT extract(epoch FROM paused) FROM clone_database('live', 'copy', wait => '5min')"),
            );
            Strategy::PgClone.drop(&admin, "copy");
        }
    });
    idle.push(Strategy::BuiltInClone.time(cluster, "live", || ())[0]);
    admin.exec("DROP DATABASE live");
}
