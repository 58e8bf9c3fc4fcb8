//! What the previous release has left on disk and in the WAL opens under this build.

use std::collections::BTreeMap;

use super::*;

const DROPPED_DUE: &str = "pg_clone dropped expired database \"due\"";

/// What the previous release has made, and what it showed of that.
struct Legacy {
    in_snapshot: Fingerprint,
    contents: BTreeMap<&'static str, Fingerprint>,
    /// Without `due`, which has expired.
    lineage: Vec<String>,
    /// Keeps the previous release from dropping `due`.
    _user_of_due: Session,
}

impl Legacy {
    /// Makes a snapshot, a restored database, a chain of clones, an expired clone, and `gone` for [`Self::go_on`].
    fn make(cluster: &Cluster) -> Self {
        let (admin, in_snapshot) = (cluster.admin(), cluster.fingerprint("app"));
        admin.exec("SELECT snapshot_database('app', 'before', expires_in => '1 week')");
        change(cluster, "app");
        admin.exec("SELECT restore_database('app', 'before', keep_as => 'undone')");
        change(cluster, "app");
        admin.exec("CREATE ROLE ann; SELECT clone_database('app', 'copy', owner => 'ann', expires_in => '1 day')");
        change(cluster, "copy");
        admin.exec("SELECT clone_database('copy', name) FROM unnest('{heir, gone, due}'::text[]) name");
        let _user_of_due = cluster.connect("due");
        admin.exec("SELECT set_clone_expiry('due', '0')");
        let contents = ["app", "copy", "heir"].map(|name| (name, cluster.fingerprint(name))).into();
        Self { in_snapshot, contents, lineage: lineage(cluster), _user_of_due }
    }

    /// Logs a clone and a drop, and changes to both of their databases.
    fn go_on(&mut self, cluster: &Cluster) {
        change(cluster, "gone");
        cluster.admin().exec("SELECT clone_database('before', 'late')").exec("SELECT drop_clone('gone')");
        change(cluster, "late");
        self.contents.insert("late", cluster.fingerprint("late"));
        self.lineage = lineage(cluster);
    }

    #[track_caller]
    fn assert_in(&self, cluster: &Cluster) {
        assert_eq!(lineage(cluster), self.lineage);
        for (name, expected) in &self.contents {
            assert_eq!(&cluster.fingerprint(name), expected, "{name}");
        }
        assert!(is_shared(&cluster.relation_file("late", "docs")));
        assert_eq!(cluster.try_connect("before").err().expect("the snapshot is closed").code, "55000");
    }

    /// Restores and drops what the previous release has made.
    #[track_caller]
    fn use_up(&self, cluster: &Cluster) {
        let admin = cluster.admin();
        update_extension(&admin).exec("SELECT restore_database('app', 'before', force => true)");
        assert_eq!(cluster.fingerprint("app"), self.in_snapshot);
        admin.exec("SELECT drop_clone(name, force => true) FROM unnest('{heir, undone, before}'::text[]) name");
        admin.exec("SELECT clone_database('copy', 'heir')");
        assert_eq!(cluster.fingerprint("heir"), self.contents["copy"]);
        admin.exec("SELECT drop_expired_clones()");
        assert_eq!(cluster.databases(), ["app", "copy", "heir", "late", "postgres", "template0", "template1"]);
    }
}

fn lineage(cluster: &Cluster) -> Vec<String> {
    cluster.admin().rows(LINEAGE).into_iter().filter(|row| !row.starts_with("due|")).collect()
}

/// Each call leaves different contents.
fn change(cluster: &Cluster, database: &str) {
    cluster.visit(database, |session| _ = session.exec("UPDATE t SET v = md5(random()::text) WHERE id % 50 = 0"));
}

#[track_caller]
fn assert_sound(cluster: &Cluster) {
    ["app", "heir", "late"].into_iter().for_each(|name| cluster.amcheck(name));
    cluster.assert_no_leftovers();
}

#[test]
fn crashed_primary_replays_the_old_records_and_clears_the_old_spares_orphans_and_expired_clones() {
    let installation = Installation::previous();
    let cluster = installation.start(true);
    let (mut legacy, admin) = (Legacy::make(&cluster), cluster.admin());
    admin.exec("SELECT keep_ready('template0', 1)");
    cluster.wait_until_ready_folders("template0", 1);
    let spare = cluster.data_dir().join(admin.value("SELECT path FROM pg_clone_spares WHERE source = 'template0'"));
    let _uncommitted = begin_orphan(&cluster);
    let first_record = admin.exec("CHECKPOINT").value("SELECT pg_current_wal_insert_lsn()");
    legacy.go_on(&cluster);
    cluster.kill();
    assert!(!files_below(&spare).is_empty());

    let mark = cluster.log().mark();
    installation.upgrade(&cluster);
    let (admin, log) = (cluster.admin(), cluster.log().since(mark));
    let redo = log.split_once("redo starts at ").unwrap().1.lines().next().unwrap();
    assert!(admin.is(format!("SELECT '{redo}'::pg_lsn <= '{first_record}'")), "the records were not replayed");
    cluster.log().wait_for(mark, DROPPED_DUE);
    legacy.assert_in(&cluster);

    // No spare outlasts a restart.
    eventually("the spare is given up", || !spare.exists());
    cluster.wait_until_ready_folders("template0", 1);
    admin.exec("SELECT keep_ready('template0', 0)");
    let orphans = admin.rows("SELECT path FROM pg_clone_orphans");
    assert_eq!(orphans.len(), 1, "{orphans:?}");
    assert_eq!(admin.rows("SELECT remove_clone_orphans()"), orphans);
    legacy.use_up(&cluster);
    assert_sound(&cluster);
    cluster.verify_checksums();
}

#[test]
fn server_that_does_not_preload_keeps_the_old_clones_and_their_expiries() {
    let installation = Installation::previous();
    let cluster = installation.start(false);
    let mut legacy = Legacy::make(&cluster);
    legacy.go_on(&cluster);
    cluster.stop();

    installation.upgrade(&cluster);
    legacy.assert_in(&cluster);
    assert_eq!(update_extension(&cluster.admin()).rows("SELECT drop_expired_clones()"), ["due"]);
    legacy.assert_in(&cluster);
    legacy.use_up(&cluster);
    assert_sound(&cluster);
}

#[test]
fn grants_branches_and_masked_snapshots_keep_their_rules() {
    let installation = Installation::previous();
    let cluster = installation.start(true);
    cluster.admin().exec("CREATE ROLE ann LOGIN").exec("SELECT mask_database('app', 'safe', 'UPDATE t SET v = NULL')");
    cluster.admin().exec("SELECT grant_branch('safe', 'ann', 1, '1 day')").exec("SELECT branch_database('app', 'own')");
    cluster.connect_as("ann", "postgres").exec("SELECT branch_database('safe', 'hers')");
    let stored = "SELECT source, role, max_branches, max_age, grantor, in_force FROM pg_clone_grants;
         SELECT database, is_branch, is_masked, expires_at FROM pg_clone_databases ORDER BY 1";
    let before = cluster.admin().rows(stored);
    cluster.stop();

    installation.upgrade(&cluster);
    let (admin, ann) = (cluster.admin(), cluster.connect_as("ann", "postgres"));
    assert_eq!(update_extension(&admin).rows(stored), before);
    ann.fails("SELECT branch_database('safe', 'more')").has_code("53400");
    ann.exec("SELECT reset_clone('hers')").fails("SELECT set_clone_expiry('hers', NULL)").has_code("42501");
    admin.fails("SELECT restore_database('app', 'safe')").mentions("masked");
    admin.fails("SELECT promote_clone('own', replacing => 'app')").mentions("from a branch");
}

/// A primary with the previous release, and its standby with this build. That has replayed some of the primary's clones
/// before its upgrade, and a clone and a drop after.
fn with_upgraded_standby(of_primary: &Installation, of_standby: &Installation) -> (Cluster, Cluster, Legacy) {
    let primary = of_primary.start(true);
    let standby = primary.standby_with(Fs::Xfs, |builder| builder.installation(of_standby.bindir()));
    let mut legacy = Legacy::make(&primary);
    standby.catch_up(&primary);
    standby.stop();
    legacy.go_on(&primary);

    of_standby.upgrade(&standby);
    standby.catch_up(&primary);
    legacy.assert_in(&standby);
    assert_eq!(standby.databases(), primary.databases());
    standby.assert_no_leftovers();
    (primary, standby, legacy)
}

#[test]
fn standby_that_is_upgraded_first_follows_its_primary_through_the_upgrade() {
    let installations = [Installation::previous(), Installation::previous()];
    let (primary, standby, legacy) = with_upgraded_standby(&installations[0], &installations[1]);
    primary.stop();
    installations[0].upgrade(&primary);
    primary.admin().wait_until("SELECT NOT EXISTS (SELECT FROM pg_database WHERE datname = 'due')");
    update_extension(&primary.admin());
    standby.catch_up(&primary);
    legacy.assert_in(&standby);

    legacy.use_up(&primary);
    assert_sound(&primary);
    standby.catch_up(&primary);
    assert_eq!(standby.admin().rows(LINEAGE), primary.admin().rows(LINEAGE));
    for name in ["app", "heir"] {
        assert_eq!(standby.fingerprint(name), primary.fingerprint(name), "{name}");
    }
    assert_sound(&standby);
}

#[test]
fn standby_that_is_upgraded_first_can_take_over_from_the_old_primary() {
    let installations = [Installation::previous(), Installation::previous()];
    let (primary, standby, legacy) = with_upgraded_standby(&installations[0], &installations[1]);
    primary.kill();
    standby.promote();
    standby.log().wait_for(0, DROPPED_DUE);
    legacy.assert_in(&standby);
    legacy.use_up(&standby);
    assert_sound(&standby);
}
