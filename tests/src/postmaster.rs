//! A server's processes.

use std::fs;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};

use crate::shared_memory::SharedMemory;
use crate::wait::eventually;

/// A postmaster that this process started. Dropping it kills the whole server.
pub(crate) struct Postmaster {
    process: Child,
    memory: Arc<SharedMemory>,
}

impl Postmaster {
    pub fn spawn(mut command: Command, memory: Arc<SharedMemory>) -> Self {
        Self { process: memory.within(|| command.spawn()).expect("the servers' user can run postgres"), memory }
    }

    fn pid(&self) -> i32 {
        self.process.id() as i32
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// A fast shutdown. Returns whether it was clean.
    pub fn shut_down(mut self) -> bool {
        if self.is_running() {
            signal(self.pid(), Signal::INT);
        }
        eventually("the server has shut down", || !self.is_running());
        self.process.wait().unwrap().success()
    }

    fn kill(&mut self) {
        // Each child has a session of its own, so they are found one by one, while the postmaster can neither fork
        // nor reap. All stop before any dies, or the survivors would get to react.
        let pid = self.pid();
        signal(pid, Signal::STOP);
        eventually("the postmaster stands still", || status(pid).is_none_or(|(state, _)| "TZ".contains(state)));
        let children = children_of(pid);
        for step in [Signal::STOP, Signal::KILL] {
            children.iter().for_each(|&child| signal(child, step));
        }
        signal(pid, Signal::KILL);
        self.process.wait().unwrap();
        eventually("the server's processes are gone", || children.iter().all(|&child| status(child).is_none()));
    }
}

impl Drop for Postmaster {
    fn drop(&mut self) {
        if self.is_running() {
            self.kill();
        }
        // One that has ended by itself can leave children, and no server starts while they have its memory.
        eventually("the server's shared memory is unused", || !self.memory.is_in_use());
    }
}

fn signal(pid: i32, signal: Signal) {
    // The process may have ended by itself.
    let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
}

/// A process's state letter and parent.
fn status(pid: i32) -> Option<(char, i32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

fn children_of(parent: i32) -> Vec<i32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| status(pid).is_some_and(|(_, of)| of == parent)).collect()
}
