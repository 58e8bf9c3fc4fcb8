//! A crash at each step of each operation.
//!
//! Each step meets one of eight settings: XFS or btrfs, checksums or none, a kill or a power cut. The seed decides
//! which. With `PG_CLONE_CRASH_MATRIX=full` each step meets all eight.

use std::collections::BTreeSet;
use std::sync::Arc;

use pg_clone_tests::*;

use super::world::{Step, World};
use super::{Crash, Variant, is_full_matrix};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Clone,
    RolledBackClone,
    Snapshot,
    Restore,
    Drop,
    Reuse,
    Ready,
}

impl Operation {
    const ALL: [Self; 7] =
        [Self::Clone, Self::RolledBackClone, Self::Snapshot, Self::Restore, Self::Drop, Self::Reuse, Self::Ready];

    /// The fault points before the operation takes effect, and those after.
    fn points(self, preloaded: bool) -> (Vec<&'static str>, Vec<&'static str>) {
        let making = |more: &[&'static str]| [&CLONE_STEPS[..], more, &["published", "before_commit"]].concat();
        let replacing =
            if preloaded { vec!["after_commit", "drop_logged", "drop_emptied"] } else { vec!["after_commit"] };
        match (self, preloaded) {
            (Self::Clone, _) => (making(&["passed", "caught_up"]), vec!["after_commit"]),
            (Self::RolledBackClone, _) => (vec!["drop_logged"], vec![]),
            (Self::Snapshot, _) => (making(&[]), replacing),
            (Self::Restore, _) => (making(&["evicted"]), replacing),
            (Self::Drop, true) => (vec!["before_commit"], [replacing, vec!["drop_exchanged", "drop_kept"]].concat()),
            (Self::Drop, false) => {
                (vec![], vec!["drop_invalid", "drop_checkpointed", "drop_logged", "before_commit", "after_commit"])
            }
            (Self::Reuse, true) => (making(&[]), vec!["after_commit"]),
            (Self::Ready, true) => (vec!["placed", "logged", "synced", "before_commit"], vec!["after_commit"]),
            (Self::Reuse | Self::Ready, false) => (vec![], vec![]),
        }
    }

    /// Makes what the operation needs, and returns its step.
    fn prepare(self, world: &mut World) -> Step {
        match self {
            Self::Clone => {
                world.run([Step::change("wide")]);
                Step::clone_of("wide", "new")
            }
            Self::RolledBackClone => Step::Abandon("wide".into()),
            Self::Snapshot | Self::Restore => {
                let first = (!world.has("snap")).then(|| Step::snapshot("wide", "snap"));
                world.run(first.into_iter().chain([Step::change("wide")]));
                if self == Self::Snapshot { Step::snapshot("wide", "snap") } else { Step::restore("wide", "snap") }
            }
            Self::Drop => {
                world.run([Step::clone_of("src", "new"), Step::change("new")]);
                Step::drop("new")
            }
            Self::Reuse => {
                eventually("a folder is kept", || {
                    world.run([Step::clone_of("src", "new"), Step::change("new"), Step::drop("new")]);
                    world.cluster.admin().is("SELECT EXISTS (SELECT FROM pg_clone_spares WHERE source = 'src')")
                });
                Step::clone_of("src", "new")
            }
            Self::Ready => {
                world.run([Step::keep_ready("src", 1), Step::change("src")]);
                world.cluster.wait_until_ready_folders("src", 1);
                Step::clone_of("src", "new")
            }
        }
    }
}

fn crash_at(world: &mut World, operation: Operation, point: &str, crash: Crash, takes_effect: bool) {
    println!("{crash:?} at {point} of {operation:?}");
    let (step, cluster) = (operation.prepare(world), Arc::clone(&world.cluster));
    let _user_of_the_source = ["passed", "caught_up"].contains(&point).then(|| cluster.connect("wide"));
    let (hold, before) = (cluster.hold(point), world.acknowledged.clone());
    std::thread::scope(|scope| {
        let attempt = scope.spawn(|| world.attempt(&step, &format!("{point}:hold")));
        eventually("the point is reached", || hold.is_reached() || attempt.is_finished());
        if !hold.is_reached() {
            panic!("{point} was not reached: {:?}", attempt.join());
        }
        crash.strike(&cluster);
    });
    hold.release();
    cluster.start();
    world.check();
    assert_eq!(world.acknowledged != before, takes_effect);
    world.clean_up();

    // What has survived must take changes, and keep them through another crash.
    if world.has("new") {
        world.run([Step::change("new"), Step::change("wide"), Step::change("src")]);
        crash.and_recover(&cluster);
        world.check();
        world.run([Step::drop("new")]);
    }
}

fn crash_at_every_point(preloaded: bool) {
    let mut cases = Vec::new();
    for operation in Operation::ALL {
        let (before, after) = operation.points(preloaded);
        cases.extend(before.into_iter().map(|point| (operation, point, false)));
        cases.extend(after.into_iter().map(|point| (operation, point, true)));
    }
    let mut random = Random::seeded();
    random.shuffle(&mut cases);

    let (mut setting, mut crashes) = (0, 0);
    for (fs, checksums) in Fs::REFLINKING.into_iter().flat_map(|fs| [(fs, true), (fs, false)]) {
        let mut world = World::new(Variant { fs, preloaded, checksums }.cluster());
        for crash in Crash::BOTH {
            let (first, stride) = if is_full_matrix() { (0, 1) } else { (setting, 8) };
            for &(operation, point, takes_effect) in cases.iter().skip(first).step_by(stride) {
                crash_at(&mut world, operation, point, crash, takes_effect);
                crashes += 1;
            }
            setting += 1;
        }
        world.cluster.verify_checksums();
    }
    println!("preloaded = {preloaded}: {crashes} crashes at {} steps", cases.len());
}

/// A new point belongs in `CLONE_STEPS`, `READY_STEPS`, `REPLAY_STEPS` or [`Operation::points`], so that a crash is tried there.
#[test]
fn lists_of_steps_name_every_fault_point_and_no_other() {
    let lists = Operation::ALL.into_iter().flat_map(|operation| [operation.points(false), operation.points(true)]);
    let steps = lists.flat_map(|(before, after)| [before, after].concat());
    let steps = steps.chain(REPLAY_STEPS).chain(READY_STEPS).chain(crate::inspect::reshare::STEPS);
    let steps = steps.chain(crate::mask::STEPS);
    let steps = steps.chain([crate::diff::STARTED, "reclaimable_named", "launcher_round", "evicted_page_read"]);
    let steps = steps.chain(crate::follow::STEPS);
    let steps = steps.chain(crate::branch::STEPS).chain(crate::history::failures::STEPS);
    let (listed, in_source) = (steps.map(str::to_owned).collect::<BTreeSet<_>>(), fault_points());
    assert_eq!(Vec::from_iter(in_source.difference(&listed)), [""; 0], "no test crashes at these points");
    assert_eq!(Vec::from_iter(listed.difference(&in_source)), [""; 0], "these steps are no fault points");
}

#[test]
fn crash_at_any_step_leaves_all_or_nothing() {
    crash_at_every_point(false);
}

#[test]
fn crash_at_any_step_leaves_all_or_nothing_preloaded() {
    crash_at_every_point(true);
}

#[test]
fn crash_while_a_folder_is_prepared_leaves_no_wrong_clone() {
    let mut random = Random::seeded();
    for fs in Fs::REFLINKING {
        let mut world = World::new(Variant { fs, preloaded: true, checksums: true }.cluster());
        let cluster = Arc::clone(&world.cluster);
        world.run([Step::keep_ready("src", 1)]);
        for point in READY_STEPS {
            cluster.wait_until_ready_folders("src", 1);
            world.run([Step::clone_of("src", "new"), Step::change("new")]);
            let hold = cluster.hold(point);
            cluster.alter_system("pg_clone.fault", &format!("'{point}:hold'"));
            world.run([Step::drop("new"), Step::change("src")]);
            hold.wait_until_reached();
            cluster.alter_system("pg_clone.fault", "DEFAULT");
            random.choice(Crash::BOTH).unwrap().strike(&cluster);
            hold.release();
            cluster.start();

            // The request has survived, and its folder must survive the next power cut as a clone.
            cluster.wait_until_ready_folders("src", 1);
            world.run([Step::clone_of("src", "new"), Step::change("src")]);
            Crash::PowerCut.and_recover(&cluster);
            world.check();
            world.clean_up();
            world.run([Step::drop("new")]);
        }
        cluster.verify_checksums();
    }
}
