//! Runs users' SQL in a job, a statement at a time, as a session of psql would.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, RawStmt};
use pgrx::{PgList, PgMemoryContexts};

use super::Link;
use crate::pg::base::error::{Code, Error};
use crate::pg::base::guard::Caught;
use crate::pg::base::sys::TimeoutId::STATEMENT_TIMEOUT;
use crate::pg::base::sys::{Port, disable_timeout, enable_timeout_after};
use crate::pg::base::text::Text;
use crate::pg::base::version;
use crate::pg::catalog::roles;
use crate::pg::process::worker;

/// Proves that the job has been made ready for users' SQL.
pub struct Session(());

impl Session {
    /// Only for a job with [`super::Rights::Caller`], outside a transaction.
    pub fn begin<Reply>(link: &Link<Reply>) -> Self {
        worker::in_transaction(|| {
            worker::set(&Text::new("search_path"), &link.search_path);
            pretend_client();
        });
        Self(())
    }

    /// Whether the script has nothing to run.
    pub fn is_empty(&self, script: &Text) -> bool {
        self.split(script).is_empty()
    }

    /// Runs a user's script to its end, or raises its first error.
    pub fn run_script(&self, script: &Text) {
        self.split(script).iter().for_each(|statement| self.run(statement, || ()));
    }

    /// Raises a syntax error anywhere in the script.
    fn split(&self, script: &Text) -> Vec<Text> {
        let (bytes, places) = (script.as_bytes(), places(script));
        places
            .into_iter()
            .map(|(start, end)| Text::new(bytes[start..end.unwrap_or(bytes.len())].trim_ascii()))
            .collect()
    }

    /// As [`Self::split`], but a statement with a syntax error is the last one, and raises that error when it is run.
    pub fn split_until_error(&self, script: &Text) -> Vec<Text> {
        let error = match worker::try_transactions(|| self.split(script)) {
            Ok(statements) => return statements,
            Err(error) => error,
        };
        let Some(position) = error.position() else { error.raise() };
        let bytes = script.as_bytes();
        let at = match position {
            0 => bytes.len(),
            // SAFETY: the script has this length.
            position => unsafe { pg_sys::pg_mbcharcliplen(script.as_ptr(), bytes.len() as i32, position - 1) as usize },
        };
        // A semicolon can also lie in a string, a comment or a function's body, so the parser has to agree.
        let ends_sound_part = |&semicolon: &usize| {
            let found = worker::try_transactions(|| places(&Text::new(&bytes[..=semicolon])));
            found.is_ok_and(|places| places.last().is_some_and(|&(_, end)| end == Some(semicolon)))
        };
        let start = (0..at).rev().filter(|&place| bytes[place] == b';').find(ends_sound_part).map_or(0, |end| end + 1);
        let end = (at..bytes.len()).find(|&place| bytes[place] == b';').map_or(bytes.len(), |end| end + 1);
        let (mut statements, shortened) =
            (self.split(&Text::new(&bytes[..start])), Text::new(bytes[start..end].trim_ascii()));
        let fails_alike =
            worker::try_transactions(|| places(&shortened)).is_err_and(|other| other.text() == error.text());
        statements.push(if fails_alike { shortened } else { Text::new(bytes[start..].trim_ascii()) });
        statements
    }

    /// As [`Self::run`], but an error rolls the transaction back, and is returned.
    pub fn try_run(&self, statement: &Text) -> Result<(), Caught> {
        worker::try_transactions(|| self.run(statement, || ())).inspect_err(|_| {
            // SAFETY: the timer has been registered. It need not be running.
            unsafe { disable_timeout(STATEMENT_TIMEOUT, false) };
        })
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
                require_no_client((*parsed).stmt);
                execute(parsed, text, memory);
            }
            disable_timeout(STATEMENT_TIMEOUT, false);
            let result = before_commit();
            pg_sys::CommitTransactionCommand();
            pg_sys::debug_query_string = std::ptr::null();
            pg_sys::MemoryContextDelete(memory);
            result
        }
    }

    /// Whether the statements so far have left a `BEGIN` open.
    pub fn is_in_block(&self) -> bool {
        // SAFETY: reads the state of the transaction.
        unsafe { pg_sys::IsTransactionBlock() }
    }
}

/// Where each statement starts, and where its semicolon is.
fn places(script: &Text) -> Vec<(usize, Option<usize>)> {
    let place = |statement: *mut RawStmt| {
        // SAFETY: the parser has returned the statement.
        let RawStmt { stmt_location: start, stmt_len: length, .. } = unsafe { *statement };
        (start as usize, (length > 0).then_some((start + length) as usize))
    };
    worker::in_transaction(|| parse(script).into_iter().map(place).collect())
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

/// Refuses what needs a client to send data, or to come back later. Inside a function, PostgreSQL refuses these itself.
///
/// # Safety
/// `node` must be a raw statement's.
unsafe fn require_no_client(node: *mut pg_sys::Node) {
    let refuse = |what: &str, hint: &str| {
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, format!("a script cannot use {what}")).hint(hint).raise()
    };
    // SAFETY: each cast follows the node's tag.
    unsafe {
        match (*node).type_ {
            NodeTag::T_CopyStmt if (*node.cast::<pg_sys::CopyStmt>()).filename.is_null() => {
                refuse("COPY with STDIN or STDOUT", "Use INSERT.")
            }
            NodeTag::T_TransactionStmt
                if (*node.cast::<pg_sys::TransactionStmt>()).kind
                    == pg_sys::TransactionStmtKind::TRANS_STMT_PREPARE =>
            {
                refuse("PREPARE TRANSACTION", "Use COMMIT.")
            }
            _ => {}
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
        port.database_name = lasting(pg_sys::get_database_name(pg_sys::MyDatabaseId));
        port.user_name = lasting(pg_sys::GetUserNameFromId(roles::current(), false));
        pg_sys::MyProcPort = std::ptr::from_mut(port).cast();
    }
}
