use pg_clone_tests::{Cluster, Fs};

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::Samples;
use crate::report::{Table, Target, Unit};
use crate::sources::Neighbour;
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let (megabytes, clones) = bench.size((300, 100), (30, 5));
    let table = Table::new(&format!(
        "Preloaded. The source is unchanged, and before each clone another database dirties {megabytes} MB of buffers."
    ));
    let peer = Strategy::BuiltInClone.name();
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED]);
        let (source, neighbour) = (bench.small().load(cluster), Neighbour::new(cluster, megabytes));
        let results =
            bench.plan(7, 4.0).interleave(&Strategy::CLONES, |how| how.time(cluster, &source, || neighbour.dirty()));
        let case = format!("{}, {}", label(fs), bench.small().describe(cluster));
        table.row(&case, Unit::Seconds, &results[0][0], (peer, &results[1][0]), Target::Ratio(20.0));

        let [ours, theirs] = [(Strategy::PgClone, clones), (Strategy::BuiltInClone, 3)].map(|(how, clones)| {
            cluster.settle();
            neighbour.dirty();
            Samples::one(checkpoints_per_clone(cluster, how, &source, clones))
        });
        let case = format!("{}, checkpoints for each clone, over {clones}", label(fs));
        table.row(&case, Unit::Count, &ours, (peer, &theirs), Target::AtMost(0.0));
        neighbour.remove();
    }
}

fn checkpoints_per_clone(cluster: &Cluster, how: Strategy, source: &str, clones: u32) -> f64 {
    let session = how.connect(cluster);
    // The checkpointer publishes its counter a moment after it has released whoever waited.
    let counter =
        || session.exec("SELECT pg_sleep(0.2)").int("SELECT num_timed + num_requested FROM pg_stat_checkpointer");
    let before = counter();
    (0..clones).for_each(|n| how.create(&session, source, &format!("copy{n}")));
    let counted = counter() - before;
    (0..clones).for_each(|n| how.drop(&session, &format!("copy{n}")));
    counted as f64 / f64::from(clones)
}
