//! Runs a mapper on sample windows in the sandbox.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::summary::{OutputDigest, OutputEdges};
use crate::data::builtin::AggregateFunction;
use crate::data::input::{FileSplit, Split, SplitSample};
use crate::engine::task::context::AttemptContext;
use crate::engine::task::feed::{RecordStats, feed_split};
use crate::engine::task::mapper::{self, Continuation, MapInput};
use crate::engine::task::spec::{TaskInput, TaskSpec};
use crate::model::error::{Error, Result};
use crate::model::event::TaskOutcome;
use crate::model::monitor::AttemptMonitor;
use crate::model::split_validation::WindowSize;
use crate::process::{CommandRunner, StdinWriter};

const DRAIN_POLL_INTERVAL: Duration = Duration::from_micros(500);

/// The result of one successful run on a sample.
#[derive(Default)]
pub struct SampleOutput {
    pub digest: OutputDigest,
    pub edges: OutputEdges,
    pub has_counters: bool,
    pub faulted_bytes: u64,
}

/// Runs the mapper of a task on windows of its own split and of the next.
pub struct SampleRunner<'a> {
    pub attempt: &'a AttemptContext<'a>,
    /// The monitor that cancels the sample runs independently of the attempt.
    pub monitor: AttemptMonitor,
    pub deadline: Option<Instant>,
    /// Whether a sample run may write files without failing the check. The sandbox redirects writes in either case.
    pub allows_writes: bool,
}

impl<'a> SampleRunner<'a> {
    pub fn new(attempt: &'a AttemptContext<'a>) -> Self {
        Self { attempt, monitor: AttemptMonitor::new(attempt.spec.attempt, drop), deadline: None, allows_writes: false }
    }

    /// Returns whether the job's result depends only on the sums of the map output by key.
    pub fn is_output_summed(&self) -> bool {
        let settings = self.attempt.settings;
        settings.streams.builtin_combiner == Some(AggregateFunction::Sum) && settings.combiner.is_none()
    }

    pub fn read_sample(&self, file_split: &FileSplit, size: WindowSize) -> Result<SplitSample> {
        SplitSample::read(file_split, &self.attempt.settings.sources[file_split.input.source_index].read_options, size)
    }

    /// Runs the mapper on `samples` as one input, with the variables of this task.
    pub fn run_as_own_task(&self, samples: &[&SplitSample]) -> Result<SampleOutput> {
        let file_splits = samples.iter().flat_map(|sample| sample.to_split().file_splits).collect();
        self.run_mapper(self.attempt.spec, &Split { file_splits, is_combined: false }, None)
    }

    /// Runs the mapper on `sample` with the variables of the next task, which a mapper may use to recognise a header.
    pub fn run_as_next_task(&self, sample: &SplitSample) -> Result<SampleOutput> {
        let mut spec =
            TaskSpec { input: TaskInput::Map(sample.file_split.clone().into()), ..self.attempt.spec.clone() };
        spec.attempt.task.index += 1;
        self.run_mapper(&spec, &sample.to_split(), None)
    }

    /// Runs the mapper on `first`, followed by copies of `repeated` for as long as `should_continue` returns true. That
    /// gets the size written so far and the time since the mapper started to read. Also returns the number of copies.
    pub fn run_repeatedly(
        &self,
        first: &SplitSample,
        repeated: &SplitSample,
        should_continue: impl Fn(u64, Duration) -> bool + Sync,
    ) -> Result<(SampleOutput, u64)> {
        let mut split = repeated.to_split();
        split.file_splits[0].header = None;
        let attempt = AttemptContext {
            sampler: None,
            ..AttemptContext::new(self.attempt.spec, self.attempt.context, &self.monitor)
        };
        let mut bytes = Vec::new();
        feed_split(&attempt, &split, &BTreeSet::new(), &mut RecordStats::default(), |batch| {
            bytes.extend_from_slice(batch.bytes);
            Ok(())
        })?;
        let copy_count = AtomicU64::new(0);
        let write_copies = |stdin: &mut StdinWriter| {
            let mut start_time = None;
            loop {
                // Waiting for the pipe to drain keeps a slow mapper from getting more than it can process in time.
                while !stdin.is_drained() {
                    stdin.write(&[])?;
                    std::thread::sleep(DRAIN_POLL_INTERVAL);
                }
                let count = copy_count.load(Relaxed);
                if !should_continue(count * bytes.len() as u64, start_time.get_or_insert_with(Instant::now).elapsed()) {
                    return Ok(None);
                }
                for _ in 0..=count / 4 {
                    copy_count.fetch_add(1, Relaxed);
                    stdin.write(&bytes)?;
                }
            }
        };
        let output = self.run_mapper(self.attempt.spec, &first.to_split(), Some(&write_copies))?;
        Ok((output, copy_count.into_inner()))
    }

    fn run_mapper<'c>(
        &self,
        spec: &TaskSpec,
        split: &'c Split,
        continuation: Option<Continuation<'c>>,
    ) -> Result<SampleOutput> {
        let attempt = AttemptContext {
            trace: spec.settings.trace_policy.create_sandbox(),
            sampler: None,
            ..AttemptContext::new(spec, self.attempt.context, &self.monitor)
        };
        let runner = mapper::create_runner(&attempt, split).map(|runner| CommandRunner {
            is_rerun: true,
            deadline: self.deadline,
            ..runner
        });
        let input = MapInput { split, skipped_indexes: &BTreeSet::new(), continuation };
        let mut output = SampleOutput::default();
        let mut outcome = TaskOutcome::default();
        let result = mapper::run_mapper(&attempt, runner, input, &mut outcome, &mut |lines| {
            self.add_output(&mut output, lines);
            Ok(())
        });
        if let Some(log) = &attempt.trace.side_effects {
            // A denied side effect is ignored if the mapper still succeeded, as with a mapper that only reads a
            // database.
            let effect = log.get_first_write().filter(|_| !self.allows_writes);
            if let Some(effect) =
                effect.or(log.get_denied_effect().filter(|_| matches!(result, Err(Error::Command(_)))))
            {
                return Err(Error::SideEffect(effect));
            }
        }
        output.digest.add_counters(&outcome.counters);
        output.has_counters = outcome.counters.iter_user_counters().next().is_some();
        output.faulted_bytes = result?.map_or(0, |stats| stats.faulted_bytes);
        Ok(output)
    }

    pub fn add_output(&self, output: &mut SampleOutput, lines: &[u8]) {
        let key_config = &self.attempt.settings.keys;
        output.digest.add_records(key_config, lines);
        output.edges.add_bytes(lines);
        if self.is_output_summed() {
            output.edges.add_keys(key_config, lines);
        }
    }
}
