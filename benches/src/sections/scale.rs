use pg_clone_tests::Fs;

use crate::bench::{Bench, label};
use crate::report::{Table, Target, Unit};
use crate::sources::Source;
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let sources = bench.size([500, 50], [5, 1]).map(Source::Pgbench);
    // Loading writes no WAL at this level.
    let loader =
        bench.server(fs, &[("wal_level", "minimal"), ("max_wal_senders", "0"), ("maintenance_work_mem", "1GB")]);
    let names = sources.map(|source| source.load(loader));

    let cluster = bench.server(fs, &[]);
    let table = Table::new(&format!("On {}, not preloaded: pg_clone against itself on less data.", label(fs)));
    let results = bench.plan(15, 4.0).interleave(&names, |name| Strategy::PgClone.time(cluster, name, || ()));
    let [larger, smaller] = sources.map(|source| source.describe(cluster));
    table.row(&larger, Unit::Seconds, &results[0][0], (&smaller, &results[1][0]), Target::UnderTimes(1.5));
    for name in names {
        cluster.admin().exec(format!("DROP DATABASE {name}"));
    }
}
