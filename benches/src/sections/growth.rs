use pg_clone_tests::{Cluster, Fs, literal};

use super::memory::private_peak;
use crate::bench::{Bench, label};
use crate::measure::Samples;
use crate::report::{Table, Target, Unit};

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let cluster = bench.server(fs, &[("max_locks_per_transaction", "1024")]);
    let table = Table::new(&format!(
        "On {}, with `work_mem = 4MB`: the most private memory that the caller and its jobs have together.",
        label(fs)
    ));
    let row = |case: &str, size: u32, target, measure: &dyn Fn(u32) -> Samples| {
        let (small, large) = (measure(size), measure(10 * size));
        table.row(&format!("{} {case}", 10 * size), Unit::Bytes, &large, (&size.to_string(), &small), target);
    };
    let (flat, linear) = (Target::UnderTimes(1.5), Target::UnderTimes(10.0));
    row("reordered rows of 10 kB", bench.size(40_000, 400), flat, &|rows| reordered(cluster, rows, 10_000));
    row("reordered rows of 10 MB", bench.size(40, 2), flat, &|rows| reordered(cluster, rows, 10_000_000));
    row("`CREATE TABLE`s in one transaction", bench.size(1000, 20), linear, &|tables| rehearsal(cluster, tables));
}

/// `row_diff` of two tables that have their rows in opposite orders, and differ in one.
fn reordered(cluster: &Cluster, rows: u32, bytes: u32) -> Samples {
    let source = cluster.create_database("forward");
    source.exec(format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         INSERT INTO t SELECT n, repeat('x', {bytes}) FROM generate_series(1, {rows}) n"
    ));
    cluster.disconnect(source);
    cluster.admin().exec("SELECT clone_database('forward', 'backward')");
    cluster.visit("backward", |clone| {
        clone.exec("CREATE INDEX down ON t (id DESC); CLUSTER t USING down; UPDATE t SET v = v || 'y' WHERE id = 1");
    });
    let most = private_peak(cluster, "SELECT 1 / (count(*) = 1)::int FROM row_diff('forward', 'backward', 't')");
    cluster.admin().exec("DROP DATABASE forward").exec("DROP DATABASE backward");
    most
}

fn rehearsal(cluster: &Cluster, tables: u32) -> Samples {
    let creations: String = (0..tables).map(|n| format!("CREATE TABLE t{n} (id int);")).collect();
    let script = literal(&format!("BEGIN; {creations} COMMIT"));
    private_peak(cluster, &format!("SELECT 1 / (count(error) = 0)::int FROM rehearse('template1', {script})"))
}
