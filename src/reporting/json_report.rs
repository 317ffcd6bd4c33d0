//! The JSON report that `--report` writes. Its field names are a documented interface.

use std::io::{self, Write};

use serde_json::json;

use super::JobView;
use crate::model::error::Error;
use crate::model::event::JobOutcome;
use crate::model::id::{Phase, Role};
use crate::model::status::JobStatus;

pub fn write_report(view: &JobView, mut writer: impl Write) -> io::Result<()> {
    writer.write_all(format!("{:#}\n", build_report(view)).as_bytes())
}

/// Builds the report of a job. The report of a pipeline contains one report per step and round, in `steps`.
pub fn build_report(view: &JobView) -> serde_json::Value {
    // The report documents two statuses, so a killed job is "failed" here, with the signal in `error`.
    let has_succeeded =
        view.outcome.as_ref().is_none_or(|outcome| JobStatus::from_outcome(outcome) == JobStatus::Succeeded);
    let (error, failure) = match view.outcome.as_ref().filter(|_| !has_succeeded) {
        None | Some(JobOutcome::Succeeded) => (None, None),
        Some(JobOutcome::Failed(Error::Command(failure))) => (Some(failure.to_string()), Some(failure)),
        Some(JobOutcome::Failed(error)) => (Some(error.to_string()), None),
        Some(JobOutcome::Interrupted(signal)) => (Some(format!("interrupted by signal {signal}")), None),
    };
    let get_phase_seconds = |phase| view.get_phase_duration(phase).as_secs_f64();
    let get_cpu_seconds = |role| view.command_cpu.get(role).as_secs_f64();
    let mut report = json!({
        "job": view.job_id.map(|job_id| job_id.to_string()),
        "status": if has_succeeded { JobStatus::Succeeded } else { JobStatus::Failed },
        "error": error,
        "failure": failure.map(|failure| json!({
            "task": failure.attempt.task.to_string(),
            "stage": failure.role,
            "command": failure.command,
            "ending": failure.exit_reason,
            "stderr": failure.stderr_tail,
            "diagnosis": failure.diagnosis,
            "reproduce": failure.reproduce_command,
        })),
        "memory": view.memory_limit,
        "counters": view.counters,
        "splits": view.split_decisions.values().collect::<Vec<_>>(),
        "seconds": {
            "total": view.elapsed().as_secs_f64(),
            "map": get_phase_seconds(Phase::Map),
            "shuffle": get_phase_seconds(Phase::Shuffle),
            "reduce": get_phase_seconds(Phase::Reduce),
        },
        "cpu_seconds": {
            "mapper": get_cpu_seconds(Role::Mapper),
            "combiner": get_cpu_seconds(Role::Combiner),
            "reducer": get_cpu_seconds(Role::Reducer),
            "mrstream": view.engine_cpu.as_secs_f64(),
        },
    });
    if let Some((name, round)) = &view.step_name_and_round {
        report["step"] = json!(name);
        report["round"] = json!(round);
    }
    if view.is_pipeline {
        report["steps"] = view.steps.iter().map(build_report).collect();
    }
    report
}
