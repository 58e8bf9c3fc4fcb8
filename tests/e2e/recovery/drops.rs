//! Dropping a clone must not break the replay of what was done in it.

use super::world::{Step, World};
use super::{Crash, Variant, abandoned_folders, restartpoint};

/// Replaying a change to a page makes a missing folder. Replaying one to the relation map does not, so that comes first.
#[test]
fn recovery_replays_a_relation_map_update_of_a_dropped_clone() {
    for (variant, crash) in Variant::PAIRWISE.into_iter().zip(Crash::BOTH.into_iter().cycle()) {
        let mut world = World::new(variant.cluster());
        let cluster = world.cluster.clone();
        let standby = variant.preloaded.then(|| cluster.standby());
        let folders = cluster.database_dirs();
        world.run([Step::clone_of("src", "dst")]);
        let dst = cluster.connect("dst");
        dst.exec("BEGIN; REINDEX INDEX pg_class_tblspc_relfilenode_index");
        cluster.admin().exec("CHECKPOINT");
        standby.iter().for_each(|standby| restartpoint(&cluster, standby));
        dst.exec("COMMIT");
        drop(dst);
        world.run([Step::drop("dst")]);
        cluster.admin().exec("SELECT remove_clone_orphans()");

        if let Some(standby) = standby {
            standby.catch_up(&cluster);
            crash.and_recover(&standby);
            world.check_standby(&standby);
        }
        crash.and_recover(&cluster);
        world.check();
        assert_eq!(world.clean_up(), 0);
        assert_eq!(cluster.database_dirs(), folders, "recovery ends with a checkpoint, so the emptied folder can go");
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
