use pg_clone_tests::Fs;

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::seconds;
use crate::report::{Table, Target, Unit};
use crate::strategy::Strategy;

pub fn run(bench: &Bench) {
    let table = Table::new("Preloaded: putting a database back as it was, after 100 of its rows have changed.");
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED]);
        let (source, session) = (bench.large().load(cluster), Strategy::BuiltInClone.connect(cluster));
        session
            .exec(format!("SELECT clone_database('{source}', 'ours')"))
            .exec("SELECT snapshot_database('ours', 'saved')");
        Strategy::BuiltInClone.create(&session, "saved", "theirs");

        let results = bench.plan(15, 4.0).interleave(&Strategy::CLONES, |&how| {
            let database = if how == Strategy::PgClone { "ours" } else { "theirs" };
            cluster.settle();
            let change = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid <= 100 RETURNING abalance";
            assert_eq!(cluster.connect(database).rows(change), ["1"; 100], "{database} was not restored");
            session.wait_until(format!("SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = '{database}'"));
            [seconds(|| {
                if how == Strategy::PgClone {
                    session.exec("SELECT restore_database('ours', 'saved')");
                } else {
                    how.drop(&session, database);
                    how.create(&session, "saved", database);
                }
            })]
        });
        let case = format!("{}, {}", label(fs), bench.large().describe(cluster));
        let peer = ("DROP and built-in clone", &results[1][0]);
        table.row(&case, Unit::Seconds, &results[0][0], peer, Target::Ratio(3.0));
        for database in ["ours", "theirs", "saved"] {
            session.exec(format!("DROP DATABASE {database}"));
        }
    }
}
