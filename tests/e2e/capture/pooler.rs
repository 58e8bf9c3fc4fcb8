//! PgBouncer in transaction mode.

use std::fs;
use std::process::Stdio;

use pg_clone_tests::*;

pub struct Pooler {
    _process: Running,
    home: Scratch,
}

impl Pooler {
    pub fn start(cluster: &Cluster) -> Self {
        let home = Scratch::new("pgbouncer");
        let (folder, server, port) = (home.display(), cluster.socket_dir().display(), cluster.port());
        let settings = format!(
            "[databases]\n* = host={server} port={port} user=postgres\n[pgbouncer]\nunix_socket_dir = {folder}\n\
             listen_port = 6432\nauth_type = any\npool_mode = transaction\n"
        );
        let file = home.join("pgbouncer.ini");
        fs::write(&file, settings).unwrap();
        Self { _process: Running::start(as_server_user("pgbouncer").arg(file).stderr(Stdio::null())), home }
    }

    pub fn connect(&self, database: &str) -> Session {
        let mut config = postgres::Config::new();
        config.host_path(&*self.home).port(6432).user("postgres").dbname(database);
        eventually_some("PgBouncer accepts connections", || Session::open(config.clone()).ok())
    }
}
