//! The files in monitoring/, run by the real exporters and a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::Value;

use super::*;

const AWKWARD: &str = "it's \"a\\b\"\n<img src=x> {{é}}";

fn monitoring(file: &str) -> PathBuf {
    repo().join("monitoring").join(file)
}

/// A program that serves HTTP on loopback until it is dropped.
struct Daemon {
    _process: Running,
    address: String,
}

impl Daemon {
    fn start(command: &mut Command) -> Self {
        let address = free_address().to_string();
        let _process = Running::start(command.args(["--log.level=error", &format!("--web.listen-address={address}")]));
        Self { _process, address }
    }

    /// The body of the first answer that reports success.
    fn get(&self, path: &str) -> String {
        eventually_some(path, || {
            let (mut stream, mut answer) = (TcpStream::connect(&self.address).ok()?, String::new());
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
            stream.read_to_string(&mut answer).ok()?;
            Some(answer.strip_prefix("HTTP/1.0 200")?.split_once("\r\n\r\n")?.1.to_owned())
        })
    }

    fn query(&self, expression: &str) -> Vec<Value> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer: Value = serde_json::from_str(&self.get(&format!("/api/v1/query?query={encoded}"))).unwrap();
        answer["data"]["result"].as_array().unwrap().clone()
    }
}

fn start_exporters(cluster: &Cluster, folder: &Path) -> [Daemon; 2] {
    let url = format!("postgres://exporter@127.0.0.1:{}/dst?sslmode=disable", cluster.port());
    let configuration = serde_json::json!({
        "target": { "data_source_name": url, "collectors": ["pg_clone", "pg_clone_relations"] },
        "collector_files": [monitoring("sql_exporter/*.collector.yml")],
    });
    fs::write(folder.join("sql_exporter.yml"), configuration.to_string()).unwrap();
    let sql_exporter = std::env::var("PG_CLONE_SQL_EXPORTER").expect("scripts/test builds sql_exporter");
    [
        Daemon::start(Command::new(sql_exporter).env_clear().current_dir(folder)),
        Daemon::start(
            Command::new("prometheus-postgres-exporter")
                .env_clear()
                .env("DATA_SOURCE_NAME", url)
                .args(["--disable-default-metrics", "--disable-settings-metrics"])
                .args(["--no-collector.bgwriter", "--no-collector.database", "--extend.query-path"])
                .arg(monitoring("postgres_exporter.yml")),
        ),
    ]
}

fn start_prometheus(exporters: &[Daemon; 2], folder: &Path) -> Daemon {
    let configuration = serde_json::json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
        "rule_files": [monitoring("alerts.yml")],
        "scrape_configs": [{
            "job_name": "pg_clone",
            "static_configs": [{ "targets": exporters.each_ref().map(|exporter| &exporter.address) }],
        }],
    });
    fs::write(folder.join("prometheus.yml"), configuration.to_string()).unwrap();
    let paths = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"];
    Daemon::start(Command::new("prometheus").env_clear().current_dir(folder).args(paths))
}

/// Has promtool lint our part of a scrape, and returns the names in it.
fn checked_names(exporter: &Daemon, folder: &Path) -> BTreeSet<String> {
    let scrape = exporter.get("/metrics");
    let ours: Vec<_> = scrape.lines().filter(|line| line.contains("pg_clone_")).collect();
    fs::write(folder.join("scrape"), ours.join("\n") + "\n").unwrap();
    Command::new("promtool").args(["check", "metrics"]).stdin(File::open(folder.join("scrape")).unwrap()).run();
    ours.iter().filter_map(|line| Some(line.strip_prefix("# TYPE ")?.strip_suffix(" gauge")?.to_owned())).collect()
}

#[test]
fn every_panel_has_data_from_either_exporter() {
    let cluster = quiet(Fs::Xfs).preloaded(true).tcp().start();
    let production = quiet(Fs::Tmpfs).without_extension().set("wal_level", "logical").start();
    cluster.admin().exec(format!("SELECT follow_database('{}', 'prod', 'logical')", production.conninfo("postgres")));
    create_pages(&cluster, 100).exec(format!("ALTER TABLE pages RENAME TO {}", ident(AWKWARD)));
    clone_as(&cluster, "dst").exec(format!("UPDATE {} SET n = 1", ident(AWKWARD)));
    clone_as(&cluster, AWKWARD);
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('src', 'brief', expires_in => '1 day')");
    admin.exec("SELECT schedule_snapshots('src', 'nightly', '1 day', 1)");
    admin.exec("CREATE ROLE ann").exec("SELECT branch_database('src', 'hers', 'ann')");
    admin.exec("CREATE ROLE exporter LOGIN IN ROLE pg_monitor");
    // A name that is not UTF-8, as a client of a LATIN1 database makes it.
    admin.exec("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
    cluster.connect("latin").exec("CREATE DATABASE \"café\"");
    cluster.alter_system("wal_receiver_status_interval", "1");
    admin.wait_until("SELECT retained_wal_bytes IS NOT NULL FROM pg_clone_followers");
    cluster.settle();

    let folder = Scratch::new("monitoring");
    let exporters = start_exporters(&cluster, &folder);
    let [names, other_names] = exporters.each_ref().map(|exporter| checked_names(exporter, &folder));
    assert_eq!(names, other_names);
    let alerts = fs::read_to_string(monitoring("alerts.yml")).unwrap();
    for word in alerts.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("pg_clone_")) {
        assert!(names.contains(word), "an alert uses {word}, which is not exported");
    }

    let prometheus = start_prometheus(&exporters, &folder);
    let dashboard: Value = serde_json::from_slice(&fs::read(monitoring("grafana-dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        for exporter in &exporters {
            let expression = target["expr"].as_str().unwrap().replace("$instance", &exporter.address);
            let is_number = |sample: &Value| sample["value"][1] != "NaN";
            eventually(&expression, || prometheus.query(&expression).iter().any(is_number));
        }
    }

    let values_where = |metric: &str, label: &str, name: &str| {
        // A scrape that times out makes its series stale, and a range still has their last values.
        let samples = prometheus.query(&format!("last_over_time({metric}[10m])"));
        let samples = samples.into_iter().filter(|sample| sample["metric"][label] == name);
        samples.map(|sample| sample["value"][1].as_str().unwrap().parse().unwrap()).collect::<Vec<i64>>()
    };
    let shared = admin.int(format!("SELECT shared_bytes FROM database_usage({})", literal(AWKWARD)));
    assert_eq!(values_where("pg_clone_database_shared_bytes", "datname", AWKWARD), [shared; 2]);
    assert_eq!(values_where("pg_clone_relation_exclusive_bytes", "relname", AWKWARD), [101 * BLOCK; 2]);
    assert_eq!(values_where("pg_clone_database_extents", "datname", "caf\\xe9").len(), 2);
    assert_eq!(values_where("pg_clone_schedule_failures", "name", "nightly"), [0, 0]);
    assert_eq!(values_where("pg_clone_follower_failing", "datname", "prod"), [0, 0]);
    assert_eq!(values_where("pg_clone_cluster_clones", "job", "pg_clone"), [4, 4]);
    assert_eq!(values_where("pg_clone_database_extents", "owner", "ann").len(), 2);
}

#[test]
fn alerts_pass_their_unit_tests() {
    Command::new("promtool").args(["test", "rules"]).arg(monitoring("alerts.test.yml")).run();
}

#[test]
fn each_of_many_databases_has_its_series() {
    let cluster = quiet(Fs::Xfs).set("fsync", "off").start();
    let admin = cluster.admin();
    admin.exec("SELECT clone_database('template0', 'later' || n) FROM generate_series(1, 150) n");
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_database_metrics"), 153);
    assert_eq!(admin.int("SELECT clones FROM pg_clone_cluster_metrics"), 150);
    assert_eq!(admin.int("SELECT count(*) FROM pg_clone_relation_metrics"), 20);
}
