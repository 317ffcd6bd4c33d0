//! Prepares a job before its first task: resolves inputs and commands, and rejects invalid configurations.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use super::task_request::TaskRequest;
use crate::data::format::HeaderMode;
use crate::data::input::{InputPlan, SplitPlanner, SplitPolicy};
use crate::data::key::Partitioning;
use crate::data::output::{OutputCommitter, PartLayout, create_committer};
use crate::data::shuffle::MemoryBudget;
use crate::data::storage::InputFile;
use crate::engine::backend::{BackendCapabilities, JobFiles};
use crate::engine::checkpoint::{JobCheckpoint, PhaseDescription};
use crate::engine::resources::choose_memory_budget;
use crate::engine::spec::{CombinedSplitPolicy, JobSpec, ReducerCount, compute_settings_digest};
use crate::engine::task::{self, MapperInput, SplitRole, TaskContext, TaskOutputDirectory, TaskSettings, TaskSpec};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::model::id::{AttemptId, JobId, Phase, Role};
use crate::process::watchdog::Watchdog;
use crate::process::{CommandResolver, CommandText, Environment, ProcessGroups, Program};
use crate::util::sys::pipe;
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::text;

/// A job whose inputs, commands and output have been resolved and validated.
pub struct PreparedJob {
    pub spec: JobSpec,
    pub capabilities: BackendCapabilities,
    pub settings: Arc<TaskSettings>,
    pub context: Arc<TaskContext>,
    pub planner: Arc<SplitPlanner>,
    pub input_plans: Vec<InputPlan>,
    pub committer: Arc<dyn OutputCommitter>,
    pub checkpoint: Option<JobCheckpoint>,
    /// The number of reduce tasks, which is 0 for a map-only job.
    pub reducer_count: usize,
    /// The estimated number of map tasks.
    pub planned_map_count: usize,
    pub notes: Vec<String>,
}

/// A job's commands, ready to start.
struct ResolvedCommands {
    sources: Vec<MapperInput>,
    partitioner: Option<Program>,
    combiner: Option<Program>,
    reducer: Option<Program>,
    notes: Vec<String>,
}

impl PreparedJob {
    /// Resolves and validates `spec`. `max_slots` is the backend's slot count.
    pub fn new(spec: &JobSpec, max_slots: usize, capabilities: BackendCapabilities) -> Result<Self> {
        spec.check_key_config()?;
        let mut notes = Vec::new();
        let inputs = discover_job_inputs(spec, capabilities, &mut notes).map_err(Error::into_invalid_path)?;
        let user_variables = build_user_variables(spec)?;
        let temp_directory = Arc::new(TempDirectory::create_in_or_default(spec.resources.temp_directory.as_deref())?);
        let committer = create_committer(&spec.output, inputs.clone()).map_err(Error::into_invalid_path)?;
        let job_id = JobId::generate();
        let process_groups = create_process_groups(spec, job_id, &temp_directory, &*committer);

        let slot_count = max_slots.min(spec.resources.max_slots.unwrap_or(usize::MAX));
        let reducer_count = match spec.shuffle.reducers {
            ReducerCount::Exactly(count) => count,
            ReducerCount::Auto => slot_count,
        };
        let mut job_variables = spec.commands.property_variables.clone();
        job_variables.extend(&task::build_job_variables(
            job_id,
            reducer_count,
            committer.output_path(),
            spec.failure_policy.idle_timeout.is_some(),
        ));
        let mut environment = job_variables.clone();
        environment.extend(&user_variables);
        let memory = choose_memory_budget(spec.resources.memory);
        let mut budget = MemoryBudget { memory, slot_count, concurrent_maps: slot_count };
        let commands = resolve_commands(spec, &environment, &temp_directory, budget.io_size())?;
        notes.extend(commands.notes);
        notes.extend(collect_spec_notes(spec, &inputs, reducer_count));

        let may_have_state =
            |source: &MapperInput| source.mapper.as_ref().is_some_and(|mapper| !mapper.is_line_filter());
        let mut checkpoint = spec.checkpoint.as_ref().map(JobCheckpoint::open).transpose()?;
        let reads_input_path = |mapper: &Program| mapper.contains_text("map_input_".as_ref());
        let planner = SplitPlanner {
            inputs,
            read_options: commands.sources.iter().map(|source| source.read_options.clone()).collect(),
            may_have_state: commands.sources.iter().map(may_have_state).collect(),
            policy: spec.input.split_policy,
            skips_validation: spec.input.skips_split_validation,
            min_splittable_size: spec.input.min_splittable_size,
            max_split_size: capabilities.max_split_size,
            combines_files: match spec.input.combined_split_policy {
                CombinedSplitPolicy::Never => false,
                CombinedSplitPolicy::Always => true,
                CombinedSplitPolicy::UnlessMapperReadsPath => {
                    !commands.sources.iter().flat_map(|source| &source.mapper).any(reads_input_path)
                }
            },
            slot_count,
            stores_task_output: checkpoint.is_some() || !capabilities.shares_driver_memory,
            needs_rereadable_splits: spec.failure_policy.max_map_attempts > 1
                || spec.failure_policy.max_bad_records > 0
                || checkpoint.is_some()
                || !capabilities.shares_driver_memory,
            temp_directory: temp_directory.clone(),
        };
        let mut input_plans = planner.plan_inputs()?;
        if let Some(checkpoint) =
            checkpoint.as_mut().filter(|_| planner.policy == SplitPolicy::Auto && !planner.combines_files)
        {
            checkpoint.restore_plans(&mut input_plans);
        }
        if let Some(split_count) = input_plans.iter().map(InputPlan::count_splits).sum::<Option<usize>>() {
            budget.concurrent_maps = split_count.clamp(1, slot_count);
        }

        let settings = Arc::new(TaskSettings {
            job_id,
            sources: commands.sources,
            partitioner: commands.partitioner,
            combiner: commands.combiner,
            reducer: commands.reducer,
            job_variables,
            user_variables,
            streams: spec.commands.streams.clone(),
            keys: spec.shuffle.keys.clone(),
            partitioning: Partitioning {
                partition_count: reducer_count.max(1),
                total_order: spec.shuffle.is_total_order,
            },
            empty_partition_policy: spec.shuffle.empty_partition_policy,
            part_policy: spec.output.part_policy,
            layout: PartLayout {
                codec: spec.output.codec,
                by_key: spec.output.is_by_key.then(|| spec.shuffle.keys.separator.clone()),
            },
            budget,
            pipe_size: pipe::choose_pipe_size(slot_count * 2 * spec.count_concurrent_commands()),
            idle_timeout: spec.failure_policy.idle_timeout,
            is_diagnosis_enabled: spec.failure_policy.diagnose,
            max_bad_records: spec.failure_policy.max_bad_records,
            trace_policy: spec.commands.trace_policy,
        });
        if let Some(checkpoint) = &mut checkpoint {
            prepare_checkpoint(checkpoint, spec, &settings, reducer_count, &temp_directory)?;
            notes.append(&mut checkpoint.notes);
        }
        let mut context = TaskContext::new(&settings, process_groups, temp_directory);
        context.sampler = spec.sampler.clone();
        Ok(Self {
            spec: spec.clone(),
            capabilities,
            settings,
            context: Arc::new(context),
            planner: Arc::new(planner),
            committer,
            checkpoint,
            reducer_count,
            planned_map_count: input_plans.iter().map(|plan| plan.count_splits().unwrap_or(1)).sum(),
            input_plans,
            notes,
        })
    }

    pub(super) fn list_files(&self) -> JobFiles {
        let spec = &self.spec;
        let programs = [Phase::Map, Phase::Reduce].into_iter().flat_map(|phase| self.settings.iter_programs(phase));
        let mut command_words: Vec<_> = programs.flat_map(|program| program.argv.clone()).collect();
        command_words.extend(spec.iter_commands().flat_map(|(_, command)| command.extract_words()));
        JobFiles {
            working_directory: spec.working_directory.clone(),
            temp_directory: self.context.temp_directory.path().to_owned(),
            checkpoint_directory: self
                .checkpoint
                .as_ref()
                .map(|checkpoint| checkpoint.get_output_directory(Phase::Map).path),
            inputs: self.planner.inputs.clone(),
            side_files: spec.commands.side_files.iter().map(|file| spec.working_directory.join(&file.path)).collect(),
            command_words,
        }
    }

    /// Returns the output directory for attempts of `phase`, or `None` if they write directly to the driver's output.
    pub(super) fn get_output_directory(&self, phase: Phase) -> Option<TaskOutputDirectory> {
        match &self.checkpoint {
            Some(checkpoint) => Some(checkpoint.get_output_directory(phase)),
            None if self.capabilities.shares_driver_memory => None,
            None => Some(TaskOutputDirectory { path: self.context.temp_directory.path().to_owned(), cache: None }),
        }
    }

    pub(super) fn create_task_spec(
        &self,
        attempt: AttemptId,
        request: &TaskRequest,
        is_last_attempt: bool,
        map_count: usize,
    ) -> Result<TaskSpec> {
        let is_reduce = attempt.task.phase == Phase::Reduce;
        // Skipping a bad record restarts the mapper within the attempt.
        let may_restart = !is_reduce && self.settings.max_bad_records > 0;
        // A `SplitRole::Member` task's output must pass the split checks before it is committed.
        let is_final = is_last_attempt && !may_restart && !matches!(request.split_role, SplitRole::Member { .. });
        let writes_part = is_reduce || self.reducer_count == 0;
        Ok(TaskSpec {
            settings: self.settings.clone(),
            attempt,
            is_last_attempt,
            input: request.input.clone(),
            split_role: request.split_role.clone(),
            split_group: request.split_group,
            destination: writes_part.then(|| self.committer.create_destination(attempt, is_final)),
            side_directory: self.committer.create_side_directory(attempt)?.map(Into::into),
            map_count,
        })
    }

    /// Kills all child processes and removes all temporary files, even if a blocked thread still references the job.
    pub fn clean_up(&self) {
        self.context.process_groups.kill_all();
        self.context.temp_directory.remove();
        self.committer.clean_up();
        self.context.process_groups.stop_watchdog();
    }
}

fn prepare_checkpoint(
    checkpoint: &mut JobCheckpoint,
    spec: &JobSpec,
    settings: &TaskSettings,
    reducer_count: usize,
    temp_directory: &TempDirectory,
) -> Result<()> {
    let job_commands: Vec<_> = spec.iter_commands().map(|(_, command)| command).collect();
    let is_traced = !job_commands.is_empty()
        && match settings.trace_policy.check_tracing(temp_directory) {
            Err(reason) if !settings.trace_policy.assumes_hermetic => return Err(task::create_untraced_error(&reason)),
            result => result.is_ok(),
        };
    let mut variables = spec.commands.property_variables.clone();
    variables.remove("PWD");
    variables.extend(&spec.commands.user_variables);
    for phase in [Phase::Map, Phase::Reduce].into_iter().take(1 + reducer_count) {
        let description = PhaseDescription {
            settings_digest: compute_settings_digest(spec, phase, reducer_count),
            programs: settings.iter_programs(phase).collect(),
            working_directory: &spec.working_directory,
            temp_directory: temp_directory.path(),
            variables: &variables,
            ignored_variables: &spec.commands.ignored_variables,
            side_files: &spec.commands.side_files,
            is_traced,
        };
        checkpoint.add_phase(
            phase,
            &description,
            &spec.iter_phase_commands(phase).collect::<Vec<_>>(),
            &job_commands,
        )?;
    }
    checkpoint.save_metadata()
}

fn discover_job_inputs(
    spec: &JobSpec,
    capabilities: BackendCapabilities,
    notes: &mut Vec<String>,
) -> Result<Arc<[InputFile]>> {
    let (mut inputs, omitted_links) = spec.discover_inputs_and_links()?;
    if let Some(name) = omitted_links.first() {
        let count = text::format_count(omitted_links.len() as u64, "link");
        notes.push(format!("skipping {count} to files that are already inputs, starting with {name}"));
    }
    if let Some(checkpoint) = &spec.checkpoint {
        inputs.retain(|input| !checkpoint.contains_path(&input.path));
    }
    let stdout_metadata =
        io::stdout().as_fd().try_clone_to_owned().and_then(|descriptor| File::from(descriptor).metadata());
    if let Some(metadata) = stdout_metadata.ok().filter(|metadata| metadata.is_file())
        && let Some(input) = inputs.iter().find(|input| input.is_same_file(&metadata))
        && spec.output.path.is_none()
    {
        bail_usage!("stdout is redirected to {}, which is an input of this job", input.name);
    }
    for input in &mut inputs {
        // Another process cannot open the driver's descriptors, so the driver must read them as streams.
        let is_descriptor = ["/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|prefix| input.path.starts_with(prefix));
        if is_descriptor && !capabilities.shares_driver_memory {
            input.size = None;
        }
    }
    Ok(inputs.into())
}

/// Returns the `--env` variables and the variables that hold side file paths.
fn build_user_variables(spec: &JobSpec) -> Result<Environment> {
    let mut variables = spec.commands.user_variables.clone();
    for file in &spec.commands.side_files {
        let metadata = spec.working_directory.join(&file.path).metadata();
        metadata.with_path_context("read the side file", &file.path).map_err(Error::into_invalid_path)?;
        if let Some(name) = &file.variable {
            variables.set(name, &file.path);
        }
    }
    Ok(variables)
}

fn create_process_groups(
    spec: &JobSpec,
    job_id: JobId,
    temp_directory: &TempDirectory,
    committer: &dyn OutputCommitter,
) -> Arc<ProcessGroups> {
    let marker = task::format_job_marker(job_id);
    let mut directories: Vec<&Path> = vec![temp_directory.path()];
    directories.extend(committer.staging_path());
    directories.extend(spec.resources.extra_temp_directories.iter().map(|path| path.as_path()));
    // The watchdog requires /proc. Without a watchdog, the next job removes any stale directories.
    let watchdog = Watchdog::start(Some(&marker), &directories).ok();
    Arc::new(ProcessGroups::new(marker, watchdog))
}

fn resolve_commands(
    spec: &JobSpec,
    environment: &Environment,
    temp_directory: &TempDirectory,
    io_size: usize,
) -> Result<ResolvedCommands> {
    let mut resolver =
        CommandResolver::new(&spec.working_directory, environment, &spec.commands.allowed_exit_codes, temp_directory);
    let mut resolve = |role, command: &Option<CommandText>| {
        command.as_ref().map(|command| resolver.resolve_command(role, command)).transpose()
    };
    let mut sources = Vec::new();
    for source in &spec.input.sources {
        let mapper = resolve(Role::Mapper, &source.mapper)?;
        let mut read_options = source.read_options.clone();
        read_options.limits.io_size = io_size;
        if mapper.is_none() && read_options.header == HeaderMode::Repeat {
            // Without a mapper, each split's copy of the header would appear in the output.
            read_options.header = HeaderMode::Absent;
        }
        sources.push(MapperInput { read_options, mapper });
    }
    Ok(ResolvedCommands {
        sources,
        partitioner: resolve(Role::Partitioner, &spec.commands.partitioner)?,
        combiner: resolve(Role::Combiner, &spec.commands.combiner)?,
        reducer: resolve(Role::Reducer, &spec.commands.reducer)?,
        notes: resolver.into_notes(),
    })
}

/// Returns notes on settings that are valid but probably unintended.
fn collect_spec_notes(spec: &JobSpec, inputs: &[InputFile], reducer_count: usize) -> Vec<String> {
    let mut notes = Vec::new();
    if inputs.is_empty() {
        notes.push("there are no input files; in a directory, names that start with _ or . are skipped".to_owned());
    }
    let keys = &spec.shuffle.keys;
    // A single reducer that aggregates all records, such as a top-N reducer, does not require grouping by key.
    let needs_grouping = keys.key_field_count > 1 || (reducer_count > 1 && !spec.shuffle.is_total_order);
    if needs_grouping && spec.commands.reducer.is_some() && keys.partition_by.is_empty() {
        notes.extend(keys.get_grouping_warning());
    }
    notes
}
