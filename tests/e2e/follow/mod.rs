//! Followers. Production is a second cluster, which lacks pg_clone. Both servers ask every role but `postgres` for a password.

mod failures;
mod logical;
mod safety;
mod sources;
mod upgrade;

use std::fs;

use pg_clone_tests::*;

pub const STEPS: [&str; 4] = ["follow_surveyed", "follow_dumped", "follow_restored", "follow_named"];

const PASSWORD: &str = "s3cr'et: pa\\ss";

const METHODS: [&str; 2] = ["dump", "logical"];

/// Changes all that a refresh has to carry.
const CHANGES: &str = "
    INSERT INTO customer (name) VALUES ('new'); UPDATE customer SET mood = 'sad' WHERE id < 5;
    INSERT INTO orders (customer) VALUES (1); DELETE FROM orders WHERE id = (SELECT min(id) FROM orders);
    UPDATE \"Événement's\" SET what = what || '!'; INSERT INTO cache VALUES (random(), '[]'); INSERT INTO sales VALUES (1);
    INSERT INTO payment SELECT max(id) + 1 FROM payment; SELECT nextval('ticket'); REFRESH MATERIALIZED VIEW totals;
    SELECT lo_put(50001, 5, random()::text::bytea), lo_from_bytea(0, 'more'), lo_unlink(max(oid))
    FROM pg_largeobject_metadata WHERE oid <> 50001";

pub struct Pair {
    here: Cluster,
    production: Cluster,
}

fn ask_for_passwords(cluster: &Cluster) {
    cluster.write_file("pg_hba.conf", "local all,replication postgres trust\nlocal all all scram-sha-256\n");
    cluster.admin().exec("SELECT pg_reload_conf()");
    eventually("the server asks for passwords", || {
        cluster.try_connect_as("nobody", "postgres").is_err_and(|it| it.code != "28000")
    });
}

fn quick(builder: ClusterBuilder) -> ClusterBuilder {
    builder.set("fsync", "off").set("wal_receiver_status_interval", "1s").set("max_worker_processes", 16)
}

fn production_recipe() -> ClusterBuilder {
    quick(Cluster::on(Fs::Tmpfs)).without_extension().installation(bare_bindir()).set("wal_level", "logical")
}

fn following_server() -> Cluster {
    let here = quick(Cluster::on(Fs::Xfs).preloaded(true)).start();
    ask_for_passwords(&here);
    here
}

impl Pair {
    fn new() -> Self {
        Self::of(following_server(), production_recipe().start())
    }

    fn of(here: Cluster, production: Cluster) -> Self {
        production.admin().exec(format!("CREATE ROLE app LOGIN REPLICATION PASSWORD {}", literal(PASSWORD)));
        production.admin().exec("CREATE DATABASE shop OWNER app");
        production.connect("shop").exec("CREATE EXTENSION citext");
        ask_for_passwords(&production);
        let pair = Self { here, production };
        pair.app().exec(include_str!("shop.sql"));
        pair
    }

    fn app(&self) -> Session {
        let session = self.production.connect("shop");
        session.exec("SET ROLE app");
        session
    }

    /// The call that makes `prod`. `more` has further arguments, each after a comma.
    fn call(&self, method: &str, more: &str) -> String {
        call(&self.production, "app", method, more)
    }

    #[track_caller]
    fn follow(&self, method: &str) -> Session {
        let admin = self.here.admin();
        admin.exec(self.call(method, ""));
        admin
    }

    /// Returns whether that made a fresh copy.
    #[track_caller]
    fn refresh(&self) -> bool {
        let (admin, oid) = (self.here.admin(), "SELECT oid FROM pg_database WHERE datname = 'prod'");
        let before = admin.value(oid);
        admin.exec("SELECT refresh_follower('prod')");
        admin.notices().iter().for_each(|notice| eprintln!("{notice}"));
        admin.value(oid) != before
    }

    #[track_caller]
    fn assert_current(&self) {
        assert_same_dump(&self.production, &self.here, "prod");
    }

    /// Production's slots and publications.
    fn on_production(&self) -> String {
        self.app().value("SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication)")
    }

    /// No draft, role, file or program of a copy is left.
    #[track_caller]
    fn assert_tidy(&self) {
        let admin = self.here.admin();
        admin.wait_until("SELECT count(*) = 0 FROM pg_database WHERE datname LIKE 'pg_clone_%'");
        admin.wait_until("SELECT count(*) = 0 FROM pg_roles WHERE rolname LIKE 'pgclone_copy%'");
        let files = || fs::read_dir(self.here.data_dir().join("base/pgsql_tmp")).into_iter().flatten().count();
        eventually("the dump and its programs are gone", || files() == 0 && programs(&self.here).is_empty());
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        self.assert_tidy();
        let counts = "SELECT (SELECT count(*) FROM pg_database), (SELECT count(*) FROM pg_subscription)";
        assert_eq!(self.here.admin().value(counts), "3|0");
        assert_eq!(self.on_production(), "0|0");
    }
}

fn call(production: &Cluster, role: &str, method: &str, more: &str) -> String {
    let password = PASSWORD.replace('\\', "\\\\").replace('\'', "\\'");
    let connection =
        format!("host={} dbname=shop user={role} password='{password}'", production.socket_dir().display());
    format!("SELECT follow_database({}, 'prod', '{method}'{more})", literal(&connection))
}

/// The arguments and the environment of each pg_dump and pg_restore that the server runs.
fn programs(cluster: &Cluster) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let own = processes.filter(|path| fs::read_link(path.join("cwd")).is_ok_and(|cwd| cwd == cluster.data_dir()));
    let read = |path: std::path::PathBuf| {
        let bytes = ["cmdline", "environ"].map(|file| fs::read(path.join(file)).unwrap_or_default()).concat();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    own.map(read).filter(|text| text.contains("/pg_dump\0") || text.contains("/pg_restore\0")).collect()
}

#[track_caller]
fn assert_same_dump(production: &Cluster, here: &Cluster, database: &str) {
    let lines = |cluster: &Cluster, database| {
        let options = ["--no-owner", "--no-privileges", "--no-publications", "--no-subscriptions", "--encoding=UTF8"];
        let dump = program("pg_dump").args(options).arg(cluster.conninfo(database)).run();
        let is_content = |line: &&str| !["--", "\\restrict", "\\unrestrict"].iter().any(|it| line.starts_with(it));
        let mut lines: Vec<_> = dump.lines().filter(is_content).map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let (theirs, ours) = (lines(production, "shop"), lines(here, database));
    let only = |one: &[String], other: &[String]| {
        Vec::from_iter(one.iter().filter(|it| other.binary_search(it).is_err()).take(9).cloned())
    };
    assert!(theirs == ours, "only on production: {:#?}\nonly here: {:#?}", only(&theirs, &ours), only(&ours, &theirs));
}

#[test]
fn a_schedule_refreshes_its_follower_whose_snapshots_and_grants_stay() {
    let pair = Pair::new();
    for method in METHODS {
        let admin = pair.follow(method);
        pair.assert_current();
        let view = "SELECT database, method, slot IS NOT NULL, lag < '1 min', last_error FROM pg_clone_followers";
        assert_eq!(admin.value(view), format!("prod|{method}|{}|t|NULL", if method == "dump" { "f" } else { "t" }));
        admin.exec("CREATE ROLE dev; SELECT snapshot_database('prod', 'early'), grant_branch('prod', 'dev')");

        pair.app().exec(CHANGES).exec("ALTER TABLE customer ADD CHECK (id > 0)");
        admin.exec("SELECT schedule_snapshots('prod', 'safe', '1 day', 2, empty => '{payment}')");
        pair.assert_current();
        admin.exec("SELECT grant_branch('safe', 'dev')");
        admin.exec("SET ROLE dev").exec("SELECT branch_database('safe', 'mine')").exec("RESET ROLE");
        let branch = pair.here.connect("mine");
        let next = pair.app().int("SELECT last_value + 1 FROM customer_id_seq");
        assert_eq!(branch.exec("SET ROLE dev").int("INSERT INTO customer DEFAULT VALUES RETURNING id"), next);
        assert_eq!(branch.int("SELECT count(*) FROM pg_subscription_rel"), 0);
        assert_eq!(admin.value("SELECT snapshot_at('prod', now())"), "early");
        admin.exec("SET ROLE dev").exec("SELECT branch_database('prod', 'real')").exec("RESET ROLE");

        // A run that cannot refresh fails, and takes no snapshot.
        let taken = admin.value("SELECT oid FROM pg_database WHERE datname = 'safe'");
        pair.production.admin().exec("ALTER ROLE app NOLOGIN");
        admin.exec("SELECT schedule_snapshots('prod', 'safe', '1 second', 2, empty => '{payment}')");
        admin.wait_until("SELECT last_error LIKE '%not permitted to log in%' FROM pg_clone_schedules");
        assert!(admin.is("SELECT failing = 1 FROM pg_clone_follower_metrics"));
        assert_eq!(admin.value("SELECT oid FROM pg_database WHERE datname = 'safe'"), taken);
        pair.production.admin().exec("ALTER ROLE app LOGIN");
        admin.exec("SELECT schedule_snapshots('prod', 'safe', '1 day', 2, empty => '{payment}')");
        admin.exec("SELECT unschedule_snapshots('safe')");
        pair.refresh();
        admin.wait_until("SELECT last_error IS NULL FROM pg_clone_followers");

        admin.exec("SELECT drop_clone(database, force => true) FROM pg_clone_databases WHERE kind IN ('clone', 'snapshot') ORDER BY kind");
        admin.exec("DROP DATABASE prod WITH (FORCE)").exec("DROP ROLE dev");
        pair.assert_nothing_is_left();
    }
}

#[test]
fn calls_at_once_make_one_follower_and_share_its_refreshes() {
    let pair = Pair::new();
    let sessions: Vec<_> = (0..6).map(|_| pair.here.admin()).collect();
    let all = |sql: &str| {
        let calls: Vec<_> = sessions.iter().map(|session| session.spawn(sql)).collect();
        calls.into_iter().filter_map(|call| call.try_join().err()).map(|error| error.code).collect::<Vec<_>>()
    };
    assert_eq!(all(&pair.call("logical", "")), ["42P04"; 5]);
    pair.app().exec(CHANGES).exec("DROP VIEW names");
    assert_eq!(all("SELECT refresh_follower('prod')"), [""; 0]);
    pair.assert_current();
    pair.assert_tidy();
    assert_eq!(pair.on_production(), "1|1");
}

#[test]
fn the_manuals_set_up_gives_a_developer_a_masked_branch() {
    let pair = Pair::new();
    pair.app().exec(
        "DROP OWNED BY app; CREATE TABLE customer (id serial PRIMARY KEY, email text);
         INSERT INTO customer (email) VALUES ('ada@mail.test')",
    );
    let page = fs::read_to_string(repo().join("docs/following.md")).unwrap();
    let blocks: String = page.split("```sql").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let script = pair.here.socket_dir().join("recipe.sql");
    let connection = "host=db.example.com dbname=shop user=reader";
    fs::write(&script, blocks.replace(connection, &pair.production.conninfo("shop"))).unwrap();
    pair.here.admin().exec("CREATE ROLE developers");
    pair.here.program("psql").args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]).arg(script).run();
    pair.here.admin().exec("SET ROLE developers").exec("SELECT branch_database('safe', 'mine')");
    assert!(pair.here.connect("mine").is("SELECT email LIKE '%@example.com' FROM customer"));
}
