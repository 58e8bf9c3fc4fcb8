//! Logical decoding reads all of the log, our records included.

use std::process::Stdio;

use super::*;

#[test]
fn decoding_sees_its_own_databases_changes_and_no_others() {
    for setup in [OWN, STOCK] {
        let cluster = setup.on(Fs::Xfs).set("wal_level", "logical").start();
        let (admin, src) = (cluster.admin(), cluster.create_sample("src"));
        let create_slot = |name| format!("SELECT pg_create_logical_replication_slot('{name}', 'test_decoding')");
        let changes =
            |slot| format!("SELECT data FROM pg_logical_slot_get_changes('{slot}', NULL, NULL) WHERE data ~ '^table'");
        let insert = |id: i32| format!("INSERT INTO t VALUES ({id}, 'x')");
        let inserted = |id: i32| format!("table public.t: INSERT: id[integer]:{id} v[text]:'x'");
        src.exec(create_slot("polled")).exec(create_slot("streamed"));
        let streamed = cluster.socket_dir().join("streamed");
        let mut receiver = cluster.program("pg_recvlogical");
        receiver.args(["--dbname=src", "--slot=streamed", "--start", "--no-loop", "--file"]).arg(&streamed);
        let _receiver = Running::start(receiver.stderr(Stdio::null()));
        admin.wait_until("SELECT active FROM pg_replication_slots WHERE slot_name = 'streamed'");

        src.exec(insert(-1));
        admin.exec("SELECT clone_database('src', 'dst', wait => '60s')");
        cluster.assert_same("src", "dst");
        assert_eq!(admin.rows("SELECT DISTINCT database FROM pg_replication_slots"), ["src"]);
        cluster.connect("dst").exec(create_slot("in_clone")).exec(insert(-100));
        src.exec(insert(-2));
        admin.exec("BEGIN; SELECT clone_database('src', 'undone', wait => '60s'); ROLLBACK");
        src.exec(insert(-3));
        // The decoded database's own transaction holds our records.
        src.exec(format!("BEGIN; SELECT snapshot_database('dst', 'snap'); {}; COMMIT", insert(-4)));
        assert_eq!(cluster.connect("dst").rows(changes("in_clone")), [inserted(-100)]);
        src.exec(format!("BEGIN; {}; SELECT drop_clone('dst'), drop_clone('snap'); COMMIT", insert(-5)));
        assert_eq!(admin.rows("SELECT slot_name FROM pg_replication_slots ORDER BY 1"), ["polled", "streamed"]);
        src.exec(insert(-6));

        let expected = [-1, -2, -3, -4, -5, -6].map(inserted);
        assert_eq!(src.rows(changes("polled")), expected);
        let received = || std::fs::read_to_string(&streamed).unwrap_or_default();
        eventually("the last change has been streamed", || received().contains(&inserted(-6)));
        assert_eq!(received().lines().filter(|line| line.starts_with("table")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn slot_needs_the_library_until_it_has_passed_our_records() {
    let cluster = OWN.on(Fs::Xfs).set("wal_level", "logical").start();
    cluster.admin().exec("SELECT pg_create_logical_replication_slot('slot', 'test_decoding')");
    cluster.admin().exec("SELECT clone_database('template1', 'dst')");
    let end = cluster.admin().value("SELECT pg_current_wal_insert_lsn()");
    let decode = "SELECT data FROM pg_logical_slot_get_changes('slot', NULL, NULL) WHERE data ~ '^table'";

    restart_with(&cluster, "");
    cluster.admin().fails(decode).mentions("resource manager with ID 203 not registered");

    restart_with(&cluster, "pg_clone");
    let admin = cluster.admin();
    eventually("the slot has passed our records", || {
        admin.exec("CHECKPOINT").exec(decode).is(format!("SELECT restart_lsn >= '{end}' FROM pg_replication_slots"))
    });
    restart_with(&cluster, "");
    let admin = cluster.admin();
    admin.exec("CREATE TABLE later AS SELECT 1 AS n");
    assert_eq!(admin.rows(decode), ["table public.later: INSERT: n[integer]:1"]);
}
