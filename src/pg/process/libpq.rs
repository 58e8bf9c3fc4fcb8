//! A client's connection to a server, through libpq, whose waits can be cancelled.
//!
//! The functions come from the libpq that PostgreSQL's own `libpqwalreceiver` links to. So pg_clone needs no libpq to be built
//! or loaded, and reads a connection string exactly as a subscription does. All text is UTF-8.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use pgrx::pg_sys;

use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::text::Text;
use crate::pg::base::{clock, version};

type Handle = *mut c_void;

/// `PQconninfoOption`.
#[repr(C)]
struct RawOption {
    keyword: *const c_char,
    _variable_and_default: [*const c_char; 2],
    value: *const c_char,
    _label: *const c_char,
    display: *const c_char,
    _size: c_int,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Functions { $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        fn pq() -> &'static Functions {
            static FUNCTIONS: OnceLock<Functions> = OnceLock::new();
            // SAFETY: a missing symbol raises an error, and each function has the type that libpq-fe.h declares.
            FUNCTIONS.get_or_init(|| unsafe {
                let find = |name| {
                    pg_sys::load_external_function(c"libpqwalreceiver".as_ptr(), Text::new(name).as_ptr(), true, null_mut())
                };
                Functions { $($name: std::mem::transmute_copy(&find(stringify!($name))),)* }
            })
        }
    };
}

functions! {
    PQconninfoParse(*const c_char, *mut *mut c_char) -> *mut RawOption;
    PQconninfo(Handle) -> *mut RawOption;
    PQconninfoFree(*mut RawOption);
    PQconnectStartParams(*const *const c_char, *const *const c_char, c_int) -> Handle;
    PQconnectPoll(Handle) -> c_int;
    PQsetNoticeProcessor(Handle, extern "C" fn(Handle, *const c_char), Handle) -> Handle;
    PQfinish(Handle);
    PQsocket(Handle) -> c_int;
    PQhost(Handle) -> *const c_char;
    PQhostaddr(Handle) -> *const c_char;
    PQport(Handle) -> *const c_char;
    PQserverVersion(Handle) -> c_int;
    PQerrorMessage(Handle) -> *const c_char;
    PQsendQuery(Handle, *const c_char) -> c_int;
    PQconsumeInput(Handle) -> c_int;
    PQisBusy(Handle) -> c_int;
    PQgetResult(Handle) -> Handle;
    PQresultStatus(Handle) -> c_int;
    PQresultErrorField(Handle, c_int) -> *const c_char;
    PQntuples(Handle) -> c_int;
    PQnfields(Handle) -> c_int;
    PQgetvalue(Handle, c_int, c_int) -> *const c_char;
    PQclear(Handle);
    PQgetCopyData(Handle, *mut *mut c_char, c_int) -> c_int;
    PQputCopyData(Handle, *const c_char, c_int) -> c_int;
    PQputCopyEnd(Handle, *const c_char) -> c_int;
    PQfreemem(*mut c_char);
}

const POLLING_READING: c_int = 1;
const POLLING_WRITING: c_int = 2;
const POLLING_OK: c_int = 3;
const TUPLES_OK: c_int = 2;
const COPY_OUT: c_int = 3;
const COPY_IN: c_int = 4;
const FATAL_ERROR: c_int = 7;

/// # Safety
/// `text` must be null or a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

/// The parameters of a connection. Of two with one keyword, the later counts.
#[derive(Clone, Default)]
pub struct Parameters(pub Vec<Parameter>);

#[derive(Clone)]
pub struct Parameter {
    pub keyword: String,
    pub value: String,
    pub is_secret: bool,
}

impl Parameters {
    /// `None` for what is no connection string. libpq's own message would quote it.
    pub fn parse(text: &[u8]) -> Option<Self> {
        // SAFETY: the text is a C string, and the result is null or a list for us to free.
        unsafe {
            let list = (pq().PQconninfoParse)(Text::new(text).as_ptr(), null_mut());
            (!list.is_null()).then(|| Self::take(list))
        }
    }

    /// # Safety
    /// `list` must come from libpq, and is freed.
    unsafe fn take(list: *mut RawOption) -> Self {
        // SAFETY: the list ends with a null keyword, and its other fields are null or C strings.
        unsafe {
            let options = (0..).map(|index| &*list.add(index)).take_while(|option| !option.keyword.is_null());
            let given = options.filter(|option| !option.value.is_null()).map(|option| {
                let keyword = string(option.keyword);
                let is_secret = string(option.display) == "*" || keyword.starts_with("scram_");
                Parameter { keyword, value: string(option.value), is_secret }
            });
            let parameters = Self(given.collect());
            (pq().PQconninfoFree)(list);
            parameters
        }
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0.iter().rfind(|parameter| parameter.keyword == keyword).map(|parameter| &parameter.value[..])
    }

    pub fn with(mut self, keyword: &str, value: impl Into<String>) -> Self {
        self.0.retain(|parameter| parameter.keyword != keyword);
        self.0.push(Parameter { keyword: keyword.into(), value: value.into(), is_secret: keyword == "password" });
        self
    }

    /// As a connection string, without the secrets.
    pub fn to_public_string(&self) -> String {
        let public = self.0.iter().filter(|parameter| !parameter.is_secret && !parameter.value.is_empty());
        let pair = |Parameter { keyword, value, .. }: &Parameter| {
            if value.contains(|character: char| character.is_whitespace() || "'\\".contains(character)) {
                format!("{keyword}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
            } else {
                format!("{keyword}={value}")
            }
        };
        public.map(pair).collect::<Vec<_>>().join(" ")
    }
}

/// NULL reads as the empty string.
#[derive(PartialEq, Eq)]
pub struct Row(pub Vec<String>);

impl Row {
    pub fn text(&self, column: usize) -> &str {
        self.0.get(column).map_or("", |text| text)
    }

    pub fn is(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    /// 0 for NULL.
    pub fn number<T: FromStr + Default>(&self, column: usize) -> T {
        self.text(column).parse().unwrap_or_default()
    }
}

pub struct Connection {
    handle: Handle,
    /// For messages, as in `production`.
    server: &'static str,
    /// How long the server may stay silent.
    pub patience: Option<Duration>,
}

/// Without these, a server that has vanished would be waited for for hours.
const DEFAULTS: [(&str, &str); 6] = [
    ("connect_timeout", "10"),
    ("keepalives_idle", "30"),
    ("keepalives_interval", "10"),
    ("keepalives_count", "3"),
    ("tcp_user_timeout", "60000"),
    ("fallback_application_name", "pg_clone"),
];

extern "C" fn ignore_notice(_: Handle, _: *const c_char) {}

impl Connection {
    pub fn open(server: &'static str, parameters: &Parameters) -> Result<Self> {
        let given = parameters.0.iter().map(|parameter| (&parameter.keyword[..], &parameter.value[..]));
        let pairs = DEFAULTS.into_iter().chain(given).chain([("client_encoding", "UTF8")]);
        let (keywords, values): (Vec<_>, Vec<_>) = pairs.map(|(key, value)| (Text::new(key), Text::new(value))).unzip();
        let [keywords, values] =
            [&keywords, &values].map(|texts| texts.iter().map(Text::as_ptr).chain([null()]).collect::<Vec<_>>());
        // libpq leaves the timeout of such a connection to its caller.
        let seconds = parameters.get("connect_timeout").map_or(10, |text| text.trim().parse().unwrap_or(10));
        // SAFETY: both lists end with null. Each function allows for a null or failed connection.
        unsafe {
            let handle = (pq().PQconnectStartParams)(keywords.as_ptr(), values.as_ptr(), 0);
            let mut connection = Self { handle, server, patience: (seconds > 0).then(|| Duration::from_secs(seconds)) };
            (pq().PQsetNoticeProcessor)(handle, ignore_notice, null_mut());
            let mut status = if (pq().PQsocket)(handle) < 0 { 0 } else { POLLING_WRITING };
            while status != POLLING_OK {
                connection.wait(match status {
                    POLLING_READING => pg_sys::WL_SOCKET_READABLE,
                    POLLING_WRITING => pg_sys::WL_SOCKET_WRITEABLE,
                    _ => return Err(connection.broken(Code::ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION)),
                })?;
                status = (pq().PQconnectPoll)(handle);
            }
            connection.patience = None;
            Ok(connection)
        }
    }

    pub fn major(&self) -> u32 {
        // SAFETY: the connection is open.
        unsafe { (pq().PQserverVersion)(self.handle) as u32 / 10_000 }
    }

    /// Those that lead to the very same server, with what a service file and the environment have added.
    pub fn parameters(&self) -> Parameters {
        // SAFETY: the connection is open, and the functions return C strings.
        let (all, host, address, port) = unsafe {
            let list = (pq().PQconninfo)(self.handle);
            assert!(!list.is_null(), "out of memory");
            let [host, address, port] = [pq().PQhost, pq().PQhostaddr, pq().PQport].map(|get| string(get(self.handle)));
            (Parameters::take(list), host, address, port)
        };
        let mut all = all.with("host", host).with("hostaddr", address).with("port", port);
        all.0.retain(|parameter| !["service", "servicefile", "client_encoding"].contains(&&parameter.keyword[..]));
        all
    }

    /// Runs one or more statements, and returns the rows of the last that has any.
    pub fn query(&self, sql: &str) -> Result<Vec<Row>> {
        let sql = CString::new(sql).expect("text has no zero byte");
        // SAFETY: the connection is open, and the text is copied.
        if unsafe { (pq().PQsendQuery)(self.handle, sql.as_ptr()) } == 0 {
            return Err(self.lost());
        }
        self.results()
    }

    pub fn run(&self, sql: &str) -> Result<()> {
        self.query(sql).map(drop)
    }

    /// The last row, or one of NULLs.
    pub fn row(&self, sql: &str) -> Result<Row> {
        Ok(self.query(sql)?.pop().unwrap_or(Row(Vec::new())))
    }

    /// Passes the rows of this connection's `COPY TO STDOUT` to the other's `COPY FROM STDIN`, once both have begun.
    pub fn copy_to(&self, other: &Self) -> Result<()> {
        loop {
            clock::check_for_interrupts();
            let mut row = null_mut();
            // SAFETY: both connections are open, and a row is ours to free.
            unsafe {
                match (pq().PQgetCopyData)(self.handle, &raw mut row, 1) {
                    0 => self.receive()?,
                    -1 => break,
                    ..0 => return Err(self.lost()),
                    length => {
                        let is_sent = (pq().PQputCopyData)(other.handle, row, length) > 0;
                        (pq().PQfreemem)(row);
                        if !is_sent {
                            return Err(other.lost());
                        }
                    }
                }
            }
        }
        self.results()?;
        // SAFETY: the connection is open.
        if unsafe { (pq().PQputCopyEnd)(other.handle, null()) } <= 0 {
            return Err(other.lost());
        }
        other.results().map(drop)
    }

    fn results(&self) -> Result<Vec<Row>> {
        let mut outcome = Ok(Vec::new());
        loop {
            // SAFETY: the connection is open. A result is ours to free, and its texts are copied before that.
            unsafe {
                while (pq().PQisBusy)(self.handle) != 0 {
                    if let Err(lost) = self.receive() {
                        return outcome.and(Err(lost));
                    }
                }
                let result = (pq().PQgetResult)(self.handle);
                if result.is_null() {
                    return outcome;
                }
                let status = (pq().PQresultStatus)(result);
                let field = |code: u8| string((pq().PQresultErrorField)(result, code.into()));
                let row = |row| {
                    Row((0..(pq().PQnfields)(result)).map(|at| string((pq().PQgetvalue)(result, row, at))).collect())
                };
                if status == TUPLES_OK {
                    outcome = Ok((0..(pq().PQntuples)(result)).map(row).collect());
                } else if status == FATAL_ERROR && outcome.is_ok() {
                    outcome = Err(if field(b'C').is_empty() { self.lost() } else { self.refusal(field) });
                }
                (pq().PQclear)(result);
                if matches!(status, COPY_OUT | COPY_IN) {
                    return outcome;
                }
            }
        }
    }

    fn receive(&self) -> Result<()> {
        self.wait(pg_sys::WL_SOCKET_READABLE)?;
        // SAFETY: the connection is open.
        if unsafe { (pq().PQconsumeInput)(self.handle) } == 0 { Err(self.lost()) } else { Ok(()) }
    }

    fn wait(&self, event: u32) -> Result<()> {
        let (began, mut next_notice) = (Instant::now(), Duration::from_secs(10));
        while self.patience.is_none_or(|patience| began.elapsed() < patience) {
            let events = event | pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
            // SAFETY: the latch is the backend's own, and the socket is open.
            let happened = unsafe {
                let (socket, name) = ((pq().PQsocket)(self.handle), version::wait_event(c"PgCloneWait"));
                if socket < 0 {
                    return Err(self.lost());
                }
                let happened = pg_sys::WaitLatchOrSocket(pg_sys::MyLatch, events as i32, socket, 1000, name);
                pg_sys::ResetLatch(pg_sys::MyLatch);
                happened as u32
            };
            clock::check_for_interrupts();
            if happened & event != 0 {
                return Ok(());
            }
            if began.elapsed() > next_notice {
                next_notice *= 2;
                Error::news(format!("pg_clone is waiting for {}", self.server))
                    .hint("Its pg_stat_activity shows why. A new replication slot waits for the open transactions.")
                    .report(pgrx::PgLogLevel::NOTICE);
            }
        }
        Err(Error::new(Code::ERRCODE_CONNECTION_FAILURE, format!("{} does not answer", self.server))
            .hint("Check that it is running, and that this server can reach it."))
    }

    fn lost(&self) -> Error {
        self.broken(Code::ERRCODE_CONNECTION_FAILURE)
    }

    fn broken(&self, code: Code) -> Error {
        // SAFETY: the function returns a C string for any connection.
        let cause = unsafe { string((pq().PQerrorMessage)(self.handle)) };
        let cause = Text::new(cause.split_whitespace().collect::<Vec<_>>().join(" "));
        Error::new(code, format!("the connection to {} failed: {cause}", self.server))
            .hint("Check the connection string, and that the server is running.")
    }

    /// The server's own error, with its SQLSTATE.
    fn refusal(&self, field: impl Fn(u8) -> String) -> Error {
        let code =
            field(b'C').bytes().rev().fold(0, |code, digit| code << 6 | isize::from(digit.wrapping_sub(b'0') & 0x3f));
        let [message, detail, hint] = [b'M', b'D', b'H'].map(|code| Text::new(field(code)).to_string());
        let mut error = Error::new(Code::from(code), format!("{} reports: {message}", self.server));
        if !detail.is_empty() {
            error = error.detail(detail);
        }
        error.hint(if hint.is_empty() { "Its log may say more.".into() } else { hint })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: nothing uses the connection after this.
        unsafe { (pq().PQfinish)(self.handle) }
    }
}
