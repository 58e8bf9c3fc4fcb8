//! Makes the redo process's data directory, runs it, and reads its answer.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{self, Path};
use std::process::Stdio;

use cowfs::Context;
use pgrx::PgLogLevel;

use super::plan::{self, ANSWER, Outcome, PLAN, Plan, Refusal};
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::base::scoped;
use crate::pg::base::text::Text;
use crate::pg::process::program::{self, Child, Folder};
use crate::pg::server::backups;
use crate::pg::wal::redo;

const LOG: &str = "log";

/// The backend has the checkpointer sync what the process writes. All of its shared memory goes with it. It writes no WAL, and
/// only checks that two of the largest segments would fit.
const SETTINGS: &str = "shared_preload_libraries = pg_clone
fsync = off
shared_buffers = 64MB
huge_pages = off
dynamic_shared_memory_type = mmap
max_connections = 5
max_wal_senders = 0
min_wal_size = 2GB
max_wal_size = 2GB
log_line_prefix = ''
log_startup_progress_interval = 0
lc_messages = C
";

/// Afterwards the clone has a folder in each tablespace in which it has files. `tick` is called while the process runs.
pub fn run(plan: &Plan, clone: DatabaseOid, tick: impl FnMut()) -> Result<Result<Outcome, Refusal>> {
    let directory = Folder::new().at("create a folder in", "base".as_ref())?;
    let inside = |name: &str| directory.0.join(name);
    let tablespaces: Vec<_> = TablespaceOid::on_disk()?.into_iter().filter(|it| it.root().exists()).collect();
    fill(&directory.0, &tablespaces, plan.source, clone).at("fill folder", &directory.0)?;
    plan::write(&inside(PLAN), plan)?;

    let mut server = program::command("postgres");
    server.args(["--single", "-D", "."]).current_dir(&directory.0).env(super::VARIABLE, "1");
    for name in
        [c"dynamic_library_path", c"pg_clone.fault"].into_iter().filter(|name| scoped::exists(&name.to_string_lossy()))
    {
        let setting = [name.to_bytes(), b"=", scoped::value_of(name).as_bytes()].concat();
        server.arg("-c").arg(OsStr::from_bytes(&setting));
    }
    let log = File::create(inside(LOG)).at("create file", &inside(LOG))?;
    server.arg("none").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    let status =
        Child::start(&mut server).and_then(|child| child.wait(tick)).at("run", server.get_program().as_ref())?;

    // A base backup fails if a folder vanishes.
    for tablespace in tablespaces.iter().filter(|_| !backups::any_running()) {
        // Only an empty folder goes.
        let _ = fs::remove_dir(tablespace.folder(clone));
    }
    let answer = if status.success() { Some(plan::read::<Result<Outcome, Refusal>>(&inside(ANSWER))?) } else { None };
    if let Some(Ok(outcome)) = answer {
        let is_lost = |tablespace: TablespaceOid| {
            let names = cowfs::names(&directory.0.join(tablespace.folder(plan.source)));
            !tablespaces.contains(&tablespace) && names.is_ok_and(|names| !names.is_empty())
        };
        return match outcome.relations.keys().find(|relation| is_lost(relation.tablespace)) {
            None => Ok(Ok(outcome)),
            Some(relation) => {
                let message =
                    format!("the database had relations in tablespace {}, which is gone", relation.tablespace.0);
                Err(Error::new(Code::ERRCODE_UNDEFINED_OBJECT, message).hint("Choose another moment."))
            }
        };
    }
    // What restore_command has printed is not for the caller.
    let log = Text::new(fs::read(inside(LOG)).unwrap_or_default()).to_string();
    if !log.is_empty() {
        // Monitors look for that word, and this server has not stopped.
        Error::news("pg_clone's redo process has failed")
            .detail(log.trim_end().replace("PANIC:", "ERROR:"))
            .report(PgLogLevel::LOG_SERVER_ONLY);
    }
    answer.ok_or_else(|| {
        let cause = log.lines().rev().find_map(|line| line.strip_prefix("PANIC:").or(line.strip_prefix("FATAL:")));
        Error::new(Code::ERRCODE_SYSTEM_ERROR, "the process that applies the WAL has failed")
            .detail(format!("It ended with: {}.", cause.map_or(status.to_string(), |cause| cause.trim().into())))
            .hint("The server's own data is not affected, and its log has more.")
    })
}

fn fill(
    directory: &Path,
    tablespaces: &[TablespaceOid],
    source: DatabaseOid,
    clone: DatabaseOid,
) -> std::io::Result<()> {
    for name in ["global", "pg_dynshmem", "pg_notify", "pg_tblspc"] {
        fs::create_dir(directory.join(name))?;
    }
    fs::write(directory.join("global/pg_control"), redo::control_file()?)?;
    fs::write(directory.join("PG_VERSION"), fs::read("PG_VERSION")?)?;
    fs::write(directory.join("postgresql.conf"), SETTINGS)?;
    for tablespace in tablespaces {
        fs::create_dir_all(tablespace.folder(clone))?;
        fs::create_dir_all(directory.join(tablespace.root()))?;
        symlink(path::absolute(tablespace.folder(clone))?, directory.join(tablespace.folder(source)))?;
    }
    Ok(())
}
