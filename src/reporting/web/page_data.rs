//! Builds the JSON responses that the scripts in `assets` render. Times are in seconds since the start of the run.

use serde_json::{Value, json};

use crate::model::counters;
use crate::model::failure::CommandFailure;
use crate::model::id::Phase;
use crate::model::status::JobStatus;
use crate::reporting::history::{AttemptRow, HistoryEntry, HistoryStore, JobDetail};
use crate::reporting::{self, JobView, PhaseView};

const MAX_NOTES: usize = 50;

/// Builds the data of the job list, newest job first.
pub fn build_job_list(store: &HistoryStore) -> Value {
    store.iter_entries().map(build_list_row).collect()
}

/// Builds the summary of `entry`. For a running job, it includes the progress of the latest unfinished step.
fn build_list_row(entry: HistoryEntry) -> Value {
    let mut row = entry.to_json();
    if entry.status == JobStatus::Running
        && let Ok(JobDetail { view, .. }) = JobDetail::read(entry)
    {
        let current_job = view.steps.iter().rfind(|job| job.outcome.is_none()).unwrap_or(&view);
        row["phases"] = build_phases(current_job);
        row["step"] = json!(current_job.format_title());
        row["wait_reason"] = json!(view.wait_reason);
    }
    row
}

/// Builds the `--report` document of `step` or of the whole run, extended with the advice and the job list's fields.
pub fn build_job_summary(detail: &JobDetail, step: Option<usize>) -> Value {
    let view = detail.view.get_step_view(step);
    let mut summary = reporting::build_report(view);
    // The report has the complete error message, and the entry only an excerpt.
    let error = summary["error"].take();
    merge_fields(&mut summary, detail.entry.to_json());
    summary["error"] = error;
    summary["status"] = json!(detail.get_status(step));
    summary["advice"] = json!(reporting::generate_advice(view));
    summary
}

/// Builds the data of the job page, for `step` of a pipeline or, if it is `None`, for the whole run.
pub fn build_job_page(detail: &JobDetail, step: Option<usize>) -> Value {
    let view = detail.view.get_step_view(step);
    let is_selected = |item_step: Option<usize>| step.is_none() || item_step == step;

    let mut attempts = Vec::new();
    for (index, row) in detail.attempts.iter().enumerate() {
        if is_selected(row.step) {
            let label = if step.is_some() { row.attempt.to_string() } else { detail.format_label(row) };
            attempts.push(build_attempt(view, index, row, &label));
        }
    }
    let failure = match &detail.failure {
        Some((failed_step, failure)) if is_selected(*failed_step) => build_failure(detail, *failed_step, failure),
        _ => Value::Null,
    };
    let notes = detail.notes.iter().filter(|(note_step, _)| is_selected(*note_step)).map(|(_, note)| note.clone());
    // A decision not to split that left slots idle already has a note, so that decision is filtered out.
    let split_decisions = view.split_decisions.values().map(|decision| decision.describe());
    let notes =
        notes.chain(split_decisions.filter(|text| !detail.notes.iter().any(|(_, note)| note.starts_with(text))));
    let partitions = view.partitions.iter().map(|(index, stats)| json!([index, stats.record_count, stats.byte_count]));
    let steps = view.steps.iter().enumerate().map(|(index, job)| build_step(detail, index, job));

    let page_fields = json!({
        "title": view.format_title(),
        "start": view.started_at.as_secs_f64(),
        "slot_count": view.slot_count,
        "map_task_count": count_tasks(view, Phase::Map),
        "reduce_task_count": count_tasks(view, Phase::Reduce),
        "wait_reason": detail.view.wait_reason,
        "commands": view.commands,
        "phases": build_phases(view),
        "partitions": partitions.collect::<Value>(),
        "hot_keys": view.detect_skew().map(|_| &view.hot_keys),
        "planned_steps": view.is_pipeline.then_some(&detail.planned_steps),
        "steps": steps.collect::<Value>(),
        "attempts": Value::Array(attempts),
        "notes": notes.take(MAX_NOTES).chain(reporting::describe_reuse(view)).collect::<Value>(),
        "failure": failure,
    });
    let mut page = build_job_summary(detail, step);
    merge_fields(&mut page, page_fields);
    page
}

/// Moves the fields of the object `source` into the object `target`, replacing those with the same name.
fn merge_fields(target: &mut Value, source: Value) {
    if let (Value::Object(target), Value::Object(source)) = (target, source) {
        target.extend(source);
    }
}

fn build_phases(view: &JobView) -> Value {
    view.phases.iter().map(|(&phase, phase_view)| build_phase(view, phase, phase_view)).collect()
}

fn build_phase(view: &JobView, phase: Phase, phase_view: &PhaseView) -> Value {
    json!({
        "name": phase,
        "is_finished": phase_view.finished_at.is_some(),
        "seconds": view.get_phase_duration(phase).as_secs_f64(),
        "processed_bytes": view.get_processed_bytes(phase),
        "total_bytes": phase_view.total_bytes,
        "completed_task_count": phase_view.completed_task_count,
        "planned_task_count": count_tasks(view, phase),
        "running_task_count": view.running_attempts.keys().filter(|attempt| attempt.task.phase == phase).count(),
    })
}

/// Counts the completed, reused and pending tasks of `phase`, in `view` and in its steps.
fn count_tasks(view: &JobView, phase: Phase) -> usize {
    let planned_count = if phase == Phase::Map { view.planned_map_count } else { view.planned_reducer_count };
    let task_count = match view.phases.get(&phase) {
        Some(phase_view) if phase_view.finished_at.is_some() => phase_view.completed_task_count as usize,
        Some(phase_view) => planned_count.max(phase_view.completed_task_count as usize),
        None => planned_count,
    };
    task_count + view.steps.iter().map(|step_view| count_tasks(step_view, phase)).sum::<usize>()
}

fn build_step(detail: &JobDetail, step_index: usize, view: &JobView) -> Value {
    json!({
        "name": view.step_name(),
        "round": view.round(),
        "status": detail.get_status(Some(step_index)),
        "start": view.started_at.as_secs_f64(),
        "seconds": view.elapsed().as_secs_f64(),
        "record_counts": [view.counters.get(counters::MAP_INPUT_RECORDS), view.output_record_count()],
        "round_state": view.round_state,
    })
}

/// Builds an array in the order of `ATTEMPT_FIELDS` in `assets/job.js`. A job can have tens of thousands of
/// attempts, and an array is smaller than an object.
fn build_attempt(view: &JobView, index: usize, row: &AttemptRow, label: &str) -> Value {
    let status = if row.is_reused { json!("reused") } else { json!(row.status) };
    json!([
        index,
        label,
        row.attempt.task.phase,
        status,
        row.slot,
        row.node,
        row.started_at.as_secs_f64(),
        row.finished_at.unwrap_or(view.now).as_secs_f64(),
        row.input,
        row.record_counts,
        row.log.len(),
        row.message
    ])
}

fn build_failure(detail: &JobDetail, step: Option<usize>, failure: &CommandFailure) -> Value {
    let attempt_index = detail.attempts.iter().position(|row| row.step == step && row.attempt == failure.attempt);
    let cause = reporting::describe_cause(failure)
        .map(|cause| json!({ "label": cause.label, "text": cause.text, "record_lines": cause.record_lines }));
    json!({
        "title": failure.to_string(),
        "command": failure.command,
        "likely_reason": reporting::get_likely_reason(failure.exit_reason),
        "attempt_index": attempt_index,
        "stderr": failure.stderr_tail,
        "cause": cause,
        "reproduce_command": failure.reproduce_command,
    })
}
