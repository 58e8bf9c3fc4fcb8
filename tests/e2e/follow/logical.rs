//! Subscriptions: migrations, load, and what production is spared.

use std::process::Stdio;

use super::*;

#[test]
fn additions_are_made_in_place_and_other_migrations_by_a_fresh_copy() {
    let pair = Pair::new();
    pair.follow("logical");
    let in_place = [
        "ALTER TABLE customer ADD note text COLLATE \"POSIX\"; UPDATE customer SET note = id; CREATE INDEX ON customer (note);
         ALTER TABLE sales ADD price numeric(5, 2); UPDATE sales SET price = 1; COMMENT ON COLUMN sales.price IS 'net'",
        "CREATE SCHEMA more; CREATE TYPE more.kind AS ENUM ('a');
         CREATE TABLE more.item (id serial PRIMARY KEY, kind more.kind, customer int REFERENCES customer);
         INSERT INTO more.item (customer) VALUES (1), (2); CREATE TABLE more.log AS SELECT 1 AS n;
         CREATE TABLE sales_2 PARTITION OF sales FOR VALUES IN (2); INSERT INTO sales VALUES (2);
         CREATE MATERIALIZED VIEW items AS TABLE more.item",
        "UPDATE more.item SET kind = 'a'; UPDATE more.log SET n = 2; REFRESH MATERIALIZED VIEW items; TRUNCATE sales;
         CREATE TEMP TABLE passing (id serial PRIMARY KEY); GRANT SELECT ON customer TO PUBLIC; ANALYZE",
    ];
    let afresh = [
        "ALTER TABLE sales ALTER price TYPE numeric(5, 2) USING 2",
        "ALTER TABLE orders ADD luck float DEFAULT random(); ALTER TABLE orders ALTER luck DROP DEFAULT",
        "ALTER TABLE orders ADD fleeting int; UPDATE orders SET fleeting = 1; ALTER TABLE orders DROP fleeting",
        "ALTER TYPE mood ADD VALUE 'mad'",
        "ALTER TABLE customer ADD CHECK (id > 0)",
        "ALTER TABLE more.item RENAME TO thing",
        "CREATE OR REPLACE VIEW names AS SELECT name FROM customer WHERE id > 1",
    ];
    for migration in in_place.into_iter().chain(afresh) {
        let app = pair.app();
        app.exec(migration).exec(CHANGES);
        assert_eq!(pair.refresh(), afresh.contains(&migration), "{migration}");
        pair.assert_current();
    }
    assert_eq!(pair.on_production(), "1|1");
    pair.here.admin().exec("SELECT unfollow_database('prod')");
    assert_eq!(pair.on_production(), "0|0");
    pair.here.connect("prod").exec("INSERT INTO customer DEFAULT VALUES");
}

#[test]
fn a_new_column_does_not_stop_the_subscription_until_the_next_refresh() {
    let pair = Pair::new();
    pair.follow("logical");
    pair.app().exec("ALTER TABLE customer ADD note text; UPDATE customer SET note = 'x'");
    pair.here.connect("prod").wait_until("SELECT bool_and(to_jsonb(c) @> '{\"note\": \"x\"}') FROM customer c");
    assert!(!pair.refresh());
    pair.assert_current();
    pair.assert_tidy();
}

#[test]
fn every_missing_prerequisite_is_listed_with_sql_that_mends_it() {
    let recipe = production_recipe().set("wal_level", "replica").set("synchronous_commit", "local");
    let pair = Pair::of(following_server(), recipe.set("synchronous_standby_names", "*").start());
    let root = pair.production.connect("shop");
    root.exec(format!("CREATE ROLE reader LOGIN PASSWORD {} IN ROLE pg_read_all_data", literal(PASSWORD)));
    root.exec("ALTER ROLE reader SET lo_compat_privileges = on");
    let (admin, call) = (pair.here.admin(), |more| super::call(&pair.production, "reader", "logical", more));
    let error = admin.fails(call(""));
    assert_eq!(error.has_code("55000").detail.lines().count(), 4, "{error}");
    error.detail.lines().for_each(|line| _ = root.exec(line.rsplit_once(": ").unwrap().1));
    pair.production.restart();

    pair.here.configure([("max_worker_processes", "6")]);
    pair.here.restart();
    let lacking = pair.here.admin().fails(call(", publication => 'pg_clone'")).detail;
    pair.here.admin().exec(lacking.rsplit_once(": ").unwrap().1);
    pair.here.restart();

    let (admin, root) = (pair.here.admin(), pair.production.connect("shop"));
    root.exec("CREATE PUBLICATION part FOR TABLE customer WHERE (id > 1), orders WITH (publish = 'insert')");
    let error = admin.fails(call(", publication => 'part', exclude => '{orders}'"));
    error.mentions("publish every change").mentions("no row filter").mentions("the excluded public.orders");
    root.exec("DROP PUBLICATION part");
    admin.exec(call(", publication => 'pg_clone'"));
    pair.app()
        .exec(CHANGES)
        .exec("CREATE TABLE unpublished AS SELECT 1 AS id; ALTER TABLE unpublished ADD PRIMARY KEY (id)");
    assert!(!pair.refresh());
    pair.assert_current();
    admin.exec("DROP DATABASE prod WITH (FORCE)");
    assert_eq!(pair.on_production(), "0|1");
}

#[test]
fn productions_writes_never_fail_for_want_of_a_replica_identity() {
    let pair = Pair::new();
    let app = pair.app();
    app.exec(
        "CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE TABLE nothing (id int PRIMARY KEY);
         ALTER TABLE nothing REPLICA IDENTITY NOTHING; ALTER TABLE customer REPLICA IDENTITY FULL;
         INSERT INTO deferred VALUES (1); INSERT INTO nothing VALUES (1)",
    );
    let admin = pair.follow("logical");
    app.exec(CHANGES).exec("UPDATE deferred SET id = 2; DELETE FROM nothing");
    assert!(!pair.refresh());
    pair.assert_current();

    app.exec("ALTER TABLE payment DISABLE TRIGGER audit; ALTER TABLE payment REPLICA IDENTITY FULL");
    assert!(pair.refresh());
    app.exec("ALTER TABLE payment ADD twice int GENERATED ALWAYS AS (id * 2) STORED; UPDATE payment SET id = id");
    assert!(pair.refresh());

    app.exec("ALTER TABLE orders DROP CONSTRAINT orders_pkey");
    admin.wait_until("SELECT last_error LIKE '%orders has no index as its replica identity' FROM pg_clone_followers");
    app.exec(CHANGES);
    assert!(pair.refresh());
    pair.assert_current();
}

#[test]
fn a_slot_that_keeps_too_much_wal_is_given_up_and_made_again() {
    let pair = Pair::new();
    let admin = pair.follow("logical");
    admin.wait_until("SELECT lag_bytes >= 0 AND retained_wal_bytes >= 0 FROM pg_clone_follower_metrics");
    // The subscription fails from here on.
    pair.app().exec("ALTER TABLE customer RENAME mood TO temper; UPDATE customer SET temper = 'sad'");
    admin.wait_until("SELECT last_error LIKE '%not running%' FROM pg_clone_followers");
    pair.here.alter_system("pg_clone.max_retained_wal", "1");
    pair.app().exec("SELECT pg_logical_emit_message(true, 'test', repeat('x', 2000000))");
    admin.wait_until("SELECT slot IS NULL AND last_error LIKE '%gave up the slot%' FROM pg_clone_followers");
    assert_eq!(pair.on_production(), "0|0");
    pair.here.alter_system("pg_clone.max_retained_wal", "DEFAULT");
    assert!(pair.refresh());
    pair.assert_current();
    assert_eq!(
        (pair.on_production(), admin.value("SELECT last_error FROM pg_clone_followers")),
        ("1|1".into(), "NULL".into())
    );
}

const IS_BALANCED: &str =
    "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = ALL (SELECT sum(tbalance) FROM pgbench_tellers
    UNION ALL SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT sum(delta) FROM pgbench_history)";

fn load(production: &Cluster) -> Running {
    let app = production.connect("shop");
    production.program("pgbench").args(["--initialize", "--init-steps=dtp", "shop"]).run();
    app.exec(
        "ALTER TABLE pgbench_history ADD id serial PRIMARY KEY; INSERT INTO pgbench_branches VALUES (1, 0);
         INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
         INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 100000) n;
         ALTER TABLE pgbench_accounts OWNER TO app; ALTER TABLE pgbench_tellers OWNER TO app;
         ALTER TABLE pgbench_branches OWNER TO app; ALTER TABLE pgbench_history OWNER TO app",
    );
    let options = ["--no-vacuum", "--time=600", "--client=2", "--rate=500", "shop"];
    let load = Running::start(production.program("pgbench").args(options).stdout(Stdio::null()));
    app.wait_until("SELECT count(*) > 0 FROM pgbench_history");
    load
}

/// A branch's first row must get a free key, though more rows have arrived since the refresh.
#[test]
fn two_servers_follow_a_busy_production_and_their_clones_carry_no_subscription() {
    let (pair, second) = (Pair::new(), following_server());
    let mut load = load(&pair.production);
    // A key that no sequence has given must not use the sequence up.
    pair.app().exec("INSERT INTO pgbench_history (id) VALUES (2147483647)");
    second.admin().exec(pair.call("dump", ""));
    assert!(second.connect("prod").is(IS_BALANCED));
    second.admin().exec("DROP DATABASE prod WITH (FORCE)").exec(pair.call("logical", ""));
    let admin = pair.follow("logical");
    let (last, follower) = ("SELECT max(id) FROM pgbench_history WHERE delta IS NOT NULL", pair.here.connect("prod"));
    for _ in 0..3 {
        let at_call = pair.app().int(last);
        assert!(!pair.refresh());
        let refreshed = follower.int(last);
        assert!(refreshed >= at_call);
        follower.wait_until(format!("SELECT ({last}) > {refreshed} + 50"));
        admin.exec("SELECT clone_database('prod', 'copy')");
        pair.here.visit("copy", |copy| {
            assert!(copy.is(IS_BALANCED));
            assert!(copy.int(last) < copy.int("INSERT INTO pgbench_history DEFAULT VALUES RETURNING id"));
            assert!(!pair.here.program("pg_dump").args(["--schema-only", "copy"]).run().contains("SUBSCRIPTION"));
            copy.exec("DROP TABLE pgbench_history");
        });
        assert_eq!(admin.value("SELECT datname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid"), "prod");
        admin.exec("SELECT drop_clone('copy', force => true)");
    }
    admin.exec("SELECT unfollow_database('prod')");
    assert!(!load.has_ended());
    drop(load);
    pair.app()
        .wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench' AND state <> 'idle'");
    second.admin().exec("SELECT refresh_follower('prod')");
    assert_same_dump(&pair.production, &second, "prod");
    assert_eq!(pair.on_production(), "1|1");
}

#[test]
fn a_busy_subscriber_that_pg_clone_has_not_made_can_be_cloned() {
    let pair = Pair::new();
    let _load = load(&pair.production);
    let (admin, subscriber) = (pair.here.admin(), pair.here.create_database("sub"));
    pair.here.program("pgbench").args(["--initialize", "--init-steps=dtp", "sub"]).run();
    pair.app()
        .exec("CREATE PUBLICATION bank FOR TABLE pgbench_accounts, pgbench_tellers, pgbench_branches, pgbench_history");
    subscriber.exec("ALTER TABLE pgbench_history ADD id int PRIMARY KEY");
    subscriber
        .exec(format!("CREATE SUBSCRIPTION bank CONNECTION '{}' PUBLICATION bank", pair.production.conninfo("shop")));
    subscriber.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
    for _ in 0..10 {
        admin.exec("SELECT snapshot_database('sub', 'snap', replace => true)");
    }
    assert!(crate::common::inside(&pair.here, "snap", |cluster, name| cluster.connect(name).is(IS_BALANCED)));
}

#[test]
fn a_publication_of_all_tables_brings_new_ones_and_stays() {
    let pair = Pair::new();
    pair.production.connect("shop").exec("CREATE PUBLICATION \"All\" FOR ALL TABLES");
    pair.here.admin().exec(pair.call("logical", ", publication => 'All'"));
    pair.app().exec(
        "CREATE TABLE later (id serial PRIMARY KEY); INSERT INTO later DEFAULT VALUES; INSERT INTO payment VALUES (2)",
    );
    assert!(!pair.refresh());
    pair.assert_current();
    // No WAL has this row.
    pair.app().exec("ALTER TABLE later SET UNLOGGED; INSERT INTO later DEFAULT VALUES; ALTER TABLE later SET LOGGED");
    pair.refresh();
    pair.assert_current();
    pair.here.admin().exec("SELECT unfollow_database('prod')");
    assert_eq!(pair.on_production(), "0|1");
}

#[test]
fn a_follower_is_cloned_as_it_was_at_its_own_time() {
    let pair = Pair::new();
    let admin = pair.follow("logical");
    admin.exec("SELECT schedule_snapshots('prod', 'daily', '1 day', 2, keep_wal => true)");
    pair.app().exec(CHANGES).exec("CREATE TABLE added AS SELECT 1 AS n");
    assert!(!pair.refresh());
    // The apply worker advances sequences before it commits, so recovery too would have them ahead.
    let contents = |database| {
        let mut all = pair.here.logged_fingerprint(database);
        all.retain(|_, digest| matches!(digest, Digest::Hash(_)));
        all
    };
    let (expected, moment) = (contents("prod"), admin.value("SELECT clock_timestamp()"));
    pair.app().exec(CHANGES);
    assert!(!pair.refresh());
    admin.exec(format!("SELECT clone_database('prod', 'then', as_of => '{moment}')"));
    assert_eq!(contents("then"), expected);
    assert_eq!(pair.here.connect("then").int("SELECT count(*) FROM pg_subscription_rel"), 0);
    pair.here.amcheck("then");
}
