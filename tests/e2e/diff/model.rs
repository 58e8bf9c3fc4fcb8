//! Random changes to both sides, checked against a full comparison while writers run.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::oracle::{self, Contents};
use super::*;

const TABLES: [&str; 4] = ["items", r#""Odd ""heap"".x""#, "events", "identified"];

/// `$T` is a table, `$N` a number and `$W` picks a few rows. One that an earlier change has made impossible is left out.
const WRITES: [&str; 18] = [
    "UPDATE $T SET n = $N WHERE $W",
    "UPDATE $T SET n = n WHERE $W",
    "UPDATE $T SET n = n + 1",
    "UPDATE $T SET extra = nullif($N % 3, 0) WHERE $W",
    "UPDATE $T SET id = id + 1000 + $N WHERE $W",
    "UPDATE events SET id = -id WHERE $W",
    "UPDATE items SET body = repeat(md5('$N'), 200) WHERE $W",
    "UPDATE identified SET amount = amount * 1.0 WHERE $W",
    "DELETE FROM $T WHERE $W",
    "DELETE FROM $T WHERE id > 400",
    "INSERT INTO $T (id, n) SELECT 5000 + $N + id, 1 FROM generate_series(1, 40) id ON CONFLICT DO NOTHING",
    "BEGIN; DELETE FROM $T WHERE $W; INSERT INTO $T (id) VALUES (-5000); ROLLBACK",
    "BEGIN; SELECT FROM $T WHERE $W FOR KEY SHARE; SAVEPOINT s; UPDATE $T SET n = $N WHERE $W; COMMIT",
    "BEGIN; SELECT FROM $T WHERE $W FOR SHARE; SAVEPOINT s; DELETE FROM $T WHERE $W; ROLLBACK TO s; COMMIT",
    "VACUUM (FREEZE) $T",
    "VACUUM FULL $T",
    "TRUNCATE $T",
    "REFRESH MATERIALIZED VIEW totals",
];

const DDL: [&str; 25] = [
    "ALTER TABLE $T ADD extra int DEFAULT $N",
    "ALTER TABLE $T ADD extra int",
    "ALTER TABLE $T ADD more$N int DEFAULT $N",
    "ALTER TABLE $T ADD extra int DEFAULT 1; ALTER TABLE $T ALTER extra DROP DEFAULT",
    "ALTER TABLE $T ADD late int; UPDATE $T SET late = $N WHERE $W",
    "ALTER TABLE $T DROP extra",
    "ALTER TABLE $T RENAME extra TO extra$N",
    "ALTER TABLE $T RENAME n TO old$N; ALTER TABLE $T ADD n int DEFAULT 0",
    "ALTER TABLE items RENAME n TO x; ALTER TABLE items RENAME k TO n; ALTER TABLE items RENAME x TO k",
    "ALTER TABLE items RENAME TO old$N; CREATE TABLE items AS SELECT id, n FROM old$N WHERE $W",
    "ALTER TABLE low RENAME TO lower$N",
    "ALTER TABLE $T DROP n, ADD n int",
    "ALTER TABLE $T ALTER n TYPE bigint",
    "ALTER TABLE $T ALTER n SET DEFAULT $N",
    "ALTER TABLE $T RENAME n TO m",
    "ALTER TABLE items DROP CONSTRAINT items_pkey",
    "ALTER TABLE identified RENAME TO renamed",
    "ALTER TABLE events DETACH PARTITION low",
    "ALTER TYPE mood RENAME VALUE 'fine' TO 'okay'",
    "ALTER TYPE mood ADD VALUE 'new'",
    "ALTER TYPE pair ADD ATTRIBUTE z int",
    "CREATE INDEX ON $T (n)",
    "CREATE TABLE fresh AS SELECT id FROM $T WHERE $W",
    "CREATE VIEW passing AS SELECT id FROM $T; DROP VIEW passing",
    "COMMENT ON TABLE $T IS '$N'",
];

fn change(random: &mut Random, sessions: &[Session; 2]) {
    let is_ddl = random.bool();
    let sql = random.choice(if is_ddl { &DDL[..] } else { &WRITES }).unwrap();
    let sql = sql.replace("$T", random.choice(TABLES).unwrap()).replace("$N", &random.u16(..900).to_string());
    let sql = sql.replace("$W", &format!("id % 150 = {}", random.u8(..150)));
    let sides = random.choice([0..1, 1..2, 0..2]).unwrap();
    eprintln!("{sides:?}: {sql}");
    for session in &sessions[sides] {
        if let Err(error) = session.try_query(&sql) {
            // The last is for an enum's label that has been renamed.
            assert!(["42", "23", "22023"].iter().any(|code| error.code.starts_with(code)), "{error}");
            session.exec("ROLLBACK");
        }
    }
}

/// Changes the tables in `busy`, and rewrites rows of the others as they are.
fn write(session: &Session, seed: u64, stop: &AtomicBool) {
    for round in (seed % 1000..).take_while(|_| !stop.load(Relaxed)) {
        let (one, other, table) = (round * 37 % 1000 + 1, round * 101 % 1000 + 1, TABLES[round as usize % 4]);
        session.exec(format!(
            "UPDATE busy.accounts SET balance = balance + 1 WHERE id = {one};
             WITH new AS (INSERT INTO busy.first_log VALUES (gen_random_uuid()) RETURNING id) INSERT INTO busy.second_log TABLE new;
             UPDATE busy.accounts SET balance = balance - 1 WHERE id = {other}"
        ));
        _ = session.try_query(format!("UPDATE {table} SET id = id WHERE id = {one}"));
        session.exec("SELECT pg_sleep(0.01)");
    }
}

fn assert_one_instant(session: &Session, old: &str) {
    let balance = |row| format!("({row}->>'balance')::int");
    let (before, after) = (balance("old_row"), balance("new_row"));
    assert!(session.is(format!(
        "SELECT coalesce(sum({after} - {before}), 0) = 0 AND bool_and(change = 'changed') IS NOT FALSE
         FROM row_diff('{old}', 'b', 'busy.accounts')"
    )));
    let logs =
        session.rows(format!("SELECT inserted, deleted FROM table_diff('{old}', 'b') WHERE relation LIKE 'busy.%log'"));
    assert!(logs.is_empty() || logs == [logs[0].clone(), logs[0].clone()], "{logs:?}");
}

fn run(fs: Fs) {
    let (mut random, cluster) = (Random::seeded_for(fs), quiet_cluster(fs, true).set("fsync", "off").start());
    let admin = cluster.admin();
    let origin = cluster.create_database("origin");
    let at_first = Contents::of(origin.exec(include_str!("model.sql")).exec("VACUUM (FREEZE)"));
    admin.exec("SELECT snapshot_database('origin', 'snap')");
    for _ in 0..rounds("PG_CLONE_DIFF_ROUNDS", 1) {
        admin.exec("SELECT clone_database('snap', 'a')");
        let early = [cluster.connect("a"), cluster.connect("a")];
        (0..2).for_each(|_| change(&mut random, &early));
        let at_parting = Contents::of(early[0].exec("CREATE TABLE busy.untouched ()"));
        admin.exec("SELECT clone_database('a', 'b')");
        let sessions = ["a", "b"].map(|name| cluster.connect(name));
        for turn in 0..3 {
            (0..3).for_each(|_| change(&mut random, &sessions));
            if random.bool() {
                admin.exec("CHECKPOINT");
            }
            sessions[1].exec(format!("SET work_mem = '{}'", ["64kB", "4MB"][turn % 2]));
            let ([a, b], stop) = (sessions.each_ref().map(Contents::of), AtomicBool::new(false));
            let (old, contents) = if turn == 2 { ("snap", &at_first) } else { ("a", &a) };
            let dumps_differ = dump(&cluster, if old == "a" { "a" } else { "origin" }) != dump(&cluster, "b");
            thread::scope(|scope| {
                for name in ["a", "b"] {
                    let (writer, seed, stop) = (cluster.connect(name), random.u64(..), &stop);
                    scope.spawn(move || write(&writer, seed, stop));
                }
                let _stop_however_this_ends = Stop(&stop);
                oracle::check(
                    &sessions[1],
                    (old, contents),
                    ("b", &b),
                    if turn == 2 { &at_first } else { &at_parting },
                    |differs| random.u8(..8) < if differs { 5 } else { 1 },
                );
                assert_one_instant(&admin, old);
                let objects = admin.rows(format!("SELECT * FROM schema_diff('{old}', 'b')"));
                assert_eq!(!objects.is_empty(), dumps_differ, "{objects:?}");
            });
        }
        admin.exec("SELECT drop_clone('a', force => true), drop_clone('b', force => true)");
    }
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn diffs_equal_a_full_comparison_on_xfs() {
    run(Fs::Xfs);
}

#[test]
fn diffs_equal_a_full_comparison_on_btrfs() {
    run(Fs::Btrfs);
}

#[test]
fn diffs_equal_a_full_comparison_on_ext4() {
    run(Fs::Ext4);
}
