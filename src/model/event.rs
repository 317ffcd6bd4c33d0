//! The event stream that describes a job. Every display and report is derived from it.
//! The job history stores these events, so variants and fields may be added but serialised names must not change.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::counters::Counters;
use crate::model::error::Error;
use crate::model::failure::CommandFailure;
use crate::model::id::{AttemptId, JobId, Phase, Role};
use crate::model::split_validation::{SplitDecision, ValidationResult};

/// An event with the sequence number and the time that the driver assigned to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventRecord {
    pub sequence: u64,
    /// The time since the run started.
    #[serde(rename = "at")]
    pub elapsed: Duration,
    /// The index, in start order, of the pipeline job that the event belongs to. `None` for an event of the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    pub event: Event,
}

/// A state change or a message of a pipeline, a job or an attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    PipelineStarted {
        steps: Vec<String>,
    },
    StepStarted {
        name: String,
        /// The iteration number, starting at 1, if the step is in a loop.
        round: Option<u32>,
    },
    /// The termination condition of the loop whose last step is `step` was evaluated. `state` describes the result.
    RoundMeasured {
        step: String,
        round: u32,
        state: String,
    },
    /// The reason that the run cannot start yet, such as Slurm's pending reason. `None` means that the wait has ended.
    Waiting(Option<String>),
    JobStarted {
        job: JobId,
        #[serde(rename = "slots")]
        slot_count: usize,
        memory: u64,
        commands: Vec<(Role, String)>,
        /// A lower bound if the splits of a streaming input are still being generated.
        #[serde(default, rename = "maps")]
        map_count: usize,
        #[serde(default, rename = "reducers")]
        reducer_count: usize,
    },
    /// `bytes` is the size of the phase's input, if known.
    PhaseStarted {
        phase: Phase,
        bytes: Option<u64>,
    },
    PhaseFinished {
        phase: Phase,
    },
    AttemptStarted {
        attempt: AttemptId,
        slot: usize,
        node: Option<String>,
        input: String,
    },
    /// The attempt has consumed `bytes` of the phase's input so far.
    Progress {
        attempt: AttemptId,
        bytes: u64,
    },
    Stderr {
        attempt: AttemptId,
        line: String,
    },
    Status {
        attempt: AttemptId,
        text: String,
    },
    /// The attempt's command has not read, written or reported anything for `duration`.
    #[serde(rename = "silent")]
    AttemptIdle {
        attempt: AttemptId,
        #[serde(rename = "since")]
        duration: Duration,
    },
    /// This failure will fail the job. Its diagnosis has not run yet.
    #[serde(rename = "doomed")]
    FatalFailure(Box<CommandFailure>),
    /// The attempt's failed command is about to be rerun on subsets of its input: to skip the bad records
    /// if `is_skipping`, and otherwise to identify one.
    Rerunning {
        attempt: AttemptId,
        #[serde(rename = "stage")]
        role: Role,
        #[serde(rename = "skipping")]
        is_skipping: bool,
    },
    AttemptSucceeded {
        attempt: AttemptId,
        outcome: TaskOutcome,
    },
    AttemptFailed {
        attempt: AttemptId,
        error: Error,
        will_retry: bool,
    },
    AttemptCancelled {
        attempt: AttemptId,
    },
    /// The validation result from an input's first task. The scheduler consumes this event and does not forward it.
    SplitValidated(ValidationResult),
    /// The mapper of a split input performed this side effect, so the input cannot be mapped again. The scheduler
    /// consumes this event and does not forward it.
    SideEffectPerformed(String),
    /// Whether an input is split. This event replaces any earlier decision for the same input.
    SplitDecided(SplitDecision),
    /// Counter increments that belong to no task.
    #[serde(rename = "counted")]
    CountersAdded(Counters),
    /// An informational message, which `--quiet` suppresses.
    Note(String),
    /// A message about a condition that may affect the result. It is always printed.
    Warning(String),
    JobFinished {
        #[serde(rename = "ending")]
        outcome: JobOutcome,
        engine_cpu: Duration,
    },
}

impl Event {
    pub fn attempt(&self) -> Option<AttemptId> {
        match self {
            Self::AttemptStarted { attempt, .. }
            | Self::Progress { attempt, .. }
            | Self::Stderr { attempt, .. }
            | Self::Status { attempt, .. }
            | Self::AttemptIdle { attempt, .. }
            | Self::Rerunning { attempt, .. }
            | Self::AttemptSucceeded { attempt, .. }
            | Self::AttemptFailed { attempt, .. }
            | Self::AttemptCancelled { attempt } => Some(*attempt),
            Self::FatalFailure(failure) => Some(failure.attempt),
            _ => None,
        }
    }
}

/// The statistics and metadata that a successful attempt reports.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskOutcome {
    pub counters: Counters,
    pub cpu: CommandCpuTimes,
    #[serde(rename = "rejected")]
    pub bad_records: Vec<BadRecord>,
    /// Whether the attempt wrote a part file of the job's output.
    pub has_part: bool,
    #[serde(rename = "heaviest")]
    pub hot_keys: Vec<HotKey>,
    /// Whether the task's output came from a checkpoint, in which case the task did not run.
    pub is_reused: bool,
}

/// One of the most frequent keys of a partition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HotKey {
    /// The key, escaped for display.
    pub key: String,
    #[serde(rename = "records")]
    pub record_count: u64,
}

/// The CPU time of the user's commands, indexed by [`Role`].
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct CommandCpuTimes([Duration; 4]);

impl CommandCpuTimes {
    pub fn add(&mut self, role: Role, time: Duration) {
        self.0[role as usize] += time;
    }

    pub fn merge(&mut self, other: Self) {
        for (total, time) in self.0.iter_mut().zip(other.0) {
            *total += time;
        }
    }

    pub fn get(&self, role: Role) -> Duration {
        self.0[role as usize]
    }
}

/// An input record that `--skip-bad-records` skipped.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BadRecord {
    /// The file name and line number.
    #[serde(rename = "place")]
    pub location: String,
    pub record: bstr::BString,
}

impl BadRecord {
    /// Returns the record without its newline.
    pub fn text(&self) -> &[u8] {
        self.record.strip_suffix(b"\n").unwrap_or(&self.record)
    }
}

/// The final status of a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobOutcome {
    Succeeded,
    Failed(Error),
    /// The job was stopped by this signal.
    Interrupted(i32),
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Returns whether `actual` has every field of `expected` with the same value. Additional fields are ignored.
    fn contains_json(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(actual), Value::Object(expected)) => {
                expected.iter().all(|(name, value)| actual.get(name).is_some_and(|field| contains_json(field, value)))
            }
            _ => actual == expected,
        }
    }

    fn assert_round_trip<T: Serialize + serde::de::DeserializeOwned>(line: &str) {
        let parsed: T = serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        let actual = serde_json::to_value(parsed).unwrap();
        assert!(contains_json(&actual, &serde_json::from_str(line).unwrap()), "expected {line}, got {actual}");
    }

    /// The fixture has every variant and field of history format 1. `--report` shares the failure's names.
    #[test]
    fn serialized_names_match_history_format_1() {
        let fixture_directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");
        for line in std::fs::read_to_string(format!("{fixture_directory}/history-1-events.jsonl")).unwrap().lines() {
            assert_round_trip::<Event>(line);
        }
        for job in 1..=3 {
            let text = std::fs::read_to_string(format!("{fixture_directory}/history-1/{job}.jsonl")).unwrap();
            let lines: Vec<_> = text.lines().collect();
            // The first line is the header and the last is the footer.
            for line in &lines[1..lines.len() - 1] {
                assert_round_trip::<EventRecord>(line);
            }
        }
    }
}
