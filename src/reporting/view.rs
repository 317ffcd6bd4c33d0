//! The current state of a job, accumulated from its events. Times are relative to the start of the run.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::counters::{self, Counter, Counters};
use crate::model::error::Error;
use crate::model::event::{CommandCpuTimes, Event, EventRecord, HotKey, JobOutcome, TaskOutcome};
use crate::model::id::{AttemptId, JobId, Phase, Role};
use crate::model::split_validation::SplitDecision;

const MAX_HOT_KEYS: usize = 10;

/// The progress and timing of a phase that has started.
#[derive(Debug, Default)]
pub struct PhaseView {
    pub started_at: Duration,
    pub finished_at: Option<Duration>,
    /// The size of the phase's input, if known.
    pub total_bytes: Option<u64>,
    pub completed_task_count: u64,
    /// The input bytes of the completed tasks.
    completed_bytes: u64,
    /// The summed duration of the successful attempts.
    pub total_task_time: Duration,
    /// The duration and the input description of the slowest successful attempt.
    pub slowest_task: Option<(Duration, String)>,
}

/// The state of a running attempt.
#[derive(Debug, Default)]
pub struct AttemptView {
    pub input: String,
    pub node: Option<String>,
    started_at: Duration,
    pub processed_bytes: u64,
    pub idle_duration: Duration,
}

/// The input size of one reduce task.
#[derive(Debug, Clone, Copy)]
pub struct PartitionStats {
    pub record_count: u64,
    pub byte_count: u64,
}

/// The state of a job, of a pipeline, or of one step and round of a pipeline.
#[derive(Debug, Default)]
pub struct JobView {
    pub job_id: Option<JobId>,
    /// For a step, its name and, in a loop, its round.
    pub step_name_and_round: Option<(String, Option<u32>)>,
    /// For a pipeline, one view per step and round that has started.
    pub steps: Vec<JobView>,
    pub is_pipeline: bool,
    /// The reason that the run cannot start yet.
    pub wait_reason: Option<String>,
    /// For the last step of a round, the state of the loop's termination condition.
    pub round_state: Option<String>,
    /// Whether the job was started with Hadoop's or madoop's arguments, in which case advice names their options.
    pub is_hadoop_dialect: bool,
    pub planned_map_count: usize,
    pub planned_reducer_count: usize,
    pub slot_count: usize,
    pub memory_limit: u64,
    pub commands: Vec<(Role, String)>,
    /// The partitions that have been reduced, keyed by index.
    pub partitions: BTreeMap<usize, PartitionStats>,
    /// The keys with the most records, in descending order, each with its partition index.
    pub hot_keys: Vec<(HotKey, usize)>,
    pub started_at: Duration,
    /// The time of the latest event or timer tick.
    pub now: Duration,
    pub phases: BTreeMap<Phase, PhaseView>,
    pub running_attempts: BTreeMap<AttemptId, AttemptView>,
    /// The latest `reporter:status:` text of the current phase.
    pub latest_status: Option<(AttemptId, String)>,
    pub counters: Counters,
    /// The split decisions of the validated inputs, keyed by input name.
    pub split_decisions: BTreeMap<String, SplitDecision>,
    pub command_cpu: CommandCpuTimes,
    pub engine_cpu: Duration,
    pub outcome: Option<JobOutcome>,
}

impl JobView {
    pub fn new() -> Self {
        Self { counters: Counters::with_builtins(), ..Self::default() }
    }

    /// Returns the view at index `step` of `steps`, or `self` if there is none.
    pub fn get_step_view(&self, step: Option<usize>) -> &Self {
        step.and_then(|index| self.steps.get(index)).unwrap_or(self)
    }

    pub fn step_name(&self) -> Option<&str> {
        self.step_name_and_round.as_ref().map(|(name, _)| name.as_str())
    }

    pub fn round(&self) -> Option<u32> {
        self.step_name_and_round.as_ref().and_then(|(_, round)| *round)
    }

    /// Returns a title such as `count` or `rank, round 2`, or `None` if this is not a step.
    pub fn format_title(&self) -> Option<String> {
        match self.step_name_and_round.as_ref()? {
            (name, Some(round)) => Some(format!("{name}, round {round}")),
            (name, None) => Some(name.clone()),
        }
    }

    /// Returns the title followed by `: `, or an empty string if this is not a step.
    pub fn format_title_prefix(&self) -> String {
        self.format_title().map_or(String::new(), |title| title + ": ")
    }

    /// Returns each step's name with the views of its rounds, in the order in which the steps started.
    pub fn group_rounds_by_step(&self) -> Vec<(&str, Vec<&Self>)> {
        let mut groups: Vec<(&str, Vec<&Self>)> = Vec::new();
        for job in &self.steps {
            let Some(name) = job.step_name() else { continue };
            match groups.iter_mut().find(|(group_name, _)| *group_name == name) {
                Some((_, rounds)) => rounds.push(job),
                None => groups.push((name, vec![job])),
            }
        }
        groups
    }

    pub fn output_record_count(&self) -> u64 {
        let has_reduce_phase = self.phases.contains_key(&Phase::Reduce);
        self.counters.get(if has_reduce_phase { counters::REDUCE_OUTPUT_RECORDS } else { counters::MAP_OUTPUT_RECORDS })
    }

    /// Returns the hottest key's fraction of the reduce input records, if the reduce phase has finished and the
    /// fraction is large enough to unbalance the reducers.
    pub fn detect_skew(&self) -> Option<f64> {
        let (hottest_key, _) = self.hot_keys.first()?;
        let is_reduce_finished = self.phases.get(&Phase::Reduce)?.finished_at.is_some();
        let fraction = hottest_key.record_count as f64 / self.counters.get(counters::REDUCE_INPUT_RECORDS) as f64;
        let partition_count = self.partitions.len();
        let exceeds_even_share = partition_count > 2 && fraction > 1.5 / partition_count as f64 && fraction > 0.05;
        (is_reduce_finished && (fraction > 0.5 || exceeds_even_share)).then_some(fraction)
    }

    pub fn elapsed(&self) -> Duration {
        self.now.saturating_sub(self.started_at)
    }

    /// Returns the duration of `phase` so far, which is zero if it has not started.
    pub fn get_phase_duration(&self, phase: Phase) -> Duration {
        let Some(phase_view) = self.phases.get(&phase) else { return Duration::ZERO };
        phase_view.finished_at.unwrap_or(self.now).saturating_sub(phase_view.started_at)
    }

    /// Returns the input bytes that the completed and the running attempts of `phase` have processed.
    pub fn get_processed_bytes(&self, phase: Phase) -> u64 {
        let running_bytes: u64 = self
            .running_attempts
            .iter()
            .filter(|(attempt, _)| attempt.task.phase == phase)
            .map(|(_, attempt_view)| attempt_view.processed_bytes)
            .sum();
        self.phases.get(&phase).map_or(0, |phase_view| phase_view.completed_bytes) + running_bytes
    }

    /// Describes the first unfinished phase, as in `map, 40%`.
    pub fn describe_progress(&self) -> Option<String> {
        let (&phase, phase_view) = self.phases.iter().find(|(_, phase_view)| phase_view.finished_at.is_none())?;
        let label = format!("{}{phase}", self.format_title_prefix());
        let Some(total_bytes) = phase_view.total_bytes else { return Some(label) };
        let percent = (100 * self.get_processed_bytes(phase) / total_bytes.max(1)).min(100);
        Some(format!("{label}, {percent}%"))
    }

    /// Sets the current time of this view and of its unfinished steps.
    pub fn advance_clock(&mut self, now: Duration) {
        self.now = now;
        for step_view in self.steps.iter_mut().filter(|step_view| step_view.outcome.is_none()) {
            step_view.now = now;
        }
    }

    /// Applies `record` to the view of its step. The counters and CPU times of a finished step are added to `self`.
    pub fn apply_event(&mut self, record: &EventRecord) {
        let EventRecord { elapsed, step, ref event, .. } = *record;
        self.now = elapsed;
        if let Event::StepStarted { name, round } = event {
            self.steps.push(Self {
                step_name_and_round: Some((name.clone(), *round)),
                started_at: elapsed,
                ..Self::new()
            });
        }
        if let Some(step_view) = step.and_then(|index| self.steps.get_mut(index)) {
            step_view.update_state(elapsed, event);
            if step_view.outcome.is_some() {
                self.counters.merge(&step_view.counters);
                self.command_cpu.merge(step_view.command_cpu);
            }
        } else {
            self.update_state(elapsed, event);
        }
    }

    fn update_state(&mut self, now: Duration, event: &Event) {
        self.now = now;
        match event {
            Event::Waiting(reason) => self.wait_reason.clone_from(reason),
            Event::PipelineStarted { .. } => self.is_pipeline = true,
            Event::RoundMeasured { step, round, state } => {
                let name = Some((step.clone(), Some(*round)));
                if let Some(step_view) = self.steps.iter_mut().rfind(|step_view| step_view.step_name_and_round == name)
                {
                    step_view.round_state = Some(state.clone());
                }
            }
            Event::JobStarted { job, slot_count, memory, commands, map_count, reducer_count } => {
                self.job_id = Some(*job);
                self.slot_count = *slot_count;
                self.memory_limit = *memory;
                self.commands = commands.clone();
                self.planned_map_count = *map_count;
                self.planned_reducer_count = *reducer_count;
            }
            Event::PhaseStarted { phase, bytes } => {
                self.phases.insert(*phase, PhaseView { started_at: now, total_bytes: *bytes, ..PhaseView::default() });
            }
            Event::PhaseFinished { phase } => {
                self.phases.entry(*phase).or_default().finished_at = Some(now);
                self.latest_status = None;
            }
            Event::AttemptStarted { attempt, input, node, .. } => {
                self.counters.add(get_launched_counter(*attempt), 1);
                let attempt_view =
                    AttemptView { input: input.clone(), node: node.clone(), started_at: now, ..AttemptView::default() };
                self.running_attempts.insert(*attempt, attempt_view);
            }
            Event::Progress { attempt, bytes } => {
                self.running_attempts.entry(*attempt).or_default().processed_bytes = *bytes;
            }
            Event::AttemptIdle { attempt, duration } => {
                self.running_attempts.entry(*attempt).or_default().idle_duration = *duration;
            }
            Event::Status { attempt, text } => self.latest_status = Some((*attempt, text.clone())),
            Event::AttemptSucceeded { attempt, outcome } => self.record_success(*attempt, outcome),
            Event::AttemptFailed { attempt, error, .. } => {
                self.running_attempts.remove(attempt);
                let is_map = attempt.task.phase == Phase::Map;
                let counter = if is_map { counters::FAILED_MAPS } else { counters::FAILED_REDUCES };
                self.counters.add(counter, u64::from(!matches!(error, Error::StdoutClosed)));
            }
            Event::AttemptCancelled { attempt } => {
                self.running_attempts.remove(attempt);
            }
            Event::SplitDecided(decision) => {
                drop(self.split_decisions.insert(decision.input.clone(), decision.clone()))
            }
            Event::CountersAdded(counters) => self.counters.merge(counters),
            Event::JobFinished { outcome, engine_cpu } => {
                self.outcome = Some(outcome.clone());
                self.engine_cpu = *engine_cpu;
            }
            Event::StepStarted { .. }
            | Event::Stderr { .. }
            | Event::FatalFailure(_)
            | Event::Rerunning { .. }
            | Event::SplitValidated(_)
            | Event::SideEffectPerformed(_)
            | Event::Note(_)
            | Event::Warning(_) => {}
        }
    }

    fn record_success(&mut self, attempt: AttemptId, outcome: &TaskOutcome) {
        let is_map = attempt.task.phase == Phase::Map;
        let input_bytes =
            outcome.counters.get(if is_map { counters::BYTES_READ } else { counters::REDUCE_SHUFFLE_BYTES });
        let phase_view = self.phases.entry(attempt.task.phase).or_default();
        if let Some(AttemptView { input, started_at, .. }) = self.running_attempts.remove(&attempt) {
            let duration = self.now.saturating_sub(started_at);
            phase_view.total_task_time += duration;
            phase_view.slowest_task = phase_view.slowest_task.take().max(Some((duration, input)));
        }
        phase_view.completed_task_count += 1;
        phase_view.completed_bytes += input_bytes;

        self.counters.merge(&outcome.counters);
        self.command_cpu.merge(outcome.cpu);
        if outcome.is_reused {
            // `AttemptStarted` counted a launch, but a task that is reused from a checkpoint runs no command.
            let counter = get_launched_counter(attempt);
            self.counters.add_by_name(counter.group, counter.name, -1);
        }
        if !is_map {
            let partition = attempt.task.index;
            let record_count = outcome.counters.get(counters::REDUCE_INPUT_RECORDS);
            self.partitions.insert(partition, PartitionStats { record_count, byte_count: input_bytes });
            self.hot_keys.extend(outcome.hot_keys.iter().map(|key| (key.clone(), partition)));
            self.hot_keys.sort_by_key(|(key, _)| Reverse(key.record_count));
            self.hot_keys.truncate(MAX_HOT_KEYS);
        }
    }
}

fn get_launched_counter(attempt: AttemptId) -> Counter {
    if attempt.task.phase == Phase::Map { counters::LAUNCHED_MAPS } else { counters::LAUNCHED_REDUCES }
}
