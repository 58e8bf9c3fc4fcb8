//! A connection that speaks text.

use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};

use postgres::{CancelToken, Client, Config, NoTls, SimpleQueryMessage};

use crate::reply::{Report, Row, parse};
use crate::wait::eventually;

/// SQL is sent as one simple query: several statements in one string share a transaction, and their rows are joined.
pub struct Session {
    client: Arc<Mutex<Client>>,
    notices: Arc<Mutex<Vec<Report>>>,
    pid: OnceLock<i32>,
}

impl Session {
    /// For a server that is not a [`Cluster`](crate::Cluster), such as a connection pooler.
    pub fn open(mut config: Config) -> Result<Self, Report> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let inbox = Arc::clone(&notices);
        config.notice_callback(move |notice| inbox.lock().unwrap().push(Report::from(&notice)));
        Ok(Self { client: Arc::new(Mutex::new(config.connect(NoTls)?)), notices, pid: OnceLock::new() })
    }

    /// The driver's own client, for parameters and `COPY`.
    pub fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The backend's process ID. The first call asks the server, so make it before [`Session::spawn`].
    pub fn pid(&self) -> i32 {
        *self.pid.get_or_init(|| self.get("SELECT pg_catalog.pg_backend_pid()"))
    }

    pub fn try_query(&self, sql: impl AsRef<str>) -> Result<Vec<Row>, Report> {
        send(&mut self.client(), sql.as_ref())
    }

    #[track_caller]
    pub fn query(&self, sql: impl AsRef<str>) -> Vec<Row> {
        match self.try_query(&sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{}\n{error}", sql.as_ref()),
        }
    }

    #[track_caller]
    pub fn exec(&self, sql: impl AsRef<str>) -> &Self {
        self.query(sql);
        self
    }

    /// Each row as `a|b|NULL`.
    #[track_caller]
    pub fn rows(&self, sql: impl AsRef<str>) -> Vec<String> {
        self.query(sql).iter().map(Row::to_string).collect()
    }

    /// The only row.
    #[track_caller]
    pub fn row(&self, sql: impl AsRef<str>) -> Row {
        let mut rows = self.query(&sql);
        assert_eq!(rows.len(), 1, "{} gave {rows:?}", sql.as_ref());
        rows.remove(0)
    }

    /// The only row, as `a|b|NULL`.
    #[track_caller]
    pub fn value(&self, sql: impl AsRef<str>) -> String {
        self.row(sql).to_string()
    }

    #[track_caller]
    pub fn get<T: FromStr>(&self, sql: impl AsRef<str>) -> T {
        parse(&self.value(sql))
    }

    #[track_caller]
    pub fn int(&self, sql: impl AsRef<str>) -> i64 {
        self.get(sql)
    }

    /// Whether the only value is true. NULL is not.
    #[track_caller]
    pub fn is(&self, sql: impl AsRef<str>) -> bool {
        let value = self.value(&sql);
        assert!(["t", "f", "NULL"].contains(&value.as_str()), "{} gave {value}", sql.as_ref());
        value == "t"
    }

    /// Waits until the only value is true.
    #[track_caller]
    pub fn wait_until(&self, sql: impl AsRef<str>) {
        eventually(sql.as_ref(), || self.is(&sql));
    }

    /// The error that `sql` must raise.
    #[track_caller]
    pub fn fails(&self, sql: impl AsRef<str>) -> Report {
        match self.try_query(&sql) {
            Ok(rows) => panic!("{} should have failed, but gave {rows:?}", sql.as_ref()),
            Err(error) => error,
        }
    }

    /// Takes the notices and warnings received since the last call. They arrive while a spawned statement runs, too.
    pub fn notices(&self) -> Vec<Report> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }

    /// As [`Session::notices`], but returns only the warnings.
    pub fn warnings(&self) -> Vec<Report> {
        self.notices().into_iter().filter(|notice| notice.severity == "WARNING").collect()
    }

    /// Starts `sql` and returns. Other statements on this session wait until it ends.
    pub fn spawn(&self, sql: impl Into<String>) -> Background {
        let (sql, client, token) = (sql.into(), Arc::clone(&self.client), self.client().cancel_token());
        let (started, has_started) = std::sync::mpsc::channel();
        let thread = thread::spawn(move || {
            let mut client = client.lock().unwrap();
            started.send(()).unwrap();
            send(&mut client, &sql)
        });
        has_started.recv().unwrap();
        Background { thread, token }
    }
}

fn send(client: &mut Client, sql: &str) -> Result<Vec<Row>, Report> {
    // The server sends an error before it aborts the transaction. Another round trip waits for that clean-up.
    let messages = client.simple_query(sql).inspect_err(|_| drop(client.simple_query("")))?;
    let rows = messages.into_iter().filter_map(|message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        let cells = row.columns().iter().enumerate();
        Some(Row(cells.map(|(i, column)| (column.name().to_owned(), row.get(i).map(str::to_owned))).collect()))
    });
    Ok(rows.collect())
}

/// A statement that is running.
pub struct Background {
    thread: JoinHandle<Result<Vec<Row>, Report>>,
    token: CancelToken,
}

impl Background {
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Sends a cancel request. It is lost if the statement has not reached the server, so first wait for a sign of it.
    pub fn cancel(&self) {
        self.token.cancel_query(NoTls).unwrap();
    }

    #[track_caller]
    pub fn try_join(self) -> Result<Vec<Row>, Report> {
        eventually("the statement ends", || self.is_finished());
        self.thread.join().unwrap()
    }

    /// Waits for the statement to succeed.
    #[track_caller]
    pub fn join(self) -> Vec<Row> {
        match self.try_join() {
            Ok(rows) => rows,
            Err(error) => panic!("the spawned statement failed: {error}"),
        }
    }

    /// Waits for the statement to fail.
    #[track_caller]
    pub fn fails(self) -> Report {
        self.try_join().expect_err("the spawned statement should have failed")
    }
}
