//! Searches for a unit of input that reproduces a failure. A command's buffers are small, so the search starts
//! just before the offset that the command had read up to, and proceeds backwards.

use std::io;
use std::ops::Range;

use super::replay_input::ReplayInput;
use crate::model::error::{Error, Result};
use crate::model::failure::{CommandFailure, FailureCondition, InconclusiveReason};
use crate::process::CommandRunner;

/// The start of each search range, in bytes before the end of the consumed input. Each range ends where the
/// previous one starts.
const LOOKBACK_DISTANCES: [u64; 4] = [10 << 10, 150 << 10, 1200 << 10, u64::MAX];

/// The cause of a failure, as determined by reruns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BisectionResult {
    /// The unit with this index causes the failure under this condition.
    BadUnit(u64, FailureCondition),
    /// The header alone reproduces the failure, and empty input does not.
    Header,
    /// Every unit that was tried reproduces the failure.
    AnyInput {
        /// Whether empty input also reproduces the failure.
        includes_empty: bool,
    },
    Inconclusive(InconclusiveReason),
}

/// The outcome of a rerun, compared with the original failure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RerunOutcome {
    Success,
    SameFailure,
    /// The rerun failed differently, possibly due to the partial input, such as a division by zero in a mean.
    DifferentFailure,
}

/// Reruns a failed command on ranges of its input to find the cause of the failure.
pub struct Bisector<'a, 'input> {
    runner: CommandRunner<'a>,
    pub input: ReplayInput<'input>,
    /// Whether two failures count as the same even if their error signatures differ.
    ignores_signature: bool,
    /// Whether a rerun had the original exit reason but a different error signature.
    has_signature_mismatch: bool,
    /// The best result so far, which is returned if the deadline expires.
    best_result: Option<BisectionResult>,
    /// The range of units that is known to contain a cause.
    pub failing_units: Option<Range<u64>>,
    /// Why the command cannot be rerun safely, as a predicate such as "uses the network".
    pub unsafe_reason: Option<String>,
}

impl<'a, 'input> Bisector<'a, 'input> {
    pub fn new(runner: CommandRunner<'a>, input: ReplayInput<'input>) -> Self {
        Self {
            runner,
            input,
            ignores_signature: false,
            has_signature_mismatch: false,
            best_result: None,
            failing_units: None,
            unsafe_reason: None,
        }
    }

    /// Runs the command on `units` and returns its failure, if any. Its output and counters are discarded.
    pub fn rerun_command(&self, units: Range<u64>) -> Result<Option<Box<CommandFailure>>> {
        let input = &self.input;
        let result = self.runner.run(
            |stdin| input.replay_units(units, |bytes| stdin.write(bytes)),
            |stdout| {
                io::copy(stdout, &mut io::sink()).map_err(|error| Error::from_io("read a rerun's output", error))?;
                Ok(())
            },
        );
        match result {
            Ok(_) => Ok(None),
            Err(Error::Command(failure)) => Ok(Some(failure)),
            Err(error) => Err(error),
        }
    }

    /// Finds the cause of `failure`, which occurred after the command had read `units`. If `is_exhaustive`, the
    /// search always extends to the start of `units`, so that it finds the first cause.
    pub fn find_cause(
        &mut self,
        failure: &CommandFailure,
        units: Range<u64>,
        is_exhaustive: bool,
    ) -> Result<BisectionResult> {
        self.ignores_signature = false;
        self.has_signature_mismatch = false;
        self.best_result = None;
        self.failing_units = None;
        let mut result = self.search_units(failure, units.clone(), is_exhaustive);
        if matches!(result, Ok(BisectionResult::Inconclusive(_))) && self.has_signature_mismatch {
            let side_effects = self.runner.trace.side_effects.as_ref();
            if let Some(effect) = side_effects.and_then(|log| log.get_denied_effect()) {
                // The sandbox may have caused the rerun's error, so the side effect is reported instead.
                result = Err(Error::SideEffect(effect));
            } else {
                // The command's error message varies between runs.
                self.ignores_signature = true;
                result = self.search_units(failure, units, is_exhaustive);
            }
        }
        match result {
            Err(Error::SideEffect(effect)) => {
                self.unsafe_reason = Some(effect);
                Ok(self.best_result.unwrap_or(BisectionResult::Inconclusive(InconclusiveReason::NotAttempted)))
            }
            // The attempt itself was not cancelled, so the runner's deadline has expired.
            Err(Error::Cancelled) if self.runner.monitor.check_cancelled().is_ok() => {
                Ok(self.best_result.unwrap_or(BisectionResult::Inconclusive(InconclusiveReason::TimedOut)))
            }
            result => result,
        }
    }

    fn search_units(
        &mut self,
        failure: &CommandFailure,
        units: Range<u64>,
        is_exhaustive: bool,
    ) -> Result<BisectionResult> {
        let empty_outcome = self.classify_rerun(failure, units.start..units.start)?;
        if empty_outcome == RerunOutcome::SameFailure && self.reproduces_on_sample(failure, None)? {
            return Ok(if self.input.header.is_empty() || self.reproduces_without_header(failure)? {
                BisectionResult::AnyInput { includes_empty: true }
            } else {
                BisectionResult::Header
            });
        }

        let end_offset = self.input.read_offset(units.end)?;
        let mut range_end = units.end;
        for distance in LOOKBACK_DISTANCES {
            if distance == u64::MAX && self.best_result.is_some() && !is_exhaustive {
                break;
            }
            let range_start = self.input.count_units_before(end_offset.saturating_sub(distance))?.max(units.start);
            let range = range_start..range_end;
            range_end = range_start;
            if !range.is_empty()
                && self.reproduces_failure(failure, range.clone())?
                && let Some(result) = self.isolate_unit(failure, range, empty_outcome)?
            {
                self.best_result = Some(result);
            }
            if matches!(self.best_result, Some(BisectionResult::BadUnit(_, FailureCondition::EveryRecord)))
                && self.reproduces_failure(failure, units.start..units.start + 1)?
            {
                return Ok(BisectionResult::BadUnit(units.start, FailureCondition::EveryRecord));
            }
        }
        match self.best_result {
            Some(result) => Ok(result),
            None => self.search_prefixes(failure, units),
        }
    }

    /// Bisects the failing range `units` down to one unit. Returns `None` unless that unit alone reproduces
    /// `failure`. `empty_outcome` is the outcome of a rerun on no units.
    fn isolate_unit(
        &mut self,
        failure: &CommandFailure,
        mut units: Range<u64>,
        empty_outcome: RerunOutcome,
    ) -> Result<Option<BisectionResult>> {
        // Whether a rerun on exactly `units` has reproduced the failure.
        let mut is_confirmed = true;
        while units.end - units.start > 1 {
            if is_confirmed {
                self.failing_units = Some(units.clone());
            }
            let middle = units.start.midpoint(units.end);
            is_confirmed = self.reproduces_failure(failure, units.start..middle)?;
            if is_confirmed {
                units.end = middle;
            } else {
                units.start = middle;
            }
        }
        let unit = units.start;
        if self.input.excluded_units.contains(&unit) || !(is_confirmed || self.reproduces_failure(failure, units)?) {
            return Ok(None);
        }
        let result = if self.input.unit_count == 1 || !self.reproduces_on_sample(failure, Some(unit))? {
            BisectionResult::BadUnit(unit, FailureCondition::Isolated)
        } else if empty_outcome == RerunOutcome::Success {
            BisectionResult::BadUnit(unit, FailureCondition::EveryRecord)
        } else {
            BisectionResult::AnyInput { includes_empty: false }
        };
        Ok(Some(result))
    }

    /// Finds the shortest prefix of `units` that reproduces `failure`, for a command that keeps state between units.
    fn search_prefixes(&mut self, failure: &CommandFailure, units: Range<u64>) -> Result<BisectionResult> {
        self.failing_units = None;
        if !self.reproduces_failure(failure, units.clone())? {
            return Ok(BisectionResult::Inconclusive(InconclusiveReason::NotReproducible));
        }
        let mut passing_end = units.start;
        let mut failing_end = units.end;
        while failing_end - passing_end > 1 {
            let middle = passing_end.midpoint(failing_end);
            if self.reproduces_failure(failure, units.start..middle)? {
                failing_end = middle;
            } else {
                passing_end = middle;
            }
            self.failing_units = Some(units.start..failing_end);
        }
        let candidate = passing_end;
        if failing_end == units.start || !self.input.excluded_units.insert(candidate) {
            return Ok(BisectionResult::Inconclusive(InconclusiveReason::NoSingleRecord));
        }
        // If the command also fails with the next unit instead of `candidate`, the cause is the size of the input.
        let substitute_outcome = self.classify_rerun(failure, units.start..self.input.unit_count.min(failing_end + 1));
        self.input.excluded_units.remove(&candidate);
        if substitute_outcome? == RerunOutcome::Success && self.reproduces_failure(failure, units.start..failing_end)? {
            Ok(BisectionResult::BadUnit(candidate, FailureCondition::AfterEarlierInput))
        } else {
            Ok(BisectionResult::Inconclusive(InconclusiveReason::NoSingleRecord))
        }
    }

    /// Returns whether each of up to four units from across the input, other than `candidate`, reproduces
    /// `failure` alone.
    fn reproduces_on_sample(&mut self, failure: &CommandFailure, candidate: Option<u64>) -> Result<bool> {
        let unit_count = self.input.unit_count;
        let mut sample = vec![0, unit_count / 2, unit_count.saturating_sub(1), candidate.map_or(1, |unit| unit + 1)];
        sample
            .retain(|&unit| unit < unit_count && Some(unit) != candidate && !self.input.excluded_units.contains(&unit));
        sample.sort_unstable();
        sample.dedup();
        for unit in sample {
            if !self.reproduces_failure(failure, unit..unit + 1)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether input with neither a header nor a unit reproduces `failure`.
    fn reproduces_without_header(&mut self, failure: &CommandFailure) -> Result<bool> {
        let header = std::mem::take(&mut self.input.header);
        let result = self.reproduces_failure(failure, 0..0);
        self.input.header = header;
        result
    }

    fn reproduces_failure(&mut self, failure: &CommandFailure, units: Range<u64>) -> Result<bool> {
        Ok(self.classify_rerun(failure, units)? == RerunOutcome::SameFailure)
    }

    fn classify_rerun(&mut self, original: &CommandFailure, units: Range<u64>) -> Result<RerunOutcome> {
        let Some(failure) = self.rerun_command(units)? else { return Ok(RerunOutcome::Success) };
        if failure.exit_reason != original.exit_reason || failure.pipeline_command != original.pipeline_command {
            return Ok(RerunOutcome::DifferentFailure);
        }
        if get_error_signature(&failure) == get_error_signature(original) {
            return Ok(RerunOutcome::SameFailure);
        }
        self.has_signature_mismatch = true;
        Ok(if self.ignores_signature { RerunOutcome::SameFailure } else { RerunOutcome::DifferentFailure })
    }
}

/// Returns the last non-blank line of stderr without its digits, because line numbers and process IDs vary.
fn get_error_signature(failure: &CommandFailure) -> String {
    let line = failure.stderr_tail.iter().rfind(|line| !line.trim().is_empty());
    line.map_or(String::new(), |line| line.replace(|character: char| character.is_ascii_digit(), ""))
}
