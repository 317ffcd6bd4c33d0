//! The command line: parses the arguments, runs a job or a subcommand, and converts the outcome to an exit code.

mod arguments;
mod check;
mod dispatch;
mod example;
mod execute;
mod hadoop;
mod manual;
mod pipeline;
mod subcommands;
mod target_job;
mod trace;
mod tracker;

pub use dispatch::main;
