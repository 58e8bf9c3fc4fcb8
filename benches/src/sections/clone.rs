use pg_clone_tests::Fs;

use crate::bench::{Bench, label};
use crate::report::{Table, Target, Unit};
use crate::sources::Source;
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[]);
        let table = Table::new(&format!(
            "On {}, not preloaded: the time until the commit, and until the new database has answered a query.",
            label(fs)
        ));
        for source in [bench.small(), bench.wide(), bench.large()] {
            let (name, case) = (source.load(cluster), source.describe(cluster));
            let results = bench.plan(15, 4.0).interleave(&Strategy::ALL, |how| how.time(cluster, &name, || ()));
            let [created, answered] = &results[0];
            for (how, [theirs, their_answer]) in Strategy::ALL.iter().zip(&results).skip(1) {
                let target = match (how, source, fs) {
                    (Strategy::BuiltInClone, _, Fs::Xfs) => Target::Ratio(2.0),
                    (Strategy::BuiltInClone, ..) => Target::Ratio(3.0),
                    (Strategy::WalLog, Source::Pgbench(_), Fs::Xfs) => Target::Ratio(200.0),
                    _ => Target::None,
                };
                table.row(&case, Unit::Seconds, created, (how.name(), theirs), target);
                table.row("… to the first query", Unit::Seconds, answered, (how.name(), their_answer), Target::None);
            }
        }
    }
}
