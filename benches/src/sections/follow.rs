use pg_clone_tests::{Cluster, Fs, GIB, Run, Scratch, Volume, literal};

use crate::aging::rest;
use crate::bench::{Bench, PRELOADED, label, recipe};
use crate::measure::{Samples, seconds};
use crate::pgbench;
use crate::report::{Table, Target, Unit};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Follow,
    DumpAndRestore,
    Pgcopydb,
}

pub fn run(bench: &Bench) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let table = Table::new(
        "Preloaded. Production is a second cluster on the same machine, with pgbench's tables. Each copy ends with statistics, \
         and uses as many jobs as there are cores. Before a refresh, an `UPDATE` changes a hundredth of the accounts. The \
         refresh is called once the subscription has applied that, or else right at its commit.",
    );
    let cluster = bench.server(fs, &[PRELOADED]);
    let production =
        recipe(&Volume::with(fs, 8 * GIB, "")).without_extension().set("wal_level", "logical").tcp().start();
    production.admin().exec("CREATE DATABASE shop");
    pgbench::initialize(&production, "shop", bench.size(40, 1));
    let (shop, admin) = (production.connect("shop"), cluster.admin());
    shop.exec("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY");
    let case = format!("{}, {}", label(fs), shop.value("SELECT pg_size_pretty(pg_database_size('shop'))"));
    let follow =
        |method| format!("SELECT follow_database({}, 'prod', '{method}')", literal(&production.conninfo("shop")));

    let copy = |way| match way {
        Way::Follow => _ = admin.exec(follow("dump")),
        Way::DumpAndRestore => dump_and_restore(&production, cluster),
        Way::Pgcopydb => pgcopydb(&production, cluster).unwrap(),
    };
    let drop_copy = || _ = admin.exec("DROP DATABASE IF EXISTS prod WITH (FORCE)");
    let mut ways = vec![Way::Follow, Way::DumpAndRestore];
    match pgcopydb(&production, cluster) {
        Ok(()) => ways.push(Way::Pgcopydb),
        Err(failure) => eprintln!("pgcopydb cannot copy between these servers, and is left out: {failure}"),
    }
    drop_copy();
    let copies = bench.plan(3, 20.0).interleave(&ways, |&way| {
        rest(cluster);
        let time = seconds(|| copy(way));
        drop_copy();
        [time]
    });
    for (name, [peer]) in ["parallel `pg_dump`, `pg_restore`", "`pgcopydb`"].into_iter().zip(&copies[1..]) {
        table.row(&format!("{case}, a copy"), Unit::Seconds, &copies[0][0], (name, peer), Target::UnderTimes(1.1));
    }

    let snapshot = "SELECT snapshot_database('prod', 'snap', replace => true)";
    admin.exec(follow("logical")).exec("SELECT refresh_follower('prod')").exec(snapshot);
    let accounts = shop.int("SELECT count(*) FROM pgbench_accounts") / 100;
    let rounds = bench.size(5, 2);
    for (first, is_applied, when) in [(0, true, "once applied"), (rounds, false, "right at the commit")] {
        let refresh = |round: i64| {
            rest(cluster);
            shop.exec(format!("UPDATE pgbench_accounts SET filler = 'x' WHERE aid > {round} * {accounts} AND aid <= ({round} + 1) * {accounts}"));
            if is_applied {
                let end = shop.value("SELECT pg_current_wal_flush_lsn()");
                shop.wait_until(format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));
            }
            seconds(|| admin.exec("SELECT refresh_follower('prod')").exec(snapshot))
        };
        let refreshes: Samples = (first..first + rounds).map(refresh).collect();
        let case = format!("{case}, a logical refresh and a snapshot, {when}");
        table.row(&case, Unit::Seconds, &refreshes, ("a fresh copy", &copies[0][0]), Target::Ratio(20.0));
    }

    let tries = bench.size(50, 5);
    let failures = pgbench::under_load(&production, "shop", 8, &["--rate=1000"], || {
        (0..tries).filter(|_| admin.try_query(snapshot).is_err()).count()
    });
    let (failed, tried) = (Samples::one(failures as f64), Samples::one(tries.into()));
    let case = format!("{case}, snapshots that fail under 1,000 transactions a second");
    table.row(&case, Unit::Count, &failed, ("those tried", &tried), Target::AtMost(0.0));
    admin.exec("SELECT drop_clone('snap')");
    drop_copy();
}

fn jobs() -> String {
    std::thread::available_parallelism().unwrap().get().clamp(2, 8).to_string()
}

fn dump_and_restore(production: &Cluster, cluster: &Cluster) {
    let folder = Scratch::below(cluster.volume().path(), "dump");
    cluster.admin().exec("CREATE DATABASE prod TEMPLATE template0");
    let options = ["--format=directory", "--compress=0", "--no-sync", "--jobs", &jobs(), "shop", "--file"];
    production.program("pg_dump").args(options).arg(&*folder).run();
    let mut restore = cluster.program("pg_restore");
    restore
        .env("PGOPTIONS", "-c synchronous_commit=off")
        .args(["--dbname=prod", "--jobs", &jobs()])
        .arg(&*folder)
        .run();
    cluster.connect("prod").exec("ANALYZE pgbench_accounts, pgbench_branches, pgbench_tellers, pgbench_history");
}

fn pgcopydb(production: &Cluster, cluster: &Cluster) -> Result<(), String> {
    let folder = Scratch::new("pgcopydb");
    cluster.admin().exec("CREATE DATABASE prod TEMPLATE template0");
    let mut copy = cluster.program("/usr/bin/pgcopydb");
    copy.args(["clone", "--table-jobs", &jobs(), "--index-jobs", &jobs(), "--dir"]).arg(folder.join("work"));
    copy.args(["--source", &production.conninfo("shop"), "--target", &cluster.conninfo("prod")]).try_run().map(drop)
}
