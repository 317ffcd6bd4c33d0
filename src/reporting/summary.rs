//! Formats the summary of a job: its statistics table, user counters, advice and checkpoint reuse.

use std::fmt::Write;
use std::time::Duration;

use indicatif::HumanCount;

use super::{JobView, generate_advice};
use crate::model::counters::{self, Counter};
use crate::model::id::{Phase, Role};
use crate::model::status::JobStatus;
use crate::util::text;

const MAX_PRINTED_COUNTERS: usize = 40;

fn format_seconds(duration: Duration) -> String {
    format!("{:.2} s", duration.as_secs_f64())
}

/// Returns one message for the job, or for each step of a pipeline, that reused tasks from a checkpoint.
pub fn describe_reuse(view: &JobView) -> Vec<String> {
    if !view.is_pipeline {
        return describe_reused_tasks(&[view]).into_iter().collect();
    }
    view.group_rounds_by_step()
        .into_iter()
        .filter_map(|(name, rounds)| Some(format!("{name}: {}", describe_reused_tasks(&rounds)?)))
        .collect()
}

/// Describes the reused tasks of `jobs`, summed per phase. Returns `None` if no task was reused.
fn describe_reused_tasks(jobs: &[&JobView]) -> Option<String> {
    let mut total_reused_count = 0;
    let mut phase_descriptions = Vec::new();
    for (phase, counter) in [(Phase::Map, counters::REUSED_MAPS), (Phase::Reduce, counters::REUSED_REDUCES)] {
        let phase_views = jobs.iter().filter_map(|job| job.phases.get(&phase));
        let task_count: u64 = phase_views.map(|phase_view| phase_view.completed_task_count).sum();
        let reused_count: u64 = jobs.iter().map(|job| job.counters.get(counter)).sum();
        total_reused_count += reused_count;
        if task_count > 0 {
            let tasks = text::format_count(task_count, &format!("{phase} task"));
            phase_descriptions.push(format!("{} of {tasks}", HumanCount(reused_count)));
        }
    }
    (total_reused_count > 0).then(|| format!("reused {} from the checkpoint", phase_descriptions.join(" and ")))
}

/// Formats the success message and the statistics.
pub fn format_summary(view: &JobView, history_id: Option<u64>) -> String {
    let subject = history_id.map_or(String::new(), |id| format!("job {id} "));
    format!("mrstream: {subject}succeeded in {}\n{}", format_seconds(view.elapsed()), format_statistics(view))
}

/// Formats the statistics table, followed by the user counters and the advice.
pub fn format_statistics(view: &JobView) -> String {
    let mut output = if view.is_pipeline { format_step_table(view) } else { format_role_table(view) };
    output += &format_user_counters(view);
    for message in generate_advice(view) {
        let _ = writeln!(output, "  Advice: {message}");
    }
    output
}

/// Formats one row per step, with the record counts of its last round and the elapsed time of all its rounds.
fn format_step_table(view: &JobView) -> String {
    let steps = view.group_rounds_by_step();
    let width = steps.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).max(7) + 2;
    let mut table =
        format!("  {:width$}{:>7}{:>16}{:>16}{:>11}\n", "", "rounds", "records in", "records out", "elapsed");
    for (name, rounds) in steps {
        let last_round = rounds[rounds.len() - 1];
        let round_count = last_round.round().map_or(String::new(), |round| round.to_string());
        let input_count = HumanCount(last_round.counters.get(counters::MAP_INPUT_RECORDS)).to_string();
        let output_count = HumanCount(last_round.output_record_count()).to_string();
        let elapsed = format_seconds(rounds.iter().map(|job| job.elapsed()).sum());
        let status = match last_round.outcome.as_ref().map(JobStatus::from_outcome) {
            Some(JobStatus::Succeeded) => "",
            Some(JobStatus::Failed) => "  failed",
            _ => "  unfinished",
        };
        let _ =
            writeln!(table, "  {name:width$}{round_count:>7}{input_count:>16}{output_count:>16}{elapsed:>11}{status}");
    }
    table
}

/// Formats one row each for the mapper, the combiner, the shuffle and the reducer, if the job has them.
fn format_role_table(view: &JobView) -> String {
    let format_counter = |counter: Counter| HumanCount(view.counters.get(counter)).to_string();
    let format_task_count = |phase| match view.phases.get(&phase) {
        Some(phase_view) => HumanCount(phase_view.completed_task_count).to_string(),
        None => String::new(),
    };
    let format_elapsed = |phase| format_seconds(view.get_phase_duration(phase));
    let format_cpu = |role| format_seconds(view.command_cpu.get(role));

    let mut table = String::new();
    let mut append_row = |name: &str, [tasks, input, output, elapsed, cpu]: [&str; 5]| {
        let _ = writeln!(table, "  {name:<9}{tasks:>7}{input:>16}{output:>16}{elapsed:>11}{cpu:>11}");
    };
    append_row("", ["tasks", "records in", "records out", "elapsed", "CPU"]);

    let tasks = format_task_count(Phase::Map);
    let input = format_counter(counters::MAP_INPUT_RECORDS);
    let output = format_counter(counters::MAP_OUTPUT_RECORDS);
    append_row("mapper", [&tasks, &input, &output, &format_elapsed(Phase::Map), &format_cpu(Role::Mapper)]);
    if view.counters.get(counters::COMBINE_INPUT_RECORDS) > 0 {
        let input = format_counter(counters::COMBINE_INPUT_RECORDS);
        let output = format_counter(counters::COMBINE_OUTPUT_RECORDS);
        append_row("combiner", ["", &input, &output, "", &format_cpu(Role::Combiner)]);
    }
    if view.phases.contains_key(&Phase::Reduce) {
        append_row("shuffle", ["", "", "", &format_elapsed(Phase::Shuffle), &format_seconds(view.engine_cpu)]);
        let tasks = format_task_count(Phase::Reduce);
        let input = format_counter(counters::REDUCE_INPUT_RECORDS);
        let output = format_counter(counters::REDUCE_OUTPUT_RECORDS);
        append_row("reducer", [&tasks, &input, &output, &format_elapsed(Phase::Reduce), &format_cpu(Role::Reducer)]);
    }
    let spill_count = view.counters.get(counters::SPILLS);
    if spill_count > 0 {
        let spills = text::format_count(spill_count, "spill");
        let _ = writeln!(table, "  The map output exceeded --memory: {spills} to disk.");
    }
    table
}

fn format_user_counters(view: &JobView) -> String {
    let mut output = String::new();
    let mut user_counters = view.counters.iter_user_counters();
    let mut previous_group = None;
    for (group, name, value) in user_counters.by_ref().take(MAX_PRINTED_COUNTERS) {
        if previous_group != Some(group) {
            previous_group = Some(group);
            let _ = writeln!(output, "  {}", text::escape_bytes(group.as_bytes()));
        }
        let _ = writeln!(output, "    {} = {value}", text::escape_bytes(name.as_bytes()));
    }
    let omitted_count = user_counters.count() as u64;
    if omitted_count > 0 {
        let _ =
            writeln!(output, "  and {}; --report writes them all", text::format_count(omitted_count, "more counter"));
    }
    output
}
