use std::path::Path;
use std::process::Command;

use pg_clone_tests::{Cluster, Fs, GIB, Run, Volume};

use super::memory::private_peak;
use crate::bench::{Bench, label, recipe};
use crate::measure::{Samples, seconds};
use crate::pgbench;
use crate::report::{Table, Target, Unit};
use crate::sources::Source;

#[derive(Clone, Copy)]
enum Contender {
    PgClone,
    /// From the server's start until it has reached the moment, with nothing synced or written out.
    Replay,
    /// A copy of the base backup's bytes, and recovery until it accepts writes.
    Restore,
}

pub fn run(bench: &Bench) {
    with_scale(bench, bench.size(100, 2), Contender::Replay);
}

pub fn run_large(bench: &Bench) {
    with_scale(bench, bench.size(1000, 4), Contender::Restore);
}

fn with_scale(bench: &Bench, scale: u32, peer: Contender) {
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    bench.stop_servers();
    let (volume, length) = (Volume::with(fs, 60 * GIB, ""), bench.size(20, 2));
    let cluster = recipe(&volume).preloaded(true).set("max_wal_size", "2GB").start();
    Source::Pgbench(scale).create(&cluster, "source");
    // A stopped server's files are a base backup.
    cluster.stop();
    let backup = volume.folder("backup");
    Command::new("cp").args(["-aT", "--reflink=always"]).arg(cluster.data_dir()).arg(&backup).run();
    cluster.configure([("max_wal_size", "8GB"), ("wal_keep_size", "8GB")]);
    cluster.start();
    let admin = cluster.admin();
    let first = admin.exec("SELECT snapshot_database('source', 'saved')").value("SELECT pg_current_wal_lsn()");
    let [early, late] = [length / 10, length - length / 10].map(|seconds| {
        pgbench::throughput(&cluster, "source", seconds.max(1), &["--client=8"]);
        admin.row(format!("SELECT clock_timestamp() AS time, pg_size_pretty(pg_current_wal_lsn() - '{first}') AS wal"))
    });
    admin.exec("SELECT pg_current_xact_id()").exec("SELECT pg_switch_wal()");
    let clone = |time| format!("SELECT clone_database('source', 'past', as_of => '{time}')");
    let drop = || _ = admin.exec("SELECT drop_clone('past')");

    let results = bench.plan(5, 20.0).interleave(&[Contender::PgClone, peer], |&contender| {
        cluster.settle();
        [match contender {
            Contender::PgClone => (seconds(|| admin.exec(clone(late.text("time")))), drop()).0,
            _ => recover(&cluster, &backup, late.text("time"), contender),
        }]
    });
    let table = Table::new(&format!("On {}, preloaded: {length} s of `pgbench -c 8` follow a snapshot.", label(fs)));
    let case = format!("scale {scale}, {} of WAL", late.text("wal"));
    if let Contender::Restore = peer {
        return table.row(
            &case,
            Unit::Seconds,
            &results[0][0],
            ("restoring a base backup", &results[1][0]),
            Target::Ratio(5.0),
        );
    }
    table.row(&case, Unit::Seconds, &results[0][0], ("replay alone", &results[1][0]), Target::UnderTimes(1.5));
    let [less, more] = [&early, &late].map(|moment| (private_peak(&cluster, &clone(moment.text("time"))), drop()).0);
    let peer = format!("with {} of WAL", early.text("wal"));
    table.row("its private memory", Unit::Bytes, &more, (&peer, &less), Target::UnderTimes(1.2));

    let writer = cluster.connect("source");
    let results =
        bench.plan(5, 10.0).interleave(&["BEGIN; UPDATE pgbench_tellers SET tbalance = 0", "BEGIN"], |begin| {
            cluster.settle();
            writer.exec(begin);
            let took = seconds(|| admin.exec("SELECT clone_database('source', 'past')"));
            writer.exec("ROLLBACK");
            drop();
            [took]
        });
    let [beside, without]: [&Samples; 2] = [&results[0][0], &results[1][0]];
    table.row("the present, beside an open writer", Unit::Seconds, beside, ("without one", without), Target::None);
}

fn recover(primary: &Cluster, backup: &Path, time: &str, how: Contender) -> f64 {
    let is_restore = matches!(how, Contender::Restore);
    let builder = recipe(primary.volume())
        .preloaded(true)
        .set("restore_command", format!("cp {}/pg_wal/%f %p", primary.data_dir().display()))
        .set("recovery_target_time", time)
        .set("recovery_target_action", if is_restore { "promote" } else { "pause" })
        .set("fsync", is_restore);
    let (mut copying, reflink) = (0.0, if is_restore { "--reflink=never" } else { "--reflink=always" });
    let copy = builder.restore(|data| {
        copying = seconds(|| {
            Command::new("cp").args(["-aT", reflink]).arg(backup).arg(data).run();
            primary.volume().sync();
        });
    });
    copy.write_file("recovery.signal", "");
    let recovering = seconds(|| {
        copy.start();
        let reached = if is_restore { "NOT pg_is_in_recovery()" } else { "pg_get_wal_replay_pause_state() = 'paused'" };
        copy.admin().wait_until(format!("SELECT {reached}"));
    });
    copy.kill();
    std::fs::remove_dir_all(copy.data_dir()).unwrap();
    recovering + if is_restore { copying } else { 0.0 }
}
