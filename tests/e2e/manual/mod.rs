//! What the manual and examples/ show.

mod examples;
mod recipes;
