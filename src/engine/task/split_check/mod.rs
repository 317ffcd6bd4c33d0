//! Checks that a mapper gives the same result on an input's splits as on the whole input.
//!
//! `validation.rs` compares sandboxed sample runs, and `check.rs` coordinates them with the task's main mapper process.

mod check;
mod sample_runner;
mod summary;
mod validation;

pub use check::SplitCheck;
pub use summary::OutputEdges;
