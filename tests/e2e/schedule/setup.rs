//! Setting a schedule up, changing it and removing it.

use super::*;

#[test]
fn the_first_snapshot_is_there_when_the_call_returns() {
    let (cluster, ann) = &start();
    let call = |keep| {
        format!("SELECT schedule_snapshots('app', 'safe', '1 day', {keep}, {SCRIPT}, starting => '2020-01-01 03:00Z')")
    };
    ann.exec(call(7));
    assert_masked(cluster, "safe");
    let columns = "name, source, role, keep, script, failures, last_error, last_success <= now(), (next_run AT TIME ZONE 'UTC')::time";
    assert_eq!(state(ann, columns), "safe|app|ann|7|UPDATE users SET email = id::text|0|NULL|t|03:00:00");

    // A deployment can repeat the call. Only new rules give a new snapshot, and bad ones leave all as it was.
    ann.exec(call(3));
    ann.fails("SELECT schedule_snapshots('app', 'safe', '1 day', 2, empty => '{typo}')").has_code("42P01");
    assert_eq!((snapshots(ann), state(ann, "keep, empty")), (vec!["safe".into()], "3|NULL".into()));
    ann.exec("SELECT schedule_snapshots('app', 'safe', '1 day', 2, empty => '{users}')");
    assert_eq!((snapshots(ann).len(), query_in(cluster, "safe", "SELECT count(*) FROM users")), (2, "0".into()));

    // It goes with the source's name, and no clone has it.
    ann.exec("SELECT snapshot_database('app', 'snap')")
        .exec("SELECT restore_database('app', 'snap', keep_as => 'kept')");
    ann.exec("ALTER DATABASE app RESET ALL").exec("ALTER DATABASE app RENAME TO shop");
    assert_eq!(state(ann, "source, empty"), "shop|{users}");
    ann.exec("DROP DATABASE shop");
    assert_eq!(state(ann, "count(*)"), "0");
    assert_tidy(cluster);
}

#[test]
fn in_a_transaction_the_schedule_begins_with_the_commit() {
    let (cluster, ann) = &start();
    // Long enough to be TOASTed.
    let script = format!(
        "UPDATE users SET email = id -- {}",
        ann.value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 900) n")
    );
    let call = format!("BEGIN; SELECT schedule_snapshots('app', 'safe', '1 day', 1, '{script}')");
    ann.exec(&call).exec("ROLLBACK");
    assert_eq!(state(ann, "count(*)"), "0");
    ann.exec(&call).exec("COMMIT");
    wait_for(ann, "last_success IS NOT NULL");
    assert_masked(cluster, "safe");
    assert_eq!((state(ann, "script"), run_in(cluster, "app", "SHOW pg_clone.origin")), (script, vec![String::new()]));
    stop(cluster, "safe");
    assert_eq!(snapshots(ann), ["safe"]);
}

#[test]
fn only_a_snapshot_by_the_present_rules_spares_the_first_run() {
    let (cluster, ann) = &start();
    let call = format!("SELECT schedule_snapshots('app', 'safe', '1 day', 1, {SCRIPT})");
    ann.exec(&call).exec("SELECT drop_clone('safe')").exec("SELECT snapshot_database('app', 'safe')");
    ann.fails(format!("BEGIN; {call}")).has_code("25001").mentions("not masked");
    ann.exec("ROLLBACK").exec(&call);
    assert_masked(cluster, "safe");

    let failing = "SELECT schedule_snapshots('app', 'safe', '1 day', 1, 'SELECT 1 / 0')";
    ann.exec(format!("BEGIN; {failing}; COMMIT")).exec(format!("BEGIN; {failing}; COMMIT"));
    assert_eq!(state(ann, "due_at <= now()"), "t");
    ann.fails(failing).has_code("22012");
}

#[test]
fn a_bad_schedule_is_refused() {
    let (cluster, ann) = &start();
    cluster.admin().exec("CREATE ROLE bob LOGIN CREATEDB").exec("CREATE DATABASE bobs OWNER bob");
    cluster.admin().exec("ALTER DATABASE app IS_TEMPLATE true");
    ann.exec("SELECT schedule_snapshots('app', 'nightly', '1 day', 1)");
    let bob = cluster.connect_as("bob", "postgres");
    for (session, call, code) in [
        (ann, "schedule_snapshots('app', 's', '0.5s', 1)", "22023"),
        (ann, "schedule_snapshots('app', 's', '-1 day', 1)", "22023"),
        (ann, "schedule_snapshots('app', 's', '1 day', 0)", "22023"),
        (ann, "schedule_snapshots('app', 's', '1 day', NULL)", "22004"),
        (ann, "schedule_snapshots('app', 's', '1 day', 1, starting => 'infinity')", "22023"),
        (ann, "schedule_snapshots('app', repeat('s', 44), '1 day', 1)", "42622"),
        (ann, "schedule_snapshots('nothing', 's', '1 day', 1)", "3D000"),
        (ann, "schedule_snapshots('app', 'app', '1 day', 1)", "42809"),
        (ann, "unschedule_snapshots('Nightly')", "42704"),
        (ann, "snapshot_at('nothing', now())", "3D000"),
        (&bob, "schedule_snapshots('app', 's', '1 day', 1)", "42501"),
        (&bob, "schedule_snapshots('bobs', 'nightly', '1 day', 1)", "42710"),
        (&bob, "unschedule_snapshots('nightly')", "42501"),
    ] {
        session.fails(format!("SELECT {call}")).has_code(code);
    }
    assert_eq!((state(ann, "name"), snapshots(ann)), ("nightly".into(), vec!["nightly".into()]));

    cluster.configure([("shared_preload_libraries", "")]);
    cluster.restart();
    cluster.admin().fails("SELECT schedule_snapshots('app', 's', '1 day', 1)").has_code("55000").mentions("preloaded");
    cluster.admin().exec("SELECT unschedule_snapshots('nightly')");
}

#[test]
fn snapshot_at_finds_the_newest_by_then() {
    let (cluster, ann) = &start();
    create_small(cluster, "other");
    let moments = [
        "snapshot_database('app', 'b')",
        "snapshot_database('app', 'a')",
        "snapshot_database('other', 'c')",
        "clone_database('app', 'd')",
    ]
    .map(|call| cluster.admin().exec(format!("SELECT {call}")).value("SELECT clock_timestamp()"));
    let at = |moment: &str| ann.value(format!("SELECT snapshot_at('app', {moment})"));
    assert_eq!(moments.map(|moment| at(&literal(&moment))), ["b", "a", "a", "a"]);
    let made = "(SELECT created_at FROM pg_clone_databases WHERE database = 'b')";
    assert_eq!([made, &format!("{made} - interval '1us'"), "'-infinity'"].map(at), ["b", "NULL", "NULL"]);
    ann.exec("SELECT restore_database('app', snapshot_at('app', now()))");
    assert_eq!(at("now()"), "a");
}
