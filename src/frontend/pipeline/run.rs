//! Runs each step or loop of a pipeline as soon as its inputs exist. The outputs are committed only after all steps
//! have succeeded, so a failed pipeline can be rerun without cleanup.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use super::convergence::ConvergenceDetector;
use super::graph::Pipeline;
use super::origin::Origin;
use super::repeat::Repeat;
use super::runner::{InspectedStep, PipelineRunner};
use super::step::{ROUND_VARIABLE, StepInput};
use super::step_output::{ResolvedInput, StepOutput};
use crate::data::output::{OutputCommitter, OutputDirectory, OutputSpec};
use crate::data::storage::SubdirectoryPolicy;
use crate::engine::backend::{Backend, SlotRequest};
use crate::engine::checkpoint::{Checkpoint, SideFile};
use crate::engine::job::{self, EventListener, Session, StopReason};
use crate::engine::resources;
use crate::engine::spec::{InputSource, JobSpec};
use crate::model::counters::Counters;
use crate::model::error::{Error, Result};
use crate::model::event::{Event, JobOutcome};
use crate::util::sys::process;
use crate::util::text;

/// One iteration of a loop.
#[derive(Clone, Copy)]
struct Round<'a> {
    /// The first round is 1.
    number: u32,
    /// The value of `@previous`.
    previous: Option<&'a ResolvedInput>,
}

/// Schedules the steps of a `PipelineRunner` in a session whose workers have started.
struct StepScheduler<'a, 'o> {
    runner: &'a PipelineRunner<'a>,
    pipeline: &'a Pipeline,
    session: &'a Session<'o>,
    slot_count: usize,
    /// Limits concurrent jobs to `slot_count`, because each job holds a share of the memory budget.
    job_permits: Semaphore,
}

impl PipelineRunner<'_> {
    /// Runs all steps on `backend`, and commits the outputs if they succeed.
    pub fn run(&self, backend: Arc<dyn Backend>, listener: &mut dyn EventListener) -> JobOutcome {
        Session::run(backend, listener, async |session| {
            let pipeline = self.pipeline;
            let step_names = pipeline.steps.iter().map(|step| step.name.clone()).collect();
            session.emit_event(None, Event::PipelineStarted { steps: step_names });
            let command_count =
                pipeline.steps.iter().map(|step| step.spec.count_concurrent_commands()).max().unwrap_or(1);
            let max_slots = pipeline.options.jobs.map(usize::from);
            let slot_count = session.start_workers(SlotRequest { max_slots, command_count }).await?;
            let job_permits = Semaphore::new(slot_count);
            let scheduler = StepScheduler { runner: self, pipeline, session, slot_count, job_permits };
            scheduler.run_steps(0..pipeline.steps.len(), None).await?;
            scheduler.commit_outputs().await
        })
    }
}

impl StepScheduler<'_, '_> {
    /// Runs the whole pipeline if `round` is `None`, and otherwise one round of the loop over `steps`. Returns the
    /// merged counters of the steps, excluding nested loops.
    async fn run_steps(&self, steps: Range<usize>, round: Option<Round<'_>>) -> Result<Counters, StopReason> {
        // At the top level a loop is one unit. Within a round, each step is a unit.
        let get_unit =
            |index| if round.is_some() { index..index + 1 } else { self.pipeline.get_scheduling_unit(index) };
        let mut pending_units: Vec<_> = steps.clone().map(get_unit).collect();
        pending_units.dedup();
        let mut unfinished_steps: BTreeSet<_> = steps.collect();
        let mut running_units = FuturesUnordered::new();
        let mut result = Ok(Counters::default());
        loop {
            let is_ready = |unit: &mut Range<usize>| {
                result.is_ok() && self.runner.predecessors[unit.start].is_disjoint(&unfinished_steps)
            };
            for unit in pending_units.extract_if(.., is_ready) {
                running_units.push(Box::pin(async move {
                    let unit_result = match self.pipeline.find_repeat(unit.start) {
                        Some(repeat) if round.is_none() => self.run_repeat(repeat).await.map(|()| Counters::default()),
                        _ => self.run_step(unit.start, round).await,
                    };
                    (unit, unit_result)
                }));
            }
            let Some((unit, unit_result)) = running_units.next().await else { return result };
            unfinished_steps.retain(|index| !unit.contains(index));
            match (&mut result, unit_result) {
                (Ok(total), Ok(counters)) => total.merge(&counters),
                // The first error is kept, unless it is only the cancellation that another error caused.
                (Ok(_) | Err(StopReason::Failed(Error::Cancelled)), Err(reason)) => {
                    self.session.cancel();
                    result = Err(reason);
                }
                (Err(_), _) => {}
            }
            if round.is_none() {
                self.release_unused_outputs(&unfinished_steps);
            }
        }
    }

    /// Drops each step output that is not a result of the pipeline and that no unfinished step writes or reads.
    fn release_unused_outputs(&self, unfinished_steps: &BTreeSet<usize>) {
        self.runner.step_outputs.borrow_mut().retain(|&index, _| {
            self.pipeline.is_result_step(index)
                || unfinished_steps.contains(&index)
                || unfinished_steps.iter().any(|&consumer_index| self.pipeline.reads_output(consumer_index, index))
        });
    }

    /// Runs rounds until the loop converges or reaches `max_rounds`. Reaching `max_rounds` is an error if the loop has
    /// a stop condition.
    async fn run_repeat(&self, repeat: &Repeat) -> Result<(), StopReason> {
        let last_index = repeat.steps.end - 1;
        let step_name = &self.pipeline.steps[last_index].name;
        let mut previous = repeat.start.as_ref().map(|start| self.resolve_origin(start, None));
        let mut detector = ConvergenceDetector::new(self.session, self.pipeline, repeat, previous.as_ref()).await?;
        let mut last_description = String::new();
        for number in 1..=repeat.max_rounds {
            let round = Round { number, previous: previous.as_ref() };
            let counters = Box::pin(self.run_steps(repeat.steps.clone(), Some(round))).await?;
            let output = previous.insert(ResolvedInput::StepOutput(self.get_step_output(last_index)));
            let Some(measurement) = detector.measure_round(number, output, &counters).await? else { continue };
            let state = measurement.description.clone();
            self.session.emit_event(None, Event::RoundMeasured { step: step_name.clone(), round: number, state });
            if measurement.has_converged {
                return Ok(());
            }
            last_description = measurement.description;
        }
        let Some(condition) = &repeat.until else { return Ok(()) };
        let rounds = text::format_count(repeat.max_rounds.into(), "round");
        let mut message = format!(
            "the loop of {step_name} did not converge in {rounds}: it runs until {condition}, and {last_description}"
        );
        if let Some(path) = self.commit_unconverged_output(last_index).await? {
            message += &format!("\nThe last round is kept in {}.", text::format_path(&path));
        }
        Err(Error::Fatal(message).into())
    }

    /// Runs one step as a job, and stores its output for later steps.
    async fn run_step(&self, index: usize, round: Option<Round<'_>>) -> Result<Counters, StopReason> {
        let runner = self.runner;
        let name = &self.pipeline.steps[index].name;
        let _permit = self.job_permits.acquire().await;
        let mut spec = self.build_spec(index, round).await?;
        let step_output = self.create_step_output(index)?;
        spec.output.path = step_output.as_ref().map(|output| output.path());
        spec.output.overwrite = false;
        spec.output.is_intermediate = true;
        let is_first_round = round.is_none_or(|round| round.number == 1);
        let inspection_hook = runner.inspection_hook.filter(|_| is_first_round);
        if let Some(hook) = inspection_hook {
            hook(name, &mut spec);
        }

        let job_id = Some(runner.next_job_id.get());
        runner.next_job_id.update(|id| id + 1);
        let start_cpu_time = process::get_process_cpu_time();
        let round_number = round.map(|round| round.number);
        self.session.emit_event(job_id, Event::StepStarted { name: name.clone(), round: round_number });
        let result = job::drive_job(self.session, &spec, job_id).await;
        let outcome = StopReason::to_job_outcome(&result);
        let engine_cpu = process::get_process_cpu_time() - start_cpu_time;
        self.session.emit_event(job_id, Event::JobFinished { outcome, engine_cpu });

        if inspection_hook.is_some() && !matches!(result, Err(StopReason::Failed(Error::Cancelled))) {
            let _step_outputs = runner.step_outputs.borrow().values().chain(&step_output).cloned().collect();
            runner.inspected_steps.borrow_mut().push(InspectedStep { name: name.clone(), spec, _step_outputs });
        }
        if let Some(output) = step_output {
            runner.step_outputs.borrow_mut().insert(index, output);
        }
        match result {
            // A closed stdout must not prevent the other outputs from being committed.
            Err(StopReason::Failed(Error::StdoutClosed)) => Ok(Counters::default()),
            Err(StopReason::Failed(error)) if error.is_fatal() || error.is_usage() => {
                let round_suffix = round_number.map_or(String::new(), |number| format!(", round {number}"));
                Err(Error::Fatal(format!("step {name}{round_suffix}: {error}")).into())
            }
            other => other,
        }
    }

    /// Allocates the step's output. Returns `None` for the step that writes directly to stdout.
    fn create_step_output(&self, index: usize) -> Result<Option<Arc<StepOutput>>> {
        let name = &self.pipeline.steps[index].name;
        if self.runner.find_streaming_step().is_some_and(|(streaming_name, _)| streaming_name == name) {
            return Ok(None);
        }
        let temp_directory = match self.runner.output_directories.get(&index) {
            // The staging directory is on the destination's file system, so the commit is a rename.
            Some(directory) => &directory.staging_directory,
            None => &*self.runner.temp_directory,
        };
        Ok(Some(Arc::new(StepOutput::create(temp_directory, name)?)))
    }

    /// Returns the most recent output of the step at `index`, which must have run.
    fn get_step_output(&self, index: usize) -> Arc<StepOutput> {
        self.runner.step_outputs.borrow()[&index].clone()
    }

    fn resolve_origin(&self, origin: &Origin, round: Option<Round>) -> ResolvedInput {
        match origin {
            Origin::Path(path) => ResolvedInput::Path(path.clone()),
            Origin::Step(index) => ResolvedInput::StepOutput(self.get_step_output(*index)),
            Origin::Previous => {
                round.and_then(|round| round.previous).expect("only a loop with a start reads @previous").clone()
            }
        }
    }

    fn resolve_source(&self, input: &StepInput, round: Option<Round>) -> InputSource {
        match self.resolve_origin(&input.origin, round) {
            ResolvedInput::Path(path) => InputSource { paths: vec![path], ..input.path_source.clone() },
            ResolvedInput::StepOutput(output) => InputSource {
                paths: vec![output.path()],
                alias: Some(format!("@{}", output.step_name)),
                subdirectories: SubdirectoryPolicy::Read,
                ..input.step_output_source.clone()
            },
        }
    }

    /// Completes the step's spec with its resolved inputs and side files, its resources and its checkpoint.
    async fn build_spec(&self, index: usize, round: Option<Round<'_>>) -> Result<JobSpec, StopReason> {
        let options = &self.pipeline.options;
        let step = &self.pipeline.steps[index];
        let mut spec = step.spec.clone();
        spec.input.sources = step.inputs.iter().map(|input| self.resolve_source(input, round)).collect();
        for side_file in &step.side_files {
            let path = match self.resolve_origin(&side_file.origin, round) {
                ResolvedInput::Path(path) => path,
                ResolvedInput::StepOutput(output) => {
                    self.session.run_blocking(move || output.get_or_create_single_file()).await?
                }
            };
            spec.commands.side_files.push(SideFile { path, variable: Some(side_file.variable.clone()) });
        }
        // A pipeline that a command of another pipeline starts must not inherit the outer round number.
        spec.commands.property_variables.remove(ROUND_VARIABLE);
        if let Some(round) = round {
            spec.commands.user_variables.set(ROUND_VARIABLE, round.number.to_string());
        }
        spec.resources.memory = Some(match spec.resources.memory {
            // A step's own `memory` is limited only by an explicit budget for the pipeline.
            Some(step_memory) if options.memory.is_none() => step_memory,
            Some(step_memory) => step_memory.min(self.compute_memory_share(index)),
            None => self.compute_memory_share(index),
        });
        if spec.resources.temp_directory == options.tmp_dir || options.is_cluster() {
            spec.resources.temp_directory = Some(self.runner.temp_directory.path().to_owned());
        }
        spec.checkpoint = self.create_checkpoint(&step.name, round);
        if let Some(checkpoint) = &spec.checkpoint {
            self.runner.checkpoint_job_names.borrow_mut().insert(checkpoint.name.clone());
        }
        Ok(spec)
    }

    /// Divides the memory budget by the number of steps that can run concurrently with the step at `index`, itself
    /// included, so that concurrent steps never exceed the budget together.
    fn compute_memory_share(&self, index: usize) -> u64 {
        let predecessors = &self.runner.predecessors;
        let concurrent_step_count = (0..predecessors.len())
            .filter(|&other| !predecessors[index].contains(&other) && !predecessors[other].contains(&index))
            .count();
        let memory_budget = resources::choose_memory_budget(self.pipeline.options.memory) as u64;
        memory_budget / concurrent_step_count.min(self.slot_count) as u64
    }

    /// Returns the checkpoint of one job, named `STEP` or `STEP.ROUND`, if the pipeline has a checkpoint directory.
    fn create_checkpoint(&self, step_name: &str, round: Option<Round>) -> Option<Checkpoint> {
        let directory = self.runner.checkpoint_directory.clone()?;
        let pipeline = self.pipeline;
        let job_name = match round {
            Some(round) => format!("{step_name}.{}", round.number),
            None => step_name.to_owned(),
        };
        let pipeline_commands = pipeline
            .steps
            .iter()
            .flat_map(|step| step.spec.iter_commands())
            .map(|(_, command)| command.clone())
            .collect();
        let driver_files = pipeline.options.report.iter().cloned().collect();
        Some(Checkpoint::new(directory, &job_name, pipeline.options.limit.is_some(), pipeline_commands, driver_files))
    }

    /// Moves the output of the step at `index` into `directory`, without committing it.
    async fn stage_output(&self, index: usize, directory: &Arc<OutputDirectory>) -> Result<(), StopReason> {
        let step_output = self.get_step_output(index);
        let directory = directory.clone();
        self.session.run_blocking(move || directory.import_output(&step_output.path())).await
    }

    /// Commits the last round of a loop that did not converge, and returns its path, or `None` in an inspection. The
    /// path differs from the step's output path, because the data is not the requested result.
    async fn commit_unconverged_output(&self, index: usize) -> Result<Option<PathBuf>, StopReason> {
        if self.runner.is_inspection() {
            return Ok(None);
        }
        let step = &self.pipeline.steps[index];
        let base_path = match &step.spec.output.path {
            // Collecting the components removes a trailing slash.
            Some(output_path) => output_path.components().collect(),
            None => self.pipeline.directory.join(&step.name),
        };
        let path = choose_unconverged_path(&base_path);
        let directory = Arc::new(OutputDirectory::create(&path, &OutputSpec::default(), Arc::default())?);
        self.stage_output(index, &directory).await?;
        directory.commit_job()?;
        Ok(directory.output_path().map(PathBuf::from))
    }

    /// Prints the last step's output if it has no output directory, commits all output directories, and removes the
    /// checkpoints of jobs that did not run.
    async fn commit_outputs(&self) -> Result<(), StopReason> {
        let runner = self.runner;
        let last_index = self.pipeline.last_step_index();
        let last_output = runner.step_outputs.borrow().get(&last_index).cloned();
        if let Some(output) = last_output
            && !runner.is_inspection()
            && !runner.output_directories.contains_key(&last_index)
        {
            let temp_directory = runner.temp_directory.clone();
            match self.session.run_blocking(move || output.copy_to_stdout(temp_directory)).await {
                Err(StopReason::Failed(Error::StdoutClosed)) => {}
                other => other?,
            }
        }
        for (&index, directory) in &runner.output_directories {
            self.stage_output(index, directory).await?;
        }
        for directory in runner.output_directories.values() {
            directory.commit_job()?;
        }
        if let Some(directory) = &runner.checkpoint_directory
            && self.pipeline.options.limit.is_none()
        {
            directory.retain_jobs(|name| runner.checkpoint_job_names.borrow().contains(name));
        }
        Ok(())
    }
}

/// Returns the first path that does not exist among `BASE-unconverged`, `BASE-unconverged-2` and so on.
fn choose_unconverged_path(base_path: &Path) -> PathBuf {
    let build_path = |number: u32| {
        let mut path = base_path.as_os_str().to_owned();
        path.push("-unconverged");
        if number > 1 {
            path.push(format!("-{number}"));
        }
        PathBuf::from(path)
    };
    (1..).map(build_path).find(|path| !path.exists()).unwrap_or_default()
}
