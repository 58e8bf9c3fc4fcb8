//! Runs pg_dump into a private folder, and pg_restore from there.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cowfs::Volume;

use super::survey::{self, Object, RELATIONS, Survey};
use super::task::{Task, listed};
use crate::pg::base::clock;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::process::libpq::{Connection, Parameters};
use crate::pg::process::program::{self, Child, Folder};
use crate::pg::server::settings;
use crate::session::progress::size;

/// A disk that fills up can take the server's WAL, and so the server, with it.
const LEAST_FREE_BYTES: u64 = 128 << 20;

/// Production's roles do not exist here, so a policy for any of them is for the owner. Row security is enabled last, since it
/// could keep the owner from filling materialized views.
const ROW_SECURITY: &str = "
    SELECT polrelid, p.oid,
           format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, polrelid::regclass,
                  CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                  CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                  CASE WHEN polroles = '{0}' THEN 'PUBLIC' ELSE 'CURRENT_USER' END)
           || coalesce(' USING (' || pg_get_expr(polqual, polrelid) || ')', '')
           || coalesce(' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')', '')
           || format('; COMMENT ON POLICY %I ON %s IS %L', polname, polrelid::regclass, obj_description(p.oid, 'pg_policy'))
    FROM pg_policy p
    UNION ALL
    SELECT oid, 0, format('ALTER TABLE ONLY %s ENABLE ROW LEVEL SECURITY', oid::regclass) FROM pg_class WHERE relrowsecurity";

const POLICIES: u32 = 3256;

/// A line of the archive's table of contents.
pub struct Entry {
    id: u32,
    /// Both are 0 for a comment, and for other entries that only complete an object.
    pub object: Object,
    /// Its type, schema, name and owner.
    pub description: String,
    needs: Vec<u32>,
}

pub struct Archive<'a> {
    task: &'a Task,
    folder: Folder,
    /// Each statement with production's OID of its table.
    row_security: Vec<(u32, String)>,
}

impl<'a> Archive<'a> {
    /// Dumps what the session's transaction sees. `watch` is called often, and told whether pg_dump has its locks.
    pub fn dump(
        task: &'a Task,
        production: &Connection,
        survey: &Survey,
        has_data: bool,
        mut watch: impl FnMut(bool) -> Result<()>,
    ) -> Result<Self> {
        let snapshot = production.row("SELECT pg_export_snapshot()")?;
        let rows = production.query(ROW_SECURITY)?;
        let kept = rows.iter().filter(|row| {
            survey.relations.iter().any(|table| table.oid == row.number::<u32>(0) && !table.is_extensions)
                && !survey.left_out.contains(&(POLICIES, row.number(1)))
        });
        let row_security = kept.map(|row| (row.number(0), row.text(2).into())).collect();
        let folder = Folder::new().map_err(|cause| Error::io("create a folder for the dump", &cause))?;
        let archive = Self { task, folder, row_security };
        let dump = archive.path("dump");
        let options = "--format=directory --compress=0 --no-sync --no-privileges --no-publications --no-subscriptions \
                       --no-security-labels --no-tablespaces";
        let mut arguments: Vec<OsString> = options.split(' ').map(Into::into).collect();
        arguments.push(if has_data { jobs() } else { "--schema-only".into() });
        arguments.extend(["--snapshot".into(), snapshot.text(0).into(), "--file".into(), dump.clone().into()]);
        arguments.extend(survey.dump_options.iter().cloned());
        archive.run("pg_dump", Some(production), &arguments, &dump, || watch(dump.join("toc.dat").exists()))?;
        watch(true)?;
        if production.major() < survey::own_major() {
            archive.omit_column_versions().map_err(|cause| Error::io("edit the dump's table of contents", &cause))?;
        }
        Ok(archive)
    }

    /// PostgreSQL 15.20 gives every column the option `pg_attver`, which a later major of an earlier date dumps and then
    /// refuses. Each statement keeps its length, which the archive has stored.
    fn omit_column_versions(&self) -> std::io::Result<()> {
        const OPTION: &[u8] = b"pg_attver=";
        let path = self.path("dump/toc.dat");
        let mut text = fs::read(&path)?;
        for start in 0..text.len() {
            let Some(rest) = text[start..].strip_prefix(OPTION) else { continue };
            let end = start + OPTION.len() + rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (range, instead) = match (&text[..start], &text[end..]) {
                (before, [b')', ..]) if before.ends_with(b" SET (") && end > start + OPTION.len() => {
                    (start - 5..end, &b"RESET (pg_attver"[..])
                }
                ([.., b',', b' '], [b')' | b',', ..]) => (start - 2..end, &b""[..]),
                ([.., b'('], [b',', ..]) => (start..end + 1, &b""[..]),
                _ => continue,
            };
            text[range.clone()].fill(b' ');
            text[range][..instead.len()].copy_from_slice(instead);
        }
        fs::write(path, text)
    }

    /// Without what the survey leaves out, and without row security.
    pub fn entries(&self, survey: &Survey) -> Result<Vec<Entry>> {
        let arguments = ["--list".into(), "--verbose".into(), self.path("dump").into()];
        self.run("pg_restore", None, &arguments, &self.folder.0, || Ok(()))?;
        let mut entries: Vec<Entry> = Vec::new();
        for line in self.read("output").lines() {
            if let (Some(ids), Some(entry)) = (line.strip_prefix(";\tdepends on:"), entries.last_mut()) {
                entry.needs = ids.split(' ').filter_map(|id| id.parse().ok()).collect();
            } else if let Some(entry) = parse(line) {
                entries.push(entry);
            }
        }
        let is_left_out = |entry: &Entry| {
            survey.left_out.contains(&entry.object)
                // The archive does not say what the last two belong to, which is always left out.
                || ["POLICY ", "ROW SECURITY ", "COMMENT - EXTENSION ", "USER MAPPING ", "SHELL TYPE "]
                    .iter()
                    .any(|it| entry.description.starts_with(it))
        };
        let left_out = with_completions(&entries, is_left_out);
        entries.retain(|entry| !left_out.contains(&entry.id));
        Ok(entries)
    }

    /// `folder` is the database's. Then enables row security for the tables that `is_new` selects.
    pub fn restore(
        &self,
        session: &Connection,
        folder: &Path,
        entries: &[Entry],
        is_new: impl Fn(u32) -> bool,
        is_parallel: bool,
        watch: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let list = self.write("list", &entries.iter().map(|entry| format!("{};\n", entry.id)).collect::<String>())?;
        let mut arguments: Vec<OsString> = ["--no-owner", "--no-tablespaces", "--exit-on-error"].map(Into::into).into();
        arguments.push(if is_parallel { jobs() } else { "--single-transaction".into() });
        arguments.extend(["--use-list".into(), list.into(), self.path("dump").into()]);
        self.run("pg_restore", Some(session), &arguments, folder, watch)?;
        self.row_security.iter().filter(|(table, _)| is_new(*table)).try_for_each(|(_, sql)| session.run(sql))
    }

    /// The program connects as `like` has. Its progress shows in the size of `growing`.
    fn run(
        &self,
        name: &str,
        like: Option<&Connection>,
        arguments: &[OsString],
        growing: &Path,
        mut watch: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let failed = |cause| Error::io(format!("run {name}"), &cause);
        let mut command = program::command(name);
        for variable in ["PGSERVICE", "PGPASSWORD", "PGCLIENTENCODING"] {
            command.env_remove(variable);
        }
        if let Some(session) = like {
            let public = self.set_secrets_aside(session.parameters())?.to_public_string();
            command.env("PGSERVICEFILE", self.path("service")).args(["--no-password", "--dbname", &public]);
        }
        let [output, errors] = ["output", "errors"].map(|file| File::create(self.path(file)));
        command.args(arguments).stdin(std::process::Stdio::null());
        command.stdout(output.map_err(failed)?).stderr(errors.map_err(failed)?);
        let mut child = Child::start(&mut command).map_err(|cause| {
            failed(cause).hint("Install PostgreSQL's client programs in the folder that has the server's.")
        })?;
        let status = loop {
            require_room()?;
            if let Some(status) = child.status().map_err(failed)? {
                break status;
            }
            watch()?;
            self.task.reporter.tick(|| format!("{name} has written {}", size(bytes_in(growing))));
            clock::nap(Duration::from_millis(10));
        };
        if status.success() {
            return Ok(());
        }
        Err(Error::new(Code::ERRCODE_EXTERNAL_ROUTINE_EXCEPTION, {
            let errors = self.read("errors");
            let lines = errors.lines().map(str::trim).filter(|line| !line.is_empty()).take(8);
            format!("{name} failed with {status}: {}", listed(lines, " "))
        })
        .hint("If a connection was lost, try again. exclude leaves out tables, schemas and extensions."))
    }

    /// Every user of the machine can see a program's arguments. A service file cannot hold every password.
    fn set_secrets_aside(&self, mut parameters: Parameters) -> Result<Parameters> {
        if let Some(password) = parameters.get("password").filter(|password| !password.is_empty()) {
            let file =
                self.write("password", &format!("*:*:*:*:{}\n", password.replace('\\', r"\\").replace(':', r"\:")))?;
            parameters = parameters.with("passfile", file.to_string_lossy());
        }
        let others = parameters.0.iter().filter(|it| it.is_secret && it.keyword != "password");
        let others: String = others.map(|secret| format!("{}={}\n", secret.keyword, secret.value)).collect();
        self.write("service", &format!("[pg_clone]\n{others}"))?;
        Ok(parameters.with("service", "pg_clone"))
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.0.join(file)
    }

    fn write(&self, file: &str, text: &str) -> Result<PathBuf> {
        use std::os::unix::fs::PermissionsExt;
        let path = self.path(file);
        let written =
            fs::write(&path, text).and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o600)));
        written.map_err(|cause| Error::io(format!("write file \"{}\"", path.display()), &cause)).map(|()| path)
    }

    /// Raises an error, since an empty table of contents would pass for that of an empty database.
    fn read(&self, file: &str) -> String {
        let bytes =
            fs::read(self.path(file)).unwrap_or_else(|cause| Error::io("read a program's output", &cause).raise());
        String::from_utf8_lossy(&bytes).into()
    }
}

/// A table's data counts as the table.
fn parse(line: &str) -> Option<Entry> {
    let (id, rest) = line.split_once("; ")?;
    let [catalog, oid, description] = rest.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
    let object = match (catalog.parse().ok()?, oid.parse().ok()?) {
        (0, oid @ 1..) => (RELATIONS, oid),
        object => object,
    };
    Some(Entry { id: id.parse().ok()?, object, description: description.into(), needs: Vec::new() })
}

/// The entries that are wanted, and those that complete them.
fn with_completions(entries: &[Entry], is_wanted: impl Fn(&Entry) -> bool) -> BTreeSet<u32> {
    let mut ids: BTreeSet<_> = entries.iter().filter(|entry| is_wanted(entry)).map(|entry| entry.id).collect();
    // An entry comes after those that it needs.
    for entry in entries.iter().filter(|entry| entry.object.1 == 0) {
        if entry.needs.iter().any(|id| ids.contains(id)) {
            ids.insert(entry.id);
        }
    }
    ids
}

pub fn select(mut entries: Vec<Entry>, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
    let ids = with_completions(&entries, is_wanted);
    entries.retain(|entry| ids.contains(&entry.id));
    entries
}

/// Each job is a session on production too, so a large server does not use all of its cores.
fn jobs() -> OsString {
    format!("--jobs={}", std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8))).into()
}

fn bytes_in(folder: &Path) -> u64 {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

pub fn require_room() -> Result<()> {
    let (free, least) = (Volume::of("base".as_ref())?.free_bytes, settings::min_free_space().max(LEAST_FREE_BYTES));
    if free >= least {
        return Ok(());
    }
    Err(Error::new(Code::ERRCODE_DISK_FULL, "a copy of production does not fit on the disk")
        .detail(format!("{} are free, and {} must stay so.", size(free), size(least)))
        .hint("Free some disk space. A fresh copy needs room for a dump and a database, beside the old follower."))
}
