//! Resolves users' commands and runs them as supervised child processes, which can neither hang the job nor outlive
//! it.

mod command;
mod environment;
mod groups;
mod runner;
mod stderr;
mod stdin;
mod supervisor;
pub mod trace;
pub mod watchdog;

pub use command::{CommandResolver, CommandText, Program, is_script};
pub use environment::Environment;
pub use groups::ProcessGroups;
pub use runner::{CommandRunner, CommandStats};
pub use stdin::StdinWriter;
pub use supervisor::Supervisor;
