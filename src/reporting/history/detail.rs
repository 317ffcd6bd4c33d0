//! Reconstructs the full state of a recorded job by replaying its events.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use super::HistoryEntry;
use crate::model::counters;
use crate::model::error::{Error, IoContext, Result};
use crate::model::event::{Event, EventRecord, JobOutcome, TaskOutcome};
use crate::model::failure::CommandFailure;
use crate::model::id::{AttemptId, Phase};
use crate::model::status::JobStatus;
use crate::reporting::JobView;

/// Maps a step index and an attempt to its index in [`JobDetail::attempts`].
type AttemptIndex = BTreeMap<(Option<usize>, AttemptId), usize>;

/// A recorded job with its attempts, logs and failure.
pub struct JobDetail {
    pub entry: HistoryEntry,
    pub view: JobView,
    /// Ordered by start time.
    pub attempts: Vec<AttemptRow>,
    /// Notes and warnings, each with its step index.
    pub notes: Vec<(Option<usize>, String)>,
    /// The names of all steps of a pipeline, including those that have not started.
    pub planned_steps: Vec<String>,
    /// The step index and the command failure that failed the job. It includes the diagnosis once that has finished.
    pub failure: Option<(Option<usize>, CommandFailure)>,
}

/// One attempt of a recorded job. Times are relative to the start of the run.
pub struct AttemptRow {
    pub step: Option<usize>,
    pub attempt: AttemptId,
    pub slot: usize,
    pub node: Option<String>,
    pub input: String,
    pub started_at: Duration,
    pub finished_at: Option<Duration>,
    pub status: JobStatus,
    pub is_reused: bool,
    /// The input and output record counts of a successful attempt.
    pub record_counts: Option<[u64; 2]>,
    /// The attempt's error, or otherwise its latest `reporter:status:` text.
    pub message: Option<String>,
    pub log: Vec<String>,
}

impl JobDetail {
    pub fn read(entry: HistoryEntry) -> Result<Self> {
        let file = File::open(&entry.path).with_path_context("read", &entry.path)?;
        let mut view = JobView::new();
        view.is_hadoop_dialect =
            entry.header.is_hadoop_dialect.unwrap_or_else(|| entry.header.command.contains(" -input "));
        let mut detail =
            Self { entry, view, attempts: Vec::new(), notes: Vec::new(), planned_steps: Vec::new(), failure: None };

        let mut attempt_index = AttemptIndex::new();
        for line in BufReader::with_capacity(256 << 10, file).split(b'\n').map_while(Result::ok) {
            // The header, the footer and a partially written line do not parse as events.
            if let Ok(record) = serde_json::from_slice(&line) {
                detail.view.apply_event(&record);
                detail.apply_event(record, &mut attempt_index);
            }
        }

        if detail.view.outcome.is_none() {
            let elapsed = Duration::try_from_secs_f64(detail.entry.elapsed_seconds).unwrap_or_default();
            detail.view.advance_clock(elapsed.max(detail.view.now));
        }
        if detail.entry.status != JobStatus::Running {
            for row in detail.attempts.iter_mut().filter(|row| row.finished_at.is_none()) {
                row.status = JobStatus::Lost;
            }
        }
        Ok(detail)
    }

    fn apply_event(&mut self, record: EventRecord, attempt_index: &mut AttemptIndex) {
        let EventRecord { elapsed, step, event, .. } = record;
        if let Event::AttemptFailed { error: Error::NodeLost(message), .. } = &event
            && !self.notes.iter().any(|(_, note)| note == message)
        {
            self.notes.push((step, message.clone()));
        }
        match event {
            Event::PipelineStarted { steps } => self.planned_steps = steps,
            Event::Note(message) | Event::Warning(message) => self.notes.push((step, message)),
            Event::FatalFailure(failure)
            | Event::JobFinished { outcome: JobOutcome::Failed(Error::Command(failure)), .. } => {
                // A pipeline's final event repeats the failure of its step, without the step index.
                let step = step.or(self.failure.as_ref().and_then(|(step, _)| *step));
                self.failure = Some((step, *failure));
            }
            Event::AttemptStarted { attempt, slot, node, input } => {
                attempt_index.insert((step, attempt), self.attempts.len());
                self.attempts.push(AttemptRow {
                    step,
                    attempt,
                    slot,
                    node,
                    input,
                    started_at: elapsed,
                    finished_at: None,
                    status: JobStatus::Running,
                    is_reused: false,
                    record_counts: None,
                    message: None,
                    log: Vec::new(),
                });
            }
            _ => {
                if let Some(attempt) = event.attempt()
                    && let Some(&index) = attempt_index.get(&(step, attempt))
                {
                    self.attempts[index].apply_event(elapsed, event);
                }
            }
        }
    }

    /// Returns a label such as `map-3` or `count: map-3, attempt 2`.
    pub fn format_label(&self, row: &AttemptRow) -> String {
        format!("{}{}", self.view.get_step_view(row.step).format_title_prefix(), row.attempt)
    }

    /// Returns a label such as `map-3 on n2`, or `map-3` for a local attempt.
    pub fn format_label_with_node(&self, row: &AttemptRow) -> String {
        let label = self.format_label(row);
        match &row.node {
            Some(node) => format!("{label} on {node}"),
            None => label,
        }
    }

    /// Returns the status of `step`, or of the whole run if `step` is `None` or has not finished.
    pub fn get_status(&self, step: Option<usize>) -> JobStatus {
        match &self.view.get_step_view(step).outcome {
            Some(outcome) if step.is_some() => JobStatus::from_outcome(outcome),
            _ => self.entry.status,
        }
    }
}

impl AttemptRow {
    fn apply_event(&mut self, elapsed: Duration, event: Event) {
        match event {
            Event::Stderr { line, .. } => self.log.push(line),
            Event::Status { text, .. } => self.message = Some(text),
            Event::AttemptSucceeded { outcome, .. } => self.record_success(elapsed, &outcome),
            Event::AttemptFailed { error, .. } => self.record_failure(elapsed, error),
            Event::AttemptCancelled { .. } => {
                self.status = JobStatus::Killed;
                self.finished_at = Some(elapsed);
            }
            _ => {}
        }
    }

    fn record_success(&mut self, elapsed: Duration, outcome: &TaskOutcome) {
        let record_counters = match self.attempt.task.phase {
            Phase::Map => [counters::MAP_INPUT_RECORDS, counters::MAP_OUTPUT_RECORDS],
            _ => [counters::REDUCE_INPUT_RECORDS, counters::REDUCE_OUTPUT_RECORDS],
        };
        self.record_counts = Some(record_counters.map(|counter| outcome.counters.get(counter)));
        self.is_reused = outcome.is_reused;
        self.status = JobStatus::Succeeded;
        self.finished_at = Some(elapsed);
    }

    fn record_failure(&mut self, elapsed: Duration, error: Error) {
        // The log may have been truncated. It must still end with the command's last stderr lines.
        if let Error::Command(failure) = &error
            && self.log.last() != failure.stderr_tail.last()
        {
            self.log.extend_from_slice(&failure.stderr_tail);
        }
        self.message = Some(error.to_string());
        self.status = match error {
            Error::NodeLost(_) => JobStatus::Lost,
            error => JobStatus::from_outcome(&JobOutcome::Failed(error)),
        };
        self.finished_at = Some(elapsed);
    }
}
