//! Runs users' SQL in a job, a statement at a time, as a session of psql would.
//!
//! The crate `sql_script` finds where a script's next statement ends, and PostgreSQL parses it when its turn has come. An
//! error goes to the job's caller alone, with the fields that PostgreSQL has seen fit to show to the job's role. The rows of
//! a `COPY` are no part of its statement, so pg_stat_activity does not show them.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, RawStmt};
use pgrx::{PgList, PgLogLevel, PgMemoryContexts};
use sql_script::{Kind, Piece, Reader};

use super::Link;
use super::copy_input::CopyInput;
use crate::pg::base::error::{Code, Error, or_raise};
use crate::pg::base::guard::Caught;
use crate::pg::base::sys::TimeoutId::STATEMENT_TIMEOUT;
use crate::pg::base::sys::{Port, disable_timeout, enable_timeout_after};
use crate::pg::base::text::Text;
use crate::pg::base::version;
use crate::pg::catalog::roles;
use crate::pg::process::worker;

/// Proves that the job has been made ready for users' SQL.
pub struct Session {
    /// That in which the job's caller reads its notices and errors.
    client_encoding: i32,
}

/// What a script asks for next.
pub struct Statement<'a> {
    pub text: Text,
    line: usize,
    kind: Kind<'a>,
}

impl Statement<'_> {
    /// One that is not in the script.
    pub fn added(text: &str) -> Self {
        Self { text: Text::new(text), line: 0, kind: Kind::Statement }
    }

    fn refusal(&self) -> Option<Error> {
        let line = self.line;
        match self.kind {
            Kind::Command { name } => Some(
                cannot_use(format_args!("the psql command {}, at line {line}", Text::new(name)))
                    .hint(r"Write it as SQL, or take it out. Only \restrict, \unrestrict and \set ON_ERROR_STOP on are allowed."),
            ),
            Kind::CopyInMidLine => Some(
                cannot_use(format_args!("the rest of the line after COPY FROM STDIN, at line {line}"))
                    .hint(r"Begin the rows on the next line, and end them with a line of \. alone."),
            ),
            Kind::Statement | Kind::Copy { .. } | Kind::Down => None,
        }
    }

    /// The line that the error points to, or else the statement's first.
    fn line_of(&self, error: &Caught) -> usize {
        let (bytes, before) = (self.text.as_bytes(), (error.position().unwrap_or(0) - 1).max(0));
        // SAFETY: the text has this length.
        let length = unsafe { pg_sys::pg_mbcharcliplen(self.text.as_ptr(), bytes.len() as i32, before) };
        self.line + sql_script::line_ends(&bytes[..length as usize])
    }
}

/// Call this before a script goes to another database, whose encoding may lack the character.
pub fn without_byte_order_mark(script: Text) -> Text {
    script.as_bytes().strip_prefix(sql_script::BYTE_ORDER_MARK).map(Text::new).unwrap_or(script)
}

impl Session {
    /// Only for a job with [`super::Rights::Caller`], outside a transaction.
    pub fn begin<Reply>(link: &Link<Reply>) -> Self {
        worker::in_transaction(|| {
            worker::set(&Text::new("search_path"), &link.search_path);
            pretend_client();
        });
        // SAFETY: reads a variable of the backend.
        Self { client_encoding: unsafe { pg_sys::pg_get_client_encoding() } }
    }

    /// Gives up the job's settings for those that the role gets when it logs in, and loads the libraries that they name.
    /// Only what concerns the job's caller stays. Nothing but the script may write after this.
    pub fn take_login_settings(&self) {
        let is_callers = |name: &[u8]| {
            matches!(name, b"application_name" | b"client_encoding" | b"client_min_messages")
                || name.starts_with(b"pg_clone.")
        };
        worker::in_transaction(|| {
            worker::set_back(|name| !is_callers(name.as_bytes()));
            // SAFETY: a backend does this in the transaction of its login.
            unsafe { pg_sys::process_session_preload_libraries() };
        });
    }

    /// Whether the script has nothing to run.
    pub fn is_empty(&self, script: &Text) -> bool {
        pieces(script).all(|piece| piece.kind == Kind::Down)
    }

    /// Run each before asking for the next, since it can change how strings are read.
    pub fn statements<'a>(&self, script: &'a Text) -> impl Iterator<Item = Statement<'a>> + use<'a> {
        pieces(script).filter_map(|Piece { line, text, kind }| {
            if kind != Kind::Down {
                return Some(Statement { text: Text::new(text), line, kind });
            }
            let last = line + sql_script::line_ends(text);
            Error::news(format!("the script's Down section, from line {line} to {last}, is not run"))
                .report(PgLogLevel::NOTICE);
            None
        })
    }

    /// Runs a user's script to its end, or raises its first error, whose message then has the line.
    pub fn run_script(&self, script: &Text) {
        for statement in self.statements(script) {
            match self.try_run(&statement) {
                Ok(()) => {}
                Err(error) if statement.refusal().is_some() => error.raise(),
                Err(error) => {
                    let line = statement.line_of(&error);
                    error.raise_explaining(format!("the script failed at line {line}"))
                }
            }
        }
    }

    /// As [`Self::run`], but an error rolls the transaction back, and is returned.
    pub fn try_run(&self, statement: &Statement) -> Result<(), Caught> {
        let run = || match (statement.refusal(), statement.kind) {
            (Some(refusal), _) => refusal.raise(),
            (None, Kind::Copy { rows }) => self.run_with(&statement.text, Some(rows), || ()),
            (None, _) => self.run(&statement.text, || ()),
        };
        worker::try_transactions(run).inspect_err(|_| {
            // SAFETY: the timer has been registered. It need not be running.
            unsafe { disable_timeout(STATEMENT_TIMEOUT, false) };
            // SAFETY: no statement is running. The log would show it with the error, and a script can hold secrets.
            unsafe { pg_sys::debug_query_string = std::ptr::null() };
            self.keep_client_encoding();
        })
    }

    /// A script is in the database's encoding by now, so its `SET client_encoding` must not garble what the caller gets.
    fn keep_client_encoding(&self) {
        // SAFETY: the conversion was prepared when the job got this encoding, and PostgreSQL keeps it.
        unsafe { pg_sys::SetClientEncoding(self.client_encoding) };
    }

    /// Runs `look` between two statements, in the script's transaction if one is open. It must take no snapshot but
    /// that for catalogs, or the script could no longer choose its isolation level.
    pub fn between_statements<T>(&self, look: impl FnOnce() -> T) -> T {
        // SAFETY: these bracket a command, inside a transaction block or outside.
        unsafe {
            pg_sys::StartTransactionCommand();
            let result = look();
            pg_sys::CommitTransactionCommand();
            result
        }
    }

    /// Runs one statement, and discards its rows. Outside a transaction block it commits, after `before_commit`.
    pub fn run<T>(&self, statement: &Text, before_commit: impl FnOnce() -> T) -> T {
        self.run_with(statement, None, before_commit)
    }

    fn run_with<T>(&self, statement: &Text, rows: Option<&[u8]>, before_commit: impl FnOnce() -> T) -> T {
        // The statement can end the transaction, as CALL and CREATE INDEX CONCURRENTLY do, and its plan must outlast that.
        // SAFETY: the context is deleted only after the statement, and stays after an error. So does the copy of the text.
        unsafe {
            let name = c"pg_clone statement".as_ptr();
            let memory = pg_sys::AllocSetContextCreateInternal(pg_sys::TopMemoryContext, name, 0, 8 << 10, 8 << 20);
            let text = pg_sys::MemoryContextStrdup(memory, statement.as_ptr());
            pg_sys::debug_query_string = text;
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::pgstat_report_activity(pg_sys::BackendState::STATE_RUNNING, text);
            pg_sys::StartTransactionCommand();
            if pg_sys::StatementTimeout > 0 {
                enable_timeout_after(STATEMENT_TIMEOUT, pg_sys::StatementTimeout);
            }
            for parsed in PgMemoryContexts::For(memory).switch_to(|_| parse(statement)) {
                let _input = PgMemoryContexts::For(memory).switch_to(|_| stand_in_for_client((*parsed).stmt, rows));
                execute(parsed, text, memory);
            }
            // A timeout that has just come belongs to this statement.
            disable_timeout(STATEMENT_TIMEOUT, true);
            pgrx::check_for_interrupts!();
            let result = before_commit();
            pg_sys::CommitTransactionCommand();
            pg_sys::debug_query_string = std::ptr::null();
            pg_sys::MemoryContextDelete(memory);
            self.keep_client_encoding();
            result
        }
    }

    /// Whether the statements so far have left a `BEGIN` open.
    pub fn is_in_block(&self) -> bool {
        // SAFETY: reads the state of the transaction.
        unsafe { pg_sys::IsTransactionBlock() }
    }
}

fn pieces(script: &Text) -> impl Iterator<Item = Piece<'_>> {
    let mut reader = Reader::new(script.as_bytes());
    // SAFETY: reads a variable of the backend.
    std::iter::from_fn(move || reader.next_piece(unsafe { pg_sys::standard_conforming_strings }))
}

fn cannot_use(what: impl std::fmt::Display) -> Error {
    Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("a script cannot use {what}"))
}

fn parse(text: &Text) -> Vec<*mut RawStmt> {
    // SAFETY: the parser copies what it needs of the text, and returns a list of raw statements.
    unsafe { PgList::from_pg(pg_sys::pg_parse_query(text.as_ptr())).iter_ptr().collect() }
}

/// # Safety
/// A command must have been started. The statement and its text must lie in `memory`.
unsafe fn execute(parsed: *mut RawStmt, text: *const std::ffi::c_char, memory: pg_sys::MemoryContext) {
    // SAFETY: the caller's promise. These are the steps of a simple query, in their order.
    unsafe {
        let (tag, needs_snapshot) =
            (pg_sys::CreateCommandTag((*parsed).stmt), pg_sys::analyze_requires_snapshot(parsed));
        if needs_snapshot {
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        }
        let plans = PgMemoryContexts::For(memory).switch_to(|_| {
            let queries = pg_sys::pg_analyze_and_rewrite_fixedparams(parsed, text, null_mut(), 0, null_mut());
            pg_sys::pg_plan_queries(queries, text, pg_sys::CURSOR_OPT_PARALLEL_OK as i32, null_mut())
        });
        if needs_snapshot {
            pg_sys::PopActiveSnapshot();
        }
        let portal = pg_sys::CreatePortal(c"".as_ptr(), true, true);
        (*portal).visible = false;
        pg_sys::PortalDefineQuery(portal, std::ptr::null(), text, tag, plans, null_mut());
        pg_sys::PortalStart(portal, null_mut(), 0, null_mut());
        version::run_portal(portal, pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestNone));
        pg_sys::PortalDrop(portal, false);
    }
}

/// Gives a `COPY` its rows, and refuses whatever else needs a client. Inside a function, PostgreSQL refuses these itself.
///
/// # Safety
/// `node` must be a raw statement's, and lie in the current memory context.
unsafe fn stand_in_for_client(node: *mut pg_sys::Node, rows: Option<&[u8]>) -> Option<CopyInput> {
    // SAFETY: each cast follows the node's tag.
    unsafe {
        match (*node).type_ {
            NodeTag::T_CopyStmt if (*node.cast::<pg_sys::CopyStmt>()).filename.is_null() => {
                let copy = &mut *node.cast::<pg_sys::CopyStmt>();
                match (copy.is_from, rows) {
                    (true, Some(rows)) => Some(or_raise(|| CopyInput::give(copy, rows))),
                    (true, None) => cannot_use("COPY FROM STDIN without a semicolon").hint("Add one.").raise(),
                    (false, _) => cannot_use("COPY TO STDOUT").hint("Take it out of the script.").raise(),
                }
            }
            NodeTag::T_TransactionStmt
                if (*node.cast::<pg_sys::TransactionStmt>()).kind
                    == pg_sys::TransactionStmtKind::TRANS_STMT_PREPARE =>
            {
                cannot_use("PREPARE TRANSACTION").hint("Use COMMIT.").raise()
            }
            _ => None,
        }
    }
}

/// Some functions, such as those of sslinfo, take for granted that the session has a client, and would crash without.
fn pretend_client() {
    const MORE_THAN_ANY_PORT: usize = 16 << 10;
    // SAFETY: all zeros are a client on no network, with neither TLS nor GSSAPI. The texts last as long as the process.
    unsafe {
        let lasting = |text| pg_sys::MemoryContextStrdup(pg_sys::TopMemoryContext, text);
        let port = &mut *pg_sys::MemoryContextAllocZero(pg_sys::TopMemoryContext, MORE_THAN_ANY_PORT).cast::<Port>();
        (port.sock, port.remote_host, port.remote_port) = (-1, lasting(c"[local]".as_ptr()), lasting(c"".as_ptr()));
        port.laddr.addr.ss_family = libc::AF_UNIX as _;
        port.database_name = lasting(pg_sys::get_database_name(pg_sys::MyDatabaseId));
        port.user_name = lasting(pg_sys::GetUserNameFromId(roles::current(), false));
        pg_sys::MyProcPort = std::ptr::from_mut(port).cast();
    }
}
