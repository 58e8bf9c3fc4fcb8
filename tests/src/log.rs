//! A server's log. It is kept off the server's volume, so it survives a power cut and a full disk.

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use crate::wait::eventually;

const CRASH_SIGNS: [&str; 4] =
    ["was terminated by signal", "terminating any other active server processes", "PANIC:", "TRAP:"];

pub struct Log {
    path: PathBuf,
    /// The parts in which the test crashed the server on purpose.
    excused: Mutex<Vec<Range<usize>>>,
}

impl Log {
    pub(crate) fn new(path: PathBuf) -> Self {
        File::create(&path).unwrap();
        Self { path, excused: Mutex::default() }
    }

    pub(crate) fn appender(&self) -> File {
        File::options().append(true).open(&self.path).unwrap()
    }

    pub fn text(&self) -> String {
        self.since(0)
    }

    /// The present end of the log, for [`Log::since`] and [`Log::wait_for`].
    pub fn mark(&self) -> usize {
        fs::metadata(&self.path).unwrap().len() as usize
    }

    pub fn since(&self, mark: usize) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap()[mark..]).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, mark: usize, text: &str) {
        eventually(&format!("the log says \"{text}\""), || self.since(mark).contains(text));
    }

    pub(crate) fn tail(&self, lines: usize) -> String {
        let text = self.text();
        let all: Vec<_> = text.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }

    pub(crate) fn excuse(&self, part: Range<usize>) {
        self.excused.lock().unwrap().push(part);
    }

    /// The first line that shows a crash which the test did not ask for.
    pub(crate) fn unexpected_crash(&self) -> Option<String> {
        let excused = self.excused.lock().unwrap();
        let mut offset = 0;
        fs::read(&self.path).unwrap().split_inclusive(|&byte| byte == b'\n').find_map(|bytes| {
            let expected = excused.iter().any(|part| part.contains(&offset));
            offset += bytes.len();
            let line = String::from_utf8_lossy(bytes);
            (!expected && CRASH_SIGNS.iter().any(|sign| line.contains(sign))).then(|| line.into_owned())
        })
    }
}
