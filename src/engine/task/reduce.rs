//! Runs a reduce task, which feeds one sorted partition to the reducer and writes the output to a part.

use std::io::Read;

use super::context::{AttemptContext, add_command_stats};
use super::key_failure::diagnose_failed_key;
use super::record_sampler::SamplePoint;
use super::relay::{WriteFn, relay_bytes};
use super::sorted_writer::{SortedInputStats, SortedRecordWriter, SortedRecords};
use super::spec::EmptyPartitionPolicy;
use crate::data::builtin::BuiltinReduceTask;
use crate::data::key::{KeyRange, ShuffleRecordFormat};
use crate::data::output::PartDestination;
use crate::data::shuffle::{MapOutputLocation, RunReclaimer, ShuffleRecord};
use crate::model::counters;
use crate::model::error::{Error, Result};
use crate::model::event::{Event, TaskOutcome};
use crate::model::id::Role;
use crate::process::Supervisor;

/// A reducer's output is binary if this many of its first bytes contain a NUL, as in grep and git.
const BINARY_TEST_SIZE: usize = 8 << 10;

pub fn run_reduce_task(
    attempt: &AttemptContext,
    location: &MapOutputLocation,
    key_range: &KeyRange,
) -> Result<TaskOutcome> {
    let AttemptContext { settings, store, .. } = attempt;
    let destination = attempt.spec.destination.as_ref().expect("a reduce task has a destination");
    let mut part = attempt.create_part(destination)?;
    let mut outcome = TaskOutcome::default();
    let mut input_stats = SortedInputStats::default();

    let is_only_reader = settings.partitioning.partition_count == 1 && attempt.spec.is_last_attempt;
    // Diagnosis compares the reclaimer's offsets with the number of bytes that the reducer has read, so the
    // reducer's input must be exactly the stored lines.
    let feeds_stored_lines =
        settings.keys.record_format == ShuffleRecordFormat::Line && settings.streams.before_reduce.is_none();
    let mut reclaimer = (is_only_reader && feeds_stored_lines).then(RunReclaimer::default);

    attempt.with_sampler(|sampler, task_index| {
        sampler.start_sample(SamplePoint::Grouped, task_index, String::new());
        sampler.start_sample(SamplePoint::Reduced, task_index, String::new());
    });
    let mut produce_input = |write: WriteFn| {
        let records = PartitionRecords { attempt, location, key_range, reclaimer: reclaimer.as_mut() };
        write_partition(attempt, records, &mut input_stats, write)
    };
    // Merging runs is as expensive as writing, so the merge uses a separate thread if a core is idle.
    let uses_merge_thread = matches!(location, MapOutputLocation::Runs(_))
        && settings.budget.count_helper_threads(settings.partitioning.partition_count) > 0;
    let mut feed_input = |write: WriteFn| {
        if uses_merge_thread {
            relay_bytes(settings.budget.io_size(), &mut produce_input, write)
        } else {
            produce_input(write)
        }
    };
    match &settings.reducer {
        None => feed_input(&mut |bytes| part.write(bytes))?,
        Some(reducer) => {
            let discards_output = settings.empty_partition_policy == EmptyPartitionPolicy::DiscardOutput
                && store.is_partition_empty(location, key_range)?;
            let mut has_discarded_output = false;
            let mut is_binary = None;
            let mut is_line_unterminated = false;
            let mut write_output = |bytes: &[u8]| {
                if discards_output {
                    has_discarded_output = true;
                    return Ok(());
                }
                if let Some(&last_byte) = bytes.last() {
                    is_binary.get_or_insert_with(|| bytes.iter().take(BINARY_TEST_SIZE).any(|&byte| byte == 0));
                    is_line_unterminated = last_byte != b'\n';
                }
                part.write(bytes)
            };
            let result = attempt.create_runner(Role::Reducer, reducer).run(
                |stdin| feed_input(&mut |bytes| stdin.write(bytes)),
                |stdout| read_reducer_output(attempt, stdout, &mut write_output),
            );
            let command_stats = result.map_err(|error| {
                let start_offset = reclaimer.as_ref().map_or(0, |reclaimer| reclaimer.oldest.offset);
                diagnose_failed_key(attempt, reducer, error, start_offset, |visit| {
                    store.scan_partition(location, key_range, reclaimer.as_mut(), visit)
                })
            })?;
            // On stdout, the next part would continue this part's last line.
            let is_followed =
                matches!(destination, PartDestination::Stdout { .. }) && settings.partitioning.partition_count > 1;
            if is_followed && is_line_unterminated && is_binary == Some(false) {
                part.write(b"\n")?;
            }
            if has_discarded_output {
                attempt.monitor.emit_event(Event::Warning(
                    "a reducer printed output for an empty partition; as in Hadoop, that output is discarded"
                        .to_owned(),
                ));
            }
            if !discards_output {
                add_command_stats(&mut outcome, Role::Reducer, &command_stats)?;
            }
        }
    }
    outcome.hot_keys = input_stats.hot_keys;
    outcome.counters.add(counters::REDUCE_INPUT_GROUPS, input_stats.group_count);
    outcome.counters.add(counters::REDUCE_INPUT_RECORDS, input_stats.record_count);
    outcome.counters.add(counters::REDUCE_SHUFFLE_BYTES, input_stats.byte_count);
    outcome.counters.add(counters::REDUCE_OUTPUT_RECORDS, part.line_count());
    attempt.finish_part(part, &mut outcome)?;
    Ok(outcome)
}

/// The records of one partition in the shuffle store.
struct PartitionRecords<'a> {
    attempt: &'a AttemptContext<'a>,
    location: &'a MapOutputLocation,
    key_range: &'a KeyRange,
    reclaimer: Option<&'a mut RunReclaimer>,
}

impl SortedRecords for PartitionRecords<'_> {
    fn scan_records(self, visit: impl FnMut(ShuffleRecord) -> Result<()>) -> Result<()> {
        let Self { attempt, location, key_range, reclaimer } = self;
        // A separate scan keeps the sampler out of the hot loop that every job runs.
        if let Some(sampler) = &attempt.context.sampler {
            let task_index = attempt.spec.attempt.task.index;
            attempt.store.scan_partition(location, key_range, None, |record| {
                sampler.add_to_group(task_index, &attempt.settings.keys, record.line(), record.count);
                Ok(())
            })?;
        }
        attempt.store.scan_partition(location, key_range, reclaimer, visit)
    }
}

/// Writes `records` as the reducer's input. If the reducer is built in, writes its output instead.
pub fn write_partition(
    attempt: &AttemptContext,
    records: impl SortedRecords,
    stats: &mut SortedInputStats,
    write: WriteFn,
) -> Result<()> {
    let AttemptContext { settings, monitor, .. } = attempt;
    let transcoder = settings.streams.before_reduce.as_ref();
    let mut bytes_written = 0;
    let writer = SortedRecordWriter::new(settings, transcoder, stats, |bytes| {
        monitor.check_cancelled()?;
        write(bytes)?;
        bytes_written += bytes.len() as u64;
        monitor.set_progress(bytes_written);
        Ok(())
    });
    let is_combined = settings.streams.builtin_combiner.is_some();
    let builtin = settings.streams.builtin_reducer.as_ref();
    match builtin.and_then(|builtin| BuiltinReduceTask::new(builtin, &settings.keys, transcoder, is_combined)) {
        Some(reducer) => writer.reduce_records(records, reducer),
        None => writer.write_records(records),
    }
}

/// Copies the reducer's `stdout` to `write`, applying the job's `after_reduce` transcoder if there is one.
pub fn read_reducer_output(attempt: &AttemptContext, stdout: &mut Supervisor, write: WriteFn) -> Result<()> {
    if let Some(transcoder) = &attempt.settings.streams.after_reduce {
        return attempt.read_output(Role::Reducer, stdout, Some(transcoder), |lines, _| write(lines));
    }
    let mut buffer = vec![0; attempt.settings.budget.io_size()];
    while let length @ 1.. =
        stdout.read(&mut buffer).map_err(|error| Error::from_io("read the reducer's output", error))?
    {
        write(&buffer[..length])?;
    }
    Ok(())
}
