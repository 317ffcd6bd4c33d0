//! Tracks the tasks of each validated input. Their output is committed only after every task passes its split checks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::running_job::{RunningJob, SucceededTask};
use crate::data::input::Split;
use crate::model::counters;
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::split_validation::SplitDecision;

/// The split groups that have been neither committed nor discarded, by ID.
pub type SplitGroups = BTreeMap<usize, SplitGroup>;

/// The tasks of one input.
pub struct SplitGroup {
    input_name: String,
    /// Set when a split check fails, so that the producer stops splitting the input.
    has_failed: Arc<AtomicBool>,
    /// The reason for the first failed check, as the predicate of a sentence about the mapper.
    failure_reason: Option<String>,
    /// A mapper's side effect, which would be repeated if the input were mapped again.
    pub performed_effect: Option<String>,
    /// The range of the group's task indexes.
    task_indexes: Option<RangeInclusive<usize>>,
    /// An attempt number greater than all attempt numbers used so far.
    pub next_attempt_number: u32,
    pub succeeded_tasks: Vec<SucceededTask>,
    /// Whether the producer has sent all tasks.
    pub is_complete: bool,
    pub unsplit: Option<Split>,
}

/// The task that maps an input whose split tasks have been discarded.
pub struct Replacement {
    pub task_index: usize,
    pub attempt_number: u32,
    pub split: Split,
}

impl SplitGroup {
    pub fn new(input_name: String, has_failed: Arc<AtomicBool>) -> Self {
        Self {
            input_name,
            has_failed,
            failure_reason: None,
            performed_effect: None,
            task_indexes: None,
            next_attempt_number: 0,
            succeeded_tasks: Vec::new(),
            is_complete: false,
            unsplit: None,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure_reason.is_some()
    }

    pub fn record_failure(&mut self, reason: String) {
        self.failure_reason.get_or_insert(reason);
        self.has_failed.store(true, Relaxed);
    }

    pub fn add_task(&mut self, index: usize, job: &RunningJob) {
        if self.task_indexes.is_none() && job.prepared.reducer_count == 0 {
            job.prepared.context.stdout.mark_replaceable(index);
        }
        self.task_indexes = Some(self.task_indexes.as_ref().map_or(index, |indexes| *indexes.start())..=index);
    }

    /// Commits the tasks of the group `id`, or discards them if a check has failed. No task of the group may be
    /// running.
    pub fn commit_or_replace(self, id: usize, job: &mut RunningJob) -> Result<Option<Replacement>> {
        let Some((reason, task_indexes)) = self.failure_reason.zip(self.task_indexes) else {
            return self.succeeded_tasks.into_iter().try_for_each(|task| job.commit_task(task)).map(|()| None);
        };
        let name = self.input_name;
        let split = match (self.unsplit, self.performed_effect) {
            (Some(split), None) => split,
            (_, effect) => {
                let obstacle = effect.map_or("it is a pipe".to_owned(), |effect| format!("the mapper {effect}"));
                return Err(Error::Fatal(format!(
                    "{name} was split, but the mapper {reason}; the mapper cannot be rerun on the \
                     unsplit input, because {obstacle}\n\
                     Run the job again with --no-split."
                )));
            }
        };
        for task in &self.succeeded_tasks {
            job.discard_task(task);
        }
        let context = &job.prepared.context;
        context.store.discard_group(id);
        context.bad_record_count.store(job.counters.get(counters::REJECTED_RECORDS), Relaxed);
        if job.prepared.reducer_count == 0 {
            context.stdout.replace_parts(task_indexes.clone());
        }
        let decision = SplitDecision {
            input: name,
            is_split: false,
            header_line_count: 0,
            reason: Some(format!("the mapper {reason}")),
        };
        job.emit_event(Event::Note(format!(
            "{}; rerunning the mapper on the unsplit input; pass --no-split to avoid the rerun",
            decision.describe()
        )));
        job.emit_event(Event::SplitDecided(decision));
        Ok(Some(Replacement { task_index: *task_indexes.start(), attempt_number: self.next_attempt_number, split }))
    }
}
