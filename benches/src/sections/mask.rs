use pg_clone_tests::{Cluster, Fs, Run, literal};

use crate::aging::rest;
use crate::bench::{Bench, PRELOADED, label};
use crate::measure::seconds;
use crate::report::{Table, Target, Unit};

const SCRIPT: &str = "UPDATE customers SET email = md5(email) || '@example.com', name = 'Customer ' || id";
const RULES: &str = r#"{"*.*": "keep", "customers.email": "email", "customers.name": "name"}"#;
const WAIVER: &str = r#"{"pgbench_accounts.filler": "keep_unchecked"}"#;

#[derive(PartialEq)]
enum Way {
    Rules,
    Script,
    Dump,
    Waived,
}

pub fn run(bench: &Bench) {
    let table = Table::new(&format!(
        "Preloaded: pgbench's tables, and `customers`, which with its two indexes is a twentieth of the database. The script \
         is `{SCRIPT}`. The rules are `{RULES}`, and their time includes the search of every kept row. The other way leaves the old rows in its files, and has no statistics."
    ));
    let Some(fs) = bench.one_of(&Fs::REFLINKING) else { return };
    let cluster = bench.server(fs, &[PRELOADED]);
    let (table_bytes, admin) = (create(bench, cluster), cluster.admin());
    let results = bench.plan(3, 30.0).interleave(&[Way::Rules, Way::Script, Way::Dump, Way::Waived], |way| {
        rest(cluster);
        let time = seconds(|| match way {
            Way::Rules => _ = admin.exec(format!("SELECT mask_database('shop', 'safe', rules => '{RULES}')")),
            Way::Waived => {
                _ = admin.exec(format!("SELECT mask_database('shop', 'safe', rules => '{RULES}'::jsonb || '{WAIVER}')"))
            }
            Way::Script => _ = admin.exec(format!("SELECT mask_database('shop', 'safe', {})", literal(SCRIPT))),
            Way::Dump => dump_and_mask(cluster),
        });
        let bytes = admin.int("SELECT exclusive_bytes FROM database_usage('safe')");
        admin.exec(if *way != Way::Dump { "SELECT drop_clone('safe')" } else { "DROP DATABASE safe" });
        [time, bytes as f64]
    });
    let case = format!("{}, {}", label(fs), admin.value("SELECT pg_size_pretty(pg_database_size('shop'))"));
    let peer = ("`pg_dump \\| pg_restore`, and the script", &results[2][0]);
    table.row(&format!("{case}, by rules"), Unit::Seconds, &results[0][0], peer, Target::Ratio(15.0));
    table.row(&format!("{case}, by rules and `{WAIVER}`"), Unit::Seconds, &results[3][0], peer, Target::None);
    table.row(&format!("{case}, by the script"), Unit::Seconds, &results[1][0], peer, Target::Ratio(10.0));
    let peer = ("the table with its indexes", &[table_bytes].into_iter().collect());
    table.row(&format!("{case}, exclusive bytes"), Unit::Bytes, &results[0][1], peer, Target::UnderTimes(2.0));
    admin.exec("DROP DATABASE shop");
}

/// Returns the size of `customers`.
fn create(bench: &Bench, cluster: &Cluster) -> f64 {
    let scale = bench.size(95, 2);
    crate::sources::Source::Pgbench(scale).create(cluster, "shop");
    let bytes = cluster.visit("shop", |shop| {
        shop.exec(format!(
            "CREATE TABLE customers AS
                 SELECT id, 'person' || id || '@mail.example.org' AS email, 'Name ' || md5(id::text) AS name,
                        repeat(md5(id::text), 3) AS address
                 FROM generate_series(1, {scale} * 3000) id;
             ALTER TABLE customers ADD PRIMARY KEY (id), ADD UNIQUE (email)"
        ));
        shop.exec("VACUUM (FREEZE, ANALYZE) customers").get("SELECT pg_total_relation_size('customers')")
    });
    cluster.settle();
    bytes
}

fn dump_and_mask(cluster: &Cluster) {
    cluster.admin().exec("CREATE DATABASE safe TEMPLATE template0");
    let [dump, restore] = ["pg_dump", "pg_restore"].map(|name| pg_clone_tests::bindir().join(name));
    let pipe = r#""$0" --format=custom --compress=0 shop | "$1" --exit-on-error --dbname=safe"#;
    cluster.program("/bin/bash").args(["-o", "pipefail", "-c", pipe]).args([dump, restore]).run();
    cluster.visit("safe", |copy| _ = copy.exec(SCRIPT));
}
