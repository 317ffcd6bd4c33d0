//! The native options. One definition serves the command line, pipeline files, completions and the manual page.

mod job;
mod resolve;
mod run;
mod values;

pub use job::{HeaderOption, JobArgs, set_header_options};
pub use run::{BackendName, RunArgs};
pub use values::{parse_assignment, parse_size};
