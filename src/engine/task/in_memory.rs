//! Runs a single mapper, combiner or reducer exactly as a task does, but with its records in memory.
//! `check` uses it to simulate the ways in which a cluster may execute a job.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;

use bstr::BString;

use super::context::{AttemptContext, TaskContext};
use super::mapper::{self, MapInput};
use super::relay::WriteFn;
use super::sorted_writer::{SortedInputStats, SortedRecords};
use super::spec::{SplitRole, TaskInput, TaskSettings, TaskSpec};
use super::{combine, reduce};
use crate::data::input::Split;
use crate::data::key::{KeyRange, ShuffleRecordFormat};
use crate::data::records::Framing;
use crate::data::shuffle::{MapOutputLocation, ShuffleRecord};
use crate::model::error::Result;
use crate::model::event::TaskOutcome;
use crate::model::id::{AttemptId, Phase, Role, TaskId};
use crate::model::monitor::AttemptMonitor;

/// Runs a job's commands one at a time and returns their output records.
#[derive(Clone)]
pub struct InMemoryTaskRunner<'a> {
    pub settings: Arc<TaskSettings>,
    pub context: &'a TaskContext,
    /// A side directory, for scripts that expect one.
    pub side_directory: Option<OsString>,
}

/// Records that are scanned in the caller's order.
#[derive(Clone, Copy)]
struct InMemoryRecords<'a> {
    records: &'a [BString],
    /// The line terminator that the shuffle would store with each record.
    terminator: &'a [u8],
}

impl SortedRecords for InMemoryRecords<'_> {
    fn scan_records(self, mut visit: impl FnMut(ShuffleRecord) -> Result<()>) -> Result<()> {
        for record in self.records {
            visit(ShuffleRecord { bytes: &[record, self.terminator].concat(), line_offset: 0, count: 1 })?;
        }
        Ok(())
    }
}

impl InMemoryTaskRunner<'_> {
    /// Calls `run` as an attempt of `task`. Returns its output, split by `framing` into records without terminators.
    fn collect_output(
        &self,
        task: TaskId,
        input: TaskInput,
        framing: Framing,
        run: impl FnOnce(&AttemptContext, WriteFn) -> Result<()>,
    ) -> Result<Vec<BString>> {
        let spec = TaskSpec {
            settings: self.settings.clone(),
            attempt: AttemptId { task, number: 0 },
            is_last_attempt: false,
            input,
            destination: None,
            side_directory: self.side_directory.clone(),
            map_count: task.index + 1,
            split_role: SplitRole::Independent,
            split_group: None,
        };
        let monitor = AttemptMonitor::new(spec.attempt, drop);
        let attempt = AttemptContext::new(&spec, self.context, &monitor);
        let mut output = Vec::new();
        run(&attempt, &mut |bytes| {
            output.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(framing.split_records(&output).map(|record| framing.strip_terminator(record).into()).collect())
    }

    pub fn run_mapper(&self, task_index: usize, split: &Split, is_map_only: bool) -> Result<Vec<BString>> {
        let task = TaskId { phase: Phase::Map, index: task_index };
        let framing = if is_map_only { Framing::Lines } else { self.settings.keys.framing() };
        self.collect_output(task, TaskInput::Map(split.clone()), framing, |attempt, write| {
            let input = MapInput { split, skipped_indexes: &BTreeSet::new(), continuation: None };
            mapper::run_mapper(
                attempt,
                mapper::create_runner(attempt, split),
                input,
                &mut TaskOutcome::default(),
                write,
            )
            .map(drop)
        })
    }

    /// Runs the combiner or the reducer, according to `role`, on `records` in the given order.
    pub fn run_on_records(&self, role: Role, task_index: usize, records: &[BString]) -> Result<Vec<BString>> {
        let key_config = &self.settings.keys;
        let terminator: &[u8] =
            if key_config.record_format == ShuffleRecordFormat::LineWithNewline { b"\n" } else { b"" };
        let records = InMemoryRecords { records, terminator };
        let input = TaskInput::Reduce { location: MapOutputLocation::Memory, keys: KeyRange::default() };
        if role == Role::Combiner {
            let task = TaskId { phase: Phase::Map, index: task_index };
            self.collect_output(task, input, key_config.framing(), |attempt, write| {
                combine_records(attempt, records, write)
            })
        } else {
            let task = TaskId { phase: Phase::Reduce, index: task_index };
            self.collect_output(task, input, Framing::Lines, |attempt, write| {
                reduce_records(attempt, role, records, write)
            })
        }
    }
}

/// Runs the combiner command or, if there is none, the built-in combiner. Writes nothing if the job has neither.
fn combine_records(attempt: &AttemptContext, records: InMemoryRecords, write: WriteFn) -> Result<()> {
    if let Some(combiner) = &attempt.settings.combiner {
        combine::run_combiner(attempt, combiner, records, write, &mut TaskOutcome::default())?;
    } else if let Some(function) = attempt.settings.streams.builtin_combiner {
        let produce_input =
            |write_input: WriteFn| records.scan_records(|record| write_input(&[record.line(), b"\n"].concat()));
        combine::run_builtin_combiner(attempt, function, usize::MAX, produce_input, write)?;
    }
    Ok(())
}

fn reduce_records(attempt: &AttemptContext, role: Role, records: InMemoryRecords, write: WriteFn) -> Result<()> {
    let mut input_stats = SortedInputStats::default();
    let Some(reducer) = &attempt.settings.reducer else {
        return reduce::write_partition(attempt, records, &mut input_stats, write);
    };
    attempt.create_runner(role, reducer).run(
        |stdin| reduce::write_partition(attempt, records, &mut input_stats, &mut |bytes| stdin.write(bytes)),
        |stdout| reduce::read_reducer_output(attempt, stdout, write),
    )?;
    Ok(())
}
