//! Runs the combiner as a filter between two collectors. Its input is each full buffer, sorted by key across all
//! partitions. Its output is collected like map output, so it may be in any order.

use super::context::{AttemptContext, add_command_stats};
use super::key_failure::diagnose_failed_key;
use super::record_sampler::SamplePoint;
use super::relay::WriteFn;
use super::sorted_writer::{SortedInputStats, SortedRecordWriter, SortedRecords};
use crate::data::builtin::{AggregateFunction, HashAggregator};
use crate::data::key::KeyRange;
use crate::data::shuffle::{DuplicateCounter, MapOutputCollector, ShuffleRecord, SortedBuffer, SpillOwner, SpillSink};
use crate::model::counters::{self, Counters};
use crate::model::error::Result;
use crate::model::event::TaskOutcome;
use crate::model::id::Role;
use crate::process::Program;

/// A spill sink that runs the combiner command on each spill.
pub struct CombinerSink<'a> {
    attempt: &'a AttemptContext<'a>,
    program: &'a Program,
    output: WriteFn<'a>,
    /// The total counters and CPU time of the combiner's processes.
    outcome: TaskOutcome,
}

/// Returns a collector that buffers up to `memory_limit` bytes, and spills them through `program` to `output`.
pub fn create_collector<'a>(
    attempt: &'a AttemptContext<'a>,
    program: &'a Program,
    memory_limit: usize,
    output: WriteFn<'a>,
) -> MapOutputCollector<'a, CombinerSink<'a>> {
    let budget = attempt.settings.budget;
    let sink = CombinerSink { attempt, program, output, outcome: TaskOutcome::default() };
    MapOutputCollector::new(
        &attempt.settings.keys,
        memory_limit,
        budget.count_helper_threads(budget.concurrent_maps),
        sink,
    )
}

impl CombinerSink<'_> {
    /// Adds the combiner's counters and CPU time to `outcome`. Fails if the counters then exceed their limit.
    pub fn add_stats_to(self, outcome: &mut TaskOutcome) -> Result<()> {
        outcome.cpu.merge(self.outcome.cpu);
        outcome.counters.merge(&self.outcome.counters);
        outcome.counters.check_limit()
    }
}

/// The records of one spill.
#[derive(Clone, Copy)]
struct SpillRecords<'a> {
    buffer: &'a SortedBuffer,
    /// The number of threads that may sort ahead of the scan.
    helper_count: usize,
}

impl SortedRecords for SpillRecords<'_> {
    fn scan_records(self, visit: impl FnMut(ShuffleRecord) -> Result<()>) -> Result<()> {
        self.buffer.scan_range(&KeyRange::default(), self.helper_count, visit)
    }
}

impl SpillSink for CombinerSink<'_> {
    fn write_spill(&mut self, buffer: &SortedBuffer, _owner: SpillOwner) -> Result<()> {
        let Self { attempt, program, output, outcome } = self;
        let budget = attempt.settings.budget;
        let records = SpillRecords { buffer, helper_count: budget.count_helper_threads(budget.concurrent_maps) };
        run_combiner(attempt, program, records, output, outcome)
            .map_err(|error| diagnose_failed_key(attempt, program, error, 0, |visit| records.scan_records(visit)))
    }
}

/// Runs one process of the combiner `program` on `records`, and adds its counters and CPU time to `outcome`.
pub fn run_combiner(
    attempt: &AttemptContext,
    program: &Program,
    records: impl SortedRecords + Send,
    output: WriteFn,
    outcome: &mut TaskOutcome,
) -> Result<()> {
    let settings = attempt.settings;
    let mut input_stats = SortedInputStats::default();
    let mut output_record_count = 0;
    let command_stats = attempt.create_runner(Role::Combiner, program).run(
        |stdin| {
            let transcoder = settings.streams.before_combine.as_ref();
            SortedRecordWriter::new(settings, transcoder, &mut input_stats, |bytes| stdin.write(bytes))
                .write_records(records)
        },
        |stdout| {
            let transcoder = settings.streams.after_combine.as_ref();
            attempt.read_output(Role::Combiner, stdout, transcoder, |lines, record_count| {
                output_record_count += record_count;
                sample_combiner_output(attempt, lines);
                output(lines)
            })
        },
    )?;
    outcome.counters.add(counters::COMBINE_INPUT_RECORDS, input_stats.record_count);
    outcome.counters.add(counters::COMBINE_OUTPUT_RECORDS, output_record_count);
    add_command_stats(outcome, Role::Combiner, &command_stats)
}

/// Aggregates the lines that `produce` writes with `function`, and returns the combiner's counters.
/// Duplicate lines are counted first, because counting is cheaper than aggregating each of them.
pub fn run_builtin_combiner(
    attempt: &AttemptContext,
    function: AggregateFunction,
    memory_limit: usize,
    produce: impl FnOnce(WriteFn) -> Result<()>,
    output: WriteFn,
) -> Result<Counters> {
    let mut duplicate_counter = DuplicateCounter::new(memory_limit / 2);
    let mut aggregator = HashAggregator::new(function, &attempt.settings.keys, memory_limit / 2);
    let mut write_output = |lines: &[u8]| {
        sample_combiner_output(attempt, lines);
        output(lines)
    };
    produce(&mut |lines| {
        duplicate_counter.add_lines(lines, false, |line, count| aggregator.add_line(line, count, &mut write_output))
    })?;
    duplicate_counter.drain(|line, count| aggregator.add_line(line, count, &mut write_output))?;
    aggregator.flush(&mut write_output)?;
    let mut counters = Counters::default();
    counters.add(counters::COMBINE_INPUT_RECORDS, aggregator.input_record_count);
    counters.add(counters::COMBINE_OUTPUT_RECORDS, aggregator.output_record_count);
    Ok(counters)
}

fn sample_combiner_output(attempt: &AttemptContext, lines: &[u8]) {
    attempt.with_sampler(|sampler, task_index| {
        sampler.add_shuffle_records(SamplePoint::Combined, task_index, &attempt.settings.keys, lines)
    });
}
