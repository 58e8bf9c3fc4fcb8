//! pg_clone clones databases with file-system reflinks. docs/how-it-works.md has a map of the code.
//!
//! This file only connects the parts. Imports between them go one way, which `.ci/imports` checks.

mod branch;
mod capture;
mod cleanup;
mod clone;
mod diff;
mod draft;
mod fault;
mod folders;
mod follow;
mod history;
mod inherit;
mod inspect;
mod job;
mod mask;
mod pg;
mod policy;
mod pool;
mod recovery;
mod redo;
mod rehearse;
mod schedule;
mod session;
mod store;
mod survey;
mod upgrade;
mod workers;

use pgrx::pg_guard;
// `#[pg_guard]` on a C function looks for `crate::ffi`.
use pgrx::pg_sys::{Datum, ffi};

pgrx::pg_module_magic!();

#[pg_guard]
extern "C-unwind" fn _PG_init() {
    #[cfg(feature = "fault-points")]
    fault::define();
    if redo::take_over() {
        return;
    }
    pg::server::followers::define_setting();
    pg::server::settings::define(store::lineage::stored_value);
    pg::server::callbacks::register(cleanup::finish::on_event);
    pg::server::hooks::install(pg::server::hooks::Handlers {
        intercept: clone::intercept::run,
        before_copy: clone::template::before_copying,
        before_alter: clone::altered::before,
        after_alter: clone::altered::after,
        before_drop_tablespace: cleanup::leftovers::before_dropping,
        before_dblink: clone::dblink::before_connecting,
        before_drop_role: |role| {
            store::schedules::before_dropping(role).and(follow::refresh::before_dropping_role(role))
        },
    });
    if pg::server::shared::is_being_preloaded() {
        pg::server::shared::install([&pool::state::POOL, &survey::recent::RECENT]);
        pg::server::in_branch::install(store::lineage::of, clone::limits::is_full);
        pg::wal::recovery::register(recovery::replay);
        pg::server::followers::install(follow::HANDLERS);
        history::keep_wal::give_up_on_standby();
        workers::launcher::LAUNCHER.keep_running();
    }
}

#[pg_guard]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C-unwind" fn pg_clone_launcher(argument: Datum) {
    pg::process::worker::start(argument);
    workers::launcher::run();
}

#[pg_guard]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C-unwind" fn pg_clone_worker(argument: Datum) {
    pg::process::worker::start(argument);
    workers::worker::run();
}

#[pg_guard]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C-unwind" fn pg_clone_preparer(argument: Datum) {
    pg::process::worker::start(argument);
    pool::preparer::run();
}

#[pg_guard]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C-unwind" fn pg_clone_scheduler(argument: Datum) {
    pg::process::worker::start(argument);
    schedule::scheduler::run();
}

#[pg_guard]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C-unwind" fn pg_clone_watcher(argument: Datum) {
    pg::process::worker::start(argument);
    follow::watcher::run();
}
