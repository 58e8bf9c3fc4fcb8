//! Dropping a clone must not break the replay of what was done in it.

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, restartpoint};

#[test]
fn recovery_replays_a_relation_map_update_of_a_dropped_clone() {
    for (variant, crash) in Variant::PAIRWISE.into_iter().zip(Crash::BOTH.into_iter().cycle()) {
        let mut world = World::new(variant.cluster());
        world.run([Step::clone_of("src", "dst")]);
        let admin = world.cluster.admin();
        admin.exec("CHECKPOINT");
        world.run([Step::Maintain("dst".into(), "VACUUM FULL pg_class"), Step::drop("dst")]);
        let folders = world.cluster.database_dirs();
        admin.exec("SELECT remove_clone_orphans()");
        assert_eq!(world.cluster.database_dirs(), folders, "the emptied folder must wait for a checkpoint");
        crash.and_recover(&world.cluster);
        world.check();
        assert_eq!(world.clean_up(), 0);
        let databases = world.cluster.databases().len();
        assert_eq!(world.cluster.database_dirs().len(), databases + 1, "wide has two folders, and the rest one");
    }
}

#[test]
fn recovery_does_not_make_dropped_clones_again() {
    for variant in Variant::at_level(true) {
        let mut world = World::new(variant.cluster().set("pg_clone.fault", "replay_started:crash"));
        world.cluster.admin().exec("CHECKPOINT");
        for _ in 0..3 {
            world.run([Step::clone_of("src", "dst"), Step::change("dst"), Step::drop("dst")]);
        }
        world.run([Step::Abandon("wide".into())]);
        world.cluster.admin().exec("SELECT remove_clone_orphans()");
        Crash::PowerCut.and_recover(&world.cluster);
        world.check();
        assert_eq!(world.clean_up(), 0);
    }
}

#[test]
fn standby_starts_after_a_crash_that_follows_a_drop() {
    for (variant, crash) in Variant::PAIRWISE.into_iter().zip(Crash::BOTH.into_iter().cycle()) {
        // Without page images, replay needs the pages that the drop has removed.
        let mut world = World::new(variant.cluster().set("full_page_writes", "off"));
        world.run([Step::clone_of("wide", "dst")]);
        let standby = world.cluster.standby();
        restartpoint(&world.cluster, &standby);
        world.run([Step::change("dst"), Step::Maintain("dst".into(), "VACUUM FULL pg_class"), Step::drop("dst")]);
        standby.catch_up(&world.cluster);
        crash.and_recover(&standby);
        world.check_standby(&standby);
        assert_eq!(abandoned_folders(&standby), [""; 0]);
    }
}
