use crate::bench::{Bench, FILESYSTEMS, PRELOADED, label};
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&FILESYSTEMS) else { return };
    let (scale, seconds) = bench.size((4, 2), (1, 1));
    Source::Pgbench(scale).create(bench.server(fs, &[]), "busy");
    let table = Table::new(&format!(
        "On {}, with no clone running: `pgbench -c 4` at scale {scale}, for {seconds} s after a restart. Commits do not \
         wait for the disk, which would hide the cost. A difference inside the ranges is noise.",
        label(fs)
    ));
    let results = bench.plan(5, f64::INFINITY).interleave(&[PRELOADED, (PRELOADED.0, "")], |&libraries| {
        let cluster = bench.server(fs, &[libraries, ("synchronous_commit", "off")]);
        // Gives every run the same tables, already in memory.
        cluster.connect("busy").exec("TRUNCATE pgbench_history").exec("VACUUM");
        ["--builtin=select-only", "--builtin=tpcb-like"]
            .map(|script| pgbench::throughput(cluster, "busy", seconds, &["--client=4", script]))
    });
    for (figure, case) in ["`pgbench -S`", "default pgbench"].into_iter().enumerate() {
        let without = ("not preloaded", &results[1][figure]);
        table.row(case, Unit::PerSecond, &results[0][figure], without, Target::Ratio(0.98));
    }
    bench.server(fs, &[]).admin().exec("DROP DATABASE busy");
}
