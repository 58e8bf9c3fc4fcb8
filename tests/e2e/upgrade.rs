//! pg_upgrade, which keeps each database's OID and so its lineage.

use pg_clone_tests::*;

use crate::backups::*;

/// PostgreSQL 15.20 gives every column the option pg_attver, and an upgrade to 18.6, which is older, fails on it.
pub const DROP_COLUMN_OPTIONS: &str =
    "UPDATE pg_attribute SET attoptions = NULL WHERE attrelid >= 16384 AND attoptions IS NOT NULL";

struct Upgrade {
    old: Cluster,
    new: Cluster,
}

impl Upgrade {
    /// The old cluster is running, and not preloaded yet.
    fn new(setup: Setup) -> Self {
        let volume = Volume::new(Fs::Xfs);
        let old = STOCK.on(&volume).installation(old_bindir()).restore(|data| {
            let options = ["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C", "--data-checksums"];
            as_server_user(old_bindir().join("initdb")).args(options).arg(data).run();
        });
        old.start();
        old.admin().exec("CREATE EXTENSION pg_clone").exec(DROP_COLUMN_OPTIONS);
        old.connect("template1").exec("CREATE EXTENSION amcheck");
        let new = setup.on(&volume).without_extension().start();
        // A preloaded server records that its lineages are protected, which must not outlast the upgrade.
        if setup.preloaded {
            new.admin().wait_until("SELECT count(*) = 1 FROM pg_db_role_setting");
        }
        new.stop();
        Self { old, new }
    }

    fn run(&self, option: &str) -> Result<String, String> {
        let mut upgrade = self.new.program("pg_upgrade");
        upgrade.args([option, "--no-sync"]).arg("--old-bindir").arg(old_bindir());
        upgrade.arg("--old-datadir").arg(self.old.data_dir()).arg("--new-datadir").arg(self.new.data_dir());
        upgrade.try_run().inspect_err(|_| {
            for log in files_below(&self.new.data_dir().join("pg_upgrade_output.d")) {
                let text = std::fs::read_to_string(&log).unwrap_or_default();
                text.lines().filter(|line| line.to_lowercase().contains("error")).for_each(|line| eprintln!("{line}"));
            }
        })
    }
}

fn create_source(old: &Cluster) -> Session {
    let source = old.create_sample("src");
    source.exec(DROP_COLUMN_OPTIONS);
    source
}

#[test]
fn upgrade_keeps_clones_snapshots_lineage_and_sharing() {
    let upgrade = Upgrade::new(STOCK);
    let Upgrade { old, new } = &upgrade;
    create_source(old).exec("VACUUM FREEZE");
    let in_snapshot = old.fingerprint("src");
    old.admin().exec("SELECT snapshot_database('src', 'snap'), clone_database('src', 'dst', expires_in => '1 day')");
    old.admin().exec("SELECT restore_database('src', 'snap')");
    change(old, "src");
    change(old, "dst");
    old.stop();
    let refusal = upgrade.run("--check").unwrap_err();
    assert!(refusal.contains("All non-template0 databases must allow connections"), "{refusal}");

    old.start();
    // What the restore replaced is an invalid database, which stops pg_upgrade too.
    let mut state = State::of(old);
    assert!(state.lineage.remove(1).starts_with("pg_clone_replaced"));
    old.admin().exec("SELECT prepare_clone_upgrade()");
    old.stop();
    upgrade.run("--link").unwrap();
    std::fs::remove_dir_all(old.data_dir()).unwrap();
    new.start();
    new.admin().exec("SELECT finish_clone_upgrade()");

    assert!(is_shared(&new.relation_file("dst", "docs")));
    state.assert_in(new);
    new.admin().exec("SELECT restore_database('src', 'snap')");
    assert_eq!(new.fingerprint("src"), in_snapshot);
    new.admin().exec("SELECT drop_clone('dst')");
    new.verify_checksums();
}

#[test]
fn nothing_expires_while_preloaded_clusters_are_upgraded() {
    let upgrade = Upgrade::new(OWN);
    let Upgrade { old, new } = &upgrade;
    restart_with(old, "pg_clone");
    create_source(old);
    old.admin().exec("SELECT clone_database('src', name) FROM unnest('{dst, due, gone}'::text[]) name");
    old.admin().exec("SELECT drop_clone('gone')");
    change(old, "dst");
    // Without the library, nothing drops the clone before pg_upgrade starts the server.
    restart_with(old, "");
    let mut state = State::of(old);
    old.admin().exec("SELECT set_clone_expiry('due', '1ms')");
    old.stop();
    for cluster in [old, new] {
        cluster.configure([("shared_preload_libraries", "pg_clone"), ("pg_clone.intercept", "on")]);
        cluster.configure([("pg_clone.expiry_grace", "0")]);
    }

    upgrade.run("--clone").unwrap();
    new.start();
    new.log().wait_for(0, "pg_clone dropped expired database \"due\"");
    state.contents.remove("due");
    state.lineage.retain(|row| !row.starts_with("due|"));
    state.assert_in(new);
    new.admin().exec("SELECT clone_database('dst', 'again')");
    new.assert_same("dst", "again");
}

/// What the two calls have to keep, in a cluster that is preloaded.
fn create_team(cluster: &Cluster) -> Vec<String> {
    create_source(cluster);
    let admin = cluster.admin();
    admin.exec("CREATE ROLE dev LOGIN; ALTER DATABASE src CONNECTION LIMIT 9");
    admin.exec("SELECT schedule_snapshots('src', 'safe', '1 day', 2, $$UPDATE t SET v = 'é'$$, '{docs}')");
    admin.exec("SELECT keep_ready('safe', 1), grant_branch('safe', 'dev', max_branches => 1)");
    team(cluster)
}

fn team(cluster: &Cluster) -> Vec<String> {
    cluster.admin().rows(
        "SET TimeZone = 'UTC'; TABLE pg_clone_schedules; TABLE pg_clone_grants;
         SELECT datname, datallowconn, datconnlimit FROM pg_database ORDER BY 1;
         SELECT setdatabase, setrole, unnest(setconfig) FROM pg_db_role_setting ORDER BY 1, 2, 3",
    )
}

#[test]
fn upgrade_keeps_grants_schedules_and_what_is_masked() {
    let upgrade = Upgrade::new(OWN);
    let Upgrade { old, new } = &upgrade;
    restart_with(old, "pg_clone");
    let before = create_team(old);
    old.admin().exec("SELECT prepare_clone_upgrade()").exec("SELECT prepare_clone_upgrade()");
    old.stop();
    upgrade.run("--clone").unwrap();
    new.start();
    new.try_connect_as("dev", "safe").err().unwrap().has_code("53300");
    let admin = new.admin();
    // A script that is run again, or that goes on to the next major, prepares once more.
    admin.exec("SELECT prepare_clone_upgrade()");
    admin.exec("SELECT finish_clone_upgrade()").exec("SELECT finish_clone_upgrade()");
    assert_eq!(team(new), before);

    admin.fails("SELECT restore_database('src', 'safe')").mentions("masked");
    new.wait_until_ready_folders("safe", 1);
    let first = new.database_oid("safe");
    admin.exec("SELECT schedule_snapshots(source, name, '1s', keep, script, empty) FROM pg_clone_schedules");
    eventually("the schedule runs", || new.database_oid("safe") != first);
    let dev = new.connect_as("dev", "postgres");
    dev.exec("SELECT branch_database('safe', 'mine')").fails("SELECT branch_database('safe', 'more')");
    assert_eq!(new.connect_as("dev", "mine").value("SELECT DISTINCT v FROM t"), "é");
}

/// pg_upgrade reads the state of subscriptions only from PostgreSQL 17 on, and then as this dump does.
#[test]
fn a_subscribers_clone_is_made_fit_for_an_upgrade() {
    let cluster = &STOCK.on(Fs::Xfs).start();
    let (source, admin) = (cluster.create_sample("src"), cluster.admin());
    source.exec("CREATE SUBSCRIPTION feed CONNECTION 'dbname=none' PUBLICATION all_of WITH (connect = false)");
    source.exec("INSERT INTO pg_subscription_rel SELECT oid, 't'::regclass, 'r', '0/1' FROM pg_subscription");
    // Clones keep the rows of a rewritten catalog, as release 0.2.0's have kept all.
    source.exec("VACUUM FULL pg_subscription_rel");
    admin.exec("SELECT clone_database('src', 'dst'), promote_clone('dst'), snapshot_database('src', 'snap')");
    assert_eq!(cluster.connect("dst").int("SELECT count(*) FROM pg_subscription_rel"), 1);
    admin.exec("SELECT prepare_clone_upgrade()");
    for (database, states) in [("src", 1), ("dst", 0), ("snap", 0)] {
        assert_eq!(cluster.connect(database).int("SELECT count(*) FROM pg_subscription_rel"), states);
        cluster.program("pg_dump").args(["--binary-upgrade", "--schema-only", database]).run();
    }
}

#[test]
fn upgrade_keeps_a_server_that_was_cut_off_and_a_snapshots_unlogged_rows() {
    let upgrade = Upgrade::new(STOCK);
    let Upgrade { old, new } = &upgrade;
    old.create_database("src");
    old.connect("src").exec(
        "CREATE FUNCTION needs_host(options text[], catalog oid) RETURNS void LANGUAGE plpgsql AS $$
         BEGIN ASSERT catalog <> 'pg_foreign_server'::regclass OR options::text ~ 'host', 'host is required'; END $$;
         CREATE FOREIGN DATA WRAPPER strict VALIDATOR needs_host;
         CREATE SERVER other FOREIGN DATA WRAPPER strict OPTIONS (host 'x'); CREATE UNLOGGED TABLE cache AS SELECT 1;
         UPDATE pg_attribute SET attoptions = NULL WHERE attrelid >= 16384 AND attoptions IS NOT NULL",
    );
    old.admin().exec("SELECT branch_database('src', 'mine')").exec("SELECT snapshot_database('src', 'snap')");
    old.kill();
    old.start();
    old.admin().exec("SELECT prepare_clone_upgrade()");
    old.stop();
    upgrade.run("--link").unwrap();
    new.start();
    new.admin().exec("SELECT finish_clone_upgrade()");
    for database in ["src", "mine"] {
        new.connect(database).fails("CREATE SERVER more FOREIGN DATA WRAPPER strict").mentions("host is required");
    }
    new.kill();
    new.start();
    new.admin().exec("SELECT restore_database('src', 'snap')");
    assert_eq!(new.connect("src").int("TABLE cache"), 1);
}

/// The upgrade keeps the OIDs of relations and types, and gives out again those that it has used for other objects.
#[test]
fn relatives_differ_after_an_upgrade_only_by_their_changes() {
    let upgrade = Upgrade::new(STOCK);
    let Upgrade { old, new } = &upgrade;
    old.admin().exec("CREATE ROLE keeper CREATEDB; CREATE ROLE dev LOGIN").exec("CREATE DATABASE src OWNER keeper");
    old.visit("src", |source| {
        source.exec(
            "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER far FOREIGN DATA WRAPPER w; SET ROLE keeper; CREATE SCHEMA app;
             CREATE TYPE app.mood AS ENUM ('sad'); CREATE TABLE app.t (id serial PRIMARY KEY, mood app.mood DEFAULT 'sad');
             CREATE VIEW app.v AS TABLE app.t; CREATE TABLE app.u (); INSERT INTO app.t DEFAULT VALUES;
             DO $$ BEGIN FOR n IN 1..20 LOOP EXECUTE format('CREATE FUNCTION app.f%s() RETURNS int RETURN 1', n); END LOOP; END $$;
             RESET ROLE",
        );
        source.exec(DROP_COLUMN_OPTIONS);
    });
    old.admin().exec("SELECT clone_database('src', 'dst')");
    old.admin()
        .exec("SET ROLE keeper; SELECT grant_branch('src', 'dev'); SET ROLE dev")
        .exec("SELECT branch_database('src', 'mine')");
    old.admin().exec("SELECT prepare_clone_upgrade()");
    old.stop();
    upgrade.run("--link").unwrap();
    new.start();
    let admin = new.admin();
    admin.exec("SELECT finish_clone_upgrade()");
    let objects = |other| admin.rows(format!("SELECT object_type, change, object FROM schema_diff('src', '{other}')"));
    assert_eq!([objects("dst"), objects("mine")], [[""; 0]; 2]);

    let taken = new.connect("src").int("SELECT max(oid::int) FROM pg_proc WHERE pronamespace = 'app'::regnamespace");
    let dst = new.connect("dst");
    dst.exec("ALTER TABLE app.u RENAME TO w; CREATE FUNCTION app.g() RETURNS int RETURN 2");
    dst.exec(format!(
        "UPDATE pg_depend SET objid = {taken} WHERE objid = 'app.g'::regproc; UPDATE pg_proc SET oid = {taken} WHERE proname = 'g'"
    ));
    assert_eq!(objects("dst"), ["function|added|app.g()", "table|renamed|app.w"]);
    assert_eq!(admin.rows("SELECT * FROM table_diff('src', 'dst')"), [""; 0]);
}

#[test]
fn an_upgrade_that_is_called_off_is_undone() {
    let cluster = &OWN.on(Fs::Xfs).start();
    let (before, admin) = (create_team(cluster), cluster.admin());
    admin.exec("SELECT prepare_clone_upgrade()").exec("SELECT finish_clone_upgrade()");
    assert_eq!(team(cluster), before);

    // Schedules rest in between, and what is revoked then does not come back.
    admin.exec("SELECT prepare_clone_upgrade()").exec("SELECT revoke_branch('safe', 'dev')");
    let first = cluster.database_oid("safe");
    admin.exec("SELECT schedule_snapshots(source, name, '1s', keep, script, empty) FROM pg_clone_schedules");
    // The schedule that has waited longest runs first, so a newer one's run shows that this one was passed over.
    let turn = "SELECT next_run FROM pg_clone_schedules WHERE name = 'safe'";
    let due = admin.value(turn);
    admin.exec("CREATE DATABASE newer").exec("SELECT schedule_snapshots('newer', 'later', '1s', 1)");
    admin.wait_until(format!(
        "SELECT last_success > '{due}'::timestamptz + '1s' FROM pg_clone_schedules WHERE name = 'later'"
    ));
    admin.exec("SELECT unschedule_snapshots('later')");
    assert_eq!(admin.value(turn), due);
    assert_eq!(cluster.database_oid("safe"), first);
    admin.exec("SELECT finish_clone_upgrade()");
    eventually("the schedule runs", || cluster.database_oid("safe") != first);
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_grants"), 0);

    // An owner can forge no grant by way of the setting.
    admin.exec("CREATE DATABASE own OWNER dev");
    let dev = cluster.connect_as("dev", "postgres");
    dev.fails("ALTER DATABASE own SET pg_clone.carried = 'v1'").has_code("42501");
    admin.exec("GRANT EXECUTE ON FUNCTION prepare_clone_upgrade, finish_clone_upgrade TO dev");
    for call in ["SELECT prepare_clone_upgrade()", "SELECT finish_clone_upgrade()"] {
        dev.fails(call).has_code("42501").mentions("superuser");
    }
}
