//! Derives performance advice from a job's statistics. A rule applies only if the expected speedup is noticeable.

use std::time::Duration;

use indicatif::BinaryBytes;

use super::JobView;
use crate::model::counters;
use crate::model::event::JobOutcome;
use crate::model::id::{Phase, Role};
use crate::util::text;

/// The elapsed time from which a job is slow.
const SLOW_JOB_THRESHOLD: Duration = Duration::from_secs(1);
/// The number of map output records from which their distribution is representative of a larger run.
const MIN_REPRESENTATIVE_RECORDS: u64 = 100_000;

/// Returns an advice message if the rule applies to the job.
type AdviceRule = fn(&JobView) -> Option<String>;

const RULES: [AdviceRule; 6] = [
    check_hot_key,
    check_single_reducer,
    check_straggler,
    check_spills,
    check_ineffective_combiner,
    check_small_map_tasks,
];

/// Returns the advice for a successful job. For a pipeline, returns the advice for each step's slowest round.
pub fn generate_advice(view: &JobView) -> Vec<String> {
    if view.is_pipeline {
        let mut messages = Vec::new();
        for (name, rounds) in view.group_rounds_by_step() {
            if let Some(slowest_round) = rounds.into_iter().max_by_key(|job| job.elapsed()) {
                messages.extend(generate_advice(slowest_round).iter().map(|message| format!("{name}: {message}")));
            }
        }
        return messages;
    }
    if !matches!(view.outcome, Some(JobOutcome::Succeeded)) {
        return Vec::new();
    }
    RULES.iter().filter_map(|rule| rule(view)).collect()
}

fn check_hot_key(view: &JobView) -> Option<String> {
    let (hot_key, _) = view.hot_keys.first()?;
    let fraction = view.detect_skew()?;
    let is_large_job = view.partitions.len() > 1 && has_representative_size(view);
    let is_reduce_bound = is_slow_job(view) && get_time_fraction(view, Phase::Reduce) >= 0.5;
    let remedy = if has_external_command(view, Role::Combiner) {
        "a more specific key"
    } else {
        "a combiner or a more specific key"
    };
    ((is_large_job || is_reduce_bound) && has_external_command(view, Role::Reducer)).then(|| {
        format!(
            "one key accounts for {} of the records (\"{}\"), and a single reducer must process them all; try {remedy}",
            format_percent(fraction),
            hot_key.key
        )
    })
}

fn check_single_reducer(view: &JobView) -> Option<String> {
    let fraction = get_time_fraction(view, Phase::Reduce);
    // If the engine used more CPU time than the reducer, the reducer is not the bottleneck.
    let reducer_time = view.command_cpu.get(Role::Reducer).max(view.get_phase_duration(Phase::Reduce) / 2);
    let is_bottleneck = fraction >= 0.5 && view.engine_cpu < reducer_time;
    let is_parallelizable = view.partitions.len() == 1
        && view.slot_count > 1
        && view.counters.get(counters::REDUCE_INPUT_GROUPS) > 1
        && view.detect_skew().is_none();
    let option =
        if view.is_hadoop_dialect { format!("-numReduceTasks {}", view.slot_count) } else { "-R auto".to_owned() };
    (is_slow_job(view) && is_bottleneck && is_parallelizable && has_external_command(view, Role::Reducer)).then(|| {
        format!(
            "the reducer took {} of the time on one core; try {option}, if it processes each key independently",
            format_percent(fraction)
        )
    })
}

fn check_straggler(view: &JobView) -> Option<String> {
    let map_phase = view.phases.get(&Phase::Map)?;
    if map_phase.completed_task_count <= 1 || view.slot_count <= 1 {
        return None;
    }
    let (max_duration, input) = map_phase.slowest_task.as_ref()?;
    let mean_other_duration =
        (map_phase.total_task_time - *max_duration).div_f64(map_phase.completed_task_count as f64 - 1.0);
    let is_straggler = *max_duration > 2 * SLOW_JOB_THRESHOLD
        && *max_duration > 4 * mean_other_duration
        && max_duration.div_duration_f64(view.elapsed()) > 0.5;
    is_straggler.then(|| {
        format!(
            "one map task took {:.1} s, and the others {:.1} s each; its input is {input}",
            max_duration.as_secs_f64(),
            mean_other_duration.as_secs_f64()
        )
    })
}

fn check_spills(view: &JobView) -> Option<String> {
    let spill_count = view.counters.get(counters::SPILLS);
    (spill_count > 2 * view.slot_count as u64 && (is_slow_job(view) || has_representative_size(view))).then(|| {
        format!(
            "spilled {}; raise --memory above {}",
            text::format_count(spill_count, "time"),
            BinaryBytes(view.memory_limit)
        )
    })
}

fn check_ineffective_combiner(view: &JobView) -> Option<String> {
    let output_ratio = view.counters.get(counters::COMBINE_OUTPUT_RECORDS) as f64
        / view.counters.get(counters::COMBINE_INPUT_RECORDS) as f64;
    (is_slow_job(view) && output_ratio > 0.9 && has_external_command(view, Role::Combiner)).then(|| {
        format!(
            "the combiner emitted {} as many records as it read; the job may be faster without it",
            format_percent(output_ratio)
        )
    })
}

fn check_small_map_tasks(view: &JobView) -> Option<String> {
    let task_count = view.phases.get(&Phase::Map)?.completed_task_count;
    let mean_bytes = view.counters.get(counters::BYTES_READ) / task_count.max(1);
    let mean_duration = view.get_phase_duration(Phase::Map).mul_f64(view.slot_count as f64 / task_count.max(1) as f64);
    let has_small_tasks = task_count >= 200 && mean_bytes < 64 << 10 && mean_duration < SLOW_JOB_THRESHOLD / 4;
    let option = if view.is_hadoop_dialect { "CombineTextInputFormat" } else { "--pack-files" };
    (is_slow_job(view) && has_small_tasks && get_time_fraction(view, Phase::Map) >= 0.5).then(|| {
        format!(
            "{} read {} each, so task startup dominates the run time; try {option} or larger splits",
            text::format_count(task_count, "map task"),
            BinaryBytes(mean_bytes)
        )
    })
}

fn is_slow_job(view: &JobView) -> bool {
    view.elapsed() >= SLOW_JOB_THRESHOLD
}

fn has_representative_size(view: &JobView) -> bool {
    view.counters.get(counters::MAP_OUTPUT_RECORDS) >= MIN_REPRESENTATIVE_RECORDS
}

/// Returns whether the job has a command for `role` that is not a built-in.
fn has_external_command(view: &JobView, role: Role) -> bool {
    view.commands.iter().any(|(command_role, command)| *command_role == role && !command.starts_with(':'))
}

/// Returns the duration of `phase` as a fraction of the job's elapsed time.
fn get_time_fraction(view: &JobView, phase: Phase) -> f64 {
    view.get_phase_duration(phase).div_duration_f64(view.elapsed())
}

fn format_percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}
