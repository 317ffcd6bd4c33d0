//! Prints a job's progress, messages and final summary to stderr.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use super::progress::ProgressBars;
use super::task_log::TaskLog;
use super::{JobView, advice, failure_report, summary};
use crate::engine::job::EventListener;
use crate::model::error::Error;
use crate::model::event::{Event, EventRecord, JobOutcome};
use crate::model::id::Phase;
use crate::util::sys::terminal;

/// A job that finishes within this time shows no progress bars.
const PROGRESS_DELAY: Duration = Duration::from_millis(200);

/// The configuration of a [`Console`].
pub struct ConsoleOptions {
    pub quiet: bool,
    /// The job's ID in the history.
    pub history_id: Option<u64>,
    /// The step name and the phase, if any, whose output reaches the terminal. Progress bars would corrupt it.
    pub terminal_output_phase: Option<(Option<String>, Phase)>,
    /// The command line that started the job.
    pub invocation: String,
    pub compat_logger: Option<CompatLogger>,
}

/// Formats the log lines of an emulated tool for one event, given the job's current state.
pub type EventFormatter = Box<dyn Fn(&Event, &JobView) -> String>;

/// Prints the log of the emulated tool, Hadoop or madoop. It replaces the job summary.
pub struct CompatLogger {
    /// Whether the log goes to stdout instead of stderr.
    pub writes_to_stdout: bool,
    pub format_event: EventFormatter,
}

/// The event listener that reports a run on the terminal.
pub struct Console {
    pub view: JobView,
    options: ConsoleOptions,
    /// Whether stderr is a terminal and `--quiet` is off.
    is_interactive: bool,
    progress_bars: Option<ProgressBars>,
    task_log: TaskLog,
    /// Whether the failure summary has been printed.
    has_fatal_failure: bool,
    has_announced_skipping: bool,
    /// Messages already printed, used to suppress the duplicates from other tasks and other rounds of a loop.
    printed_messages: HashSet<String>,
}

/// Prints `message` to stderr with the prefix `mrstream: `. Lines after the first are indented.
pub fn print_diagnostic(message: impl Display) {
    write_stderr(&format_diagnostic(message));
}

fn format_diagnostic(message: impl Display) -> String {
    format!("mrstream: {}\n", message.to_string().replace('\n', "\n  "))
}

fn write_stderr(text: &str) {
    // An error on stderr cannot be reported anywhere.
    let _ = io::stderr().write_all(text.as_bytes());
}

fn write_stdout(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}

impl Console {
    pub fn new(options: ConsoleOptions) -> Self {
        // A terminal without a width belongs to a program that parses stderr, such as mrjob.
        let is_interactive = !options.quiet && terminal::get_terminal_width(io::stderr()).is_some();
        let mut view = JobView::new();
        view.is_hadoop_dialect = options.compat_logger.is_some();
        Self {
            view,
            options,
            is_interactive,
            progress_bars: None,
            task_log: TaskLog::default(),
            has_fatal_failure: false,
            has_announced_skipping: false,
            printed_messages: HashSet::new(),
        }
    }

    fn write_above_bars(&self, text: &str, write_text: fn(&str)) {
        if text.is_empty() {
            return;
        }
        match &self.progress_bars {
            Some(progress_bars) => progress_bars.suspend_while(|| write_text(text)),
            None => write_text(text),
        }
    }

    fn print_message(&self, message: impl Display) {
        self.write_above_bars(&format_diagnostic(message), write_stderr);
    }

    /// Returns a label such as `count: map-3 on n2` for the attempt of `record`, or an empty string if it has none.
    fn format_attempt_label(&self, record: &EventRecord) -> String {
        let Some(attempt) = record.event.attempt() else { return String::new() };
        let job = self.view.get_step_view(record.step);
        let prefix = job.format_title_prefix();
        match job.running_attempts.get(&attempt).and_then(|attempt_view| attempt_view.node.as_ref()) {
            Some(node) => format!("{prefix}{attempt} on {node}"),
            None => format!("{prefix}{attempt}"),
        }
    }

    /// Prints or discards the buffered stderr of the attempt `label`, if `event` ends its command.
    fn flush_attempt_log(&mut self, event: &Event, label: &str) {
        let discard_count = match event {
            // Only the stderr of a task's last attempt is printed in full.
            Event::AttemptFailed { will_retry: true, .. } => usize::MAX,
            Event::AttemptSucceeded { .. } | Event::AttemptFailed { .. } => 0,
            // The failure summary prints these lines.
            Event::FatalFailure(failure) => failure.stderr_tail.len(),
            // A crash on a record that will be skipped is expected.
            Event::AttemptCancelled { .. } | Event::Rerunning { .. } => usize::MAX,
            _ => return,
        };
        let lines = self.task_log.take_attempt_lines(label, discard_count);
        self.write_above_bars(&lines, write_stderr);
    }

    /// Prints mrstream's message for `record`, if it has one. `label` identifies the record's attempt.
    fn report_event(&mut self, record: &EventRecord, label: &str) {
        let is_quiet = self.options.quiet;
        let job = self.view.get_step_view(record.step);
        match &record.event {
            Event::PhaseStarted { .. } if self.is_printing_output() => self.progress_bars = None,
            Event::Waiting(Some(reason)) if !is_quiet => self.print_message(reason),
            Event::Stderr { line, .. } => self.task_log.push_line(record.elapsed, label, line),
            // The message repeats after 1, 2, 4, 8, ... minutes.
            Event::AttemptIdle { duration, .. } if duration.as_secs().div_ceil(60).is_power_of_two() && !is_quiet => {
                self.print_message(format_args!(
                    "{label} has been idle for {}: it has not read input, written output or reported status",
                    humantime::format_duration(*duration)
                ));
            }
            Event::FatalFailure(failure) => {
                self.progress_bars = None;
                self.has_fatal_failure = true;
                self.task_log.clear();
                let input = job.running_attempts.get(&failure.attempt).map_or("", |attempt_view| &attempt_view.input);
                write_stderr(&failure_report::format_failure_summary(failure, label, input));
            }
            Event::Rerunning { role, is_skipping: false, .. } => {
                write_stderr(&failure_report::format_rerun_notice(*role));
            }
            Event::Rerunning { .. } if !self.has_announced_skipping => {
                self.has_announced_skipping = true;
                self.print_message(
                    "the mapper crashed; rerunning it on parts of its input to find the records to skip",
                );
            }
            Event::AttemptFailed { error: Error::Command(failure), will_retry: true, .. } => {
                let last_line = failure.stderr_tail.last().map_or(String::new(), |line| format!(" ({line})"));
                self.print_message(format_args!("{label}: {failure}{last_line}; retrying"));
            }
            Event::AttemptFailed { error: Error::NodeLost(message), will_retry: true, .. }
                if self.printed_messages.insert(message.clone()) =>
            {
                self.print_message(format_args!("{message}\nIts tasks will be retried on other nodes."));
            }
            Event::RoundMeasured { step, round, state } if self.is_interactive => {
                self.print_message(format_args!("{step}, round {round}: {state}"));
            }
            Event::Note(_) if is_quiet => {}
            Event::Note(message) | Event::Warning(message) if self.printed_messages.insert(message.clone()) => {
                self.print_message(job.format_title_prefix() + message);
            }
            Event::JobFinished { outcome, .. } if record.step.is_none() => self.report_outcome(outcome),
            _ => {}
        }
    }

    fn report_outcome(&mut self, outcome: &JobOutcome) {
        if !self.options.quiet && !self.has_fatal_failure {
            for note in summary::describe_reuse(&self.view) {
                self.print_message(note);
            }
        }
        self.progress_bars = None;
        match outcome {
            JobOutcome::Succeeded if self.is_interactive && self.options.compat_logger.is_none() => {
                write_stderr(&summary::format_summary(&self.view, self.options.history_id));
            }
            JobOutcome::Succeeded if self.is_interactive => {
                for message in advice::generate_advice(&self.view) {
                    print_diagnostic(message);
                }
            }
            JobOutcome::Succeeded | JobOutcome::Failed(Error::StdoutClosed) => {}
            JobOutcome::Failed(Error::Command(failure)) => {
                write_stderr(&failure_report::format_failure_cause(failure, &self.options.invocation));
            }
            JobOutcome::Failed(error) => print_diagnostic(error),
            JobOutcome::Interrupted(signal) => {
                let signal_name = signal_hook::low_level::signal_name(*signal).unwrap_or("a signal");
                print_diagnostic(format_args!("stopped by {signal_name}"));
            }
        }
    }

    fn write_compat_log(&self, event: &Event) {
        if let Some(logger) = &self.options.compat_logger
            && !self.options.quiet
        {
            let text = (logger.format_event)(event, &self.view);
            self.write_above_bars(&text, if logger.writes_to_stdout { write_stdout } else { write_stderr });
        }
    }

    /// Returns whether the phase whose output reaches the terminal has started.
    fn is_printing_output(&self) -> bool {
        let Some((step_name, phase)) = &self.options.terminal_output_phase else { return false };
        let latest_job = self.view.steps.last().unwrap_or(&self.view);
        latest_job.step_name() == step_name.as_deref() && latest_job.phases.contains_key(phase)
    }
}

impl EventListener for Console {
    fn on_event(&mut self, record: &EventRecord) {
        // The label is formatted first, because the view drops the node name of an attempt that ends.
        let label = self.format_attempt_label(record);
        self.view.apply_event(record);
        self.flush_attempt_log(&record.event, &label);
        self.report_event(record, &label);
        self.write_compat_log(&record.event);
    }

    fn on_tick(&mut self, now: Duration) {
        self.view.advance_clock(now);
        let lines = self.task_log.take_due_lines(now);
        self.write_above_bars(&lines, write_stderr);
        if self.is_interactive && now >= PROGRESS_DELAY && !self.has_fatal_failure && !self.is_printing_output() {
            self.progress_bars.get_or_insert_default().draw_run(&self.view);
        }
    }
}
