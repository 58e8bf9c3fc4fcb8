//! What every other wrapper needs: errors, text, time, and the differences between majors.

pub mod clock;
pub mod encoding;
pub mod error;
pub mod guard;
pub mod ids;
pub mod jsonb;
pub mod memory;
pub mod scoped;
pub mod sys;
pub mod text;
pub mod text_array;
pub mod version;
