//! Writes the history file of a running job, within size limits. A write error never fails the job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::format::{FORMAT_VERSION, Footer, Header, to_unix_milliseconds};
use super::{HistoryStore, Redactor};
use crate::model::counters::{self, Counters};
use crate::model::error::Error;
use crate::model::event::{Event, EventRecord, JobOutcome};
use crate::model::id::AttemptId;
use crate::model::status::JobStatus;
use crate::reporting::JobView;
use crate::util::sys::process;
use crate::util::text;

const MAX_COMMAND_BYTES: usize = 16 << 10;
const MAX_FOOTER_ERROR_BYTES: usize = 300;
const MAX_WARNING_BYTES: usize = 64 << 10;
const MAX_ATTEMPT_LOG_BYTES: usize = 64 << 10;
const MAX_JOB_LOG_BYTES: usize = 2 << 20;
/// The approximate size of a `Stderr` event without its line. It counts toward the log limits.
const STDERR_EVENT_OVERHEAD_BYTES: usize = 128;
/// Beyond this file size, only failed attempts are recorded individually. Other attempts' counters are summed.
const MAX_DETAILED_FILE_BYTES: u64 = 32 << 20;
/// Beyond this file size, only the end of the run is recorded.
const MAX_FILE_BYTES: u64 = 40 << 20;
const FLUSH_THRESHOLD_BYTES: usize = 256 << 10;
/// Computing the history's total size takes a millisecond, so a job whose file is at most this large computes it only
/// if the job ID is a multiple of [`SIZE_CHECK_PERIOD`].
const SMALL_FILE_BYTES: u64 = 128 << 10;
const SIZE_CHECK_PERIOD: u64 = 64;

/// Appends the events of one run to its history file.
pub struct HistoryRecorder {
    pub id: u64,
    store: HistoryStore,
    redactor: Redactor,
    /// `None` after a write has failed.
    file: Option<File>,
    buffer: Vec<u8>,
    written_bytes: u64,
    /// The running attempts whose start was recorded, keyed by step index and attempt.
    recorded_attempts: BTreeMap<(Option<usize>, AttemptId), AttemptQuota>,
    job_log_bytes: usize,
    /// The summed counters of the successful attempts that were not recorded, keyed by step index.
    unrecorded_counters: BTreeMap<Option<usize>, Counters>,
    has_truncation_note: bool,
    /// The elapsed time at which the file's modification time is next updated.
    next_heartbeat: Duration,
}

/// The state that limits the events recorded for one attempt.
#[derive(Default)]
struct AttemptQuota {
    log_bytes: usize,
    progress_limiter: RateLimiter,
    status_limiter: RateLimiter,
}

/// Limits the rate of a periodic event. The interval grows with the job's elapsed time, because a long job
/// needs less resolution.
#[derive(Default)]
struct RateLimiter {
    next_allowed: Duration,
}

impl RateLimiter {
    fn try_acquire(&mut self, elapsed: Duration) -> bool {
        if elapsed < self.next_allowed {
            return false;
        }
        self.next_allowed = elapsed + (elapsed / 200).clamp(Duration::from_millis(400), Duration::from_secs(60));
        true
    }
}

impl HistoryRecorder {
    /// Creates the job's file and writes its header. `directory` is the working directory of the invocation.
    pub fn start(
        store: HistoryStore,
        redactor: Redactor,
        arguments: &[OsString],
        directory: &Path,
        is_hadoop_dialect: bool,
    ) -> io::Result<Self> {
        let (id, file) = store.create_job_file()?;
        let header = Header {
            version: FORMAT_VERSION,
            start_time_ms: to_unix_milliseconds(SystemTime::now()),
            command: text::format_excerpt(redactor.redact_command_line(arguments).as_bytes(), MAX_COMMAND_BYTES),
            directory: text::format_path(directory),
            host: process::get_host_name(),
            pid: std::process::id(),
            is_hadoop_dialect: Some(is_hadoop_dialect),
        };
        let mut recorder = Self {
            id,
            store,
            redactor,
            file: Some(file),
            buffer: Vec::new(),
            written_bytes: 0,
            recorded_attempts: BTreeMap::new(),
            job_log_bytes: 0,
            unrecorded_counters: BTreeMap::new(),
            has_truncation_note: false,
            next_heartbeat: Duration::ZERO,
        };
        recorder.append_line(&header);
        recorder.flush()?;
        Ok(recorder)
    }

    fn append_line(&mut self, value: &impl Serialize) {
        let _ = serde_json::to_writer(&mut self.buffer, value);
        self.buffer.push(b'\n');
    }

    /// Returns the size that the file will have after the next flush.
    fn file_size(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.file.as_mut().map_or(Ok(()), |file| file.write_all(&self.buffer));
        self.written_bytes = self.file_size();
        self.buffer.clear();
        if result.is_err() {
            // Readers would report an incomplete file as a lost job.
            self.file = None;
            let _ = fs::remove_file(self.store.get_job_path(self.id));
        }
        result
    }

    /// Applies the size and rate limits to `record`, which may truncate its text. Returns whether to write it.
    fn admit_event(&mut self, record: &mut EventRecord) -> bool {
        let EventRecord { elapsed, step, .. } = *record;
        let is_detailed = self.file_size() < MAX_DETAILED_FILE_BYTES;
        match &mut record.event {
            Event::JobFinished { .. } if step.is_none() => true,
            _ if self.file_size() >= MAX_FILE_BYTES => false,
            Event::AttemptStarted { .. } | Event::Progress { .. } | Event::Status { .. } if !is_detailed => false,
            Event::AttemptStarted { attempt, .. } => {
                self.recorded_attempts.insert((step, *attempt), AttemptQuota::default()).is_none()
            }
            Event::Progress { attempt, .. } => {
                let quota = self.recorded_attempts.get_mut(&(step, *attempt));
                quota.is_some_and(|quota| quota.progress_limiter.try_acquire(elapsed))
            }
            Event::Status { attempt, .. } => {
                let quota = self.recorded_attempts.get_mut(&(step, *attempt));
                quota.is_some_and(|quota| quota.status_limiter.try_acquire(elapsed))
            }
            Event::Stderr { attempt, line } => self.admit_log_line(step, *attempt, line),
            Event::AttemptSucceeded { attempt, outcome } => {
                let is_recorded = self.recorded_attempts.remove(&(step, *attempt)).is_some();
                if !is_recorded {
                    self.unrecorded_counters.entry(step).or_default().merge(&outcome.counters);
                }
                is_recorded
            }
            Event::AttemptFailed { attempt, .. } | Event::AttemptCancelled { attempt } => {
                self.recorded_attempts.remove(&(step, *attempt));
                true
            }
            Event::Warning(message) if message.len() > MAX_WARNING_BYTES => {
                *message = text::format_excerpt(message.as_bytes(), MAX_WARNING_BYTES);
                true
            }
            _ => true,
        }
    }

    /// Returns whether to write `line`. The line that reaches a log limit is replaced with a truncation notice.
    fn admit_log_line(&mut self, step: Option<usize>, attempt: AttemptId, line: &mut String) -> bool {
        let Some(quota) = self.recorded_attempts.get_mut(&(step, attempt)) else { return false };
        if quota.log_bytes >= MAX_ATTEMPT_LOG_BYTES {
            return false;
        }
        let event_bytes = line.len() + STDERR_EVENT_OVERHEAD_BYTES;
        quota.log_bytes += event_bytes;
        self.job_log_bytes += event_bytes;
        if quota.log_bytes >= MAX_ATTEMPT_LOG_BYTES || self.job_log_bytes >= MAX_JOB_LOG_BYTES {
            *line = "(further lines are not recorded)".to_owned();
            quota.log_bytes = MAX_ATTEMPT_LOG_BYTES;
        }
        true
    }

    /// Redacts `record` and appends it, if the limits allow. `record` must already be applied to `view`.
    pub fn record_event(&mut self, record: &EventRecord, view: &JobView) {
        let mut record = record.clone();
        self.redactor.redact_event(&mut record.event);
        if !self.admit_event(&mut record) {
            if self.file_size() >= MAX_DETAILED_FILE_BYTES && !self.has_truncation_note {
                self.has_truncation_note = true;
                let note = format!(
                    "the job history reached {} MiB; later successful attempts are recorded only as counter totals",
                    MAX_DETAILED_FILE_BYTES >> 20
                );
                self.append_line(&EventRecord { step: None, event: Event::Note(note), ..record });
            }
            return;
        }
        if matches!(record.event, Event::PhaseFinished { .. } | Event::JobFinished { .. })
            && let Some(counters) = self.unrecorded_counters.remove(&record.step)
        {
            self.append_line(&EventRecord { event: Event::CountersAdded(counters), ..record });
        }
        self.append_line(&record);
        if let Event::JobFinished { outcome, .. } = &record.event
            && record.step.is_none()
        {
            self.finish_file(outcome, view);
        } else if self.buffer.len() > FLUSH_THRESHOLD_BYTES {
            let _ = self.flush();
        }
    }

    fn finish_file(&mut self, outcome: &JobOutcome, view: &JobView) {
        self.append_line(&build_footer(outcome, view));
        let _ = self.flush();
        if self.written_bytes > SMALL_FILE_BYTES || self.id.is_multiple_of(SIZE_CHECK_PERIOD) {
            self.store.enforce_size_limit();
        }
    }

    /// Flushes the buffer, and raises SIGTERM if `mrstream kill` has requested a stop.
    pub fn on_tick(&mut self, now: Duration) {
        // Readers derive the elapsed time of a lost job from the file's modification time.
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + (now / 100).max(Duration::from_secs(1));
            if let Some(file) = &self.file {
                let _ = file.set_modified(SystemTime::now());
            }
        }
        if !self.buffer.is_empty() {
            let _ = self.flush();
        }
        if fs::remove_file(self.store.get_stop_request_path(self.id)).is_ok() {
            let _ = signal_hook::low_level::raise(libc::SIGTERM);
        }
    }
}

fn build_footer(outcome: &JobOutcome, view: &JobView) -> Footer {
    let status = JobStatus::from_outcome(outcome);
    let error = match outcome {
        JobOutcome::Failed(error) if status == JobStatus::Failed => Some(format_error_excerpt(error)),
        _ => None,
    };
    let phases = view.steps.iter().chain([view]).flat_map(|job| job.phases.values());
    Footer {
        status,
        elapsed_seconds: view.elapsed().as_secs_f64(),
        job_name: view.job_id.map(|job_id| job_id.to_string()),
        task_count: phases.map(|phase| phase.completed_task_count).sum(),
        input_record_count: view.steps.first().unwrap_or(view).counters.get(counters::MAP_INPUT_RECORDS),
        error,
    }
}

/// Formats `error` as one short line. For a failed command, it includes the last line of stderr.
fn format_error_excerpt(error: &Error) -> String {
    let message = match error {
        Error::Command(failure) if let Some(last_line) = failure.stderr_tail.last() => {
            format!("{failure}: {last_line}")
        }
        _ => error.to_string(),
    };
    text::format_excerpt(message.lines().next().unwrap_or_default().as_bytes(), MAX_FOOTER_ERROR_BYTES)
}
