//! The description of a failed command: its exit reason, its stderr and the input that caused the failure.
//! Every string in these types is already escaped for display.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::id::{AttemptId, Role};

/// A failure of a mapper, partitioner, combiner or reducer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandFailure {
    pub attempt: AttemptId,
    #[serde(rename = "stage")]
    pub role: Role,
    pub command: String,
    /// The pipeline command that failed, if `command` is a shell pipeline.
    #[serde(rename = "member")]
    pub pipeline_command: Option<String>,
    #[serde(rename = "ending")]
    pub exit_reason: ExitReason,
    /// The last lines of the command's stderr.
    #[serde(rename = "stderr")]
    pub stderr_tail: Vec<String>,
    /// The number of bytes that the command had read from its stdin.
    #[serde(rename = "consumed")]
    pub consumed_bytes: u64,
    pub diagnosis: Option<Diagnosis>,
    /// A shell command that reproduces the failure.
    #[serde(rename = "reproduce")]
    pub reproduce_command: Option<String>,
}

impl fmt::Display for CommandFailure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {} {}", self.role, self.exit_reason)
    }
}

/// The reason that a failed command terminated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitReason {
    Exit(i32),
    Signal(i32),
    /// The command was killed after this idle timeout.
    Timeout(Duration),
    /// The command exited, but an orphan process continued to write to its stdout.
    #[serde(rename = "output_cut_off")]
    OutputTruncated,
}

impl fmt::Display for ExitReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exit(status) => write!(f, "failed with exit status {status}"),
            Self::Signal(number) => match signal_hook::low_level::signal_name(number) {
                Some(name) => write!(f, "was killed by signal {number} ({name})"),
                None => write!(f, "was killed by signal {number}"),
            },
            Self::Timeout(timeout) => write!(f, "timed out: it was idle for {}", humantime::format_duration(timeout)),
            Self::OutputTruncated => write!(f, "exited while a background process was still writing its output"),
        }
    }
}

/// The result of the search for the input that caused a failure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Diagnosis {
    /// Reruns showed that this record, or this key's records, cause the failure.
    #[serde(rename = "culprit")]
    BadRecord {
        /// For example, `orders.csv:5000` or `key apple`.
        #[serde(rename = "place")]
        location: String,
        text: Vec<String>,
        #[serde(rename = "circumstance")]
        condition: FailureCondition,
    },
    /// The command failed on every input that was tried, including empty input.
    AnyInput,
    /// The command's input was empty.
    NoInput,
    /// No single record was shown to be the cause.
    Range {
        #[serde(rename = "place")]
        location: String,
        #[serde(rename = "why")]
        reason: InconclusiveReason,
        /// The reason that the command was not rerun, as a verb phrase such as "uses the network".
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unsafe_reason: Option<String>,
    },
}

/// The condition under which a command fails on a bad record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureCondition {
    /// The command fails on this record alone, and succeeds on other input.
    #[serde(rename = "alone")]
    Isolated,
    /// The command fails on this record alone, as on every other record tried, and succeeds on empty input.
    #[serde(rename = "like_the_others")]
    EveryRecord,
    /// The record is the header, and the command fails on it even if no record follows.
    Header,
    /// The command fails on this record only after the preceding records, and succeeds on the preceding records alone.
    AfterEarlierInput,
}

/// The reason that a diagnosis identified no bad record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InconclusiveReason {
    #[serde(rename = "not_tried")]
    NotAttempted,
    #[serde(rename = "out_of_time")]
    TimedOut,
    #[serde(rename = "not_repeatable")]
    NotReproducible,
    NoSingleRecord,
}
