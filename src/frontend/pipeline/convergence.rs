//! Evaluates a loop's stop condition after each round.

use super::graph::Pipeline;
use super::repeat::{Repeat, StopCondition};
use super::step_output::{ResolvedInput, digest_lines};
use crate::engine::job::{Session, StopReason};
use crate::model::counters::{self, Counters};
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::process::CommandText;
use crate::util::digest::Digest;
use crate::util::text;

/// The maximum number of reported counters that the error for a missing counter lists.
const MAX_LISTED_COUNTERS: usize = 10;

/// The result of evaluating the stop condition for one round.
pub struct RoundMeasurement {
    pub has_converged: bool,
    /// The measured value for messages, such as `changes = 3`.
    pub description: String,
}

/// Detects the round in which a loop meets its stop condition.
pub struct ConvergenceDetector<'a, 'o> {
    session: &'a Session<'o>,
    pipeline: &'a Pipeline,
    repeat: &'a Repeat,
    /// The digest of `@previous`, for `StopCondition::Unchanged`.
    previous_digest: Option<Digest>,
}

impl<'a, 'o> ConvergenceDetector<'a, 'o> {
    /// `start` is the value of `@previous` in the first round.
    pub async fn new(
        session: &'a Session<'o>,
        pipeline: &'a Pipeline,
        repeat: &'a Repeat,
        start: Option<&ResolvedInput>,
    ) -> Result<Self, StopReason> {
        let mut detector = Self { session, pipeline, repeat, previous_digest: None };
        if let (Some(StopCondition::Unchanged), Some(start)) = (&repeat.until, start) {
            detector.previous_digest = Some(detector.compute_digest(start).await?);
        }
        Ok(detector)
    }

    /// Evaluates the stop condition on a round's `output` and `counters`. Returns `None` if the loop has no condition.
    pub async fn measure_round(
        &mut self,
        round_number: u32,
        output: &ResolvedInput,
        counters: &Counters,
    ) -> Result<Option<RoundMeasurement>, StopReason> {
        Ok(Some(match &self.repeat.until {
            None => return Ok(None),
            Some(StopCondition::Unchanged) => {
                let digest = self.compute_digest(output).await?;
                let has_converged = self.previous_digest == Some(digest);
                self.previous_digest = Some(digest);
                let description = if has_converged { "the output has not changed" } else { "the output has changed" };
                RoundMeasurement { has_converged, description: description.to_owned() }
            }
            Some(StopCondition::Counter { group, name, threshold }) => {
                if counters.get(counters::MALFORMED_REPORTS) > 0 {
                    let message = format!(
                        "round {round_number} has malformed counter lines, so the loop's until condition cannot be evaluated"
                    );
                    return Err(Error::Fatal(message).into());
                }
                let total = counters.get_by_name(group, name);
                if total.is_none() && round_number == 1 {
                    self.check_unreported_counter(&format!("{group},{name}"), counters)?;
                }
                let total = total.unwrap_or(0);
                RoundMeasurement {
                    has_converged: threshold.map_or(total == 0, |threshold| total < threshold),
                    description: format!("{} = {total}", text::escape_bytes(name.as_bytes())),
                }
            }
        }))
    }

    async fn compute_digest(&self, input: &ResolvedInput) -> Result<Digest, StopReason> {
        let input = input.clone();
        let directory = self.pipeline.directory.clone();
        self.session
            .run_blocking(move || match input {
                ResolvedInput::Path(path) => digest_lines(&directory.join(path)),
                ResolvedInput::StepOutput(output) => digest_lines(&output.path()),
            })
            .await
    }

    /// Handles a `counter` that the first round did not report. Its total is zero, so a misspelt name would end the
    /// loop with a wrong result. That is an error, unless a command of the loop mentions both the counter and stderr,
    /// in which case it is a warning.
    fn check_unreported_counter(&self, counter: &str, counters: &Counters) -> Result<()> {
        let directory = &self.pipeline.directory;
        let can_report_counter = |command: &CommandText| {
            command.contains_text(directory, &format!("{counter},"))
                && ["stderr", "STDERR", ">&2"].iter().any(|pattern| command.contains_text(directory, pattern))
        };
        let escaped_counter = text::escape_bytes(counter.as_bytes());
        let steps = &self.pipeline.steps[self.repeat.steps.clone()];
        if steps.iter().flat_map(|step| step.spec.iter_commands()).any(|(_, command)| can_report_counter(command)) {
            let warning =
                format!("no task reported the counter {escaped_counter}, so the loop ends after its first round");
            self.session.emit_event(None, Event::Warning(warning));
            return Ok(());
        }
        let reported_names: Vec<_> = counters
            .iter_user_counters()
            .take(MAX_LISTED_COUNTERS)
            .map(|(group, name, _)| text::escape_bytes(format!("{group},{name}").as_bytes()))
            .collect();
        let reported_list = if reported_names.is_empty() { "none".to_owned() } else { reported_names.join(" and ") };
        Err(Error::Fatal(format!(
            "the loop's until condition uses the counter {escaped_counter}, which the tasks of its first round did not report\n\
             They reported {reported_list}. Write counter lines to stderr, and report the counter even if its value is 0."
        )))
    }
}
