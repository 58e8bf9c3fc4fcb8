//! System V shared memory that one cluster has to itself.
//!
//! A server derives its segment's key from its data directory's inode number, which is the same on every new volume.
//! While it starts, it attaches to a segment that has that key, to see whose it is. If the owner is restarting after
//! a crash just then, it finds its old segment in use and gives up. So each cluster has its own IPC namespace.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::host::Run;

pub(crate) struct SharedMemory {
    namespace: File,
}

impl SharedMemory {
    pub fn new(folder: &Path) -> Self {
        let path = folder.join("ipc");
        File::create(&path).unwrap();
        Command::new("unshare").arg(format!("--ipc={}", path.display())).arg("true").run();
        let namespace = File::open(&path).unwrap();
        Command::new("umount").arg("--lazy").arg(&path).run();
        Self { namespace }
    }

    /// Runs `action`, and the programs that it starts, in the namespace.
    pub fn within<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let entered = || {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::InterProcessCommunication))
                .expect("root can enter a namespace");
            action()
        };
        std::thread::scope(|scope| scope.spawn(entered).join().unwrap())
    }

    /// Whether any process is attached to a segment.
    pub fn is_in_use(&self) -> bool {
        const ATTACHED: usize = 6;
        let segments = self.within(|| fs::read_to_string("/proc/sysvipc/shm")).unwrap();
        segments.lines().skip(1).any(|segment| segment.split_whitespace().nth(ATTACHED) != Some("0"))
    }
}
