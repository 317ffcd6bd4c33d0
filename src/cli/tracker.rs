//! The subcommands that use the job history: `jobs`, `logs`, `kill` and `ui`.

use std::ffi::OsString;
use std::fmt::Write;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use clap::Parser;

use super::arguments::parse_arguments;
use super::execute::print_result;
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::model::event::JobOutcome;
use crate::model::status::JobStatus;
use crate::reporting;
use crate::reporting::history::{AttemptRow, HistoryEntry, HistoryStore, JobDetail};
use crate::reporting::web;
use crate::util::sys::{process, temp_directory, terminal};
use crate::util::text;

/// The number of recent jobs that `jobs` lists on a terminal. Older jobs are listed only while they are running.
const MAX_LISTED_JOBS: usize = 30;
/// The maximum number of running attempts, and of notes, that `jobs ID` prints.
const MAX_DETAIL_ROWS: usize = 20;
/// `jobs` truncates its rows only on a terminal with more columns than this.
const MIN_TRUNCATION_WIDTH: usize = 60;
/// The timeout of `kill`, which includes the time for the stop request to propagate through a network file system.
const KILL_TIMEOUT: Duration = Duration::from_secs(75);
const KILL_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// List the recorded jobs, or show one
#[derive(Parser)]
pub struct JobsArgs {
    /// A job ID, or `last`
    id: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Print what a job's commands wrote to stderr
#[derive(Parser)]
pub struct LogsArgs {
    /// A job ID, or `last`
    id: String,
    /// Only this task, such as map-3; or a phase, a step, or STEP/TASK
    task: Option<String>,
}

/// Stop a running job
#[derive(Parser)]
pub struct KillArgs {
    /// A job ID, or `last`
    id: String,
}

/// Show running and past jobs in a browser
#[derive(Parser)]
pub struct UiArgs {
    /// The port on the loopback address [default: any free port]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

fn format_elapsed_time(seconds: f64) -> String {
    if seconds < 100.0 {
        format!("{seconds:.1} s")
    } else {
        humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
    }
}

pub fn print_jobs(arguments: &[OsString]) -> Result<JobOutcome> {
    let JobsArgs { id, json } = parse_arguments(arguments);
    let history = HistoryStore::from_environment()?;
    if let Some(id) = id {
        let detail = JobDetail::read(history.find_entry(&id)?)?;
        if json {
            return print_result(&format!("{:#}\n", web::build_job_summary(&detail, None)));
        }
        return print_result(&format_job_detail(&detail));
    }
    if let Err(error) = history.check_usable() {
        reporting::print_diagnostic(error);
    }
    if json {
        let entries: serde_json::Value = history.iter_entries().map(|entry| entry.to_json()).collect();
        return print_result(&format!("{entries:#}\n"));
    }
    print_result(&format_job_list(&history.iter_entries().collect::<Vec<_>>()))
}

fn format_job_list(entries: &[HistoryEntry]) -> String {
    if entries.is_empty() {
        return "No jobs have been recorded yet.\n".to_owned();
    }
    let is_terminal = std::io::stdout().is_terminal();
    let terminal_width = terminal::get_terminal_width(std::io::stdout());
    let max_width = terminal_width.filter(|&width| width > MIN_TRUNCATION_WIDTH).unwrap_or(usize::MAX);
    let mut output = format!("{:>5}  {:<10} {:<17}{:>11}  COMMAND\n", "ID", "STATUS", "STARTED", "ELAPSED");
    let mut omitted_count = 0;
    for (index, entry) in entries.iter().enumerate() {
        if is_terminal && index >= MAX_LISTED_JOBS && entry.status != JobStatus::Running {
            omitted_count += 1;
            continue;
        }
        let row = format!(
            "{:>5}  {:<10} {:<17}{:>11}  {}",
            entry.id,
            entry.status,
            entry.local_start_time().strftime("%F %R").to_string(),
            format_elapsed_time(entry.elapsed_seconds),
            entry.header.command
        );
        let _ = writeln!(output, "{}", console::truncate_str(&row, max_width, "…"));
    }
    if omitted_count > 0 {
        let omitted_jobs = text::format_count(omitted_count, "older job");
        let _ = writeln!(output, "and {omitted_jobs}; pipe the output or pass --json to list all");
    }
    output
}

fn format_job_detail(detail: &JobDetail) -> String {
    let JobDetail { entry, view, .. } = detail;
    let mut output = format!("job {}: {}\n", entry.id, entry.status);
    let mut write_row = |label: &str, value: &str| {
        let _ = writeln!(output, "  {:<11}{}", format!("{label}:"), value.replace('\n', "\n             "));
    };
    write_row("command", &entry.header.command);
    write_row("directory", &format!("{} on {}", entry.header.directory, entry.header.host));
    write_row("started", &entry.local_start_time().strftime("%F %T").to_string());
    write_row("elapsed", &format_elapsed_time(entry.elapsed_seconds));
    if entry.status == JobStatus::Running {
        if let Some(reason) = &view.wait_reason {
            write_row("waiting", reason);
        }
        for job in view.steps.iter().chain([view]) {
            if job.outcome.is_none()
                && let Some(progress) = job.describe_progress()
            {
                write_row("progress", &progress);
            }
        }
    }
    for row in detail.attempts.iter().filter(|row| row.status == JobStatus::Running).take(MAX_DETAIL_ROWS) {
        write_row("running", &format_running_attempt(detail, row));
    }
    for (_, note) in detail.notes.iter().take(MAX_DETAIL_ROWS) {
        write_row("note", note);
    }
    for note in reporting::describe_reuse(view) {
        write_row("note", &note);
    }
    if !view.phases.is_empty() || view.is_pipeline {
        let _ = write!(output, "\n{}", reporting::format_statistics(view));
    }
    if let Some((step, failure)) = &detail.failure {
        let (label, input) =
            match detail.attempts.iter().find(|row| row.step == *step && row.attempt == failure.attempt) {
                Some(row) => (detail.format_label_with_node(row), &row.input[..]),
                None => (failure.attempt.to_string(), ""),
            };
        output.push('\n');
        output += &reporting::format_failure_summary(failure, &label, input);
        output += &reporting::format_failure_cause(failure, &entry.header.command);
    } else if let Some(JobOutcome::Failed(error)) = &view.outcome
        && entry.status == JobStatus::Failed
    {
        let _ = writeln!(output, "\n{error}");
    }
    output
}

fn format_running_attempt(detail: &JobDetail, row: &AttemptRow) -> String {
    let elapsed_time = format_elapsed_time((detail.view.now - row.started_at).as_secs_f64());
    let description = format!("{} ({}), for {elapsed_time}", detail.format_label_with_node(row), row.input);
    match &row.message {
        Some(message) => format!("{description}: {message}"),
        None => description,
    }
}

/// Returns true if each `/`-separated component of `filter` is the name of the attempt's task, phase or step.
fn matches_task_filter(detail: &JobDetail, row: &AttemptRow, filter: &str) -> bool {
    let task_name = row.attempt.task.to_string();
    let phase_name = row.attempt.task.phase.to_string();
    let step_name = detail.view.get_step_view(row.step).step_name_and_round.as_ref().map(|(name, _)| name.as_str());
    filter.split('/').all(|component| component == task_name || component == phase_name || Some(component) == step_name)
}

pub fn print_logs(arguments: &[OsString]) -> Result<JobOutcome> {
    let LogsArgs { id, task } = parse_arguments(arguments);
    let detail = JobDetail::read(HistoryStore::from_environment()?.find_entry(&id)?)?;
    let mut rows: Vec<_> = detail.attempts.iter().collect();
    if let Some(filter) = &task {
        rows.retain(|row| matches_task_filter(&detail, row, filter));
        if rows.is_empty() {
            let step_names: String = detail.planned_steps.iter().map(|name| format!("{name}, ")).collect();
            bail_usage!(
                "job {} has no task {}; expected a task name such as {step_names}map-0 or reduce-0",
                detail.entry.id,
                text::escape_bytes(filter.as_bytes())
            );
        }
    }
    let mut output = String::new();
    for row in rows {
        for line in &row.log {
            let _ = writeln!(output, "[{}] {line}", detail.format_label_with_node(row));
        }
    }
    if output.is_empty() {
        reporting::print_diagnostic("nothing was written to stderr");
    }
    print_result(&output)
}

/// Writes a stop request for the job, and waits up to `KILL_TIMEOUT` for it to stop.
pub fn kill_job(arguments: &[OsString]) -> Result<JobOutcome> {
    let history = HistoryStore::from_environment()?;
    let HistoryEntry { id, status, header, .. } = history.find_entry(&parse_arguments::<KillArgs>(arguments).id)?;
    if status != JobStatus::Running {
        return Err(Error::Fatal(format!("job {id} is not running; its status is {status}")));
    }
    let request_path = history.get_stop_request_path(id);
    temp_directory::create_private_file(&request_path).with_path_context("write", &request_path)?;
    if header.host == process::get_host_name() {
        // A driver that Ctrl-Z has suspended cannot poll for the request.
        process::resume_process(header.pid);
    }
    let request_time = Instant::now();
    while request_time.elapsed() < KILL_TIMEOUT {
        let status = history.find_entry(&id.to_string())?.status;
        if status != JobStatus::Running {
            let _ = std::fs::remove_file(&request_path);
            return print_result(&format!("job {id}: {status}\n"));
        }
        std::thread::sleep(KILL_POLL_INTERVAL);
    }
    Err(Error::Fatal(format!(
        "job {id} is still running as process {} on {}, {} s after the stop request",
        header.pid,
        header.host,
        KILL_TIMEOUT.as_secs()
    )))
}

pub fn serve_ui(arguments: &[OsString]) -> Result<JobOutcome> {
    let history = HistoryStore::from_environment()?;
    let port = parse_arguments::<UiArgs>(arguments).port.unwrap_or(0);
    web::run_server(history, port, |url| {
        let _ = print_result(&format!("{url}\n"));
        reporting::print_diagnostic(
            "open that URL in a browser; it contains the access token, so do not share it. Ctrl-C stops the server.",
        );
    })?;
    Ok(JobOutcome::Succeeded)
}
