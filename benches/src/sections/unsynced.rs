use pg_clone_tests::Fs;

use crate::bench::{Bench, label};
use crate::report::{Table, Target, Unit};
use crate::sources::Neighbour;
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let megabytes = bench.size(300, 30);
    let table = Table::new(&format!(
        "Not preloaded. Before each clone, another database pushes {megabytes} MB through 16 MB of shared buffers, \
         into the kernel's cache."
    ));
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[("shared_buffers", "16MB"), ("bgwriter_flush_after", "0")]);
        let (source, neighbour) = (bench.small().load(cluster), Neighbour::new(cluster, megabytes));
        let results =
            bench.plan(7, 4.0).interleave(&Strategy::CLONES, |how| how.time(cluster, &source, || neighbour.dirty()));
        let case = format!("{}, {}", label(fs), bench.small().describe(cluster));
        let peer = (Strategy::BuiltInClone.name(), &results[1][0]);
        table.row(&case, Unit::Seconds, &results[0][0], peer, Target::Ratio(1.0));
        neighbour.remove();
    }
}
