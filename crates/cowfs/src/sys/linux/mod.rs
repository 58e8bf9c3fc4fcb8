//! Linux.

mod blocks;
mod clock;
mod extents;
mod files;

pub(crate) use blocks::*;
pub(crate) use clock::*;
pub(crate) use extents::*;
pub(crate) use files::*;

use rustix::io::{Errno, Result};

use crate::Capability;

/// Fails as the kernel would if a test has taken the capability away.
fn require(capability: Capability) -> Result<()> {
    if crate::capability::lacks(capability) { Err(Errno::OPNOTSUPP) } else { Ok(()) }
}
