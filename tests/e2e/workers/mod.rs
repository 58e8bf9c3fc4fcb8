//! The launcher and the workers that it starts.

mod expiry;
mod progress;
