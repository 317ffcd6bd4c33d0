//! Console output, reports, the job history and the web UI. All are derived from the job's event stream.

mod advice;
mod console;
mod failure_report;
pub mod history;
mod json_report;
mod progress;
mod summary;
mod task_log;
mod view;
pub mod web;

pub use advice::generate_advice;
pub use console::{CompatLogger, Console, ConsoleOptions, print_diagnostic};
pub use failure_report::{describe_cause, format_failure_cause, format_failure_summary, get_likely_reason};
pub use json_report::{build_report, write_report};
pub use summary::{describe_reuse, format_statistics};
pub use view::{JobView, PhaseView};
