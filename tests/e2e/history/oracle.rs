//! Random workloads, whose clones must equal what point-in-time recovery gives. `PG_CLONE_HISTORY_ROUNDS` repeats them.

use super::workload::{self, SCHEMA, Workload};
use super::*;
use crate::backups::{base_backup, recover};

const MOMENTS: usize = 8;
const STEPS_BETWEEN: usize = 45;

enum Moment {
    /// With the clone that was made then, if any.
    Time(String, Option<String>),
    /// A subtransaction's ID, and its transaction's.
    Before((String, String)),
}

#[derive(Clone, Debug, PartialEq)]
struct State {
    contents: Fingerprint,
    dependencies: Vec<String>,
    through_indexes: Vec<String>,
}

impl State {
    /// A clone of the present can have a sequence's true value, where recovery has the one that was logged.
    fn without_sequences(mut self) -> Self {
        self.contents.retain(|_, digest| matches!(digest, Digest::Hash(_)));
        self
    }

    fn of(cluster: &Cluster, database: &str) -> Self {
        let dependencies = "SELECT classid::regclass, objid, objsubid, refobjid, deptype FROM pg_shdepend
                            WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY 1, 2, 3, 4, 5";
        // amcheck knows neither hash, GiST, SP-GiST nor BRIN.
        let searches = ["n = 6", "tags @> '{3}'", "n BETWEEN 100 AND 200", "word < '4'", "id BETWEEN 1900 AND 2300"];
        let searches = searches.map(|condition| format!("SELECT count(*), sum(id) FROM item WHERE {condition};"));
        Self {
            contents: cluster.logged_fingerprint(database),
            dependencies: run_in(cluster, database, dependencies),
            through_indexes: run_in(cluster, database, format!("SET enable_seqscan = off; {}", searches.concat())),
        }
    }
}

#[test]
fn each_moment_equals_recovery() {
    (0..rounds("PG_CLONE_HISTORY_ROUNDS", 1)).for_each(|number| round(number, false));
}

#[test]
fn each_moment_equals_recovery_across_a_failover() {
    (0..rounds("PG_CLONE_HISTORY_ROUNDS", 1)).for_each(|number| round(number, true));
}

fn round(number: usize, fails_over: bool) {
    let mut random = Random::seeded_for((number, fails_over));
    let (volume, archive) = (Volume::new([Fs::Xfs, Fs::Btrfs][(number + usize::from(fails_over)) % 2]), Archive::new());
    let plain = quiet_cluster(&volume, true)
        .checksums(random.bool())
        .set("allow_in_place_tablespaces", "on")
        .set("fsync", "off");
    let mut primary = archive.read_by(archive.written_by(plain.clone())).set("pg_clone.max_pause", "20ms").start();
    primary.admin().exec("CREATE ROLE alice; CREATE ROLE bob").exec("CREATE TABLESPACE other LOCATION ''");
    primary.create_database("app").exec(SCHEMA);
    let backup = volume.folder("backup");
    base_backup(&primary, &backup).arg("--wal-method=none").run();
    let mut standby = Some(primary.standby_with(&volume, |same| same));
    run_in(&primary, "app", "SELECT add_items(3, 1)");
    primary.admin().exec("SELECT snapshot_database('app', 'first')");

    let (mut workload, mut moments) = (Workload::on(&primary), Vec::new());
    for at in 0..MOMENTS {
        (0..STEPS_BETWEEN).for_each(|_| workload.step(&mut random));
        let admin = primary.admin();
        moments.push(match (at % 4, workload.last_commit.take()) {
            (0, _) => {
                admin.exec(format!("SELECT clone_database('app', 'live{at}')"));
                Moment::Time(now(&admin), Some(format!("live{at}")))
            }
            (2, Some(ids)) => Moment::Before(ids),
            _ => Moment::Time(now(&admin), None),
        });
        if random.u8(..3) == 0 {
            admin.exec(format!("SELECT snapshot_database('app', 'snap{at}')"));
            if random.bool() {
                admin.exec(format!("SELECT count(*) FROM schema_diff('first', 'snap{at}')"));
            }
        }
        if let Some(standby) = standby.take_if(|_| fails_over && at == MOMENTS / 2) {
            standby.catch_up(&primary);
            archive.complete(&primary);
            standby.catch_up(&primary);
            primary.kill();
            standby.promote();
            primary = standby;
            workload = Workload::on(&primary);
        }
    }
    workload.commit_all();
    drop(workload);
    run_in(&primary, "app", "SELECT add_items(3, 1)");
    archive.complete(&primary);
    let standby = standby.unwrap_or_else(|| primary.standby_with(&volume, |same| same));

    // PostgreSQL never removes the files of transactions that were open at a failover.
    let orphans = if fails_over { stray_files(&primary, "app") } else { Vec::new() };

    let mut made = Vec::new();
    for (at, moment) in moments.iter().enumerate() {
        let (argument, target, live) = match moment {
            Moment::Time(time, live) => (format!("as_of => '{time}'"), ("recovery_target_time", time), live.clone()),
            Moment::Before((part, whole)) => (format!("before_xid => '{part}'"), ("recovery_target_xid", whole), None),
        };
        let is_inclusive = matches!(moment, Moment::Time(..));
        let oracle = archive
            .restore(plain.clone().set(target.0, target.1).set("recovery_target_inclusive", is_inclusive), &backup);
        recover(&oracle);
        oracle.visit("app", |session| workload::end_prepared(session, "ROLLBACK"));
        let expected = State::of(&oracle, "app");
        drop(oracle);
        primary.admin().exec(format!("SELECT clone_database('app', 'then{at}', {argument})"));
        made.push((expected, Vec::from_iter(live.into_iter().chain([format!("then{at}")]))));
    }
    standby.catch_up(&primary);
    standby.promote();
    primary.kill();
    primary.start();
    for (cluster, side) in [(&primary, "primary"), (&standby, "standby")] {
        for (expected, name) in made.iter().flat_map(|(expected, names)| names.iter().map(move |name| (expected, name)))
        {
            let trim = |state: State| if name.starts_with("live") { state.without_sequences() } else { state };
            let compare = |when| {
                assert_eq!(
                    trim(State::of(cluster, name)),
                    trim(expected.clone()),
                    "{name} on the {side} {when}, round {number}"
                );
            };
            compare("as made");
            let mut stray = stray_files(cluster, name);
            stray.retain(|file| !orphans.contains(file));
            assert_eq!(stray, [0; 0], "{name} on the {side}, round {number}");
            run_in(cluster, name, "VACUUM (FREEZE, DISABLE_PAGE_SKIPPING)");
            compare("once frozen");
            run_in(cluster, name, "SELECT add_items(50, 7); UPDATE item SET visits = 0; UPDATE parent SET n = 0");
            cluster.amcheck(name);
        }
    }
    primary.verify_checksums();
}
