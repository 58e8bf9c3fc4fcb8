//! Clones a database under the mixed workload, `PG_CLONE_LIVE_CLONES` times.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use super::pooler::Pooler;
use super::workload::{CLIENTS, Workload, assert_scans_in_parallel, transfers_in};
use super::*;

/// A run has this many batches at least. Between them it tries each way to connect, and each server's crash.
const FEWEST_BATCHES: usize = 2;
const LARGEST_BATCH: usize = 20;

#[test]
fn every_clone_of_a_busy_database_is_consistent_on_xfs() {
    clone_under_load(Cluster::on(Fs::Xfs), rounds("PG_CLONE_LIVE_CLONES", 4), Random::seeded_for(Fs::Xfs));
}

#[test]
fn every_clone_of_a_busy_database_is_consistent_on_btrfs_without_checksums() {
    let builder = Cluster::on(Fs::Btrfs).checksums(false);
    clone_under_load(builder, rounds("PG_CLONE_LIVE_CLONES", 4), Random::seeded_for(Fs::Btrfs));
}

/// Checks `wanted` clones, on the primary and on a standby, before and after a crash.
pub fn clone_under_load(builder: ClusterBuilder, wanted: usize, mut random: Random) {
    let (builder, began) = (builder.preloaded(true), Instant::now());
    let primary = builder.set("shared_buffers", "16MB").set("max_wal_size", "128MB").start();
    primary.create_database("src").exec(include_str!("bank.sql"));
    assert_scans_in_parallel(&primary.connect("src"));
    let standby = primary.standby();
    let mut trial = Trial {
        primary: &primary,
        standby: &standby,
        clones: 0,
        retried: 0,
        slowest: Duration::ZERO,
        causes: BTreeMap::new(),
    };

    let size = wanted.div_ceil(FEWEST_BATCHES).min(LARGEST_BATCH);
    for batch in 0..wanted.div_ceil(size) {
        let pooler = (batch % 2 == 1).then(|| Pooler::start(&primary));
        let crashes_primary = (batch + batch / 2) % 2 == 0;
        let victim = if crashes_primary { &primary } else { &standby };
        let clones = trial.clone_until_crash(size.min(wanted - trial.clones), pooler.as_ref(), victim, &mut random);
        drop(pooler);
        victim.start();
        trial.check_again_and_drop(&clones);
    }
    let Trial { clones, retried, slowest, causes, .. } = trial;
    let (seconds, transfers) = (began.elapsed().as_secs(), transfers_in(&primary.connect("src")).iter().sum::<i64>());
    println!("{transfers} transfers");
    assert!(transfers > 0);
    println!(
        "{clones} consistent clones in {seconds} s, the slowest in {slowest:.1?}; {retried} took more than one attempt; failed attempts: {causes:?}"
    );
    assert_eq!(clones, wanted);
    assert!(!primary.log().text().contains("deadlock detected"));
}

struct Trial<'a> {
    primary: &'a Cluster,
    standby: &'a Cluster,
    clones: usize,
    retried: usize,
    slowest: Duration,
    causes: BTreeMap<String, usize>,
}

/// Stops the clients when a check fails too.
struct EndOnDrop<'a>(&'a Workload);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Trial<'_> {
    /// Returns each clone as it was at first sight.
    fn clone_until_crash(
        &mut self,
        count: usize,
        pooler: Option<&Pooler>,
        victim: &Cluster,
        random: &mut Random,
    ) -> Vec<(String, Fingerprint)> {
        let primary = self.primary;
        let connect = |database| pooler.map_or_else(|| primary.connect(database), |pooler| pooler.connect(database));
        let workload = &Workload::resume(&primary.connect("src"));
        let callers = ["postgres", "src"].map(connect);
        thread::scope(|scope| {
            let end = EndOnDrop(workload);
            for id in 0..CLIENTS {
                let (session, random) = (connect("src"), random.fork());
                scope.spawn(move || workload.run_client(id, &session, random));
            }
            let clones = (0..count).map(|_| self.clone_and_check(&callers[random.usize(..2)], workload)).collect();
            drop(end);
            if random.bool() || !victim.volume().fs().can_lose_power() {
                victim.kill()
            } else {
                victim.power_cut()
            }
            clones
        })
    }

    fn clone_and_check(&mut self, caller: &Session, workload: &Workload) -> (String, Fingerprint) {
        let name = format!("clone_{}", self.clones);
        let (at_least, began) = (workload.acknowledged(), Instant::now());
        let made = caller.row(format!("SET LOCAL client_min_messages = debug1; {}", clone_as(&name, "60s")));
        println!("{made}");
        assert_ne!(made.text("method"), "copy");
        let at_most = workload.begun();
        let causes = failed_attempts(caller);
        self.slowest = self.slowest.max(began.elapsed());
        self.clones += 1;
        self.retried += usize::from(!causes.is_empty());
        causes.into_iter().for_each(|cause| *self.causes.entry(cause).or_default() += 1);

        let clone = self.primary.connect(&name);
        let (held, first_sight) = (transfers_in(&clone), clone.logged_fingerprint());
        let is_in_bounds = (0..CLIENTS).all(|id| (at_least[id]..=at_most[id]).contains(&held[id]));
        assert!(is_in_bounds, "{name} holds {held:?} transfers, not from {at_least:?} to {at_most:?}");
        assert_eq!(clone.rows("SELECT faults()"), [""; 0], "in {name}");
        (name, first_sight)
    }

    fn check_again_and_drop(&self, clones: &[(String, Fingerprint)]) {
        self.standby.catch_up(self.primary);
        thread::scope(|scope| {
            for half in clones.chunks(clones.len().div_ceil(2)) {
                scope
                    .spawn(move || half.iter().for_each(|(name, first_sight)| self.check_and_write(name, first_sight)));
            }
        });
        self.standby.catch_up(self.primary);
        for (name, _) in clones {
            let [clone, twin] = [self.primary, self.standby].map(|server| server.connect(name).value(DIGEST));
            assert_eq!(twin, clone, "{name} differs on the standby after writing");
        }
        let names = clones.iter().map(|(name, _)| literal(name)).collect::<Vec<_>>().join(", ");
        self.primary.admin().exec(format!("SELECT drop_clone(name, force => true) FROM unnest(ARRAY[{names}]) name"));
    }

    fn check_and_write(&self, name: &str, first_sight: &Fingerprint) {
        let clone = self.primary.connect(name);
        assert_eq!(&clone.logged_fingerprint(), first_sight, "{name} has changed");
        assert_eq!(&self.standby.logged_fingerprint(name), first_sight, "{name} differs on the standby");
        self.primary.amcheck(name);
        clone.exec(
            "SET synchronous_commit = off; DELETE FROM notes; UPDATE clients SET noted = 0, ticket = nextval('tickets');
             SELECT transfer(0, n, n + 50, 1) FROM generate_series(1, 3900, 100) n; CREATE TABLE added AS TABLE clients",
        );
        clone.exec("VACUUM (FREEZE) accounts, branches, clients, notes, pg_class, pg_largeobject");
        assert_eq!(clone.rows("SELECT faults()"), [""; 0], "in {name}, after writing");
    }
}

/// Covers where each row lies, too.
const DIGEST: &str =
    "SELECT sum(hashtextextended((ctid, id, balance)::text, 0)), (SELECT sum(ticket) FROM added) FROM accounts";
