//! The status of a job or an attempt, which the terminal, `--report`, the history and the web pages share.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::error::Error;
use super::event::JobOutcome;

/// The state of a job, a pipeline step or an attempt. The history stores the serialised names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    Running,
    Succeeded,
    Failed,
    /// The job was stopped by a signal, by `mrstream kill` or by the failure of another step.
    Killed,
    /// The job's process or node terminated without recording an outcome.
    Lost,
}

impl JobStatus {
    pub fn from_outcome(outcome: &JobOutcome) -> Self {
        match outcome {
            JobOutcome::Succeeded | JobOutcome::Failed(Error::StdoutClosed) => Self::Succeeded,
            JobOutcome::Failed(Error::Cancelled) | JobOutcome::Interrupted(_) => Self::Killed,
            JobOutcome::Failed(_) => Self::Failed,
        }
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Killed => "killed",
            Self::Lost => "lost",
        })
    }
}
