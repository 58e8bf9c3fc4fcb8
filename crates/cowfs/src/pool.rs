//! Runs file work on threads, inside a process that expects none.
//!
//! Workers start with every signal blocked, and are joined before `run` returns or unwinds. The calling thread does no
//! work of its own meanwhile: it calls `tick`, which may unwind to cancel the work.
//!
//! Only this crate can supply a job. It knows nothing of PostgreSQL, whose functions and variables are for one thread.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::Result;

/// No more run at once. A mirror keeps two files open in each, and a third that it replaces.
pub const MAX_THREADS: usize = 8;

const STACK_BYTES: usize = 256 << 10;
const TICK: Duration = Duration::from_millis(10);

/// Counts calls of [`halt`]. Workers that began before one stop.
static HALTS: AtomicUsize = AtomicUsize::new(0);
static BUSY_WORKERS: AtomicUsize = AtomicUsize::new(0);

/// A long job asks this between its steps, and returns early, with any result, if the answer is false.
pub(crate) type Proceed<'a> = &'a mut dyn FnMut() -> bool;

/// One thread for each core, for work that the processor limits.
pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));
    *CORES
}

/// Does `job` for each item, and returns the results in order, or the first error. With one thread, it is the caller's.
pub(crate) fn run<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    tick: &mut dyn FnMut(),
    job: impl Fn(&T, Proceed) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let threads = threads.min(items.len()).min(MAX_THREADS);
    let (next, stop, halts) = (AtomicUsize::new(0), AtomicBool::new(false), HALTS.load(SeqCst));
    let work = |proceed: Proceed| {
        let mut done = Vec::new();
        while proceed() {
            let index = next.fetch_add(1, SeqCst);
            let Some(item) = items.get(index) else { break };
            done.push((index, job(item, proceed).inspect_err(|_| stop.store(true, SeqCst))?));
        }
        Ok(done)
    };

    let shares: Vec<Result<_>> = thread::scope(|scope| {
        let _stop_when_unwinding = OnDrop(|| stop.store(true, SeqCst));
        let (alive, ended) = mpsc::channel::<()>();
        let spawn = |_| {
            let (alive, work, stop) = (alive.clone(), &work, &stop);
            let worker = move || {
                BUSY_WORKERS.fetch_add(1, SeqCst);
                let _idle = OnDrop(|| _ = BUSY_WORKERS.fetch_sub(1, SeqCst));
                let _alive = alive;
                work(&mut || !stop.load(SeqCst) && HALTS.load(SeqCst) == halts)
            };
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, worker).ok()
        };
        let workers: Vec<_> =
            if threads > 1 { with_signals_blocked(|| (0..threads).filter_map(spawn).collect()) } else { Vec::new() };
        drop(alive);
        if workers.is_empty() {
            return vec![work(&mut || {
                tick();
                true
            })];
        }
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            tick();
        }
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });

    let mut done = Vec::with_capacity(items.len());
    for share in shares {
        done.extend(share?);
    }
    assert!(HALTS.load(SeqCst) == halts, "work that was halted must not be continued");
    done.sort_unstable_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// Does `work`, while a thread gives the kernel a hint that is slow to give. Without a thread, the hint is left out.
pub(crate) fn beside<R>(hint: impl FnOnce() + Send, work: impl FnOnce() -> R) -> R {
    thread::scope(|scope| {
        let thread = with_signals_blocked(|| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, hint));
        let result = work();
        let _ = thread.map(thread::ScopedJoinHandle::join);
        result
    })
}

/// One short job that runs while the caller does other work. Dropping it waits for the job too.
pub struct BackgroundTask(Option<thread::JoinHandle<Result<()>>>);

impl BackgroundTask {
    /// Starts [`crate::sync_folder`].
    pub fn sync_folder(folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        Self::start(move || crate::sync_folder(&folder))
    }

    /// Does the job at once if no thread can be had.
    fn start(job: impl FnOnce() -> Result<()> + Clone + Send + 'static) -> Result<Self> {
        match with_signals_blocked(|| thread::Builder::new().stack_size(STACK_BYTES).spawn(job.clone())) {
            Ok(thread) => Ok(Self(Some(thread))),
            Err(_) => job().map(|()| Self(None)),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for BackgroundTask {
    fn drop(&mut self) {
        self.0.take().map(thread::JoinHandle::join);
    }
}

/// Stops all workers and waits until they touch no file. For a caller whose `tick` ends the process without unwinding.
pub fn halt() {
    HALTS.fetch_add(1, SeqCst);
    while BUSY_WORKERS.load(SeqCst) > 0 {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Threads inherit the signal mask of the thread that starts them.
#[allow(unsafe_code)]
fn with_signals_blocked<R>(start_threads: impl FnOnce() -> R) -> R {
    // SAFETY: a zeroed signal set is valid, and every pointer is to a local.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let _restore = OnDrop(|| _ = libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut()));
        start_threads()
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Context;

    #[test]
    fn results_keep_the_order_of_their_items() {
        let items: Vec<u32> = (0..1000).collect();
        for threads in [1, 4] {
            assert_eq!(run(&items, threads, &mut || (), |&item, _| Ok(item)).unwrap(), items);
        }
    }

    #[test]
    fn an_errand_reports_its_error() {
        let errand = BackgroundTask::sync_folder("/no/such/folder").unwrap();
        assert_eq!(errand.finish().unwrap_err().cause.raw_os_error(), Some(libc::ENOENT));
    }

    #[test]
    fn an_error_stops_the_other_workers() {
        let result = run(&[true, false], 2, &mut || (), |&endless, proceed| {
            while endless && proceed() {}
            if endless { Ok(()) } else { Err(rustix::io::Errno::NOSPC).at("write", "file".as_ref()) }
        });
        assert_eq!(result.unwrap_err().cause.raw_os_error(), Some(libc::ENOSPC));
    }

    #[test]
    fn a_tick_that_unwinds_joins_the_workers_first() {
        let running = AtomicUsize::new(0);
        let cancelled = std::panic::catch_unwind(|| {
            run(&[(); 4], 4, &mut || std::panic::resume_unwind(Box::new(())), |(), proceed| {
                running.fetch_add(1, SeqCst);
                while proceed() {}
                Ok(running.fetch_sub(1, SeqCst))
            })
        });
        assert!(cancelled.is_err());
        assert_eq!(running.load(SeqCst), 0);
    }

    #[test]
    fn workers_block_the_signals_that_postgres_handles() {
        let masks = run(&[(); 2], 2, &mut || (), |(), _| {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
            Ok(u64::from_str_radix(mask.trim(), 16).unwrap())
        });
        for mask in masks.unwrap() {
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGUSR1, libc::SIGALRM, libc::SIGURG] {
                assert_ne!(mask & (1 << (signal - 1)), 0, "signal {signal}");
            }
        }
    }
}
