//! Commit status is shared by all databases, so no transaction with an ID may be open at a clone's moment.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::*;

#[test]
fn idle_connections_and_readers_are_no_obstacle_without_preloading() {
    let (cluster, source) = with_source(server(false));
    source.exec(DEBIT).exec(CREDIT);
    let (in_transaction, running) = (cluster.connect("src"), cluster.connect("src"));
    in_transaction.exec("BEGIN ISOLATION LEVEL SERIALIZABLE; DECLARE c CURSOR FOR TABLE debit");
    source.exec("SELECT pg_advisory_lock(1)");
    let query = spawn_waiting(&cluster, &running, "SELECT pg_advisory_lock(1) FROM credit", "advisory");

    let made = cluster.admin().row(clone_as("dst", "60s"));
    assert_eq!((made.text("method"), made.text("paused")), ("reflink", "00:00:00"));
    source.exec("SELECT pg_advisory_unlock(1)");
    assert_eq!(query.join().len(), 1);
    assert_eq!(in_transaction.value("FETCH c"), "1");
    cluster.assert_same("src", "dst");
}

#[test]
fn open_and_prepared_transactions_are_named_or_waited_for() {
    for preloaded in [false, true] {
        let (cluster, writer) = with_source(waiting_server().preloaded(preloaded));
        let admin = cluster.admin();
        let named = format!("pid {} (client backend, in a transaction for ", writer.pid());
        writer.exec("BEGIN; SAVEPOINT s").exec(DEBIT);
        admin.fails(clone_as("dst", "100ms")).has_code(OBJECT_IN_USE).mentions(named);
        writer.exec(CREDIT).exec("PREPARE TRANSACTION 'in doubt'");
        admin.fails(clone_as("dst", "100ms")).has_code(OBJECT_IN_USE).mentions("prepared transaction \"in doubt\"");
        cluster.assert_no_trace_of("dst");

        let call = spawn_waiting(&cluster, &admin, &clone_as("dst", "80s"), "PgCloneWait");
        writer.exec("BEGIN").exec(DEBIT);
        cluster.connect("src").exec("COMMIT PREPARED 'in doubt'");
        writer.exec(CREDIT).exec("COMMIT");
        call.join();
        assert_eq!(halves(&cluster, "dst"), "2|2");
    }
}

#[test]
fn a_transaction_that_opens_after_the_catch_up_is_waited_for() {
    let (cluster, writer) = with_source(server(false));
    let held = HeldClone::unguarded(&cluster, "caught_up", "dst");
    writer.exec("BEGIN").exec(DEBIT);
    held.hold.release();
    eventually("an attempt fails", || !failed_attempts(&held.session).is_empty() || held.call.is_finished());
    writer.exec(CREDIT).exec("COMMIT");
    held.call.join();
    assert_eq!(halves(&cluster, "dst"), "1|1");
}

#[test]
fn a_long_writer_holds_up_only_the_clone_and_only_for_its_wait() {
    let (cluster, writer) = with_source(server(true));
    cluster.create_database("third");
    let (admin, other) = (cluster.admin(), cluster.connect("src"));
    writer.exec("BEGIN").exec(DEBIT);
    admin.exec("SET pg_clone.max_pause = '1h'");
    let call = spawn_waiting(&cluster, &admin, &clone_as("dst", "80s"), "PgCloneWait");

    // This waits for every process to answer a signal barrier, the caller and our idle worker among them.
    let bystander = cluster.admin();
    bystander.wait_until("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type LIKE 'pg_clone%')");
    bystander.exec("DROP DATABASE third");
    other.exec(format!("{DEBIT}; {CREDIT}"));
    // The notices are two seconds apart, so the third comes after the default wait.
    let mut notices = 0;
    eventually("the call has waited for six seconds", || {
        assert!(!call.is_finished());
        notices += admin.notices().iter().filter(|notice| notice.contains("waiting for its writers")).count();
        notices >= 3
    });
    writer.exec(CREDIT).exec("COMMIT");
    call.join();
    assert_eq!(halves(&cluster, "dst"), "2|2");
}

#[test]
fn steady_writers_are_named_with_the_advice_to_preload() {
    let (cluster, first) = with_source(server(false));
    let writers = [first, cluster.connect("src")];
    let pids = writers.each_ref().map(Session::pid);
    let stop = AtomicBool::new(false);
    writers[0].exec("BEGIN").exec(DEBIT);
    let outcome = thread::scope(|scope| {
        // Each transaction is short, and begins before the last one ends.
        scope.spawn(|| {
            for turn in (1..).take_while(|_| !stop.load(SeqCst)) {
                writers[turn % 2].exec("BEGIN").exec(DEBIT);
                writers[(turn + 1) % 2].exec("COMMIT");
                thread::sleep(Duration::from_millis(5));
            }
        });
        let outcome = cluster.admin().try_query(clone_as("dst", "500ms"));
        stop.store(true, SeqCst);
        outcome
    });
    let error = outcome.unwrap_err();
    error.has_code(OBJECT_IN_USE).mentions("shared_preload_libraries");
    assert!(pids.iter().any(|pid| error.contains(&format!("pid {pid} (client backend"))), "{error}");
    cluster.assert_no_trace_of("dst");
}

#[test]
fn a_caller_that_has_written_in_the_source_is_refused() {
    let (cluster, source) = with_source(server(true));
    let clone = "SELECT clone_database('src', 'dst')";
    for sql in [
        format!("{DEBIT}; {clone}"),
        format!("SAVEPOINT s; {DEBIT}; RELEASE s; {clone}"),
        format!("SELECT clone_database('src', 'first'); {DEBIT}; {clone}"),
        format!("SELECT clone_database('src', 'first'); SELECT lo_create(0); {clone}"),
        "SELECT clone_database('src', 'dst' || n), lo_from_bytea(0, 'x') FROM generate_series(1, 2) n".into(),
        "INSERT INTO debit SELECT (clone_database('src', 'dst' || n)).files FROM generate_series(1, 2) n".into(),
        format!("WITH written AS ({DEBIT} RETURNING 1) {clone} FROM written"),
    ] {
        source.exec("BEGIN").fails(sql).has_code("25001").mentions("has written in it");
        source.exec("ROLLBACK");
    }
    cluster.assert_no_trace_of("dst");

    source.exec(format!("{clone}; {DEBIT}"));
    assert_eq!(halves(&cluster, "dst"), "0|0");
}

#[test]
fn callers_in_the_source_do_not_wait_for_each_other() {
    let several = |prefix: &str| {
        format!("SELECT clone_database('src', '{prefix}' || n, wait => '20s') FROM generate_series(1, 2) n")
    };
    for preloaded in [false, true] {
        let (cluster, source) = with_source(waiting_server().preloaded(preloaded));
        source.exec(DEBIT).exec(CREDIT).exec("LOAD 'pg_clone'");
        // By this point the caller has a transaction ID.
        let held = HeldClone::start(&cluster, cluster.connect("src"), "published", "500ms", several("a"));
        let others = ["b", "c"].map(|prefix| cluster.connect("src").spawn(several(prefix)));
        others.into_iter().for_each(|call| assert_eq!(call.join().len(), 2));
        held.finish();
        for clone in ["a1", "a2", "b1", "b2", "c1", "c2"] {
            assert_eq!(halves(&cluster, clone), "1|1");
        }

        // One that has written is a writer, even while it clones another database.
        let sql = format!("{DEBIT}; SELECT clone_database('a1', 'other')");
        let held = HeldClone::start(&cluster, source, "published", "500ms", sql);
        cluster.admin().fails(clone_as("dst", "100ms")).mentions(format!("pid {}", held.session.pid()));
        held.finish();
    }
}
