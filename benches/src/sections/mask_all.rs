use pg_clone_tests::{Cluster, Fs, Run};

use super::memory::private_peak;
use crate::aging::rest;
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::seconds;
use crate::report::{Table, Target, Unit};

const TABLES: u32 = 4;
const RULES: &str = r#"{"*.*": "keep", "*.email": "email", "*.name": "name", "*.phone": "phone"}"#;

/// pg-anon's rules are SQL. These are the cheapest that keep the addresses unique.
const FIELDS: &str =
    r#"{"email": "md5(email) || '@example.com'", "name": "'Customer ' || id", "phone": "left(md5(phone), 15)"}"#;

/// The default of `maintenance_work_mem`, and as much again for the two processes and their caches.
const MOST_BYTES: f64 = 2.0 * 64.0 * 1024.0 * 1024.0;

#[derive(PartialEq)]
enum Way {
    Rules,
    PgAnon,
}

pub fn run(bench: &Bench) {
    let table = Table::new(&format!(
        "Preloaded: {TABLES} tables with two indexes each. The rules are `{RULES}`, and the kept notes are searched. pg-anon \
         dumps and restores with its default parallelism and `{}`, and searches nothing.",
        FIELDS.replace('|', "\\|")
    ));
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let (cluster, rows) = (bench.server(fs, &[PRELOADED]), bench.size(250_000, 2_000));
    let (admin, mask) = (cluster.admin(), format!("SELECT mask_database('people', 'safe', rules => '{RULES}')"));
    let memory = |rows| {
        create(cluster, rows);
        let peak = private_peak(cluster, &mask);
        admin.exec("SELECT drop_clone('safe')");
        peak
    };
    let small = memory(rows / 10);
    admin.exec("DROP DATABASE people");
    let large = memory(rows);

    // A dump asks for the schema that `pg_anon init` makes. Its functions need pgcrypto, and these rules use none of them.
    cluster.visit("people", |people| _ = people.exec("CREATE SCHEMA anon_funcs"));
    let rule = |n| format!(r#"{{"schema": "public", "table": "t{n}", "fields": {FIELDS}}}"#);
    cluster.write_file(
        "rules.py",
        &format!(r#"{{"dictionary": [{}]}}"#, Vec::from_iter((0..TABLES).map(rule)).join(", ")),
    );
    let results = bench.plan(3, 30.0).interleave(&[Way::Rules, Way::PgAnon], |way| {
        rest(cluster);
        let time = seconds(|| match way {
            Way::Rules => _ = admin.exec(&mask),
            Way::PgAnon => dump_and_restore(cluster),
        });
        assert!(
            *way == Way::Rules
                || cluster.visit("safe", |copy| copy.is("SELECT bool_and(email ~ 'example.com') FROM t0"))
        );
        admin.exec(if *way == Way::Rules { "SELECT drop_clone('safe')" } else { "DROP DATABASE safe" });
        [time]
    });
    let case = format!("{}, {} rows", label(fs), TABLES * rows);
    table.row(&case, Unit::Seconds, &results[0][0], ("pg-anon", &results[1][0]), Target::Ratio(3.0));
    let peer = ("a tenth of the rows", &small);
    table.row(&format!("{case}, private memory"), Unit::Bytes, &large, peer, Target::AtMost(MOST_BYTES));
    admin.exec("DROP DATABASE people");
}

fn create(cluster: &Cluster, rows: u32) {
    let people = cluster.create_database("people");
    for n in 0..TABLES {
        people.exec(format!(
            "CREATE TABLE t{n} AS
                 SELECT id, 'person{n}.' || id || '@mail.example.org' AS email, 'Name ' || left(md5(id::text), 12) AS name,
                        '+1 41{n} ' || 2000000 + id AS phone, now() AS joined, 'asked about order ' || id AS note
                 FROM generate_series(1, {rows}) id;
             ALTER TABLE t{n} ADD PRIMARY KEY (id), ADD UNIQUE (email)"
        ));
    }
    people.exec("VACUUM (FREEZE, ANALYZE)");
    cluster.disconnect(people);
    cluster.settle();
}

fn dump_and_restore(cluster: &Cluster) {
    let (rules, dump) = (cluster.data_dir().join("rules.py"), cluster.socket_dir().join("dump"));
    let [rules, dump] = [rules, dump].map(|path| path.display().to_string());
    pg_anon(
        cluster,
        "dump",
        "people",
        &["--prepared-sens-dict-file", &rules, "--output-dir", &dump, "--clear-output-dir"],
    );
    cluster.admin().exec("CREATE DATABASE safe TEMPLATE template0");
    pg_anon(cluster, "restore", "safe", &["--input-dir", &dump]);
}

fn pg_anon(cluster: &Cluster, mode: &str, database: &str, more: &[&str]) {
    let python = std::env::var("PG_CLONE_PYTHON").expect("scripts/bench sets PG_CLONE_PYTHON");
    let mut command = cluster.program(&python);
    command.args(["-m", "pg_anon", mode, "--db-user", "postgres", "--db-name", database]);
    command.args(["--db-port", &cluster.port().to_string(), "--db-host"]).arg(cluster.socket_dir());
    command.arg(format!("--pg-{mode}")).arg(pg_clone_tests::bindir().join(format!("pg_{mode}")));
    command.args(more).run();
}
