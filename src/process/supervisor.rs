//! Supervises one running child. While the calling thread waits for the child's stdout, it also reads stderr and
//! checks for the idle timeout, cancellation and the child's exit.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use os_pipe::PipeReader;

use super::groups::{ProcessGroup, ProcessGroups};
use super::stderr::StderrParser;
use super::stdin::{POLL_INTERVAL, StdinState};
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::failure::ExitReason;
use crate::model::id::Role;
use crate::model::monitor::AttemptMonitor;
use crate::util::sys::pipe::{self, AdaptivePollInterval, PipeCondition};
use crate::util::sys::process::{self, ChildStatus, Signal};

/// The time that orphan processes have to close the output pipes after the child has exited.
const ORPHAN_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The time between SIGTERM and SIGKILL.
const TERMINATION_GRACE_PERIOD: Duration = Duration::from_millis(500);
/// The idle time between two [`Event::AttemptIdle`] events.
const IDLE_REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// The size of one read from stderr, and the requested capacity of its pipe.
pub const STDERR_BUFFER_SIZE: usize = 64 << 10;

/// The attempt that a child belongs to, and the child's time limits.
pub struct SupervisorConfig<'a> {
    pub role: Role,
    pub process_groups: &'a ProcessGroups,
    pub monitor: &'a AttemptMonitor,
    pub idle_timeout: Option<Duration>,
    /// The time after which polling fails with [`Error::Cancelled`].
    pub deadline: Option<Instant>,
    /// Whether this is a diagnostic rerun, which emits no events.
    pub is_rerun: bool,
}

/// The read ends of a child's three pipes. `stdout` and `stderr` must be non-blocking.
pub struct ChildPipes {
    pub stdin: PipeReader,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
    pub stdout_poll_interval: AdaptivePollInterval,
    pub stderr_poll_interval: AdaptivePollInterval,
}

/// The state of the output pipes after the child has exited.
struct DrainState {
    /// The bytes that were in the stdout pipe at the exit, minus those read since. A negative value means that an
    /// orphan process has written more.
    remaining_bytes: i64,
    /// The time since `remaining_bytes` reached zero.
    wait_duration: Duration,
}

/// A reader of a child's stdout that supervises the child during each read.
pub struct Supervisor<'a> {
    config: SupervisorConfig<'a>,
    group: ProcessGroup,

    stdin_state: &'a StdinState,
    /// A duplicate of the read end of the child's stdin, used to measure how much the child has read.
    stdin_reader: Option<PipeReader>,
    /// The bytes in the stdin pipe at the last measurement.
    unread_bytes: u64,
    /// The bytes that the child had read from stdin at the last measurement.
    consumed_bytes: u64,

    stdout: Option<PipeReader>,
    stdout_poll_interval: AdaptivePollInterval,
    /// The bytes read from stdout since the last wait.
    recent_stdout_bytes: usize,

    stderr: Option<PipeReader>,
    stderr_poll_interval: AdaptivePollInterval,
    /// The bytes read from stderr by the last poll.
    recent_stderr_bytes: usize,
    stderr_buffer: Vec<u8>,
    pub(super) stderr_parser: StderrParser<'a>,

    last_poll_time: Instant,
    /// The time of the first wait at which both stdout and stderr were closed.
    pipes_closed_time: Option<Instant>,
    idle_duration: Duration,
    /// `None` until a poll detects that the child has exited.
    drain_state: Option<DrainState>,
    /// A failure that the supervisor detected. It takes precedence over the exit status.
    abort_reason: Option<ExitReason>,
}

impl Read for Supervisor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.last_poll_time.elapsed() > POLL_INTERVAL {
                self.poll_child(Duration::ZERO).map_err(io::Error::other)?;
            }
            let Some(stdout) = &mut self.stdout else { return Ok(0) };
            match stdout.read(buffer) {
                Ok(0) => self.stdout = None,
                Ok(length) => {
                    self.recent_stdout_bytes += length;
                    if let Some(drain_state) = &mut self.drain_state {
                        drain_state.remaining_bytes -= length as i64;
                    }
                    return Ok(length);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait_for_activity().map_err(io::Error::other)?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        config: SupervisorConfig<'a>,
        group: ProcessGroup,
        pipes: ChildPipes,
        stdin_state: &'a StdinState,
        stderr_parser: StderrParser<'a>,
    ) -> Self {
        Self {
            config,
            group,
            stdin_state,
            stdin_reader: Some(pipes.stdin),
            unread_bytes: 0,
            consumed_bytes: 0,
            stdout: Some(pipes.stdout),
            stdout_poll_interval: pipes.stdout_poll_interval,
            recent_stdout_bytes: 0,
            stderr: Some(pipes.stderr),
            stderr_poll_interval: pipes.stderr_poll_interval,
            recent_stderr_bytes: 0,
            stderr_buffer: vec![0; STDERR_BUFFER_SIZE],
            stderr_parser,
            last_poll_time: Instant::now(),
            pipes_closed_time: None,
            idle_duration: Duration::ZERO,
            drain_state: None,
            abort_reason: None,
        }
    }

    pub(super) fn abort_reason(&self) -> Option<ExitReason> {
        self.abort_reason
    }

    pub(super) fn consumed_bytes(&self) -> u64 {
        self.consumed_bytes
    }

    /// Returns whether the child has left input in its stdin pipe.
    pub(super) fn has_unread_input(&self) -> bool {
        self.unread_bytes > 0
    }

    /// Waits until the child has exited and its stderr is closed.
    pub(super) fn wait_for_exit(&mut self) -> Result<()> {
        self.poll_child(Duration::ZERO)?;
        while self.drain_state.is_none() || self.stderr.is_some() {
            self.wait_for_activity()?;
        }
        self.stderr_parser.finish()
    }

    /// Waits on the output pipes for at most [`POLL_INTERVAL`], then polls the child.
    fn wait_for_activity(&mut self) -> Result<()> {
        let has_recent_output = self.recent_stdout_bytes > 0 || self.recent_stderr_bytes > 0;
        let has_open_pipes = self.stdout.is_some() || self.stderr.is_some();
        let (condition, timeout) = if !has_open_pipes {
            // A child that has closed its pipes is probably about to exit, so the timeout starts short and grows.
            let closed_duration = self.pipes_closed_time.get_or_insert_with(Instant::now).elapsed();
            (PipeCondition::Closed, (closed_duration / 4).clamp(Duration::from_micros(20), POLL_INTERVAL))
        } else if has_recent_output {
            self.stdout_poll_interval.record_transfer(self.recent_stdout_bytes);
            self.stderr_poll_interval.record_transfer(self.recent_stderr_bytes);
            (PipeCondition::Closed, self.stdout_poll_interval.interval().min(self.stderr_poll_interval.interval()))
        } else {
            (PipeCondition::Readable, POLL_INTERVAL)
        };
        let start_time = Instant::now();
        let pipes = [&self.stdout, &self.stderr].map(|reader| Some((reader.as_ref()?.as_fd(), condition)));
        pipe::wait_for_pipes(pipes, timeout);
        // A much longer wait means that this process was suspended, as by Ctrl-Z, which is not idle time.
        self.poll_child(start_time.elapsed().min(2 * POLL_INTERVAL))?;
        self.recent_stdout_bytes = 0;
        Ok(())
    }

    /// Handles cancellation, the child's exit, stderr and the idle timeout. Only `wait_duration`, the time just spent
    /// waiting for the child, counts as idle time.
    fn poll_child(&mut self, wait_duration: Duration) -> Result<()> {
        let previous_poll_time = std::mem::replace(&mut self.last_poll_time, Instant::now());
        let time_since_poll = previous_poll_time.elapsed().min(2 * POLL_INTERVAL);
        self.config.monitor.check_cancelled()?;
        if self.stdin_state.has_failed.load(Relaxed)
            || self.config.deadline.is_some_and(|deadline| self.last_poll_time > deadline)
        {
            return Err(Error::Cancelled);
        }
        let has_exited = self.drain_state.is_some() || self.group.has_leader_exited();
        self.read_stderr()?;
        let has_read_input = self.update_input_progress();
        if has_exited {
            return self.check_orphans(time_since_poll);
        }

        let is_waiting_for_input = self.unread_bytes == 0 && !self.stdin_state.is_finished.load(Relaxed);
        let is_active =
            self.recent_stdout_bytes > 0 || self.recent_stderr_bytes > 0 || has_read_input || is_waiting_for_input;
        let count_intervals = |duration: Duration| duration.as_secs() / IDLE_REPORT_INTERVAL.as_secs();
        let previous_interval_count = count_intervals(self.idle_duration);
        self.idle_duration = if is_active { Duration::ZERO } else { self.idle_duration + wait_duration };
        let interval_count = count_intervals(self.idle_duration);
        if interval_count != previous_interval_count && !self.config.is_rerun {
            let monitor = self.config.monitor;
            let duration = IDLE_REPORT_INTERVAL * interval_count as u32;
            monitor.emit_event(Event::AttemptIdle { attempt: monitor.attempt, duration });
        }
        match self.config.idle_timeout {
            Some(timeout) if self.idle_duration >= timeout => self.abort_child(ExitReason::Timeout(timeout)),
            _ => Ok(()),
        }
    }

    /// Records `reason`, and returns an error that ends supervision so that the caller reaps the child.
    fn abort_child(&mut self, reason: ExitReason) -> Result<()> {
        self.abort_reason = Some(reason);
        Err(Error::Cancelled)
    }

    fn read_stderr(&mut self) -> Result<()> {
        let result = self.stderr.as_mut().map(|stderr| stderr.read(&mut self.stderr_buffer));
        let length = match result {
            Some(Ok(length)) if length > 0 => length,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
            _ => {
                self.stderr = None;
                0
            }
        };
        self.recent_stderr_bytes = length;
        self.stderr_parser.parse_chunk(&self.stderr_buffer[..length])
    }

    /// Updates `unread_bytes` and `consumed_bytes`. Returns true if the child has read from stdin since the previous
    /// call.
    pub(super) fn update_input_progress(&mut self) -> bool {
        if let Some(stdin_reader) = &self.stdin_reader {
            self.unread_bytes = pipe::count_unread_bytes(stdin_reader) as u64;
        }
        if self.config.role != Role::Combiner {
            self.config.monitor.set_unread_bytes(self.unread_bytes);
        }
        let previous_consumed_bytes = self.consumed_bytes;
        self.consumed_bytes = self.stdin_state.written_bytes.load(Relaxed).saturating_sub(self.unread_bytes);
        self.consumed_bytes != previous_consumed_bytes
    }

    /// Enforces [`ORPHAN_GRACE_PERIOD`] after the child has exited. The exit does not imply end of file, because an
    /// orphan process may keep the pipes open indefinitely.
    fn check_orphans(&mut self, time_since_poll: Duration) -> Result<()> {
        // Closing the last read end wakes the stdin thread with EPIPE.
        self.stdin_reader = None;
        let Some(drain_state) = &mut self.drain_state else {
            self.drain_state = Some(DrainState {
                remaining_bytes: self.stdout.as_ref().map_or(0, pipe::count_unread_bytes) as i64,
                wait_duration: Duration::ZERO,
            });
            return Ok(());
        };
        if drain_state.remaining_bytes <= 0 {
            drain_state.wait_duration += time_since_poll;
        }
        let has_writer = |reader: &Option<PipeReader>| reader.as_ref().is_some_and(|reader| !pipe::is_closed(reader));
        if drain_state.wait_duration < ORPHAN_GRACE_PERIOD || !(has_writer(&self.stdout) || has_writer(&self.stderr)) {
            return Ok(());
        }
        self.config.process_groups.enable_orphan_scan();
        if has_writer(&self.stdout)
            && (drain_state.remaining_bytes < 0
                || self.stdout.as_ref().is_some_and(|reader| pipe::count_unread_bytes(reader) > 0))
        {
            return self.abort_child(ExitReason::OutputTruncated);
        }
        if !self.config.is_rerun {
            self.config.monitor.emit_event(Event::Warning(format!(
                "the {} of {} exited, and a background process that kept its stdout or stderr open was killed; if that process has output to write, make the script `wait` for it",
                self.config.role, self.config.monitor.attempt
            )));
        }
        self.stdout.take_if(|reader| !pipe::is_closed(reader));
        self.stderr = None;
        Ok(())
    }

    /// Kills the child's process group, and returns the child's final status. If the child is still
    /// running, the group first receives SIGTERM and the child has [`TERMINATION_GRACE_PERIOD`] to exit.
    pub(super) fn reap_child(&mut self) -> io::Result<ChildStatus> {
        self.stdin_state.is_cancelled.store(true, Relaxed);
        if self.drain_state.is_none() {
            self.config.process_groups.enable_orphan_scan();
            process::signal_group(self.group.leader, Signal::TERM);
            let signal_time = Instant::now();
            while !self.group.has_leader_exited() && signal_time.elapsed() < TERMINATION_GRACE_PERIOD {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        self.stdin_reader = None;
        self.config.process_groups.reap_group(&mut self.group)
    }
}
