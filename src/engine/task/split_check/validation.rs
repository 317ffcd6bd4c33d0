//! Compares a mapper's output on a whole sample with its output on the same sample divided into splits.
//!
//! Each function fails with [`Error::SplitCheckFailed`] if the outputs differ.

use std::time::Duration;

use bstr::BString;

use super::sample_runner::{SampleOutput, SampleRunner};
use super::summary::OutputEdges;
use crate::data::format::HeaderMode;
use crate::data::input::{FileSplit, SplitSample};
use crate::model::error::{Error, Result};
use crate::model::split_validation::{CheckMethod, ValidationResult, WindowSize};
use crate::util::parallel::map_parallel;

const FIRST_WINDOW_RECORD_COUNT: usize = 53;
const WINDOW_GROWTH_FACTOR: usize = 16;
/// A window is at most this fraction of a split, which bounds the cost of validating a slow mapper.
const MAX_WINDOW_FRACTION: usize = 64;
/// The minimum input of a long run for a mapper whose real output reveals little, because it aggregates or is uniform.
const LONG_RUN_SIZE: u64 = 1 << 20;
/// The duration of any other long run, excluding the mapper's start-up.
const LONG_RUN_DURATION: Duration = Duration::from_millis(40);
/// The input that a fast mapper processes in `LONG_RUN_DURATION`.
const MAX_LONG_RUN_REACH: u64 = 8 << 20;
const DIFFERENT_OUTPUT: &str = "produces different output when a sample is split";

/// The results of the sample runs.
pub struct ValidatedSample {
    pub header: Option<BString>,
    pub method: CheckMethod,
    /// The output for the windows of the task's split. The main mapper's output must begin and end with this output.
    pub own_output: SampleOutput,
    /// The output for the windows of the next split. Only a lead task sets it.
    next_output: SampleOutput,
}

impl ValidatedSample {
    pub fn to_acceptance(&self) -> ValidationResult {
        let second_output = self.next_output.edges.get_all_bytes().filter(|_| !self.next_output.has_counters);
        ValidationResult::Accepted {
            header: self.header.clone(),
            method: self.method,
            second_output: second_output.map(BString::from),
        }
    }
}

fn fail_check<T>(reason: &str) -> Result<T> {
    Err(Error::SplitCheckFailed(reason.to_owned()))
}

/// Finds the header, if any, with which the mapper's output for `second` alone equals its output for `second` after
/// `first`, the input's first split.
pub fn validate_mapper(runner: &SampleRunner, first: &FileSplit, second: &FileSplit) -> Result<ValidatedSample> {
    let split_size = first.decoded_range().map_or(0, |range| range.end - range.start) as usize;
    let mut window_size =
        WindowSize { record_count: FIRST_WINDOW_RECORD_COUNT, byte_count: (split_size / MAX_WINDOW_FRACTION).max(1) };
    let mut previous_record_count = 0;
    loop {
        let first_sample = runner.read_sample(first, window_size)?;
        let second_sample = runner.read_sample(second, window_size)?;
        // A small increase in the record count results only from rounding to a prime, so the window has stopped
        // growing.
        if second_sample.count_records() <= previous_record_count + previous_record_count / 4 {
            return fail_check("prints no output for a sample");
        }
        previous_record_count = second_sample.count_records();
        let comparison = Comparison { runner, first: first_sample, second: second_sample, window_size };
        if let Some(validated_sample) = comparison.validate_windows()? {
            return Ok(validated_sample);
        }
        window_size.record_count *= WINDOW_GROWTH_FACTOR;
    }
}

/// Runs the mapper on the windows of `own`, and checks that the boundary with `next` does not change the output.
pub fn check_boundary(
    runner: &SampleRunner,
    own: &FileSplit,
    next: Option<&FileSplit>,
    method: CheckMethod,
    known_output: Option<&BString>,
) -> Result<ValidatedSample> {
    let own_sample = runner.read_sample(own, method.window_size)?;
    let mut own_output = SampleOutput::default();
    match known_output {
        Some(lines) => runner.add_output(&mut own_output, lines),
        None => own_output = runner.run_as_own_task(&[&own_sample])?,
    }
    if let Some(next) = next {
        let next_sample = runner.read_sample(next, method.window_size)?;
        let expected = own_output.digest.concat(runner.run_as_next_task(&next_sample)?.digest);
        if !runner.run_as_own_task(&[&own_sample, &next_sample])?.digest.matches(expected, method.compares_sums) {
            return fail_check(&format!(
                "produces different output when the input is split at byte {}",
                next.start_offset()
            ));
        }
    }
    Ok(ValidatedSample { header: None, method, own_output, next_output: SampleOutput::default() })
}

/// Fails unless `observed`, the main mapper's output for `own`, matches the sample output. This detects mapper state
/// that persists beyond a sample window.
pub fn check_real_output(
    runner: &SampleRunner,
    own: &FileSplit,
    validated_sample: &ValidatedSample,
    observed: &OutputEdges,
) -> Result<()> {
    let expected = &validated_sample.own_output.edges;
    let is_consistent = if validated_sample.method.compares_sums {
        observed.has_keys_of(expected)
    } else if !observed.has_edges_of(expected) {
        false
    } else if observed.ends_with(expected, true) {
        true
    } else {
        // Either the last window produced no output, or its output coincidentally matches the start of `observed`.
        let mut suffix = runner.read_sample(own, validated_sample.method.window_size)?.into_suffix();
        suffix.file_split.header = validated_sample.header.clone().or(suffix.file_split.header);
        observed.ends_with(&runner.run_as_next_task(&suffix)?.edges, false)
    };
    if is_consistent { Ok(()) } else { fail_check("produces output that depends on earlier records") }
}

/// Runs the mapper on many copies of a window, and fails unless its output grows in proportion. This detects a limit,
/// as in `head -n 100000`, that the whole input exceeds although no split does.
///
/// The memory of a mapper that aggregates must not grow: one that retains its rows may use statistics of all rows.
pub fn check_long_run(
    runner: &SampleRunner,
    first: &FileSplit,
    second: &FileSplit,
    validated_sample: &ValidatedSample,
) -> Result<()> {
    let ValidatedSample { method, own_output, next_output, .. } = validated_sample;
    let is_output_opaque = method.compares_sums || own_output.edges.is_uniform();
    if !is_output_opaque && first.decoded_range().is_some_and(|range| range.end >= MAX_LONG_RUN_REACH) {
        // The check of the real output finds every limit that this run could.
        return Ok(());
    }
    let first_sample = runner.read_sample(first, method.window_size)?;
    let second_sample = runner.read_sample(second, method.window_size)?;
    let input_size = first.input.size.filter(|_| first.input.codec().is_none()).unwrap_or(u64::MAX);
    let should_continue = |size, elapsed| match size {
        ..LONG_RUN_SIZE if method.compares_sums => true,
        ..LONG_RUN_SIZE if own_output.edges.is_uniform() => elapsed < 10 * LONG_RUN_DURATION,
        _ => size < input_size && elapsed < LONG_RUN_DURATION,
    };
    let (output, copy_count) = runner.run_repeatedly(&first_sample, &second_sample, should_continue)?;
    let expected = (0..copy_count).fold(own_output.digest, |digest, _| digest.concat(next_output.digest));
    if !output.digest.matches(expected, method.compares_sums) {
        return fail_check("produces output that depends on the number of earlier records");
    }
    if method.compares_sums && output.faulted_bytes > own_output.faulted_bytes + LONG_RUN_SIZE / 2 {
        return fail_check("buffers its input in memory, so its output may depend on the entire input");
    }
    Ok(())
}

/// The windows of an input's first two splits.
struct Comparison<'a> {
    runner: &'a SampleRunner<'a>,
    first: SplitSample,
    second: SplitSample,
    window_size: WindowSize,
}

impl Comparison<'_> {
    /// Returns `None` if the second split's windows add no output, in which case the comparison is inconclusive.
    fn validate_windows(&self) -> Result<Option<ValidatedSample>> {
        let candidates = self.list_header_lengths();
        let run = |index| match index {
            0 => self.runner.run_as_own_task(&[&self.first]),
            // Repeating `second` detects a mapper that removes duplicates.
            1 => self.runner.run_as_own_task(&[&self.first, &self.second, &self.second]),
            _ => self.run_with_header(candidates[0]),
        };
        let Ok([own_output, whole_output, first_result]) = <[_; 3]>::try_from(map_parallel(vec![0, 1, 2], 3, run))
        else {
            unreachable!("there is a result for each run")
        };
        let (own_output, whole_output) = (own_output?, whole_output?);
        let is_second_silent =
            whole_output.edges.size == own_output.edges.size && whole_output.digest.matches(own_output.digest, false);
        if is_second_silent {
            return Ok(None);
        }
        let compare = |result: Result<SampleOutput>| match result {
            Ok(output) => {
                let expected = own_output.digest.concat(output.digest).concat(output.digest);
                let mut modes = [false].into_iter().chain(self.runner.is_output_summed().then_some(true));
                let is_match = |&compares_sums: &bool| {
                    output.edges.size > 0 && whole_output.digest.matches(expected, compares_sums)
                };
                Ok(modes.find(is_match).map(|compares_sums| (compares_sums, output)))
            }
            // The mapper may have failed only because the header is missing.
            Err(Error::Command(_)) => Ok(None),
            Err(error) => Err(error),
        };

        let mut found = compare(first_result)?.map(|result| (candidates[0], result));
        for &length in &candidates[1..] {
            if found.is_none() {
                found = compare(self.run_with_header(length))?.map(|result| (length, result));
            }
        }
        if found.is_none()
            && self.is_header_unknown()
            && let length = self.find_silent_prefix()?
            && !candidates.contains(&length)
        {
            found = compare(self.run_with_header(length))?.map(|result| (length, result));
        }
        let Some((length, (compares_sums, next_output))) = found else { return fail_check(DIFFERENT_OUTPUT) };
        let method = CheckMethod { window_size: self.window_size, compares_sums };
        Ok(Some(ValidatedSample { header: self.create_header(length), method, own_output, next_output }))
    }

    fn is_header_unknown(&self) -> bool {
        let source_index = self.first.file_split.input.source_index;
        self.runner.attempt.settings.sources[source_index].read_options.header == HeaderMode::Unknown
    }

    /// Returns candidate record counts for an undeclared header, most likely first. The heuristic affects only the
    /// order.
    fn list_header_lengths(&self) -> Vec<usize> {
        let comment_count = self.first.comment_count;
        let mut lengths = match comment_count {
            _ if !self.is_header_unknown() => vec![0],
            0 if self.first.file_split.may_have_header => vec![1, 0, 2],
            0 => vec![0, 1, 2],
            _ => vec![comment_count + 1, comment_count, 0],
        };
        lengths.retain(|&length| length <= self.first.head.len());
        lengths
    }

    fn create_header(&self, length: usize) -> Option<BString> {
        (length > 0).then(|| bstr::concat(&self.first.head[..length]).into())
    }

    /// Runs the mapper on the second split's windows, after the input's first `length` records.
    fn run_with_header(&self, length: usize) -> Result<SampleOutput> {
        let mut sample = self.second.clone();
        sample.file_split.header = self.create_header(length).or(sample.file_split.header);
        self.runner.run_as_next_task(&sample)
    }

    /// Returns the largest number of the input's first records for which the mapper prints nothing.
    fn find_silent_prefix(&self) -> Result<usize> {
        let mut silent_length = 0;
        let mut printing_length = self.first.head.len().min(self.first.comment_count + FIRST_WINDOW_RECORD_COUNT);
        while printing_length - silent_length > 1 {
            let length = silent_length.midpoint(printing_length);
            match self.runner.run_as_own_task(&[&self.first.create_prefix(length)]) {
                Ok(output) if output.edges.size > 0 => printing_length = length,
                // A mapper may fail on an incomplete header.
                Ok(_) | Err(Error::Command(_)) => silent_length = length,
                Err(error) => return Err(error),
            }
        }
        Ok(silent_length)
    }
}
