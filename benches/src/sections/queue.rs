use pg_clone_tests::{Cluster, Fs};

use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::report::{Table, Target, Unit};

pub fn run(bench: &Bench) {
    let table = Table::new(
        "Preloaded, with the default `max_worker_processes` and `wait`. A role with a grant branches a snapshot of 30 \
         tables.",
    );
    for fs in bench.each_of(&Fs::REFLINKING) {
        let (cluster, count) = (bench.server(fs, &[PRELOADED, ("max_connections", "120")]), bench.size(100, 10));
        let (admin, source) = (cluster.admin(), bench.small().load(cluster));
        admin.exec("CREATE ROLE developer LOGIN").exec(format!("SELECT snapshot_database('{source}', 'saved')"));
        admin.exec("SELECT grant_branch('saved', 'developer')");

        let crowds = bench.plan(3, 10.0).interleave(&[true, false], |&at_once| [many(cluster, count, at_once)]);
        let case = format!("{}, {count} branches at once", label(fs));
        table.row(&case, Unit::Seconds, &crowds[0][0], ("the same in turn", &crowds[1][0]), Target::UnderTimes(1.5));

        let [branches, clones] = from_ready_folders(bench, cluster);
        let (case, peer) =
            (format!("{}, a branch from a ready folder", label(fs)), "a ready clone and its first query");
        table.row(&case, Unit::Seconds, &branches, (peer, &clones), Target::UnderTimes(2.0));
        admin.exec("SELECT drop_clone('saved')").exec("DROP ROLE developer");
    }
}

fn many(cluster: &Cluster, count: usize, at_once: bool) -> f64 {
    let sessions: Vec<_> = (0..count).map(|_| cluster.connect_as("developer", "postgres")).collect();
    cluster.settle();
    let time = seconds(|| {
        let calls = sessions
            .iter()
            .enumerate()
            .map(|(number, session)| (session, format!("SELECT branch_database('saved', 'b{number}')")));
        if at_once {
            let started: Vec<_> = calls.map(|(session, sql)| session.spawn(sql)).collect();
            started.into_iter().for_each(|call| drop(call.join()));
        } else {
            calls.for_each(|(session, sql)| _ = session.exec(sql));
        }
    });
    cluster.admin().exec("SELECT drop_clone(database) FROM pg_clone_databases WHERE is_branch");
    time
}

fn from_ready_folders(bench: &Bench, cluster: &Cluster) -> [Samples; 2] {
    let (admin, developer) = (cluster.admin(), cluster.connect_as("developer", "postgres"));
    admin.exec("SELECT keep_ready('saved', 2)");
    let results = bench.plan(15, 6.0).interleave(&[true, false], |&is_branch| {
        cluster.wait_until_ready_folders("saved", 2);
        admin.wait_until("SELECT bool_and(ready) FROM pg_clone_spares WHERE source = 'saved'");
        cluster.settle();
        let time = seconds(|| {
            if is_branch {
                developer.exec("SELECT branch_database('saved', 'copy')");
            } else {
                admin.exec("SELECT clone_database('saved', 'copy')");
                cluster.connect("copy").exec("SELECT");
            }
        });
        admin.exec("SELECT drop_clone('copy')");
        [time]
    });
    [0, 1].map(|side| results[side][0].clone())
}
