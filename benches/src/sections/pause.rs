use pg_clone_tests::{Cluster, Fs};

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::Samples;
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::fragment;
use crate::strategy::Strategy;

const BEFORE: &str = "built-in clone, before the load";
const AFTER: &str = "built-in clone, after the load";

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    // A limit would turn the longest pauses into retries, and so hide them.
    let cluster = bench.server(fs, &[PRELOADED, ("pg_clone.max_pause", "30s")]);
    let table = Table::new(&format!(
        "On {}, preloaded, with `pg_clone.max_pause` out of the way: how long writers are paused, against the whole \
         time that the built-in clone takes with nobody connected. The load fragments the source, which slows that too.",
        label(fs)
    ));
    let copy_of = |source: String| Strategy::FileCopy.create(&Strategy::FileCopy.connect(cluster), &source, "live");

    // Writing beside clones fragments the source, which slows both sides more with every clone. So start afresh often.
    let mut times = Times::default();
    for _ in 0..bench.size(10, 1) {
        copy_of(bench.large().load(cluster));
        times.take(cluster, bench.size(5, 3), 8, &[]);
    }
    let case = format!("{}, `pgbench -c 8`", bench.large().describe(cluster));
    let (worst, longest) = (format!("… the worst of {}", times.pauses.count()), Samples::one(times.pauses.max()));
    for peer in [(BEFORE, &times.before), (AFTER, &times.after)] {
        table.row(&case, Unit::Seconds, &times.pauses, peer, Target::Ratio(1.0));
        table.row(&worst, Unit::Seconds, &longest, peer, Target::UnderTimes(5.0));
    }
    table.row("… the whole call", Unit::Seconds, &times.calls, (AFTER, &times.after), Target::None);

    cluster.write_file("writer.sql", "UPDATE t1 SET v = random() WHERE id = 1");
    let script = format!("--file={}", cluster.data_dir().join("writer.sql").display());
    let growth = |case: String| {
        let mut times = Times::default();
        times.take(cluster, bench.size(3, 1), 1, &[&script]);
        table.row(&format!("{case}, one writer"), Unit::Seconds, &times.pauses, (BEFORE, &times.before), Target::None);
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

#[derive(Default)]
struct Times {
    pauses: Samples,
    calls: Samples,
    before: Samples,
    after: Samples,
}

impl Times {
    /// Clones `live` under load, between two built-in clones of it. Drops it afterwards.
    fn take(&mut self, cluster: &Cluster, clones: u32, clients: u32, options: &[&str]) {
        let (admin, built_in) = (cluster.admin(), || Strategy::BuiltInClone.time(cluster, "live", || ())[0]);
        self.before.push(built_in());
        pgbench::under_load(cluster, "live", clients, options, || {
            for _ in 0..clones {
                // Lets the writers dirty some buffers again.
                admin.exec("SELECT pg_sleep(0.2)");
                let made = admin.row(
                    "SELECT extract(epoch FROM paused) AS paused, extract(epoch FROM elapsed) AS elapsed
                     FROM clone_database('live', 'copy', wait => '5min')",
                );
                self.pauses.push(made.get("paused"));
                self.calls.push(made.get("elapsed"));
                Strategy::PgClone.drop(&admin, "copy");
            }
        });
        self.after.push(built_in());
        admin.exec("DROP DATABASE live");
    }
}
