//! Patroni, with an etcd of its own. Everything listens on 127.0.0.1 only.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::*;

struct Daemon {
    process: Child,
    log: PathBuf,
}

impl Daemon {
    fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        Self { process: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Daemon {
    /// Patroni stops its server on this signal.
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("---- {} ----\n{}", self.log.display(), self.log());
        }
    }
}

fn start_etcd(home: &Path, address: &str) -> Daemon {
    let (clients, peers) = (format!("http://{address}"), format!("http://{}", free_address()));
    let mut etcd = as_server_user("etcd");
    etcd.arg("--data-dir").arg(home.join("etcd")).arg(format!("--initial-cluster=default={peers}"));
    etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    let etcd = Daemon::start(&mut etcd, home.join("etcd.log"));
    eventually("etcd listens", || TcpStream::connect(address).is_ok());
    etcd
}

/// Has Patroni take over a cluster that is not running.
fn start_patroni(home: &Path, etcd: &str, name: &str, cluster: &Cluster) -> Daemon {
    let (api, server) = (free_address().to_string(), format!("127.0.0.1:{}", cluster.port()));
    let configuration = json!({
        "scope": "test",
        "name": name,
        "etcd3": { "hosts": [etcd] },
        "restapi": { "listen": api, "connect_address": api },
        "bootstrap": { "dcs": { "loop_wait": 1, "ttl": 120, "retry_timeout": 30 } },
        "watchdog": { "mode": "off" },
        "postgresql": {
            "listen": server,
            "connect_address": server,
            "data_dir": cluster.data_dir(),
            "bin_dir": bindir(),
            "pgpass": cluster.socket_dir().join("pgpass"),
            "authentication": { "superuser": { "username": "postgres" }, "replication": { "username": "postgres" } },
        },
    });
    let file = home.join(format!("{name}.yml"));
    fs::write(&file, configuration.to_string()).unwrap();
    Daemon::start(as_server_user("patroni").arg(file), home.join(format!("{name}.log")))
}

fn wait_until_streaming(standby: &Cluster, primary: &Cluster) {
    let is = |cluster: &Cluster, sql| {
        let rows = cluster.try_connect("postgres").and_then(|session| session.try_query(sql));
        rows.is_ok_and(|rows| !rows.is_empty())
    };
    eventually("the standby streams from the primary", || {
        is(primary, "SELECT FROM pg_stat_replication WHERE state = 'streaming' AND NOT pg_is_in_recovery()")
            && is(standby, "SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'")
    });
}

#[test]
fn switchover_keeps_clones_made_before_and_after() {
    let setup = OWN;
    let one = setup.on(Fs::Xfs).tcp().start();
    one.create_sample("src");
    let two = one.backup_with(Fs::Xfs, |same| same);
    two.write_file("standby.signal", "");
    one.stop();

    let (home, address) = (Scratch::new("patroni"), free_address().to_string());
    let _etcd = start_etcd(&home, &address);
    let first = start_patroni(&home, &address, "one", &one);
    eventually("the first node leads", || first.log().contains("the leader with the lock"));
    let second = start_patroni(&home, &address, "two", &two);
    wait_until_streaming(&two, &one);

    let in_snapshot = one.fingerprint("src");
    one.admin().exec(
        "SELECT clone_database('src', 'before'), clone_database('src', 'gone'), snapshot_database('src', 'snap')",
    );
    change(&one, "src");
    change(&one, "before");
    let state = State::of(&one);
    two.catch_up(&one);
    // Patroni refuses a candidate whose own report is not yet healthy.
    eventually("the switchover is accepted", || {
        let mut switchover = as_server_user("patronictl");
        switchover.env("LC_ALL", "C.UTF-8").arg("--config-file").arg(home.join("one.yml"));
        let _ = switchover.args(["switchover", "--candidate=two", "--force"]).try_run();
        first.log().contains("demoting myself")
    });
    wait_until_streaming(&one, &two);
    state.assert_in(&two);

    two.admin().exec("SELECT clone_database('before', 'after'), drop_clone('gone'), restore_database('src', 'snap')");
    change(&two, "before");
    one.catch_up(&two);
    let later = State::of(&two);
    assert_eq!([&later.contents["after"], &later.contents["src"]], [&state.contents["before"], &in_snapshot]);
    later.assert_in(&one);

    drop((first, second));
    for cluster in [&one, &two] {
        cluster.program("pg_checksums").arg("--check").run();
    }
}
