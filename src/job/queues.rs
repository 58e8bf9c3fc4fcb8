//! The two message queues between a job and its caller, in one segment of dynamic shared memory.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, shm_mq_result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const QUEUE_BYTES: usize = 64 << 10;

pub struct Queues {
    pub segment: *mut pg_sys::dsm_segment,
    pub outgoing: *mut pg_sys::shm_mq_handle,
    pub incoming: *mut pg_sys::shm_mq_handle,
}

pub enum Received {
    Message(Vec<u8>),
    NothingYet,
    Gone,
}

impl Queues {
    /// # Safety
    /// We must be in a transaction. Its running statement detaches from the segment after an error.
    pub unsafe fn create_segment() -> *mut pg_sys::dsm_segment {
        // SAFETY: the caller's promise. Each queue gets its own half.
        unsafe {
            let segment = pg_sys::dsm_create(2 * QUEUE_BYTES, 0);
            for queue in halves(segment) {
                pg_sys::shm_mq_create(queue.cast(), QUEUE_BYTES);
            }
            segment
        }
    }

    /// With the worker's handle, the queues notice if it ends before it has attached.
    ///
    /// # Safety
    /// The segment must be a new one from `create_segment`, and the handle must last as long.
    pub unsafe fn for_caller(segment: *mut pg_sys::dsm_segment, worker: *mut pg_sys::BackgroundWorkerHandle) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::join(segment, halves(segment), worker) }
    }

    /// These last as long as the process. `None` if the caller has gone.
    pub fn for_job(handle: pg_sys::dsm_handle) -> Option<Self> {
        // SAFETY: the segment, if it still exists, is one from `create_segment`.
        unsafe {
            let segment = Some(pg_sys::dsm_attach(handle)).filter(|segment| !segment.is_null())?;
            let [to_job, to_caller] = halves(segment);
            Some(Self::join(segment, [to_caller, to_job], null_mut()))
        }
    }

    /// # Safety
    /// Both queues must lie in the segment, and nobody may have taken these ends of them.
    unsafe fn join(
        segment: *mut pg_sys::dsm_segment,
        [outgoing, incoming]: [*mut pg_sys::shm_mq; 2],
        worker: *mut pg_sys::BackgroundWorkerHandle,
    ) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            pg_sys::shm_mq_set_sender(outgoing, pg_sys::MyProc);
            pg_sys::shm_mq_set_receiver(incoming, pg_sys::MyProc);
            let [outgoing, incoming] = [outgoing, incoming].map(|queue| pg_sys::shm_mq_attach(queue, segment, worker));
            Self { segment, outgoing, incoming }
        }
    }

    /// Waits for room in the queue. False if the other side has gone.
    pub fn send(&self, message: &[u8]) -> bool {
        // SAFETY: the queue is attached, and copies the bytes.
        let outcome =
            unsafe { pg_sys::shm_mq_send(self.outgoing, message.len(), message.as_ptr().cast(), false, true) };
        outcome == shm_mq_result::SHM_MQ_SUCCESS
    }

    pub fn receive(&self, waits: bool) -> Received {
        let (mut length, mut bytes) = (0, null_mut());
        // SAFETY: the queue is attached. A message's bytes stay valid until the next call, and are copied before that.
        unsafe {
            match pg_sys::shm_mq_receive(self.incoming, &raw mut length, &raw mut bytes, !waits) {
                shm_mq_result::SHM_MQ_SUCCESS => {
                    Received::Message(std::slice::from_raw_parts(bytes.cast(), length).to_vec())
                }
                shm_mq_result::SHM_MQ_WOULD_BLOCK => Received::NothingYet,
                _ => Received::Gone,
            }
        }
    }
}

/// # Safety
/// The segment must be attached, and have room for two queues.
unsafe fn halves(segment: *mut pg_sys::dsm_segment) -> [*mut pg_sys::shm_mq; 2] {
    // SAFETY: the caller's promise.
    [0, QUEUE_BYTES].map(|at| unsafe { pg_sys::dsm_segment_address(segment).byte_add(at) }.cast())
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::new()).expect("plain data can be encoded")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("a job and its caller are the same library")
}
