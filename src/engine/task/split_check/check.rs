//! Executes a map task's [`SplitRole`]. A second thread runs the mapper on samples while the main mapper process runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::sample_runner::SampleRunner;
use super::summary::OutputEdges;
use super::validation::{self, ValidatedSample};
use crate::data::input::Split;
use crate::engine::task::context::AttemptContext;
use crate::engine::task::spec::SplitRole;
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::failure::CommandFailure;

use crate::model::split_validation::ValidationResult;
use crate::process::StdinWriter;
use crate::process::trace::{EffectPolicy, SideEffectLog, TraceOptions};

/// The sample timeout after the mapper has read its split. Twice the mapper's run time applies if that is longer.
const MIN_SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout for header detection, which delays user-requested splits.
const HEADER_PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// The timeout for a lead mapper's first output after it has read its split. 4% of its run time is added.
const OUTPUT_GRACE_PERIOD: Duration = Duration::from_millis(30);
/// A failure is confirmed on the unsplit input if the estimated time to reach the failing offset is below this limit.
const MAX_CONFIRMATION_TIME: Duration = Duration::from_secs(5);
const SLOW_SAMPLE: &str = "times out on a sample";

/// `Ok` if the input is split, or `Err` with an optional reason if it is not. The first value that is set is final.
type Decision = OnceLock<Result<(), Option<String>>>;

/// The state shared between a task's mapper thread and its sampling thread.
pub struct SplitCheck<'a> {
    attempt: &'a AttemptContext<'a>,
    split: &'a Split,
    /// The split that the task maps if `decision` is `Ok`.
    partial_split: Split,
    runner: SampleRunner<'a>,
    start_time: Instant,
    decision: Arc<Decision>,
    /// The result of the sample runs. The error is the predicate of a sentence about the mapper.
    validated_sample: OnceLock<Result<ValidatedSample, String>>,
    /// The result of a long run that follows acceptance, so that it does not delay the other tasks.
    long_run_result: OnceLock<Result<(), String>>,
    has_output: AtomicBool,
}

impl<'a> SplitCheck<'a> {
    pub fn new(attempt: &'a AttemptContext<'a>, split: &'a Split) -> Self {
        let role = &attempt.spec.split_role;
        let is_probe = matches!(role, SplitRole::HeaderProbe { .. });
        let (partial_split, decision) = match role {
            SplitRole::Lead { first, .. } => {
                let untraced_reason = attempt.check_reruns().err();
                (
                    Split::from((**first).clone()),
                    untraced_reason.map_or_else(Decision::new, |reason| Err(Some(reason)).into()),
                )
            }
            SplitRole::Member { .. } => (split.clone(), Ok(()).into()),
            SplitRole::Independent | SplitRole::HeaderProbe { .. } => (split.clone(), Err(None).into()),
        };
        let start_time = Instant::now();
        let runner = SampleRunner {
            deadline: is_probe.then(|| start_time + HEADER_PROBE_TIMEOUT),
            allows_writes: is_probe,
            ..SampleRunner::new(attempt)
        };
        Self {
            attempt,
            split,
            partial_split,
            runner,
            start_time,
            decision: Arc::new(decision),
            validated_sample: OnceLock::new(),
            long_run_result: OnceLock::new(),
            has_output: AtomicBool::new(false),
        }
    }

    fn is_split(&self) -> bool {
        self.decision.get() == Some(&Ok(()))
    }

    fn is_unsplit(&self) -> bool {
        matches!(self.decision.get(), Some(Err(_)))
    }

    /// Sets `decision` to `Err(reason)` and cancels the sample runs, unless `decision` is already set.
    fn refuse_split(&self, reason: Option<&str>) {
        if self.decision.set(Err(reason.map(str::to_owned))).is_ok() {
            self.runner.monitor.cancel();
        }
    }

    /// Returns the mapper's initial input and, for a lead task, the remainder to map if splitting is refused.
    pub fn get_input(&self) -> (&Split, Option<&Split>) {
        match &self.attempt.spec.split_role {
            SplitRole::Lead { remainder, .. } if !self.is_unsplit() => (&self.partial_split, Some(remainder)),
            _ => (self.split, None),
        }
    }

    /// Returns the complete input of the mapper, which must have exited.
    pub fn get_mapped_split(&self) -> &Split {
        if self.is_split() { &self.partial_split } else { self.split }
    }

    /// Returns the trace options for one run of the main mapper process.
    pub fn create_trace_options(&self) -> TraceOptions {
        let settings = self.attempt.settings;
        let needs_detection =
            !self.is_unsplit() || (settings.max_bad_records > 0 && settings.get_source(self.split).mapper.is_some());
        let is_detected =
            needs_detection && !settings.trace_policy.assumes_hermetic && self.attempt.check_reruns().is_ok();
        let decision = self.decision.clone();
        // A side effect is allowed unless splitting has already been accepted; it forces the input to remain unsplit.
        let is_allowed = move |effect: &str| decision.get_or_init(|| Err(Some(effect.to_owned()))).is_err();
        let side_effects = is_detected.then(|| SideEffectLog::new(EffectPolicy::Detect(Box::new(is_allowed))));
        TraceOptions { side_effects, ..self.attempt.trace.clone() }
    }

    /// Runs the sample checks on the second thread. Emits and returns a `ValidationResult` if the task's role requires it.
    pub fn run_samples(&self) -> Option<ValidationResult> {
        let own = &self.partial_split.file_splits[0];
        let role = &self.attempt.spec.split_role;
        let result = self.attempt.check_reruns().map_err(Error::SplitCheckFailed).and_then(|()| match role {
            SplitRole::Lead { second, .. } => {
                validation::validate_mapper(&self.runner, own, second).and_then(|validated_sample| {
                    if validated_sample.method.compares_sums {
                        validation::check_long_run(&self.runner, own, second, &validated_sample)?;
                    }
                    Ok(validated_sample)
                })
            }
            SplitRole::HeaderProbe { second } => validation::validate_mapper(&self.runner, own, second),
            SplitRole::Member { method, next, sample_output } => {
                validation::check_boundary(&self.runner, own, next.as_deref(), *method, sample_output.as_ref())
            }
            SplitRole::Independent => Err(Error::Cancelled),
        });
        let validated_sample = self.validated_sample.get_or_init(|| result.map_err(describe_sample_error));
        let validation = match (role, validated_sample) {
            (SplitRole::Lead { .. }, _) => self.wait_for_decision(validated_sample),
            (SplitRole::HeaderProbe { .. }, Ok(validated_sample)) => validated_sample.to_acceptance(),
            (SplitRole::HeaderProbe { .. }, Err(reason)) => ValidationResult::Refused(Some(reason.clone())),
            _ => return None,
        };
        self.attempt.monitor.emit_event(Event::SplitValidated(validation.clone()));
        if let (SplitRole::Lead { second, .. }, Ok(sample)) = (role, validated_sample)
            && self.is_split()
        {
            // A mapper that aggregates has passed its long run already.
            let result = if sample.method.compares_sums {
                Ok(())
            } else {
                validation::check_long_run(&self.runner, own, second, sample)
            };
            let _ = self.long_run_result.set(result.map_err(describe_sample_error));
        }
        Some(validation)
    }

    /// Accepts splitting once the mapper has written output before EOF, or if outputs are compared by sums. A mapper
    /// that buffers its whole input may use statistics of all rows, which sampling cannot detect.
    fn wait_for_decision(&self, validated_sample: &Result<ValidatedSample, String>) -> ValidationResult {
        loop {
            match (self.decision.get(), validated_sample) {
                (Some(Ok(())), Ok(validated_sample)) => return validated_sample.to_acceptance(),
                (Some(Err(reason)), _) => return ValidationResult::Refused(reason.clone()),
                (_, Err(reason)) => self.refuse_split(Some(reason)),
                (None, Ok(validated_sample))
                    if validated_sample.method.compares_sums || self.has_output.load(Relaxed) =>
                {
                    drop(self.decision.set(Ok(())))
                }
                (None, Ok(_)) => self.sleep_for_poll_interval(),
            }
        }
    }

    fn sleep_for_poll_interval(&self) {
        std::thread::sleep(
            (self.start_time.elapsed() / 200).clamp(Duration::from_micros(500), Duration::from_millis(20)),
        );
    }

    /// Stops the sample runs. Must be called after the task's final mapper process has exited.
    pub fn stop_samples(&self, has_succeeded: bool) {
        self.refuse_split(None);
        if !(has_succeeded && matches!(self.attempt.spec.split_role, SplitRole::HeaderProbe { .. })) {
            self.runner.monitor.cancel();
        }
    }

    /// Waits for `decision` with the lead mapper's stdin open. Returns whether the input is split.
    pub fn wait_at_boundary(&self, stdin: &mut StdinWriter) -> Result<bool> {
        let mut drained_after = None;
        while self.decision.get().is_none() {
            // An empty write fails if the mapper has exited.
            stdin.write(&[])?;
            let elapsed = self.start_time.elapsed();
            if drained_after.is_none() && stdin.is_drained() {
                drained_after = Some(elapsed);
            }
            if let Some(mapper_time) = drained_after {
                let may_aggregate = self.runner.is_output_summed()
                    && self.validated_sample.get().is_none_or(|validated_sample| {
                        validated_sample.as_ref().is_ok_and(|validated_sample| validated_sample.method.compares_sums)
                    });
                if !self.has_output.load(Relaxed)
                    && !may_aggregate
                    && elapsed > mapper_time + mapper_time / 25 + OUTPUT_GRACE_PERIOD
                {
                    self.refuse_split(Some(
                        "prints no output before the end of its input, so its output may depend on the entire input",
                    ));
                } else if elapsed > mapper_time + MIN_SAMPLE_TIMEOUT.max(2 * mapper_time) {
                    self.refuse_split(Some(SLOW_SAMPLE));
                }
            }
            self.sleep_for_poll_interval();
        }
        Ok(self.is_split())
    }

    /// Adds `lines` of the main mapper's output to `observed`. Fails if a check has already failed.
    pub fn observe_output(&self, observed: &mut OutputEdges, lines: &[u8]) -> Result<()> {
        if self.is_unsplit() {
            return Ok(());
        }
        self.has_output.fetch_or(!lines.is_empty(), Relaxed);
        let compares_sums = match (self.validated_sample.get(), &self.attempt.spec.split_role) {
            (Some(Err(reason)), _) if self.is_split() => return Err(Error::SplitCheckFailed(reason.clone())),
            (Some(Ok(ValidatedSample { method, .. })), _) | (_, SplitRole::Member { method, .. }) => {
                method.compares_sums
            }
            _ => self.runner.is_output_summed(),
        };
        if compares_sums {
            observed.add_keys(&self.attempt.settings.keys, lines);
        }
        observed.add_bytes(lines);
        Ok(())
    }

    /// Compares a successful mapper's `observed` output with its output on the sample.
    pub fn check_output(&self, observed: &OutputEdges, has_unread_input: bool) -> Result<()> {
        const EARLY_EXIT: &str = "exits before the end of its input";
        self.refuse_split(Some(EARLY_EXIT));
        if !self.is_split() {
            return Ok(());
        }
        if has_unread_input {
            return Err(Error::SplitCheckFailed(EARLY_EXIT.to_owned()));
        }
        let validated_sample = self.wait_for_result(&self.validated_sample)?;
        if matches!(self.attempt.spec.split_role, SplitRole::Lead { .. }) {
            self.wait_for_result(&self.long_run_result)?;
        }
        let deadline = Some(Instant::now() + 4 * MIN_SAMPLE_TIMEOUT.max(self.start_time.elapsed()));
        let runner = SampleRunner { deadline, ..SampleRunner::new(self.attempt) };
        validation::check_real_output(&runner, &self.partial_split.file_splits[0], validated_sample, observed)
            .map_err(|error| Error::SplitCheckFailed(describe_sample_error(error)))
    }

    fn wait_for_result<'r, T>(&self, result: &'r OnceLock<Result<T, String>>) -> Result<&'r T> {
        let mapper_time = self.start_time.elapsed();
        loop {
            self.attempt.monitor.check_cancelled()?;
            if let Some(result) = result.get() {
                return result.as_ref().map_err(|reason| Error::SplitCheckFailed(reason.clone()));
            }
            // The timeout is longer here because it forces an unsplit rerun, and up to three samples run sequentially.
            if self.start_time.elapsed() > mapper_time + 4 * MIN_SAMPLE_TIMEOUT.max(mapper_time) {
                return Err(Error::SplitCheckFailed(SLOW_SAMPLE.to_owned()));
            }
            self.sleep_for_poll_interval();
        }
    }

    /// Fails with [`Error::SplitCheckFailed`] if splitting may have caused `failure` and an unsplit rerun can confirm
    /// that within [`MAX_CONFIRMATION_TIME`]. `duration` is the failed mapper's run time.
    pub fn check_failure(
        &self,
        failure: &CommandFailure,
        duration: Duration,
        has_performed_effect: bool,
    ) -> Result<()> {
        self.refuse_split(None);
        let start_offset = self.partial_split.file_splits[0].start_offset();
        if !matches!(self.attempt.spec.split_role, SplitRole::Member { .. })
            || has_performed_effect
            || !self.attempt.spec.is_last_attempt
        {
            return Ok(());
        }
        self.wait_for_result(&self.validated_sample)?;
        let unsplit_seconds = duration.as_secs_f64() * start_offset as f64 / failure.consumed_bytes.max(1) as f64;
        if self.attempt.settings.max_bad_records == 0 && unsplit_seconds < MAX_CONFIRMATION_TIME.as_secs_f64() {
            return Err(Error::SplitCheckFailed("fails on a split".to_owned()));
        }
        Ok(())
    }

    /// Emits a note that suggests `--no-split` if `error` is a command failure in a `SplitRole::Member` task.
    pub fn explain_failure(&self, error: &Error) {
        if matches!((error, &self.attempt.spec.split_role), (Error::Command(_), SplitRole::Member { .. })) {
            let hint =
                "the failed mapper read only a part of its input; if it depends on earlier records, pass --no-split";
            self.attempt.monitor.emit_event(Event::Note(hint.to_owned()));
        }
    }
}

/// Formats `error` as the predicate of a sentence about the mapper.
fn describe_sample_error(error: Error) -> String {
    match error {
        Error::SplitCheckFailed(reason) | Error::SideEffect(reason) => reason,
        Error::Command(_) => "fails on a sample".to_owned(),
        Error::Cancelled => SLOW_SAMPLE.to_owned(),
        error => format!("cannot be run on a sample ({error})"),
    }
}
