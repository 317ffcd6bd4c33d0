//! Runs a map task: the mapper, the checks of its split, and the reruns that skip bad records.

use std::time::Instant;

use super::context::AttemptContext;
use super::map_failure::{SkippedRecords, handle_mapper_failure};
use super::map_output::write_map_output;
use super::mapper::{self, MapInput};
use super::record_sampler::SamplePoint;
use super::spec::SplitRole;
use super::split_check::{OutputEdges, SplitCheck};
use crate::data::input::Split;
use crate::model::counters;
use crate::model::error::{Error, Result};
use crate::model::event::{Event, TaskOutcome};
use crate::model::id::Role;
use crate::model::split_validation::ValidationResult;
use crate::process::trace::TraceOptions;
use crate::process::{CommandRunner, StdinWriter};

/// Runs the map task. Returns its outcome and, if the task validates an input, the reported `ValidationResult`.
pub fn run_map_task(attempt: &AttemptContext, split: &Split) -> Result<(TaskOutcome, Option<ValidationResult>)> {
    attempt.with_sampler(|sampler, task_index| {
        sampler.start_sample(SamplePoint::Split, task_index, split.file_splits[0].input.name.clone());
        sampler.start_sample(SamplePoint::Mapped, task_index, String::new());
    });
    let check = SplitCheck::new(attempt, split);
    if matches!(attempt.spec.split_role, SplitRole::Independent) {
        return Ok((map_until_success(attempt, &check)?, None));
    }
    std::thread::scope(|scope| {
        let sample_thread = std::thread::Builder::new().spawn_scoped(scope, || check.run_samples());
        let sample_thread = sample_thread.map_err(|error| Error::from_io("start a thread", error))?;
        let result = map_until_success(attempt, &check);
        check.stop_samples(result.is_ok());
        let validation = sample_thread.join().map_err(|_| Error::Panic)?;
        Ok((result?, validation))
    })
}

/// Runs the mapper, and reruns it after each failure that adds records to the skipped set.
fn map_until_success(attempt: &AttemptContext, check: &SplitCheck) -> Result<TaskOutcome> {
    let mut skipped = SkippedRecords::default();
    loop {
        let trace = check.create_trace_options();
        let start_time = Instant::now();
        let result = map_once(attempt, check, &trace, &skipped);
        let performed_effect = trace.find_performed_effect();
        if let Some(effect) = performed_effect.clone().filter(|_| attempt.spec.split_group.is_some()) {
            attempt.monitor.emit_event(Event::SideEffectPerformed(effect));
        }
        match result {
            Ok(mut outcome) => {
                outcome.counters.add(counters::REJECTED_RECORDS, skipped.bad_records.len() as u64);
                return Ok(TaskOutcome { bad_records: skipped.bad_records, ..outcome });
            }
            Err(Error::SideEffect(effect)) => return Err(Error::SplitCheckFailed(effect)),
            Err(Error::Command(failure)) if failure.role == Role::Mapper => {
                // If the input was truncated while the mapper ran, report the truncation instead of a mapper failure.
                mapper::check_inputs_unchanged(check.get_mapped_split())?;
                check.check_failure(&failure, start_time.elapsed(), performed_effect.is_some())?;
                if !attempt.spec.is_last_attempt {
                    return Err(Error::Command(failure));
                }
                handle_mapper_failure(attempt, check.get_mapped_split(), failure, performed_effect, &mut skipped)
                    .inspect_err(|error| check.explain_failure(error))?;
            }
            Err(error) => return Err(error),
        }
    }
}

fn map_once(
    attempt: &AttemptContext,
    check: &SplitCheck,
    trace: &TraceOptions,
    skipped: &SkippedRecords,
) -> Result<TaskOutcome> {
    let (split, remainder) = check.get_input();
    let continuation = |stdin: &mut StdinWriter| match remainder {
        Some(remainder) => Ok((!check.wait_at_boundary(stdin)?).then_some(remainder)),
        None => Ok(None),
    };
    let runner = mapper::create_runner(attempt, split).map(|runner| CommandRunner { trace, ..runner });
    write_map_output(attempt, &mut |outcome, write| {
        let input = MapInput { split, skipped_indexes: &skipped.indexes, continuation: Some(&continuation) };
        let mut observed = OutputEdges::default();
        let stats = mapper::run_mapper(attempt, runner, input, outcome, &mut |lines| {
            check.observe_output(&mut observed, lines)?;
            write(lines)
        })?;
        check.check_output(&observed, stats.is_some_and(|stats| stats.has_unread_input))
    })
}
