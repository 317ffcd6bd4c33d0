//! Delays the commands' stderr lines before they are printed. If many tasks crash in the same way, the output
//! of the crash then appears only once, in the failure report.

use std::collections::VecDeque;
use std::time::Duration;

const PRINT_DELAY: Duration = Duration::from_millis(300);
/// The maximum number of lines that are accepted from all tasks together.
const MAX_LINES: usize = 5000;
/// The maximum number of bytes that are accepted from all tasks together.
const MAX_BYTES: usize = 500_000;

struct PendingLogLine {
    received_at: Duration,
    attempt_label: String,
    text: String,
}

/// A queue of the stderr lines that have not been printed yet. Attempts are identified by their labels.
#[derive(Default)]
pub struct TaskLog {
    pending_lines: VecDeque<PendingLogLine>,
    accepted_line_count: usize,
    accepted_bytes: usize,
}

impl TaskLog {
    fn is_limit_reached(&self) -> bool {
        self.accepted_line_count >= MAX_LINES || self.accepted_bytes >= MAX_BYTES
    }

    /// Queues `line`, or drops it if [`MAX_LINES`] or [`MAX_BYTES`] has been reached.
    pub fn push_line(&mut self, received_at: Duration, attempt_label: &str, line: &str) {
        if self.is_limit_reached() {
            return;
        }
        let create_line =
            |text: &str| PendingLogLine { received_at, attempt_label: attempt_label.to_owned(), text: text.to_owned() };
        self.accepted_line_count += 1;
        self.accepted_bytes += line.len();
        self.pending_lines.push_back(create_line(line));
        if self.is_limit_reached() {
            self.pending_lines.push_back(create_line("(the job's further stderr is not shown)"));
        }
    }

    /// Removes and formats the lines that were received at least [`PRINT_DELAY`] before `now`.
    pub fn take_due_lines(&mut self, now: Duration) -> String {
        let due_count = self.pending_lines.partition_point(|line| line.received_at + PRINT_DELAY <= now);
        self.pending_lines.drain(..due_count).map(|line| format_log_line(&line.attempt_label, &line.text)).collect()
    }

    /// Removes the lines of `attempt_label`, and formats all but the last `discard_count` of them.
    pub fn take_attempt_lines(&mut self, attempt_label: &str, discard_count: usize) -> String {
        let mut lines: Vec<_> = self
            .pending_lines
            .iter()
            .filter(|line| line.attempt_label == attempt_label)
            .map(|line| format_log_line(attempt_label, &line.text))
            .collect();
        self.pending_lines.retain(|line| line.attempt_label != attempt_label);
        lines.truncate(lines.len().saturating_sub(discard_count));
        lines.concat()
    }

    pub fn clear(&mut self) {
        self.pending_lines.clear();
    }
}

pub fn format_log_line(attempt_label: &str, line: &str) -> String {
    format!("[{attempt_label}] {line}\n")
}
