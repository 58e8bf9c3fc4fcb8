use std::time::Instant;

use pg_clone_tests::{Cluster, Fs, Session};

use super::crowd::empty_pool;
use crate::aging::{age, rest};
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::{Samples, seconds};
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;
use crate::strategy::Strategy;

const PER_SECOND: f64 = 2500.0;

pub fn run(bench: &Bench) {
    at_scale(bench, bench.aged_scale());
}

pub fn run_large(bench: &Bench) {
    at_scale(bench, 10 * bench.aged_scale());
}

fn at_scale(bench: &Bench, scale: u32) {
    let (pause, calls) = bench.size((5, 5), (1, 2));
    let rate = format!("--rate={PER_SECOND}");
    let table = Table::new(&format!(
        "Preloaded. An aged source has been under `pgbench -c 8 {rate}` for {} s, and is then cloned every {pause} s. The \
         load fragments it, so each case has a new one, which the peer clones both before and after, with nobody connected. \
         pgbench's own rate is measured without a limit.",
        3 * pause
    ));
    for fs in bench.each_of(&Fs::REFLINKING) {
        let cluster = bench.server(fs, &[PRELOADED]);
        let session = Strategy::PgClone.connect(cluster);
        let clones = |first_after| -> Vec<_> {
            (0..calls).map(|call| clone_after(&session, if call == 0 { first_after } else { pause })).collect()
        };

        for (how, folders, target) in
            [("unprepared", 0, Target::UnderTimes(2.0)), ("kept ready", 2, Target::Ratio(3.0))]
        {
            Source::Pgbench(scale).create(cluster, "busy");
            let aged = age(cluster, "busy", scale, bench.size(5000, 300));
            pgbench::throughput(cluster, "busy", 3 * pause, &["--client=8", &rate]);
            let before = built_in(cluster);
            keep_ready(cluster, folders);
            let transactions = || session.int("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint") as f64;
            let (first, began) = (transactions(), Instant::now());
            let calls = pgbench::under_load(cluster, "busy", 8, &[&rate], || clones(3 * pause));
            let reached = Samples::one((transactions() - first) / began.elapsed().as_secs_f64());
            keep_ready(cluster, 0);
            empty_pool(cluster);
            let peer: Samples = before.into_iter().chain(built_in(cluster)).collect();

            let [times, copied] = [0, 1].map(|column| calls.iter().map(|call| call[column]).collect::<Samples>());
            let case = format!("{}, scale {scale}, {how}", label(fs));
            table.row(&case, Unit::Seconds, &times, ("built-in clone, idle", &peer), target);
            let size = Samples::one(session.int("SELECT pg_database_size('busy')") as f64);
            table.row("… copied", Unit::Bytes, &copied, ("the source's size", &size), Target::None);
            // A machine that falls short of the rate has had an easier source.
            table.row("… the load", Unit::PerSecond, &reached, ("asked for", &Samples::one(PER_SECOND)), Target::None);

            if folders > 0 {
                let [alone, beside] = [0, folders].map(|folders| {
                    keep_ready(cluster, folders);
                    rest(cluster);
                    std::thread::scope(|scope| {
                        scope.spawn(|| (folders > 0).then(|| clones(1)));
                        Samples::one(pgbench::throughput(cluster, "busy", pause * calls.len() as u32, &["--client=8"]))
                    })
                });
                table.row(
                    "… pgbench meanwhile",
                    Unit::PerSecond,
                    &beside,
                    ("pgbench alone", &alone),
                    Target::Ratio(0.85),
                );
                keep_ready(cluster, 0);
                empty_pool(cluster);
            }
            aged.remove(cluster);
        }
    }
}

/// Without a request, the pool is off too, so that no clone starts from the folder of the last.
fn keep_ready(cluster: &Cluster, folders: usize) {
    cluster.alter_system("pg_clone.max_spare_folders", &folders.to_string());
    cluster.admin().exec(format!("SELECT keep_ready('busy', {folders})"));
    cluster.wait_until_ready_folders("busy", folders);
}

/// The call's time, and the bytes that it has copied.
fn clone_after(session: &Session, pause: u32) -> [f64; 2] {
    session.exec(format!("SELECT pg_sleep({pause})"));
    let mut copied = 0;
    let time =
        seconds(|| copied = session.int("SELECT copied_bytes FROM clone_database('busy', 'copy', wait => '5min')"));
    Strategy::PgClone.drop(session, "copy");
    [time, copied as f64]
}

fn built_in(cluster: &Cluster) -> [f64; 2] {
    [(); _].map(|()| {
        rest(cluster);
        Strategy::BuiltInClone.time(cluster, "busy", || ())[0]
    })
}
