use std::io::{BufRead, BufReader};
use std::process::Stdio;

use pg_clone_tests::{Cluster, Fs, Run, Session};

use super::memory::private_peak;
use crate::bench::{Bench, FILESYSTEMS, label};
use crate::measure::{Samples, seconds};
use crate::report::{Table, Target, Unit};
use crate::sources::Source;

const CHANGED_ROWS: i64 = 1000;
const WORK_MEM_BYTES: f64 = 4194304.0;

#[derive(Clone, Copy)]
enum Way {
    RowDiff,
    TableDiff,
    Copies,
    Join,
}

pub fn run(bench: &Bench) {
    let (large, small) = bench.size((100, 10), (2, 1));
    let table = Table::new(&format!(
        "Not preloaded: pgbench scale {large} and its clone, in which {CHANGED_ROWS} accounts on as many pages have changed. \
         The peer is the faster of a full join over postgres_fdw and a merge of two sorted `COPY` streams. \
         The rows about every account are at scale {small}."
    ));
    for fs in bench.each_of(&FILESYSTEMS) {
        let cluster = bench.server(fs, &[]);
        let row = |case: &str, ours: &Samples, peer: (&str, &Samples), target| {
            table.row(&format!("{}, {case}", label(fs)), Unit::Seconds, ours, peer, target);
        };
        let times = Pair::changed(cluster, large, CHANGED_ROWS).times(bench);
        let target = Target::Ratio(if fs == Fs::Ext4 { 5.0 } else { 50.0 });
        row("row_diff", &times[0], faster_peer(&times), target);
        row("table_diff", &times[1], faster_peer(&times), target);
        if fs == Fs::Ext4 {
            continue;
        }
        let tenth = Pair::changed(cluster, small, CHANGED_ROWS).times_of(bench, &[Way::RowDiff]);
        row(
            "row_diff with ten times the data",
            &times[0],
            (&format!("scale {small}"), &tenth[0]),
            Target::UnderTimes(2.0),
        );
        if fs != Fs::Xfs {
            continue;
        }
        let all = Pair::changed(cluster, small, i64::from(small) * 100_000);
        let times = all.times(bench);
        row("row_diff, every account changed", &times[0], faster_peer(&times), Target::UnderTimes(2.0));
        row("the same", &times[0], ("full join", &times[3]), Target::None);
        row("table_diff, every account changed", &times[1], faster_peer(&times), Target::UnderTimes(2.0));
        let (case, work_mem) =
            ("XFS, private memory of row_diff's three processes, every account changed", Samples::one(WORK_MEM_BYTES));
        let most = private_peak(cluster, &all.query(Way::RowDiff));
        table.row(case, Unit::Bytes, &most, ("`work_mem`", &work_mem), Target::UnderTimes(6.0));
        drop(all);
        let [ours, dumps] = schema(bench, cluster);
        row(
            "schema_diff, one of many tables changed",
            &ours,
            ("two schema dumps, side by side", &dumps),
            Target::Ratio(5.0),
        );
    }
}

fn faster_peer(times: &[Samples]) -> (&'static str, &Samples) {
    if times[2].median() < times[3].median() { ("sorted `COPY`", &times[2]) } else { ("full join", &times[3]) }
}

/// A source, and its clone `changed`.
struct Pair<'a> {
    cluster: &'a Cluster,
    source: String,
    rows: i64,
    clone: Session,
}

impl<'a> Pair<'a> {
    fn changed(cluster: &'a Cluster, scale: u32, rows: i64) -> Self {
        let source = Source::Pgbench(scale).load(cluster);
        cluster.admin().exec(format!("SELECT clone_database('{source}', 'changed', foreign_tables => true)"));
        let (clone, accounts) = (cluster.connect("changed"), i64::from(scale) * 100_000);
        clone.exec(format!(
            "UPDATE pgbench_accounts SET abalance = 1 WHERE aid % {} = 0;
             CREATE EXTENSION postgres_fdw;
             CREATE SERVER source FOREIGN DATA WRAPPER postgres_fdw
                 OPTIONS (host '{}', dbname '{source}', fetch_size '10000', use_remote_estimate 'on');
             CREATE USER MAPPING FOR postgres SERVER source;
             CREATE SCHEMA source;
             IMPORT FOREIGN SCHEMA public LIMIT TO (pgbench_accounts) FROM SERVER source INTO source",
            accounts / rows,
            cluster.socket_dir().display()
        ));
        cluster.settle();
        Self { cluster, source, rows, clone }
    }

    fn times(&self, bench: &Bench) -> Vec<Samples> {
        self.times_of(bench, &[Way::RowDiff, Way::TableDiff, Way::Copies, Way::Join])
    }

    fn times_of(&self, bench: &Bench, ways: &[Way]) -> Vec<Samples> {
        let time = |&way: &Way| [seconds(|| assert_eq!(self.count(way), self.rows))];
        bench.plan(15, 4.0).interleave(ways, time).into_iter().flatten().collect()
    }

    fn query(&self, way: Way) -> String {
        match way {
            Way::RowDiff => format!("SELECT count(*) FROM row_diff('{}', 'changed', 'pgbench_accounts')", self.source),
            Way::TableDiff => format!("SELECT sum(updated) FROM table_diff('{}', 'changed')", self.source),
            Way::Join | Way::Copies => {
                "SELECT count(*) FROM source.pgbench_accounts a FULL JOIN pgbench_accounts b USING (aid)
                 WHERE (a.bid, a.abalance, a.filler) IS DISTINCT FROM (b.bid, b.abalance, b.filler)"
                    .into()
            }
        }
    }

    fn count(&self, way: Way) -> i64 {
        if !matches!(way, Way::Copies) {
            return self.clone.int(self.query(way));
        }
        let mut copies = [&self.source, "changed"].map(|database| {
            let mut psql = self.cluster.program("psql");
            psql.args(["-X", "-c", "COPY (SELECT * FROM pgbench_accounts ORDER BY aid) TO STDOUT", database]);
            psql.stdout(Stdio::piped()).spawn().unwrap()
        });
        let mut streams = copies.each_mut().map(|psql| BufReader::with_capacity(1 << 16, psql.stdout.take().unwrap()));
        let (mut lines, mut differing) = ([Vec::new(), Vec::new()], 0);
        // Both have the same keys, so the merge takes a line from each.
        while streams
            .iter_mut()
            .zip(&mut lines)
            .map(|(stream, line)| stream.read_until(b'\n', line).unwrap())
            .sum::<usize>()
            > 0
        {
            differing += i64::from(lines[0] != lines[1]);
            lines.iter_mut().for_each(Vec::clear);
        }
        copies.iter_mut().for_each(|psql| assert!(psql.wait().unwrap().success()));
        differing
    }
}

impl Drop for Pair<'_> {
    fn drop(&mut self) {
        self.cluster.admin().exec("DROP DATABASE changed WITH (FORCE)");
    }
}

/// The times of schema_diff and of the dumps.
fn schema(bench: &Bench, cluster: &Cluster) -> [Samples; 2] {
    let (source, admin) = (bench.wide().load(cluster), cluster.admin());
    admin.exec(format!("SELECT clone_database('{source}', 'changed')"));
    cluster.visit("changed", |clone| _ = clone.exec("ALTER TABLE t7 ADD note text"));
    let dump = |database: &str| cluster.program("pg_dump").args(["--schema-only", database]).run();
    let compare = |&is_ours: &bool| {
        if is_ours {
            assert_eq!(admin.value(format!("SELECT object FROM schema_diff('{source}', 'changed')")), "public.t7.note");
        } else {
            std::thread::scope(|scope| {
                let other = scope.spawn(|| dump(&source));
                assert!(dump("changed").len() > other.join().unwrap().len());
            });
        }
    };
    let mut times =
        bench.plan(15, 3.0).interleave(&[true, false], |way| [seconds(|| compare(way))]).into_iter().flatten();
    admin.exec("DROP DATABASE changed");
    [(); 2].map(|()| times.next().unwrap())
}
