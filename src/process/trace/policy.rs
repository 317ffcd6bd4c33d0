//! The user's tracing options, and checks of whether they allow tracing and reruns on this machine.

use serde::{Deserialize, Serialize};

use super::handler::TraceOptions;
use super::probe::check_tracing_available;
use super::side_effects::{EffectPolicy, SideEffectLog};
use crate::util::sys::temp_directory::TempDirectory;

/// The prefix of the reason that [`TracePolicy::check_reruns`] returns.
pub const UNTRACEABLE: &str = "cannot be traced";

/// The values of `--no-ptrace` and `--assume-hermetic`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct TracePolicy {
    pub is_ptrace_disabled: bool,
    /// The user asserts that the commands are safe to rerun, and read only their input, scripts and side files.
    pub assumes_hermetic: bool,
}

impl TracePolicy {
    /// Returns the reason that this process cannot trace commands, if there is one.
    pub fn check_tracing(self, temp_directory: &TempDirectory) -> Result<(), String> {
        if self.is_ptrace_disabled {
            return Err("--no-ptrace is set".to_owned());
        }
        check_tracing_available(temp_directory)
    }

    /// Fails if a command can be neither rerun nor reused. The error is a verb phrase whose subject is the command.
    pub fn check_reruns(self, temp_directory: &TempDirectory) -> Result<(), String> {
        if self.assumes_hermetic {
            return Ok(());
        }
        self.check_tracing(temp_directory).map_err(|reason| format!("{UNTRACEABLE} ({reason})"))
    }

    /// Returns the trace options for an internal rerun. [`check_reruns`](Self::check_reruns) must have succeeded.
    pub fn create_sandbox(self) -> TraceOptions {
        let side_effects = (!self.assumes_hermetic).then(|| SideEffectLog::new(EffectPolicy::Sandbox));
        TraceOptions { side_effects, dependencies: None }
    }
}
