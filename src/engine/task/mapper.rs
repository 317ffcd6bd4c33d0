//! Runs a mapper on a split, and counts its input and output.

use std::collections::BTreeSet;

use super::context::{AttemptContext, add_command_stats};
use super::feed::{RecordStats, feed_split};
use super::record_sampler::SamplePoint;
use super::relay::WriteFn;
use crate::data::input::Split;
use crate::data::records::Framing;
use crate::data::storage::check_unchanged;
use crate::model::counters;
use crate::model::error::Result;
use crate::model::event::TaskOutcome;
use crate::model::id::Role;
use crate::process::{CommandRunner, CommandStats, StdinWriter};

/// A callback that runs after a split has been written to the mapper's stdin, and returns any further input.
pub type Continuation<'a> = &'a (dyn Fn(&mut StdinWriter) -> Result<Option<&'a Split>> + Sync);

/// The input records of one mapper run.
pub struct MapInput<'a, 'c> {
    pub split: &'a Split,
    /// The indexes of the records that `--skip-bad-records` omits.
    pub skipped_indexes: &'a BTreeSet<u64>,
    pub continuation: Option<Continuation<'c>>,
}

/// Returns `None` for the identity mapper.
pub fn create_runner<'a>(attempt: &'a AttemptContext, split: &Split) -> Option<CommandRunner<'a>> {
    Some(attempt.create_runner(Role::Mapper, attempt.settings.get_source(split).mapper.as_ref()?))
}

pub fn check_inputs_unchanged(split: &Split) -> Result<()> {
    split.file_splits.iter().try_for_each(|file_split| check_unchanged(&file_split.input))
}

/// Calls `write` with the output of `runner`, or with the input if there is no runner.
pub fn run_mapper(
    attempt: &AttemptContext,
    runner: Option<CommandRunner>,
    input: MapInput,
    outcome: &mut TaskOutcome,
    write: WriteFn,
) -> Result<Option<CommandStats>> {
    let MapInput { split, skipped_indexes, continuation } = input;
    let streams = &attempt.settings.streams;
    let mut input_stats = RecordStats::default();
    let mut output_stats = RecordStats::default();
    let mut write_batch = |lines: &[u8], record_count: u64| {
        if attempt.spec.destination.is_none() {
            attempt.with_sampler(|sampler, task_index| {
                sampler.add_shuffle_records(SamplePoint::Mapped, task_index, &attempt.settings.keys, lines)
            });
        }
        output_stats.record_count += record_count;
        output_stats.byte_count += lines.len() as u64;
        write(lines)
    };
    let mut command_stats = None;
    if let Some(runner) = runner {
        let write_input = |stdin: &mut StdinWriter| {
            feed_split(attempt, split, skipped_indexes, &mut input_stats, |batch| stdin.write_batch(batch))?;
            let Some(remainder) = continuation.map_or(Ok(None), |continuation| continuation(stdin))? else {
                return Ok(());
            };
            feed_split(attempt, remainder, skipped_indexes, &mut input_stats, |batch| stdin.write_batch(batch))
        };
        let stats = runner.run(write_input, |stdout| {
            attempt.read_output(Role::Mapper, stdout, streams.after_map.as_ref(), &mut write_batch)
        })?;
        add_command_stats(outcome, Role::Mapper, &stats)?;
        command_stats = Some(stats);
    } else if streams.before_map.is_some() {
        // Encoded records need not be lines.
        feed_split(attempt, split, skipped_indexes, &mut input_stats, |batch| write_batch(batch.bytes, 0))?;
        output_stats.record_count = input_stats.record_count;
    } else {
        feed_split(attempt, split, skipped_indexes, &mut input_stats, |batch| {
            write_batch(batch.bytes, Framing::Lines.count_records(batch.bytes))
        })?;
    }
    check_inputs_unchanged(split)?;
    outcome
        .counters
        .add(counters::MAP_INPUT_RECORDS, input_stats.record_count.saturating_sub(skipped_indexes.len() as u64));
    outcome.counters.add(counters::BYTES_READ, input_stats.byte_count);
    outcome.counters.add(counters::MAP_OUTPUT_RECORDS, output_stats.record_count);
    outcome.counters.add(counters::MAP_OUTPUT_BYTES, output_stats.byte_count);
    Ok(command_stats)
}
