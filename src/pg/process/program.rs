//! Runs a program, in a private folder. Neither outlives the backend.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, OsStr};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

use pgrx::pg_sys;

use super::{backends, exit};
use crate::pg::base::clock;

thread_local! {
    // A FATAL error ends the process without unwinding, so these are not only on the stack.
    static CHILD: Cell<Option<i32>> = const { Cell::new(None) };
    static FOLDER: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
}

/// The program of this name that lies beside the server's.
pub fn command(name: &str) -> Command {
    // SAFETY: the path is a C string, set at start-up.
    let server = unsafe { CStr::from_ptr((&raw const pg_sys::my_exec_path).cast()) };
    ending_with_backend(&Path::new(OsStr::from_bytes(server.to_bytes())).with_file_name(name))
}

pub fn ending_with_backend(program: &Path) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure makes one system call. It covers a backend that is killed.
    unsafe {
        command.pre_exec(|| {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        })
    };
    command
}

/// A backend has one at a time. Dropping it ends the program.
pub struct Child(process::Child);

impl Child {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let child = command.spawn()?;
        CHILD.set(Some(child.id() as i32));
        Ok(Self(child))
    }

    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?.inspect(|_| CHILD.set(None)))
    }

    /// The wait can be cancelled, and `tick` can end it by raising an error.
    pub fn wait(mut self, mut tick: impl FnMut()) -> io::Result<ExitStatus> {
        let began = Instant::now();
        loop {
            if let Some(status) = self.status()? {
                return Ok(status);
            }
            tick();
            clock::nap((began.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(10)));
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        end_child();
    }
}

/// On this signal pg_dump and pg_restore cancel their queries, and end their own children.
fn end_child() {
    if let Some(pid) = CHILD.take() {
        // SAFETY: the process has not been waited for, so the pid is still its own.
        unsafe {
            libc::kill(pid, libc::SIGTERM);
            while libc::waitpid(pid, std::ptr::null_mut(), 0) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
        }
    }
}

/// A backend has one at a time. It lies among the temporary files, which backups skip and a restart removes.
pub struct Folder(pub PathBuf);

impl Folder {
    const PREFIX: &str = "pgsql_tmp_pg_clone_";
    const PARENT: &str = "base/pgsql_tmp";

    pub fn new() -> io::Result<Self> {
        static AT_EXIT: std::sync::Once = std::sync::Once::new();
        AT_EXIT.call_once(|| exit::at_exit(clean_up));
        let path = Path::new(Self::PARENT).join(format!("{}{}", Self::PREFIX, backends::own_pid()));
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path)?;
        FOLDER.set(Some(path.clone()));
        // The data directory may be open to its group.
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        Ok(Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove_folder();
    }
}

/// A child's own children can still add a file for a moment.
fn remove_folder() {
    if let Some(path) = FOLDER.take() {
        let _ = (0..3).any(|_| fs::remove_dir_all(&path).is_ok());
    }
}

fn clean_up() {
    end_child();
    remove_folder();
}
