//! The resources that are available to a running attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use super::record_sampler::RecordSampler;
use super::spec::{TaskInput, TaskSettings, TaskSpec};
use super::variables::build_attempt_variables;
use crate::data::output::{OrderedStdout, PartDestination, PartPolicy, PartWriter};
use crate::data::pair::{RecordDecoder, Transcoder};
use crate::data::records::{Framing, LineEndings, RecordReader};
use crate::data::shuffle::ShuffleStore;
use crate::model::error::Result;
use crate::model::event::TaskOutcome;
use crate::model::id::Role;
use crate::model::monitor::AttemptMonitor;
use crate::process::trace::TraceOptions;
use crate::process::{CommandRunner, CommandStats, Environment, ProcessGroups, Program};
use crate::util::digest::Digest;
use crate::util::sys::temp_directory::TempDirectory;

/// The state that the tasks of a job share within one process.
pub struct TaskContext {
    pub store: ShuffleStore,
    pub process_groups: Arc<ProcessGroups>,
    pub temp_directory: Arc<TempDirectory>,
    pub sampler: Option<Arc<RecordSampler>>,
    pub stdout: OrderedStdout,
    /// The number of bad records counted against `--skip-bad-records` so far.
    pub bad_record_count: AtomicU64,
    /// The cached status of each validated dependency set, by digest.
    pub dependency_statuses: Mutex<BTreeMap<Digest, DependencyStatus>>,
    /// The cache invalidation notes that have already been emitted.
    pub reported_changes: Mutex<BTreeSet<String>>,
}

/// The result of checking a set of dependencies.
#[derive(Clone)]
pub struct DependencyStatus {
    /// A clause that names the first changed dependency.
    pub change: Option<String>,
    pub uses_network: bool,
}

impl TaskContext {
    pub fn new(
        settings: &TaskSettings,
        process_groups: Arc<ProcessGroups>,
        temp_directory: Arc<TempDirectory>,
    ) -> Self {
        Self {
            store: settings.create_store(settings.budget, temp_directory.clone()),
            process_groups,
            stdout: OrderedStdout::new(temp_directory.clone()),
            temp_directory,
            sampler: None,
            bad_record_count: AtomicU64::new(0),
            dependency_statuses: Mutex::default(),
            reported_changes: Mutex::default(),
        }
    }
}

/// The spec and the resources of one running attempt.
pub struct AttemptContext<'a> {
    pub spec: &'a TaskSpec,
    pub settings: &'a TaskSettings,
    pub context: &'a TaskContext,
    pub store: &'a ShuffleStore,
    pub monitor: &'a AttemptMonitor,
    pub environment: Environment,
    /// The trace options for every command of the attempt.
    pub trace: TraceOptions,
    pub sampler: Option<&'a RecordSampler>,
}

impl<'a> AttemptContext<'a> {
    /// Returns a context that uses the shuffle store of `context`, and traces nothing.
    pub fn new(spec: &'a TaskSpec, context: &'a TaskContext, monitor: &'a AttemptMonitor) -> Self {
        Self {
            spec,
            settings: &spec.settings,
            context,
            store: &context.store,
            monitor,
            environment: build_attempt_variables(spec),
            trace: TraceOptions::default(),
            sampler: context.sampler.as_deref(),
        }
    }

    /// Fails if commands cannot be rerun safely. The error is the predicate of a sentence about the command.
    pub fn check_reruns(&self) -> Result<(), String> {
        self.settings.trace_policy.check_reruns(&self.context.temp_directory)
    }

    pub fn create_runner(&'a self, role: Role, program: &'a Program) -> CommandRunner<'a> {
        CommandRunner {
            role,
            program,
            environment: &self.environment,
            process_groups: &self.context.process_groups,
            temp_directory: &self.context.temp_directory,
            monitor: self.monitor,
            reporter_prefix: &self.settings.streams.reporter_prefix,
            pipe_size: self.settings.pipe_size,
            timeout: self.settings.idle_timeout,
            is_rerun: false,
            deadline: None,
            trace: &self.trace,
        }
    }

    /// Calls `action` with the job's sampler and this task's index, if the job has a sampler.
    pub fn with_sampler(&self, action: impl FnOnce(&RecordSampler, usize)) {
        if let Some(sampler) = self.sampler {
            action(sampler, self.spec.attempt.task.index);
        }
    }

    pub fn create_part(&'a self, destination: &'a PartDestination) -> Result<PartWriter<'a>> {
        let TaskSettings { budget, partitioning, layout, .. } = self.settings;
        let writer_count = if matches!(self.spec.input, TaskInput::Map(_)) {
            budget.concurrent_maps
        } else {
            partitioning.partition_count
        };
        PartWriter::create(
            destination,
            layout,
            (budget.output_share(), 1 + budget.count_helper_threads(writer_count)),
            &self.context.stdout,
        )
    }

    /// Finishes `part` if the job's part policy retains it, and sets `outcome.has_part` accordingly.
    pub fn finish_part(&self, part: PartWriter, outcome: &mut TaskOutcome) -> Result<()> {
        outcome.has_part = match self.settings.part_policy {
            PartPolicy::All => true,
            PartPolicy::NotEmpty => part.line_count() > 0,
            PartPolicy::None => false,
        };
        if outcome.has_part { part.finish(&mut outcome.counters) } else { Ok(()) }
    }

    /// Reads a command's `stdout`, applies `transcoder`, and calls `write_batch` with each batch and its record count.
    pub fn read_output(
        &self,
        role: Role,
        stdout: impl std::io::Read,
        transcoder: Option<&Transcoder>,
        mut write_batch: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let name = format!("the output of the {role} ({})", self.spec.describe());
        let (framing, line_endings) = match transcoder {
            Some(Transcoder { decoder: RecordDecoder::Binary(format), .. }) => {
                (Framing::Pairs(*format), LineEndings::Raw)
            }
            _ => (Framing::Lines, self.settings.streams.line_endings),
        };
        let mut reader =
            RecordReader::new(stdout, name, framing, line_endings, self.settings.sources[0].read_options.limits);
        let mut buffer = Vec::new();
        while let Some(batch) = reader.next_batch()? {
            let (batch, record_count) = match transcoder {
                Some(transcoder) => transcoder.transcode_batch(batch, &mut buffer)?,
                None => (batch, Framing::Lines.count_records(batch)),
            };
            write_batch(batch, record_count)?;
        }
        Ok(())
    }
}

/// Adds a command's counters and CPU time to `outcome`. Fails if the counters then exceed their limit.
pub fn add_command_stats(outcome: &mut TaskOutcome, role: Role, stats: &CommandStats) -> Result<()> {
    outcome.cpu.add(role, stats.cpu_time);
    outcome.counters.merge(&stats.counters);
    outcome.counters.check_limit()
}
