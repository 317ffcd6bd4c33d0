//! The teaching subcommands: `example`, `trace` and `check`.

pub mod check;
mod escape;
mod example_table;
pub mod examples;
mod job_output;
pub mod trace;

pub use job_output::redirect_output;
