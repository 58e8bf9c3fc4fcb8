//! Moves files onto other blocks that hold the same bytes: to make them contiguous, or to share blocks again.
//!
//! No file is written to, or even opened for writing. Each move is a `FIDEDUPERANGE` from a nameless scratch file, for
//! which the kernel compares the bytes while it keeps writers out. So a plan that has become stale moves less, and can
//! never change a byte.
//!
//! The work is cut into *steps*, each for one range of one file. A step moves that file, and then its *relatives*: the
//! files of the same name in neighbouring folders, where they shared its old blocks.

mod dedupe;
mod defragment;
mod family;
mod layout;
mod pin;
mod remnants;
mod scratch;
mod share;
mod step;

pub use defragment::{Fragmentation, defragment, fragmentation};
pub use family::Family;
pub use pin::abandon;
pub use scratch::probe;
pub use share::share_equal_blocks;
pub use step::{OPEN_FILES, Progress};
