//! What every other wrapper needs: errors, text, time, and the differences between majors.

#[cfg(feature = "fault-points")]
pub mod c_layout;
pub mod clock;
pub mod encoding;
pub mod error;
pub mod ffi;
pub mod guard;
pub mod ids;
pub mod jsonb;
pub mod memory;
pub mod scoped;
pub mod text;
pub mod text_array;
pub mod version;
