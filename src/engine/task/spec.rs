//! The serialisable description of a task attempt, which holds everything that another process needs to run it.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::stream_config::StreamConfig;
use crate::data::format::ReadOptions;
use crate::data::input::{FileSplit, Split};
use crate::data::key::{KeyConfig, KeyRange, Partitioning};
use crate::data::output::{PartDestination, PartLayout, PartPolicy};
use crate::data::shuffle::{MapOutputLocation, MemoryBudget, OutputGroup, ShuffleStore};
use crate::model::id::{AttemptId, JobId, Phase};
use crate::model::split_validation::CheckMethod;
use crate::process::trace::TracePolicy;
use crate::process::{Environment, Program};
use crate::util::sys::temp_directory::TempDirectory;

/// The settings that all tasks of a job share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskSettings {
    pub job_id: JobId,
    /// Indexed by the `source_index` of an input file.
    pub sources: Vec<MapperInput>,
    pub partitioner: Option<Program>,
    pub combiner: Option<Program>,
    pub reducer: Option<Program>,
    pub job_variables: Environment,
    /// Variables from `--env`. They override `job_variables` and the per-attempt variables.
    pub user_variables: Environment,
    pub streams: StreamConfig,
    pub keys: KeyConfig,
    pub partitioning: Partitioning,
    pub empty_partition_policy: EmptyPartitionPolicy,
    pub part_policy: PartPolicy,
    pub layout: PartLayout,
    pub budget: MemoryBudget,
    pub pipe_size: usize,
    /// The idle timeout of each command.
    pub idle_timeout: Option<Duration>,
    /// Whether a failed command may be rerun to find the bad record.
    pub is_diagnosis_enabled: bool,
    /// The value of `--skip-bad-records`.
    pub max_bad_records: u64,
    pub trace_policy: TracePolicy,
}

/// The read options and the mapper for the files of one input source.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MapperInput {
    pub read_options: ReadOptions,
    /// `None` selects the identity mapper.
    pub mapper: Option<Program>,
}

/// The handling of a reduce task whose partition is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Default)]
pub enum EmptyPartitionPolicy {
    /// The task runs normally, and its output is retained.
    #[default]
    KeepOutput,
    /// The reducer runs and may fail, but its output and counters are discarded.
    DiscardOutput,
    /// The task is not created, and the other tasks are numbered without gaps.
    SkipTask,
}

/// The input of a task: a split, or a key range of the map output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TaskInput {
    Map(Split),
    Reduce { location: MapOutputLocation, keys: KeyRange },
}

/// The description of one task attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskSpec {
    pub settings: Arc<TaskSettings>,
    pub attempt: AttemptId,
    /// Whether a failure of this attempt fails the job.
    pub is_last_attempt: bool,
    pub input: TaskInput,
    /// `None` for a map task whose output goes to the shuffle.
    pub destination: Option<PartDestination>,
    /// A directory whose files are added to the output if the attempt succeeds.
    pub side_directory: Option<OsString>,
    /// The number of map tasks, which is an estimate until all splits are generated.
    pub map_count: usize,
    pub split_role: SplitRole,
    /// Identifies the tasks of one validated input.
    pub split_group: OutputGroup,
}

/// A map task's role in verifying that splitting its input does not change the job's result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum SplitRole {
    /// The task performs no split checks.
    #[default]
    Independent,
    /// The task's split is a whole input. The task maps `first` while validating the mapper, and maps `remainder` only
    /// if validation fails. `second` is the split that follows `first`.
    Lead { first: Box<FileSplit>, second: Box<FileSplit>, remainder: Split },
    /// The task maps one split of a validated input, and checks the mapper's output and the boundary with `next`.
    Member { method: CheckMethod, next: Option<Box<FileSplit>>, sample_output: Option<BString> },
    /// The task maps the first of the user-requested splits, and detects whether the later splits need a header.
    HeaderProbe { second: Box<FileSplit> },
}

impl TaskSettings {
    pub fn get_source(&self, split: &Split) -> &MapperInput {
        &self.sources[split.file_splits[0].input.source_index]
    }

    /// Returns the programs that the tasks of `phase` run.
    pub fn iter_programs(&self, phase: Phase) -> impl Iterator<Item = &Program> {
        let mut programs = Vec::new();
        match phase {
            Phase::Map => {
                programs.extend(self.sources.iter().map(|source| &source.mapper));
                programs.push(&self.partitioner);
                programs.push(&self.combiner);
            }
            Phase::Shuffle => {}
            Phase::Reduce => programs.push(&self.reducer),
        }
        programs.into_iter().flatten()
    }

    pub fn create_store(&self, budget: MemoryBudget, temp_directory: Arc<TempDirectory>) -> ShuffleStore {
        let has_combiner = self.combiner.is_some() || self.streams.builtin_combiner.is_some();
        ShuffleStore::new(self.keys.clone(), self.partitioning, has_combiner, budget, temp_directory)
    }
}

impl TaskSpec {
    pub fn describe_input(&self) -> String {
        match &self.input {
            TaskInput::Map(split) => split.describe(),
            TaskInput::Reduce { .. } => format!("partition {}", self.attempt.task.index),
        }
    }

    pub fn describe(&self) -> String {
        format!("{}, {}", self.attempt, self.describe_input())
    }
}
