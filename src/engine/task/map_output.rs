//! Passes a mapper's output through the combiners and the partitioner to the shuffle, or writes it to a part.

use super::combine;
use super::context::AttemptContext;
use super::partitioner::PartitionerInput;
use super::relay::WriteFn;
use super::spec::TaskSettings;
use crate::model::error::Result;
use crate::model::event::TaskOutcome;

const MAX_BUILTIN_COMBINER_MEMORY: usize = 128 << 20;

/// A stage of a map task, which passes its output to the callback.
pub type MapOutputProducerFn<'a> = &'a mut dyn FnMut(&mut TaskOutcome, WriteFn) -> Result<()>;

/// Calls `run_mapper`, and commits its output if it succeeds.
pub fn write_map_output(attempt: &AttemptContext, run_mapper: MapOutputProducerFn) -> Result<TaskOutcome> {
    let mut outcome = TaskOutcome::default();
    if let Some(destination) = &attempt.spec.destination {
        let mut part = attempt.create_part(destination)?;
        run_mapper(&mut outcome, &mut |lines| part.write(lines))?;
        attempt.finish_part(part, &mut outcome)?;
        return Ok(outcome);
    }

    let TaskSettings { combiner, partitioner, streams, budget, .. } = attempt.settings;
    let memory = budget.map_share();
    let builtin_memory =
        if streams.builtin_combiner.is_some() { (memory / 3).min(MAX_BUILTIN_COMBINER_MEMORY) } else { 0 };
    let combiner_memory = if combiner.is_some() { (memory - builtin_memory) / 3 * 2 } else { 0 };

    // Each closure wraps the preceding stage, and forwards records unchanged if its stage is not configured.
    let mut run_combiner = |outcome: &mut TaskOutcome, write: WriteFn| {
        let Some(combiner) = combiner else { return run_mapper(outcome, write) };
        let mut collector = combine::create_collector(attempt, combiner, combiner_memory, write);
        run_mapper(outcome, &mut |lines| collector.add_lines(lines))?;
        collector.drain()?.add_stats_to(outcome)
    };
    let mut run_builtin_combiner = |outcome: &mut TaskOutcome, write: WriteFn| {
        let Some(function) = streams.builtin_combiner else { return run_combiner(outcome, write) };
        let counters = combine::run_builtin_combiner(
            attempt,
            function,
            builtin_memory,
            |write| run_combiner(outcome, write),
            write,
        )?;
        outcome.counters.merge(&counters);
        Ok(())
    };
    let mut output = attempt.store.open_map_output(memory - builtin_memory - combiner_memory, attempt.spec.split_group);
    match partitioner {
        Some(partitioner) => {
            let mut partitioner_input = PartitionerInput::create(attempt)?;
            run_builtin_combiner(&mut outcome, &mut |lines| partitioner_input.add_lines(lines))?;
            partitioner_input.run_partitioner(attempt, partitioner, &mut output, &mut outcome)?;
        }
        None => run_builtin_combiner(&mut outcome, &mut |lines| output.add_lines(lines))?,
    }
    output.commit()?;
    Ok(outcome)
}
