//! A write that slips past the pause costs an attempt, and never makes a wrong clone.

use super::*;

#[test]
fn a_write_at_any_step_is_wholly_in_or_wholly_out_on_the_standby_too() {
    for (preloaded, checksums) in [(false, false), (true, true)] {
        let (cluster, source) = with_source(server(preloaded).checksums(checksums));
        let standby = preloaded.then(|| cluster.standby());
        let (before_record, after_record) = (["quiet", "flushed", "mirrored", "placed"], ["logged", "validated"]);
        for point in before_record.into_iter().chain(after_record) {
            let before = source.fingerprint();
            let held = HeldClone::unguarded(&cluster, point, point);
            // Only one half of the transfer reaches its file.
            source.exec(format!("{DEBIT}; {CREDIT}")).exec("SELECT shared_bytes('debit')");
            let is_in_time = before_record.contains(&point);
            assert_eq!(held.finish().contains(&"it changed".to_owned()), is_in_time, "at {point}");
            let expected = if is_in_time { source.fingerprint() } else { before };
            assert_eq!(cluster.fingerprint(point), expected, "at {point}");
            if let Some(standby) = &standby {
                standby.catch_up(&cluster);
                assert_eq!(standby.fingerprint(point), expected, "at {point}, on the standby");
            }
        }

        // The attempt held at "placed" was logged, and then withdrawn.
        for server in standby.iter().chain([&cluster]) {
            server.assert_no_leftovers();
        }
        let expected = cluster.fingerprint("placed");
        cluster.kill();
        cluster.start();
        assert_eq!(cluster.fingerprint("placed"), expected);
        cluster.assert_no_leftovers();
    }
}

#[test]
fn writes_that_take_no_transaction_id_cost_an_attempt() {
    let (cluster, source) = with_source(server(true));
    source.exec(
        "CREATE SEQUENCE s; INSERT INTO debit SELECT generate_series(1, 1000); DELETE FROM debit WHERE amount > 9",
    );
    let probe = "SELECT last_value, pg_relation_size('debit') FROM s";
    for (target, write) in [("vacuumed", "VACUUM debit"), ("counted", "SELECT setval('s', 500)")] {
        let before = source.value(probe);
        let held = HeldClone::unguarded(&cluster, "mirrored", target);
        // When it has done its work, VACUUM waits for the attempt to end.
        let (admin, waits) = (cluster.admin(), waits_for(source.pid(), "frozenid"));
        let write = source.spawn(write);
        eventually("the write is done", || write.is_finished() || admin.is(&waits));
        assert!(!held.finish().is_empty());
        write.join();
        assert_ne!(source.value(probe), before);
        assert_eq!(cluster.connect(target).value(probe), source.value(probe));
    }
}

#[test]
fn a_write_to_unlogged_tables_is_wholly_in_or_wholly_out() {
    let (cluster, source) = with_source(server(false));
    source.exec("ALTER TABLE debit SET UNLOGGED; ALTER TABLE credit SET UNLOGGED").exec(DEBIT).exec(CREDIT);
    source.exec("SELECT shared_bytes('debit')");

    // The log says nothing of this transfer. One half is written to a file that has yet to be mirrored.
    let held = HeldClone::unguarded(&cluster, "caught_up", "written");
    source.exec(DEBIT).exec(CREDIT);
    held.finish();
    assert_eq!(halves(&cluster, "written"), "2|2");
    drop(source);
    cluster.admin().wait_until("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = 'src')");
    let held = HeldClone::unguarded(&cluster, "flushed", "torn");
    let source = cluster.connect("src");
    source.exec(format!("{DEBIT}; {CREDIT}")).exec("SELECT shared_bytes('debit')");
    held.finish();
    assert_eq!(halves(&cluster, "torn"), "3|3");

    // Nor does it tell of a transaction that is still open when the buffers are written.
    let held = HeldClone::unguarded(&cluster, "quiet", "open");
    source.exec("BEGIN").exec(DEBIT);
    held.hold.release();
    eventually("an attempt fails", || !failed_attempts(&held.session).is_empty() || held.call.is_finished());
    source.exec(CREDIT).exec("COMMIT");
    held.call.join();
    assert_eq!(halves(&cluster, "open"), "4|4");

    // Nor of one that comes and goes before the files are listed. Half is in a file with a settled version, half in a buffer.
    let held = HeldClone::unguarded(&cluster, "written_out", "buffered");
    source.exec(format!("{DEBIT}; {CREDIT}")).exec("SELECT shared_bytes('debit'), pg_sleep(0.05)");
    held.finish();
    assert_eq!(halves(&cluster, "buffered"), "5|5");
}

#[test]
fn a_copy_pauses_nobody_and_is_repeated_if_a_file_was_written_meanwhile() {
    let (cluster, source) = with_source(waiting_server().checksums(false));
    let copy = |target: &str, wait: &str| clone_as(target, wait).replace("wait", "reflink => 'never', wait");
    source.exec(DEBIT).exec(CREDIT);

    // Setting hint bits logs nothing here, but a copy could catch the page half-written.
    let held = HeldClone::start(&cluster, cluster.admin(), "flushed", "1h", copy("hinted", "80s"));
    source.exec("TABLE debit").exec("SELECT shared_bytes('debit')");
    assert!(held.finish().contains(&"it changed".to_owned()));

    let held = HeldClone::start(&cluster, cluster.admin(), "flushed", "1h", copy("written", "80s"));
    source.exec("SET statement_timeout = '30s'").exec(format!("{DEBIT}; {CREDIT}"));
    held.hold.release();
    let made = held.call.join().remove(0);
    assert_eq!((made.text("method"), made.text("paused")), ("copy", "00:00:00"));
    assert_eq!(halves(&cluster, "written"), "2|2");

    source.exec("BEGIN").exec(DEBIT);
    let error = cluster.admin().fails(copy("dst", "100ms"));
    error.has_code(OBJECT_IN_USE).mentions("never paused for a full copy").mentions("reflink is 'never'");
}

/// A transaction removes its dropped tables' files after it has stopped counting as a writer.
#[test]
fn files_that_a_finished_writer_has_yet_to_remove_are_left_out() {
    let (cluster, writer) = with_source(server(false));
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('template1', 'other')");
    writer.exec(DEBIT).exec("SET pg_clone.fault = 'after_commit:hold'");
    let (file, hold) = (cluster.relation_file("src", "debit"), cluster.hold("after_commit"));
    // Only a transaction that has used pg_clone passes its fault points.
    writer.exec("BEGIN; TRUNCATE debit; SELECT set_clone_expiry('other', '1 day')");

    let clone = spawn_waiting(&cluster, &admin, &clone_as("dst", "80s"), "PgCloneWait");
    let commit = writer.spawn("COMMIT");
    clone.join();
    assert!(file.metadata().unwrap().len() > 0);
    hold.release();
    commit.join();
    assert!(!cluster.dirs_of("dst")[0].join(file.file_name().unwrap()).exists());
    cluster.assert_same("src", "dst");
}
