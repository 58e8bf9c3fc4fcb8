//! The harness can see the faults that the other tests rely on it to see.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pg_clone_tests::*;

fn panics(action: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(action)).is_err()
}

fn crash_a_backend(cluster: &Cluster) {
    let session = cluster.admin();
    session.fails(format!("COPY (SELECT) TO PROGRAM 'kill -9 {}'", session.pid()));
}

#[test]
fn power_cut_keeps_commits_and_loses_unsynced_files() {
    for fs in [Fs::Xfs, Fs::Btrfs, Fs::Ext4] {
        let cluster = Cluster::on(fs).start();
        let before = cluster.create_sample("src").fingerprint();
        let unsynced = cluster.volume().path().join("unsynced");
        fs::write(&unsynced, "lost").unwrap();
        cluster.power_cut();
        assert_ne!(fs::read(&unsynced).unwrap_or_default(), b"lost", "{fs:?}");
        cluster.start();
        assert_eq!(cluster.fingerprint("src"), before);
    }
}

#[test]
fn oracle_sees_a_changed_row_and_a_damaged_page() {
    let cluster = Cluster::on(Fs::Tmpfs).start();
    let src = cluster.create_sample("src");
    let before = src.fingerprint();
    assert_ne!(src.exec("UPDATE t SET v = 'other' WHERE id = 77").fingerprint(), before);
    cluster.amcheck("src");
    cluster.verify_checksums();

    let table = File::options().write(true).open(cluster.relation_file("src", "t")).unwrap();
    cluster.stop();
    table.write_all_at(b"damage", 5000).unwrap();
    cluster.start();
    assert!(cluster.try_amcheck("src").is_err());
    assert!(panics(|| cluster.verify_checksums()));
}

#[test]
fn stray_file_is_noticed() {
    let cluster = Cluster::on(Fs::Tmpfs).checksums(false).start();
    cluster.assert_no_trace_of("dst");
    cluster.verify_checksums();
    let folder = cluster.data_dir().join("base/99999");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("1259"), "").unwrap();
    assert!(panics(|| cluster.assert_no_trace_of("dst")));
}

#[test]
fn only_an_unexpected_crash_fails_a_test() {
    let cluster = Cluster::on(Fs::Tmpfs).start();
    cluster.crashing(|| crash_a_backend(&cluster));
    cluster.kill();
    cluster.start();
    drop(cluster);

    let cluster = Cluster::on(Fs::Tmpfs).start();
    crash_a_backend(&cluster);
    cluster.log().wait_for(0, "was terminated by signal");
    assert!(panics(|| drop(cluster)));
}

#[test]
fn servers_do_not_meet_each_others_shared_memory() {
    let clusters = [Cluster::on(Fs::Xfs).start(), Cluster::on(Fs::Xfs).start()];
    let inodes = clusters.each_ref().map(|cluster| fs::metadata(cluster.data_dir()).unwrap().ino());
    // A server that finds the key of its inode taken goes on to the next.
    let keys = clusters.each_ref().map(|cluster| {
        let lock_file = fs::read_to_string(cluster.data_dir().join("postmaster.pid")).unwrap();
        lock_file.lines().nth(6).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
    });
    assert_eq!(inodes[0], inodes[1]);
    assert_eq!(keys, inodes);
}

#[test]
fn standby_follows_with_tablespaces_and_can_be_promoted() {
    let primary = Cluster::on(Fs::Xfs).start();
    primary.create_tablespace("space", primary.volume());
    let standby = primary.standby();
    primary.create_sample("src").exec("ALTER TABLE t SET TABLESPACE space");
    standby.catch_up(&primary);
    assert_eq!(standby.fingerprint("src"), primary.fingerprint("src"));
    assert_eq!(standby.dirs_of("src").len(), 2);
    standby.amcheck("src");
    standby.promote();
    standby.connect("src").exec("DELETE FROM t");
}
