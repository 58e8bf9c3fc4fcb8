//! A clone that does not fit.

use super::*;

/// The source is on a volume of its own, so that filling it does not stop the server's WAL.
fn source_on(volume: &Volume) -> Cluster {
    let cluster = Cluster::on(Fs::Tmpfs).quiet().start();
    cluster.create_tablespace("small", volume);
    cluster.admin().exec("CREATE DATABASE src TABLESPACE small");
    let src = cluster.connect("src");
    src.exec("CREATE TABLE t WITH (fillfactor = 10) AS SELECT generate_series(1, 80000) n").exec("VACUUM FREEZE");
    src.fingerprint();
    src.exec("CHECKPOINT");
    cluster
}

#[test]
fn copy_that_cannot_fit_is_refused_up_front() {
    let volume = Volume::with(Fs::Ext4, 200 * MIB, "");
    let cluster = source_on(&volume);
    let ballast = volume.fill(10 * MIB);
    let admin = cluster.admin();
    admin.fails(CLONE).has_code("53100").mentions("free");
    cluster.assert_no_trace_of("dst");

    drop(ballast);
    admin.exec(CLONE);
    cluster.assert_same("src", "dst");
}

#[test]
fn reflink_needs_no_room_for_the_data_but_warns_that_recovery_might() {
    let volume = Volume::with(Fs::Xfs, 320 * MIB, "");
    let cluster = source_on(&volume);
    let _ballast = volume.fill(20 * MIB);
    let admin = cluster.admin();
    admin.fails("SELECT clone_database('src', 'dst', reflink => 'never')").has_code("53100");
    assert_eq!(admin.row(CLONE).text("method"), "reflink");
    let warnings = admin.warnings();
    assert!(warnings.iter().any(|warning| warning.contains("would not fit")), "{warnings:?}");
    assert_eq!(cluster.fingerprint("dst"), cluster.fingerprint("src"));
}

#[test]
fn disk_with_no_room_for_the_files_gives_a_clean_error() {
    let volume = Volume::with(Fs::Xfs, 320 * MIB, "");
    let cluster = source_on(&volume);
    let original = cluster.fingerprint("src");
    cluster.admin().exec("CHECKPOINT");
    let ballast = volume.fill(0);
    cluster.admin().fails(CLONE).has_code("53100");
    cluster.assert_no_trace_of("dst");

    drop(ballast);
    eventually("the space is back", || volume.free_bytes() > 100 * MIB);
    cluster.admin().exec(CLONE);
    assert_eq!(cluster.fingerprint("dst"), original);
}
