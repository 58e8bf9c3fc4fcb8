//! Who is paused, who is not, and how a pause ends.

use super::*;

const PAUSE: &str = "PgClonePause";

#[test]
fn writers_wait_while_readers_and_other_databases_carry_on() {
    let (cluster, source) = with_source(server(true));
    cluster.create_database("third");
    source.exec("CREATE SEQUENCE s; CREATE TABLE t AS SELECT 1 AS id").exec(DEBIT).exec(CREDIT);
    let writes = [
        DEBIT,
        "WITH gone AS (DELETE FROM credit RETURNING 1) SELECT FROM gone",
        "SELECT FROM t FOR KEY SHARE",
        "SELECT nextval('s')",
        "SELECT lo_create(0)",
        "SELECT pg_current_xact_id()",
        "CREATE TEMPORARY TABLE mine ()",
        "COPY t FROM PROGRAM 'echo 2'",
        "DO 'BEGIN INSERT INTO t VALUES (3); END'",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (4)",
        "VACUUM debit",
    ];
    let writers = writes.map(|_| cluster.connect("src"));
    let held = HeldClone::pausing(&cluster, "dst");
    let paused: Vec<_> =
        writers.iter().zip(writes).map(|(writer, sql)| spawn_waiting(&cluster, writer, sql, PAUSE)).collect();

    let reader = cluster.connect("src");
    reader.exec("SET statement_timeout = '30s'");
    reader
        .exec("BEGIN; TABLE debit; COPY t TO '/dev/null'; EXPLAIN DELETE FROM t; LOCK t IN ACCESS SHARE MODE; COMMIT");
    // Dropping a database also waits for the paused backends to answer a signal barrier.
    cluster.admin().exec("CREATE TABLE elsewhere AS SELECT 1").exec("DROP DATABASE third");
    assert!(paused.iter().all(|write| !write.is_finished()));

    held.hold.release();
    let made = held.call.join().remove(0);
    assert_ne!(made.text("paused"), "00:00:00");
    paused.into_iter().for_each(|write| drop(write.join()));
    assert_eq!((halves(&cluster, "dst"), halves(&cluster, "src")), ("1|1".into(), "2|0".into()));
}

#[test]
fn cancelling_or_ending_the_caller_frees_the_writers() {
    let (cluster, writer) = with_source(server(true));
    let admin = cluster.admin();
    // The driver loses a last error if it reads the end of the connection along with it.
    for (signal, codes, logged) in [
        ("pg_cancel_backend", &["57014"][..], "canceling statement due to user request"),
        ("pg_terminate_backend", &["57P01", "08006"], "terminating connection due to administrator command"),
    ] {
        let held = HeldClone::pausing(&cluster, "dst");
        let write = spawn_waiting(&cluster, &writer, DEBIT, PAUSE);
        admin.exec(format!("SELECT {signal}({})", held.session.pid()));
        write.join();
        let error = held.call.fails();
        assert!(codes.contains(&error.code.as_str()), "{error}");
        cluster.log().wait_for(0, logged);
        eventually("the files are gone", || cluster.stray_files().is_empty());
        cluster.assert_no_trace_of("dst");
    }

    // A paused statement can be cancelled like any other.
    let held = HeldClone::pausing(&cluster, "dst");
    let write = spawn_waiting(&cluster, &writer, DEBIT, PAUSE);
    write.cancel();
    write.fails().has_code("57014");
    held.finish();

    // So can a call that waits for a writer.
    writer.exec("BEGIN").exec(DEBIT);
    let call = spawn_waiting(&cluster, &admin, &clone_as("second", "1h"), "PgCloneWait");
    call.cancel();
    call.fails().has_code("57014");
}

#[test]
fn a_pause_ends_at_max_pause_even_if_the_caller_is_stuck() {
    let (cluster, writer) = with_source(waiting_server());
    let held = HeldClone::start(&cluster, cluster.admin(), "flushed", "300ms", clone_as("dst", "80s"));
    writer.exec("SET statement_timeout = '30s'").exec(format!("{DEBIT}; {CREDIT}"));
    held.hold.release();
    assert_eq!(held.call.join()[0].text("paused"), "00:00:00.3");
    assert_eq!(halves(&cluster, "dst"), "1|1");

    // With no time left for another attempt, the error suggests a longer pause.
    let held = HeldClone::start(&cluster, cluster.admin(), "flushed", "300ms", clone_as("second", "0"));
    writer.exec(DEBIT);
    held.hold.release();
    held.call
        .fails()
        .has_code(OBJECT_IN_USE)
        .mentions("pg_clone.max_pause was too short")
        .mentions("ms would probably do");
}

#[test]
fn a_writer_that_outlasts_an_attempt_does_not_hold_the_others() {
    let (cluster, long) = with_source(waiting_server());
    let held = HeldClone::start(&cluster, cluster.admin(), "caught_up", "1h", clone_as("dst", "80s"));
    long.exec("BEGIN").exec(DEBIT);
    held.hold.release();
    eventually("an attempt is given up", || !failed_attempts(&held.session).is_empty());
    cluster.connect("src").exec("SET statement_timeout = '30s'").exec(format!("{DEBIT}; {CREDIT}"));
    long.exec(CREDIT).exec("COMMIT");
    held.call.join();
    assert_eq!(halves(&cluster, "dst"), "2|2");
}

#[test]
fn a_paused_backend_goes_on_if_a_running_writer_needs_its_lock() {
    let (cluster, running) = with_source(server(true));
    let (admin, holder, probe) = (cluster.admin(), cluster.connect("src"), cluster.connect("src"));
    holder.exec("BEGIN; SELECT pg_advisory_xact_lock(1)");
    // An attempt waits four times as long as the writers took just before it, which leaves time for the steps below.
    running.exec("BEGIN").exec(DEBIT);
    admin
        .exec("SET pg_clone.fault = 'caught_up:hold'; SET pg_clone.max_pause = '1h'; SET client_min_messages = debug1");
    let caught_up = cluster.hold("caught_up");
    let call = spawn_waiting(&cluster, &admin, &clone_as("dst", "80s"), "PgCloneWait");
    running.exec("SELECT pg_sleep(2); ROLLBACK");
    caught_up.wait_until_reached();
    running.exec("BEGIN").exec(DEBIT);
    caught_up.release();

    let (pid, bystander) = (probe.pid(), cluster.admin());
    let probing = probe.spawn("DO 'BEGIN LOOP PERFORM pg_current_xact_id(), pg_sleep(0.01); COMMIT; END LOOP; END'");
    bystander.wait_until(waits_for(pid, PAUSE));
    probing.cancel();
    let paused = spawn_waiting(&cluster, &holder, &format!("{DEBIT}; {CREDIT}; COMMIT"), PAUSE);
    // A transaction that has an ID is never paused.
    running.exec(CREDIT).exec("SELECT pg_advisory_xact_lock(1); COMMIT");
    paused.join();
    call.join();
    assert!(!failed_attempts(&admin).contains(&"a writer did not finish".to_owned()));
    assert_eq!(halves(&cluster, "dst"), "2|2");
}

#[test]
fn only_the_owner_pauses_writers() {
    let (cluster, writer) = with_source(waiting_server());
    cluster.admin().exec("CREATE ROLE guest LOGIN CREATEDB; ALTER DATABASE src IS_TEMPLATE true");
    let guest = cluster.connect_as("guest", "postgres");
    guest.fails("SET pg_clone.max_pause = '1h'").has_code("42501");
    cluster.admin().exec("GRANT SET ON PARAMETER pg_clone.max_pause TO guest");
    let held = HeldClone::start(&cluster, guest, "flushed", "1h", clone_as("dst", "80s"));
    writer.exec("SET statement_timeout = '30s'").exec(format!("{DEBIT}; {CREDIT}"));
    held.hold.release();
    assert_eq!(held.call.join()[0].text("paused"), "00:00:00");
    assert_eq!(halves(&cluster, "dst"), "1|1");

    writer.exec("BEGIN").exec(DEBIT);
    held.session.fails(clone_as("second", "100ms")).has_code(OBJECT_IN_USE).mentions("Only the owner");
}

#[test]
fn the_error_says_why_ext4_pauses_nobody() {
    let (cluster, source) = with_source(Cluster::on(Fs::Ext4).preloaded(true).set("full_page_writes", "off"));
    source.exec("BEGIN").exec(DEBIT);
    let error = cluster.admin().fails(clone_as("dst", "100ms"));
    error.has_code(OBJECT_IN_USE).mentions("never paused for a full copy").mentions("ext4");
}
