//! A job as the user requested it. Every front end starts from `JobSpec::default()`, a native job that sorts stdin.
//!
//! The checkpoint's cache key is a digest of the serialised spec, so a new field invalidates tasks when it changes.
//! Mark a field `#[serde(skip)]` only if it cannot affect a task's output, or if the key covers it in another way.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::data::builtin::BuiltinReducer;
use crate::data::format::ReadOptions;
use crate::data::input::{MIN_SPLITTABLE_SIZE, SplitPolicy};
use crate::data::key::KeyConfig;
use crate::data::output::OutputSpec;
use crate::data::storage::{InputFile, SubdirectoryPolicy, list_arguments, remove_duplicates};
use crate::engine::checkpoint::{Checkpoint, SideFile};
use crate::engine::task::{EmptyPartitionPolicy, RecordSampler, StreamConfig};
use crate::model::error::Result;
use crate::model::id::{Phase, Role};
use crate::process::trace::TracePolicy;
use crate::process::{CommandText, Environment};
use crate::util::text;
use std::ffi::OsString;

pub const MAX_REDUCERS: usize = 100_000;

/// One job's settings, with unresolved paths and commands.
#[derive(Debug, Clone, Default, Serialize)]
pub struct JobSpec {
    /// The directory in which commands run. An empty path selects mrstream's current directory.
    #[serde(skip)]
    pub working_directory: PathBuf,
    /// The file that defines the job, if it is a step of a pipeline.
    #[serde(skip)]
    pub pipeline_file: Option<PathBuf>,
    pub input: InputSpec,
    pub commands: CommandSpec,
    pub shuffle: ShuffleSpec,
    pub output: OutputSpec,
    #[serde(skip)]
    pub resources: ResourceSpec,
    pub failure_policy: FailurePolicy,
    #[serde(skip)]
    pub checkpoint: Option<Checkpoint>,
    /// Collects records for `mrstream trace`.
    #[serde(skip)]
    pub sampler: Option<Arc<RecordSampler>>,
}

/// The job's input sources and split settings. A task's cache key includes only that task's split.
#[derive(Debug, Clone, Serialize)]
pub struct InputSpec {
    /// The input sources, which must not be empty. Only a pipeline step can have several.
    pub sources: Vec<InputSource>,
    #[serde(skip)]
    pub split_policy: SplitPolicy,
    /// The minimum file size in bytes that [`SplitPolicy::Auto`] splits.
    #[serde(skip)]
    pub min_splittable_size: u64,
    #[serde(skip)]
    pub combined_split_policy: CombinedSplitPolicy,
    /// The value of `--force-split`.
    #[serde(skip)]
    pub skips_split_validation: bool,
}

impl Default for InputSpec {
    fn default() -> Self {
        Self {
            sources: vec![InputSource::default()],
            split_policy: SplitPolicy::Auto,
            min_splittable_size: MIN_SPLITTABLE_SIZE,
            combined_split_policy: CombinedSplitPolicy::Never,
            skips_split_validation: false,
        }
    }
}

/// Inputs that share their read options and their mapper.
#[derive(Debug, Clone, Serialize)]
pub struct InputSource {
    /// Files, directories and globs, relative to `base_directory`. `-` is stdin.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// The base of relative paths and of input names in messages. An empty path selects the current directory.
    #[serde(skip)]
    pub base_directory: PathBuf,
    /// The display name of `paths[0]`, if that path is a temporary directory.
    #[serde(skip)]
    pub alias: Option<String>,
    #[serde(skip)]
    pub subdirectories: SubdirectoryPolicy,
    pub read_options: ReadOptions,
    /// `None` selects the identity mapper.
    pub mapper: Option<CommandText>,
}

impl Default for InputSource {
    fn default() -> Self {
        Self {
            paths: vec!["-".into()],
            base_directory: PathBuf::new(),
            alias: None,
            subdirectories: SubdirectoryPolicy::Reject { option: "--recursive" },
            read_options: ReadOptions::default(),
            mapper: None,
        }
    }
}

/// Whether small files share a map task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CombinedSplitPolicy {
    Never,
    Always,
    /// Small files share a task unless the mapper command references an input-file variable.
    UnlessMapperReadsPath,
}

/// The commands that follow the mappers, and the conditions under which all commands run.
#[derive(Debug, Clone, Default, Serialize)]
pub struct CommandSpec {
    pub partitioner: Option<CommandText>,
    pub combiner: Option<CommandText>,
    pub reducer: Option<CommandText>,
    pub streams: StreamConfig,
    /// Variables from Hadoop properties, which mrstream's built-in variables override.
    #[serde(skip)]
    pub property_variables: Environment,
    /// Variables from `--env`, which have the highest precedence. The cache key includes each variable separately.
    #[serde(skip)]
    pub user_variables: Environment,
    /// The names of the variables that the cache key omits.
    #[serde(skip)]
    pub ignored_variables: Vec<OsString>,
    #[serde(skip)]
    pub trace_policy: TracePolicy,
    /// Exit codes other than 0 that count as success.
    pub allowed_exit_codes: Vec<i32>,
    /// Files that the commands read. The cache key includes their contents.
    #[serde(skip)]
    pub side_files: Vec<SideFile>,
}

/// How map output is ordered and partitioned.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ShuffleSpec {
    pub keys: KeyConfig,
    pub reducers: ReducerCount,
    pub is_total_order: bool,
    pub empty_partition_policy: EmptyPartitionPolicy,
}

/// The number of reduce tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum ReducerCount {
    /// A fixed reducer count. 0 selects a map-only job.
    Exactly(usize),
    /// One reducer per slot.
    Auto,
}

impl Default for ReducerCount {
    fn default() -> Self {
        Self::Exactly(1)
    }
}

/// Resource limits. `None` selects a default derived from the host's resources.
#[derive(Debug, Clone, Default)]
pub struct ResourceSpec {
    pub max_slots: Option<usize>,
    /// The shuffle memory budget of the driver, in bytes.
    pub memory: Option<u64>,
    /// The shuffle memory budget of each worker process, in bytes.
    pub worker_memory: Option<u64>,
    /// The parent of the driver's temporary directory.
    pub temp_directory: Option<PathBuf>,
    /// The front end's temporary directories, which must be removed if mrstream is killed.
    pub extra_temp_directories: Vec<PathBuf>,
}

/// The handling of failed and slow attempts.
#[derive(Debug, Clone, Serialize)]
pub struct FailurePolicy {
    #[serde(skip)]
    pub max_map_attempts: u32,
    #[serde(skip)]
    pub max_reduce_attempts: u32,
    #[serde(skip)]
    pub idle_timeout: Option<Duration>,
    /// Whether a failed command may be rerun to find the bad record.
    #[serde(skip)]
    pub diagnose: bool,
    /// Whether a slow task gets a speculative attempt.
    #[serde(skip)]
    pub speculate: bool,
    pub max_bad_records: u64,
}

impl Default for FailurePolicy {
    fn default() -> Self {
        Self {
            max_map_attempts: 1,
            max_reduce_attempts: 1,
            idle_timeout: None,
            diagnose: true,
            speculate: false,
            max_bad_records: 0,
        }
    }
}

impl FailurePolicy {
    pub fn set_max_attempts(&mut self, count: u32) {
        self.max_map_attempts = count;
        self.max_reduce_attempts = count;
    }
}

impl JobSpec {
    pub fn is_map_only(&self) -> bool {
        self.shuffle.reducers == ReducerCount::Exactly(0)
    }

    /// Lists the inputs of every source.
    pub fn discover_inputs(&self) -> Result<Vec<InputFile>> {
        Ok(self.discover_inputs_and_links()?.0)
    }

    /// Also returns the names of the links that are omitted because the same argument reaches their targets.
    pub fn discover_inputs_and_links(&self) -> Result<(Vec<InputFile>, Vec<String>)> {
        let mut inputs = Vec::new();
        let mut omitted_links = Vec::new();
        for (source_index, source) in self.input.sources.iter().enumerate() {
            let mut source_inputs = Vec::new();
            for mut files in list_arguments(&source.base_directory, &source.paths, source.subdirectories)? {
                omitted_links.extend(remove_duplicates(&mut files));
                source_inputs.extend(files);
            }
            for mut input in source_inputs {
                input.source_index = source_index;
                if let Some(alias) = &source.alias {
                    let relative_path = input.path.strip_prefix(&source.paths[0]).unwrap_or(&input.path);
                    input.name = format!("{alias}/{}", text::format_path(relative_path));
                    input.is_temporary = true;
                }
                inputs.push(input);
            }
        }
        Ok((inputs, omitted_links))
    }

    /// Fails if the sort order or the partitioning would separate records that a combiner or reducer needs together.
    pub fn check_key_config(&self) -> Result<()> {
        let streams = &self.commands.streams;
        if let Some(BuiltinReducer::Function(_)) = streams.builtin_reducer {
            self.shuffle.keys.check_combinable("built-in reducer")?;
        } else if self.commands.combiner.is_some() || streams.builtin_combiner.is_some() {
            self.shuffle.keys.check_combinable("combiner")?;
        }
        if self.shuffle.is_total_order { self.shuffle.keys.check_total_order() } else { Ok(()) }
    }

    pub fn iter_commands(&self) -> impl Iterator<Item = (Role, &CommandText)> {
        let mappers = self.input.sources.iter().map(|source| (Role::Mapper, &source.mapper));
        let others = [
            (Role::Partitioner, &self.commands.partitioner),
            (Role::Combiner, &self.commands.combiner),
            (Role::Reducer, &self.commands.reducer),
        ];
        mappers.chain(others).filter_map(|(role, command)| Some((role, command.as_ref()?)))
    }

    /// Returns the commands that the tasks of `phase` run.
    pub fn iter_phase_commands(&self, phase: Phase) -> impl Iterator<Item = &CommandText> {
        let commands =
            self.iter_commands().filter(move |(role, _)| (*role == Role::Reducer) == (phase == Phase::Reduce));
        commands.map(|(_, command)| command)
    }

    /// Returns the number of commands that one task runs concurrently.
    pub fn count_concurrent_commands(&self) -> usize {
        if self.commands.combiner.is_some() { 2 } else { 1 }
    }

    /// Returns the printable text of each command and built-in function.
    pub fn describe_commands(&self) -> Vec<(Role, String)> {
        let mut commands: Vec<_> =
            self.iter_commands().map(|(role, command)| (role, text::format_path(command.text().as_ref()))).collect();
        if let Some(BuiltinReducer::Function(function)) = &self.commands.streams.builtin_reducer {
            commands.push((Role::Reducer, function.to_string()));
        } else if let Some(function) = self.commands.streams.builtin_combiner {
            commands.push((Role::Combiner, function.to_string()));
        }
        commands.sort_by_key(|(role, _)| *role);
        commands.dedup();
        commands
    }
}
