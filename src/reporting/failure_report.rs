//! Formats the report on a failed command: the summary, printed immediately, and the cause, printed after diagnosis.

use std::fmt::Write;

use super::task_log::format_log_line;
use crate::model::failure::{CommandFailure, Diagnosis, ExitReason, FailureCondition, InconclusiveReason};
use crate::model::id::Role;

/// A [`Diagnosis`] formatted for display.
pub struct CauseDescription<'a> {
    /// The label of the report row.
    pub label: &'static str,
    pub text: String,
    /// The lines of the bad record. Empty if no record was identified.
    pub record_lines: &'a [String],
}

fn append_row(report: &mut String, label: &str, text: &str) {
    let label = if label.is_empty() { String::new() } else { format!("{label}:") };
    let _ = writeln!(report, "  {label:<11}{text}");
}

/// Formats the command's last stderr lines and its exit reason. `attempt_label` and `input` identify the task.
pub fn format_failure_summary(failure: &CommandFailure, attempt_label: &str, input: &str) -> String {
    let mut report: String = failure.stderr_tail.iter().map(|line| format_log_line(attempt_label, line)).collect();
    let _ = writeln!(report, "mrstream: {failure}");
    append_row(&mut report, "command", &failure.command);
    if let Some(pipeline_command) = &failure.pipeline_command
        && *pipeline_command != failure.command
    {
        append_row(&mut report, "failed in", pipeline_command);
    }
    append_row(&mut report, "task", &format!("{attempt_label} ({input})"));
    if let Some(reason) = get_likely_reason(failure.exit_reason) {
        append_row(&mut report, "likely", reason);
    }
    report
}

/// Returns the usual cause of `exit_reason` and its remedy, if one is known.
pub fn get_likely_reason(exit_reason: ExitReason) -> Option<&'static str> {
    Some(match exit_reason {
        ExitReason::Signal(libc::SIGKILL) => {
            "it ran out of memory and the kernel killed it; lower --jobs or --memory, or reduce its memory usage"
        }
        ExitReason::Signal(libc::SIGSEGV | libc::SIGBUS) => {
            "a segmentation fault: a bug in native code, or a stack overflow from deep recursion"
        }
        ExitReason::Signal(libc::SIGXCPU) => "it exceeded the CPU time limit (ulimit -t)",
        ExitReason::Signal(libc::SIGXFSZ) => "it exceeded the file size limit (ulimit -f)",
        ExitReason::Timeout(_) => {
            "the command may be hung; if it is slow, raise --timeout or print reporter:status:TEXT on stderr"
        }
        ExitReason::OutputTruncated => "a command was started with `&`; make the script `wait` for it",
        _ => return None,
    })
}

/// Formats the row that announces the bisection of the input of the `role` command.
pub fn format_rerun_notice(role: Role) -> String {
    let unit = if role == Role::Mapper { "record" } else { "key" };
    let text = format!("rerunning the {role} on parts of its input to find the {unit} (--no-diagnose disables this)");
    let mut report = String::new();
    append_row(&mut report, "diagnosis", &text);
    report
}

/// Describes the diagnosis of `failure`, if it has one.
pub fn describe_cause(failure: &CommandFailure) -> Option<CauseDescription<'_>> {
    Some(match failure.diagnosis.as_ref()? {
        Diagnosis::BadRecord { location, text, condition } => {
            let suffix = match condition {
                FailureCondition::Isolated => "",
                FailureCondition::EveryRecord if failure.role == Role::Mapper => {
                    " (it fails on every record tried, but not on empty input)"
                }
                FailureCondition::EveryRecord => " (it fails on every key tried, but not on empty input)",
                FailureCondition::Header => " (if this line is a header, --header skip drops it)",
                FailureCondition::AfterEarlierInput => " (it fails only after reading the preceding records)",
            };
            CauseDescription { label: "cause", text: format!("{location}{suffix}"), record_lines: text }
        }
        Diagnosis::AnyInput => {
            let text = "independent of the data: it fails on any input, even empty input".to_owned();
            CauseDescription { label: "cause", text, record_lines: &[] }
        }
        Diagnosis::NoInput => {
            let text = "this task has no records, and it fails on empty input".to_owned();
            CauseDescription { label: "cause", text, record_lines: &[] }
        }
        Diagnosis::Range { location, unsafe_reason: Some(reason), .. } => {
            let text = format!(
                "{location} (not rerun to find the record, because the {} {reason}; --assume-hermetic allows reruns)",
                failure.role
            );
            CauseDescription { label: "had read", text, record_lines: &[] }
        }
        Diagnosis::Range { location, reason, .. } => {
            let suffix = match reason {
                InconclusiveReason::NotAttempted => "",
                InconclusiveReason::TimedOut => " (bisection did not finish within 5 seconds)",
                InconclusiveReason::NotReproducible => " (it did not fail again on the same input)",
                InconclusiveReason::NoSingleRecord => " (no single record causes it)",
            };
            CauseDescription { label: "had read", text: format!("{location}{suffix}"), record_lines: &[] }
        }
    })
}

/// Formats the diagnosis and a command that reproduces the failure. `invocation`, the job's command line, is
/// used if `failure` has no `reproduce_command`.
pub fn format_failure_cause(failure: &CommandFailure, invocation: &str) -> String {
    let mut report = String::new();
    if let Some(cause) = describe_cause(failure) {
        append_row(&mut report, cause.label, &cause.text);
        for line in cause.record_lines {
            append_row(&mut report, "", line);
        }
    }
    let _ = writeln!(report, "To reproduce:\n  {}", failure.reproduce_command.as_deref().unwrap_or(invocation));
    report
}
