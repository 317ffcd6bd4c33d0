//! Parses a child's stderr in bounded memory into counters, a status, log lines and a tail for the failure report.

use bstr::ByteSlice;

use crate::model::counters::{self, Counters};
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::monitor::AttemptMonitor;
use crate::util::text;

const MAX_LINE_LENGTH: usize = 2000;
const MAX_STATUS_LENGTH: usize = 200;
const MAX_EMITTED_LINES: usize = 1000;
const MAX_TAIL_LINES: usize = 30;
const MAX_TAIL_BYTES: usize = 8 << 10;

/// An incremental parser of one child's stderr. A line ends with LF, CR or CRLF.
pub struct StderrParser<'a> {
    /// `None` for a rerun, which emits no events.
    monitor: Option<&'a AttemptMonitor>,
    /// The prefix of counter and status lines.
    reporter_prefix: &'a [u8],
    pub counters: Counters,
    partial_line: Vec<u8>,
    /// Whether the previous line ended with CR.
    is_after_cr: bool,
    log_line_count: usize,
    /// The most recent log lines, each followed by LF.
    tail: Vec<u8>,
    /// The last status in the current chunk. Earlier statuses in the chunk are not emitted.
    pending_status: Option<Vec<u8>>,
}

impl<'a> StderrParser<'a> {
    pub fn new(monitor: Option<&'a AttemptMonitor>, reporter_prefix: &'a [u8]) -> Self {
        Self {
            monitor,
            reporter_prefix,
            counters: Counters::default(),
            partial_line: Vec::new(),
            is_after_cr: false,
            log_line_count: 0,
            tail: Vec::new(),
            pending_status: None,
        }
    }

    pub fn parse_chunk(&mut self, mut bytes: &[u8]) -> Result<()> {
        let mut may_skip = true;
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let completes_crlf = self.is_after_cr && end == 0 && self.partial_line.is_empty() && bytes[0] == b'\n';
            self.is_after_cr = bytes[end] == b'\r';
            self.extend_line(&bytes[..end]);
            if !completes_crlf {
                self.finish_line()?;
            }
            bytes = &bytes[end + 1..];
            // Beyond `MAX_EMITTED_LINES`, only the tail of a chunk without reporter lines is needed. The search for
            // the prefix runs once per chunk.
            if self.log_line_count > MAX_EMITTED_LINES && may_skip {
                may_skip = false;
                if !bytes.contains_str(self.reporter_prefix) {
                    let tail_offset = memchr::memrchr_iter(b'\n', bytes).nth(MAX_TAIL_LINES).map_or(0, |end| end + 1);
                    bytes = &bytes[tail_offset..];
                }
            }
        }
        self.extend_line(bytes);
        if let (Some(monitor), Some(status)) = (self.monitor, self.pending_status.take()) {
            monitor.emit_event(Event::Status {
                attempt: monitor.attempt,
                text: text::format_excerpt(status.trim_ascii(), MAX_STATUS_LENGTH),
            });
        }
        Ok(())
    }

    /// Parses the last line if it has no terminator.
    pub fn finish(&mut self) -> Result<()> {
        if self.partial_line.is_empty() { Ok(()) } else { self.parse_chunk(b"\n") }
    }

    fn extend_line(&mut self, bytes: &[u8]) {
        // One byte beyond `MAX_LINE_LENGTH` is kept so that `format_excerpt` marks the line as truncated.
        let remaining_capacity = MAX_LINE_LENGTH + 1 - self.partial_line.len();
        self.partial_line.extend_from_slice(&bytes[..bytes.len().min(remaining_capacity)]);
    }

    fn finish_line(&mut self) -> Result<()> {
        let mut line = std::mem::take(&mut self.partial_line);
        let report = line.strip_prefix(self.reporter_prefix).unwrap_or_default();
        if let Some(update) = report.strip_prefix(b"counter:").and_then(parse_counter_update) {
            if self.counters.add_by_name(&update.group.to_str_lossy(), &update.name.to_str_lossy(), update.amount) {
                self.counters.check_limit()?;
            }
        } else if let Some(status) = report.strip_prefix(b"status:") {
            self.pending_status = Some(status.to_vec());
        } else {
            if report.starts_with(b"counter") {
                self.record_malformed_counter();
            }
            self.log_line(&line);
        }
        line.clear();
        self.partial_line = line;
        Ok(())
    }

    fn record_malformed_counter(&mut self) {
        self.counters.add(counters::MALFORMED_REPORTS, 1);
        if let Some(monitor) = self.monitor
            && self.counters.get(counters::MALFORMED_REPORTS) == 1
        {
            let prefix = text::escape_bytes(self.reporter_prefix);
            monitor.emit_event(Event::Warning(format!(
                "a counter line is ignored; expected {prefix}counter:GROUP,NAME,AMOUNT, where AMOUNT is an integer with no leading space"
            )));
        }
    }

    fn log_line(&mut self, line: &[u8]) {
        self.log_line_count += 1;
        if let Some(monitor) = self.monitor
            && self.log_line_count <= MAX_EMITTED_LINES + 1
        {
            let line = if self.log_line_count <= MAX_EMITTED_LINES {
                text::format_excerpt(line, MAX_LINE_LENGTH)
            } else {
                "(further lines are not shown)".to_owned()
            };
            monitor.emit_event(Event::Stderr { attempt: monitor.attempt, line });
        }
        self.tail.extend_from_slice(line);
        self.tail.push(b'\n');
        if self.tail.len() > 4 * MAX_TAIL_BYTES {
            self.tail.drain(..self.tail.len() - 2 * MAX_TAIL_BYTES);
        }
    }

    /// Returns the last log lines, up to [`MAX_TAIL_LINES`] and [`MAX_TAIL_BYTES`].
    pub fn format_tail(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut byte_count = 0;
        for line in self.tail.lines().rev().take(MAX_TAIL_LINES) {
            byte_count += line.len() + 1;
            if byte_count > MAX_TAIL_BYTES {
                break;
            }
            lines.push(text::format_excerpt(line, MAX_LINE_LENGTH));
        }
        lines.reverse();
        lines
    }
}

/// The fields of a counter line.
struct CounterUpdate<'a> {
    group: &'a [u8],
    name: &'a [u8],
    amount: i64,
}

/// Parses `GROUP,NAME,AMOUNT` as Hadoop does: there must be exactly three fields, and only the ends of `text` are
/// trimmed.
fn parse_counter_update(text: &[u8]) -> Option<CounterUpdate<'_>> {
    let (group, rest) = text.trim_ascii().split_once_str(",")?;
    let (name, amount) = rest.split_once_str(",")?;
    Some(CounterUpdate { group, name, amount: amount.to_str().ok()?.parse().ok()? })
}
