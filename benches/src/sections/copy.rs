use pg_clone_tests::Fs;

use crate::bench::Bench;
use crate::report::{Table, Target, Unit};
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&[Fs::Ext4]) else { return };
    let cluster = bench.server(fs, &[]);
    let table = Table::new("On ext4, not preloaded: the time until the commit.");
    for source in [bench.small(), bench.wide(), bench.large()] {
        let (name, contenders) = (source.load(cluster), [Strategy::PgClone, Strategy::FileCopy]);
        let results = bench.plan(15, 3.0).interleave(&contenders, |how| how.time(cluster, &name, || ()));
        let peer = (contenders[1].name(), &results[1][0]);
        table.row(&source.describe(cluster), Unit::Seconds, &results[0][0], peer, Target::Ratio(1.0));
    }
}
