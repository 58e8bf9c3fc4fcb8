//! Time, and waits that can be cancelled, show in pg_stat_activity and answer signal barriers.

use std::time::Duration;

use pgrx::datum::Interval;
use pgrx::{IntoDatum, pg_sys};

use super::text::Text;
use super::version;

/// Microseconds from 1970 to 2000, where PostgreSQL's times begin.
const EPOCH: i64 = 946_684_800_000_000;

/// In microseconds since 1970.
pub fn now() -> i64 {
    // SAFETY: reads the clock.
    EPOCH + unsafe { pg_sys::GetCurrentTimestamp() }
}

/// By the calendar, as SQL adds them. `None` for an infinite interval.
pub fn after(interval: Interval) -> Option<i64> {
    let arguments = [(now() - EPOCH).into_datum(), interval.into_datum()];
    // SAFETY: the function takes a time and an interval, and returns a time, which is a 64-bit number.
    unsafe { pgrx::direct_function_call::<i64>(pg_sys::timestamptz_pl_interval, &arguments) }?.checked_add(EPOCH)
}

pub fn to_sql(time: i64) -> Option<pgrx::datum::TimestampWithTimeZone> {
    time.checked_sub(EPOCH)?.try_into().ok()
}

pub fn from_sql(time: pgrx::datum::TimestampWithTimeZone) -> i64 {
    from_timestamp(time.into())
}

pub fn from_timestamp(time: pg_sys::TimestampTz) -> i64 {
    time.saturating_add(EPOCH)
}

/// The year, month, day, hour, minute and second.
pub fn in_utc(time: i64) -> [i32; 6] {
    let seconds = time.div_euclid(1_000_000);
    // SAFETY: the function fills a buffer of its own, and fails only for a year that microseconds cannot reach.
    let parts = unsafe { *pg_sys::pg_gmtime(&raw const seconds) };
    [parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec]
}

/// For messages, in the session's time zone.
pub fn describe(time: i64) -> Text {
    // SAFETY: the function returns a C string in a buffer of its own, for any time.
    unsafe { Text::from_ptr(pg_sys::timestamptz_to_str(time.saturating_sub(EPOCH))) }
}

/// May return early.
pub fn nap(length: Duration) {
    let event = version::wait_event(c"PgCloneWait");
    // SAFETY: the latch and the wait event are the backend's own.
    unsafe {
        if length < Duration::from_millis(1) {
            // A latch cannot wait this briefly.
            pg_sys::my_wait_event_info.write_volatile(event);
            pg_sys::pg_usleep(length.as_micros() as _);
            pg_sys::my_wait_event_info.write_volatile(0);
        } else {
            let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
            pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, length.as_millis().min(60_000) as _, event);
            pg_sys::ResetLatch(pg_sys::MyLatch);
        }
    }
    check_for_interrupts();
}

pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// The same in every process, and never set back.
pub fn monotonic() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: fills in the struct.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
