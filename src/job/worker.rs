//! The worker's side of a job.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::queues::{Queues, Received, decode, encode};
use super::turn::Turn;
use super::{DONE, Greeting, Job, Link, REPLY, Rights};
use crate::pg::base::error::{Code, Error, or_raise};
use crate::pg::base::sys::pq_redirect_to_shm_mq;
use crate::pg::base::text::Text;
use crate::pg::base::version;
use crate::pg::catalog::roles;
use crate::pg::process::worker;

/// Gives a job the symbol with which PostgreSQL starts its worker.
macro_rules! export_job {
    ($symbol:ident => $job:ty) => {
        impl $crate::job::Exported for $job {
            const MAIN: &'static ::std::ffi::CStr =
                match ::std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
                    Ok(symbol) => symbol,
                    Err(_) => unreachable!(),
                };
        }
        #[::pgrx::pg_guard]
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $symbol(segment: ::pgrx::pg_sys::Datum) {
            $crate::job::worker::main::<$job>(segment);
        }
    };
}

pub(crate) use export_job;

pub fn main<J: Job>(segment: Datum) {
    worker::handle_signals();
    let Some(queues) = Queues::for_job(segment.value() as _) else { return };
    // SAFETY: the segment and the queue last as long as the process.
    unsafe { pq_redirect_to_shm_mq(queues.segment, queues.outgoing) };
    let greeting = receive(&queues);
    if decode::<String>(&greeting) != env!("CARGO_PKG_VERSION") {
        Error::wrong_state("the pg_clone library has been replaced").hint("Connect again.").raise();
    }
    let Greeting { ticket, database, role, settings, .. } = decode(&greeting);
    Turn::join(ticket);
    let login = if J::RIGHTS == Rights::Caller { role } else { Oid::INVALID };
    let search_path = worker::connect(database.into(), login, version::JOB_CONNECTION);

    let job = worker::in_transaction(|| {
        settings.iter().for_each(|(name, value)| worker::set(&Text::new(name), &Text::new(value)));
        if J::RIGHTS == Rights::Commits {
            roles::become_for_session(role);
        }
        decode::<J>(&receive(&queues))
    });
    // SAFETY: the text is copied.
    unsafe { pg_sys::pgstat_report_activity(pg_sys::BackendState::STATE_RUNNING, J::ACTIVITY.as_ptr()) };
    let link = Link { queues, search_path, reply: PhantomData };
    or_raise(|| job.run(&link));
    link.queues.send(&[DONE]);
}

impl<Reply: Serialize> Link<Reply> {
    pub fn reply(&self, reply: &Reply) {
        if !self.queues.send(&encode(&(REPLY, reply))) {
            caller_has_gone();
        }
    }

    /// Waits for what the caller sends. A [`Text`] in it needs a transaction.
    pub fn receive<T: DeserializeOwned>(&self) -> T {
        decode(&receive(&self.queues))
    }
}

fn receive(queues: &Queues) -> Vec<u8> {
    match queues.receive(true) {
        Received::Message(message) => message,
        _ => caller_has_gone(),
    }
}

fn caller_has_gone() -> ! {
    Error::new(Code::ERRCODE_QUERY_CANCELED, "the caller of this pg_clone job has gone").raise()
}
