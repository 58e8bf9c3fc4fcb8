//! Crashes at random moments of a random workload. `PG_CLONE_CRASH_ROUNDS` is their number on each file system.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use pg_clone_tests::*;

use super::world::{SOURCES, Step, World};
use super::{Crash, Variant};

const MOST_DATABASES: usize = 5;
const ROUNDS_BETWEEN_CHECKSUMS: u32 = 25;

#[derive(Debug, Default)]
pub struct Tally {
    rounds: u32,
    power_cuts: u32,
    crashes_in_recovery: u32,
    acknowledged_steps: u32,
    orphans: usize,
}

fn choose_step(world: &World, random: &mut Random) -> Step {
    let all = world.databases();
    let (snapshots, open): (Vec<_>, Vec<_>) = all.iter().partition(|name| world.snapshot_of(name).is_some());
    let (any, writable) = (random.choice(&all).unwrap(), random.choice(open).unwrap());
    let snapshot = random.choice(snapshots).map(|name| (world.snapshot_of(name).unwrap(), name));
    let snapshot = snapshot.filter(|(source, _)| world.has(source));
    let droppable = random.choice(all.iter().filter(|name| !SOURCES.contains(&name.as_str())).collect::<Vec<_>>());
    let (has_room, name) = (all.len() < MOST_DATABASES, format!("d{}", random.u64(..)));
    match (random.u32(..20), snapshot, droppable) {
        (0..6, ..) if has_room => Step::clone_of(any, &name),
        (0..9, _, Some(database)) => Step::drop(database),
        (9, Some((source, snapshot)), _) => Step::snapshot(source, snapshot),
        (10..12, Some((source, snapshot)), _) => Step::restore(source, snapshot),
        (9..12, ..) if has_room => Step::snapshot(writable, &name),
        (12, ..) => Step::Abandon(any.clone()),
        (13, ..) => {
            let chores = ["CHECKPOINT", "VACUUM t", "VACUUM FULL pg_class", "SELECT shared_bytes()"];
            Step::Maintain(writable.clone(), random.choice(chores).unwrap())
        }
        (14, ..) => Step::keep_ready(any, random.u32(..3)),
        _ => Step::change(writable),
    }
}

/// Runs some steps in full, so that a slow machine has as much to lose, and crashes during those that follow.
pub fn round(world: &mut World, random: &mut Random, tally: &mut Tally) {
    let cluster = Arc::clone(&world.cluster);
    let (crash, delay) = (random.choice(Crash::BOTH).unwrap(), Duration::from_micros(random.u64(..120_000)));
    for _ in 0..random.u32(1..4) {
        let step = choose_step(world, random);
        println!("{step:?}");
        world.run([step]);
        tally.acknowledged_steps += 1;
    }
    let is_crashing = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            sleep(delay);
            is_crashing.store(true, SeqCst);
            crash.strike(&cluster);
        });
        loop {
            let step = choose_step(world, random);
            println!("{step:?}");
            if let Err(error) = world.attempt(&step, "") {
                return assert!(is_crashing.load(SeqCst), "{step:?}: {error}");
            }
            tally.acknowledged_steps += 1;
        }
    });
    println!("{crash:?} after {delay:?}");

    if random.u32(..3) == 0 {
        let mark = cluster.log().mark();
        cluster.launch();
        cluster.log().wait_for(mark, "automatic recovery in progress");
        sleep(Duration::from_micros(random.u64(..30_000)));
        random.choice(Crash::BOTH).unwrap().strike(&cluster);
        tally.crashes_in_recovery += u32::from(!cluster.log().since(mark).contains("ready to accept connections"));
    }
    cluster.start();
    world.check();
    tally.orphans += world.clean_up();
    tally.power_cuts += u32::from(crash == Crash::PowerCut);
    tally.rounds += 1;
}

fn crash_at_random(fs: Fs) {
    let rounds = rounds("PG_CLONE_CRASH_ROUNDS", 8) as u32;
    let (mut random, mut tally) = (Random::seeded_for(fs), Tally::default());
    for (quarter, (preloaded, checksums)) in (1..).zip([(true, true), (true, false), (false, true), (false, false)]) {
        let mut world = World::new(Variant { fs, preloaded, checksums }.cluster());
        world.run([Step::keep_ready("src", 1)]);
        while tally.rounds < rounds * quarter / 4 {
            round(&mut world, &mut random, &mut tally);
            if tally.rounds % ROUNDS_BETWEEN_CHECKSUMS == 0 {
                world.cluster.verify_checksums();
            }
        }
        world.cluster.verify_checksums();
    }
    println!("{fs:?}, seed {}: {tally:?}", random.seed());
}

#[test]
fn random_crashes_lose_nothing_on_xfs() {
    crash_at_random(Fs::Xfs);
}

#[test]
fn random_crashes_lose_nothing_on_btrfs() {
    crash_at_random(Fs::Btrfs);
}
