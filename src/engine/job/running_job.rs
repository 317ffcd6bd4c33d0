//! The state of a running job, which is updated as tasks are committed.

use std::collections::BTreeMap;

use super::prepare::PreparedJob;
use super::session::Session;
use crate::engine::task::TaskManifest;
use crate::model::counters::{self, Counters};
use crate::model::error::{Error, Result};
use crate::model::event::{BadRecord, Event, TaskOutcome};
use crate::model::id::{AttemptId, Phase, TaskId};
use crate::util::text;

/// A job in progress, shared by the driver and the scheduler.
pub struct RunningJob<'s, 'l> {
    pub session: &'s Session<'l>,
    /// The job's index within a pipeline.
    step: Option<usize>,
    pub prepared: PreparedJob,
    /// The summed counters of the successful attempts.
    pub counters: Counters,
    pub bad_records: BTreeMap<TaskId, Vec<BadRecord>>,
}

/// A successful attempt that has not been committed.
pub struct SucceededTask {
    attempt: AttemptId,
    has_part: bool,
    counters: Counters,
    bad_records: Vec<BadRecord>,
    manifest: Option<Box<TaskManifest>>,
}

impl<'s, 'l> RunningJob<'s, 'l> {
    pub fn new(session: &'s Session<'l>, step: Option<usize>, prepared: PreparedJob) -> Self {
        Self { session, step, prepared, counters: Counters::default(), bad_records: BTreeMap::new() }
    }

    pub fn emit_event(&self, event: Event) {
        self.session.emit_event(self.step, event);
    }

    /// Adds the counters of `attempt` to the job's counters. The caller must commit or discard the result.
    pub fn record_success(
        &mut self,
        attempt: AttemptId,
        mut outcome: TaskOutcome,
        manifest: Option<Box<TaskManifest>>,
    ) -> Result<SucceededTask> {
        if outcome.is_reused {
            let counter =
                if attempt.task.phase == Phase::Map { counters::REUSED_MAPS } else { counters::REUSED_REDUCES };
            outcome.counters.add(counter, 1);
        }
        self.counters.merge(&outcome.counters);
        self.counters.check_limit()?;
        // Tasks enforce `max_bad_records` only per process, so the driver checks the job-wide total.
        let max_bad_records = self.prepared.settings.max_bad_records;
        if self.counters.get(counters::REJECTED_RECORDS) > max_bad_records {
            let limit = text::format_count(max_bad_records, "record");
            return Err(Error::Fatal(format!("the bad record count exceeds the --skip-bad-records limit of {limit}")));
        }
        let bad_records = std::mem::take(&mut outcome.bad_records);
        let task = SucceededTask {
            attempt,
            has_part: outcome.has_part,
            counters: outcome.counters.clone(),
            bad_records,
            manifest,
        };
        self.emit_event(Event::AttemptSucceeded { attempt, outcome });
        Ok(task)
    }

    /// Makes the attempt's files part of the job's output.
    pub fn commit_task(&mut self, task: SucceededTask) -> Result<()> {
        if let Some((checkpoint, manifest)) = self.prepared.checkpoint.as_mut().zip(task.manifest) {
            checkpoint.commit_task(&manifest);
        }
        if !task.bad_records.is_empty() {
            self.bad_records.insert(task.attempt.task, task.bad_records);
        }
        self.prepared.committer.commit_task(task.attempt, task.has_part)
    }

    pub fn discard_task(&mut self, task: &SucceededTask) {
        let mut correction = Counters::default();
        correction.subtract(&task.counters);
        self.counters.merge(&correction);
        self.emit_event(Event::CountersAdded(correction));
    }
}
