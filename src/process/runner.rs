//! Runs one command: spawns it, writes its stdin on a second thread while the calling thread reads its stdout through
//! a [`Supervisor`], and converts its exit status to a result.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::command::{PipelineFailure, Program, read_pipeline_failures};
use super::environment::Environment;
use super::groups::ProcessGroups;
use super::stderr::StderrParser;
use super::stdin::{StdinState, StdinWriter};
use super::supervisor::{ChildPipes, STDERR_BUFFER_SIZE, Supervisor, SupervisorConfig};
use super::trace::{TraceOptions, TracedRun};
use crate::model::counters::Counters;
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::failure::{CommandFailure, ExitReason};
use crate::model::id::Role;
use crate::model::monitor::AttemptMonitor;
use crate::util::sys::create_launcher;
use crate::util::sys::pipe;
use crate::util::sys::process::ChildStatus;
use crate::util::sys::temp_directory::TempDirectory;
use std::sync::{Arc, OnceLock};

/// A command and the settings with which to run it. Each call to [`run`](Self::run) spawns a new child.
#[derive(Clone, Copy)]
pub struct CommandRunner<'a> {
    pub role: Role,
    pub program: &'a Program,
    pub environment: &'a Environment,
    pub process_groups: &'a ProcessGroups,
    pub temp_directory: &'a TempDirectory,
    pub monitor: &'a AttemptMonitor,
    /// The prefix of counter and status lines on stderr.
    pub reporter_prefix: &'a [u8],
    /// The requested capacity of the stdin and stdout pipes, in bytes.
    pub pipe_size: usize,
    /// The idle timeout.
    pub timeout: Option<Duration>,
    /// Whether this is a rerun or a run on a sample, which emits no events.
    pub is_rerun: bool,
    /// The time after which the run fails with [`Error::Cancelled`].
    pub deadline: Option<Instant>,
    pub trace: &'a TraceOptions,
}

/// The counters and resource usage of a command that succeeded.
pub struct CommandStats {
    pub counters: Counters,
    pub cpu_time: Duration,
    /// The size of the pages that the command faulted in, which approximates its memory usage.
    pub faulted_bytes: u64,
    /// Whether the command exited before it had read all of its input.
    pub has_unread_input: bool,
}

/// The handles to a child that has just been spawned.
struct SpawnedChild<'a> {
    stdin: StdinWriter<'a>,
    supervisor: Supervisor<'a>,
    /// The file in which the shell records failed pipeline commands. `None` if the command runs without a shell.
    failure_file: Option<TempPath>,
    /// Set if the command makes a syscall that fails under tracing.
    trace_conflict: Arc<OnceLock<String>>,
}

impl CommandRunner<'_> {
    /// Runs the command to completion. `read_output` must read to end of file. A child that exits with status 0 has
    /// succeeded even if it has not read all of its input.
    pub fn run(
        &self,
        write_input: impl FnOnce(&mut StdinWriter) -> Result<()> + Send,
        read_output: impl FnOnce(&mut Supervisor) -> Result<()>,
    ) -> Result<CommandStats> {
        self.monitor.check_cancelled()?;
        let create_spawn_error =
            |error| Error::from_io(format_args!("start the {} `{}`", self.role, self.program.text), error);
        let stdin_state = StdinState::default();
        let SpawnedChild { mut stdin, mut supervisor, failure_file, trace_conflict } =
            self.spawn_child(&stdin_state).map_err(create_spawn_error)?;

        let mut is_stdin_closed = false;
        let result = std::thread::scope(|scope| {
            let writer_thread = std::thread::Builder::new().spawn_scoped(scope, || {
                let result = match write_input(&mut stdin) {
                    Err(Error::StdinClosed) => {
                        is_stdin_closed = true;
                        Ok(())
                    }
                    result => result,
                };
                stdin_state.has_failed.store(result.is_err(), Relaxed);
                stdin_state.is_finished.store(true, Relaxed);
                // After an error, `stdin` stays open until the child has been reaped. Otherwise the child would see
                // end of file and treat its partial input as complete.
                result.map_err(|error| (error, stdin))
            });
            let supervision_result = match &writer_thread {
                Ok(_) => read_output(&mut supervisor).and_then(|()| supervisor.wait_for_exit()),
                Err(error) => Err(create_spawn_error(error.kind().into())),
            };
            let reap_result = supervisor.reap_child();
            if let Ok(writer_thread) = writer_thread {
                let write_result = writer_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                write_result.map_err(|(error, _stdin)| error)?;
            }
            if supervisor.abort_reason().is_none() {
                supervision_result?;
            }
            reap_result.map_err(|error| Error::from_io("wait for a command", error))
        });
        if let Some(effect) = self.trace.get_blocked_effect() {
            return Err(Error::SideEffect(effect));
        }
        let ChildStatus { status, cpu_time, faulted_bytes, .. } = result?;
        let has_unread_input = is_stdin_closed || supervisor.has_unread_input();
        let counters = self.check_exit_status(supervisor, status, failure_file.as_deref()).inspect_err(|_| {
            if let Some(conflict) = trace_conflict.get().filter(|_| !self.is_rerun) {
                self.monitor.emit_event(Event::Warning(format!(
                    "the {} {conflict}, which is incompatible with tracing; pass --no-ptrace to disable tracing",
                    self.role
                )));
            }
        })?;
        Ok(CommandStats { counters, cpu_time, faulted_bytes, has_unread_input })
    }

    fn spawn_child<'a>(&'a self, stdin_state: &'a StdinState) -> io::Result<SpawnedChild<'a>> {
        let (stdin_reader, stdin_writer) = pipe::create_pipe()?;
        let (stdout_reader, stdout_writer) = pipe::create_pipe()?;
        let (stderr_reader, stderr_writer) = pipe::create_pipe()?;
        let stdin = StdinWriter::new(stdin_writer, self.pipe_size, stdin_state)?;
        let stdout_poll_interval = pipe::configure_pipe(&stdout_reader, self.pipe_size)?;
        let stderr_poll_interval = pipe::configure_pipe(&stderr_reader, STDERR_BUFFER_SIZE)?;

        let trace_scope = self.trace.get_scope();
        let mut command = trace_scope.map_or_else(|| Ok(Command::new(&self.program.argv[0])), create_launcher)?;
        command.args(&self.program.argv[usize::from(trace_scope.is_none())..]);
        command.stdin(stdin_reader.try_clone()?).stdout(stdout_writer).stderr(stderr_writer);
        let failure_file = self.program.uses_shell().then(|| self.temp_directory.allocate_file("failures"));
        if let Some(path) = &failure_file {
            command.arg(path);
        }
        self.environment.apply_to(&mut command);
        if !self.program.working_directory.as_os_str().is_empty() {
            command.current_dir(&self.program.working_directory);
        }
        let trace_conflict = Arc::default();
        let create_handler = |_| {
            self.trace.create_handler(TracedRun {
                working_directory: &self.program.working_directory,
                command_temp_directory: self.environment.get("TMPDIR".as_ref()).map(Into::into),
                job_temp_directory: self.temp_directory,
                status_file: failure_file.as_deref(),
                conflict: Arc::clone(&trace_conflict),
            })
        };
        let group = self.process_groups.spawn_group(command, trace_scope.map(create_handler).transpose()?)?;

        let config = SupervisorConfig {
            role: self.role,
            process_groups: self.process_groups,
            monitor: self.monitor,
            idle_timeout: self.timeout,
            deadline: self.deadline,
            is_rerun: self.is_rerun,
        };
        let pipes = ChildPipes {
            stdin: stdin_reader,
            stdout: stdout_reader,
            stderr: stderr_reader,
            stdout_poll_interval,
            stderr_poll_interval,
        };
        let stderr_parser = StderrParser::new((!self.is_rerun).then_some(self.monitor), self.reporter_prefix);
        let supervisor = Supervisor::new(config, group, pipes, stdin_state, stderr_parser);
        Ok(SpawnedChild { stdin, supervisor, failure_file, trace_conflict })
    }

    /// Returns the command's counters if it succeeded. Otherwise the error's reason is, in order of precedence, the
    /// supervisor's abort reason, the first failure in `failure_file`, or `status`.
    fn check_exit_status(
        &self,
        mut supervisor: Supervisor,
        status: ExitStatus,
        failure_file: Option<&Path>,
    ) -> Result<Counters> {
        let (exit_reason, pipeline_command) = if let Some(reason) = supervisor.abort_reason() {
            (reason, None)
        } else if let Some(path) = failure_file
            && let Some(failure) =
                read_pipeline_failures(path).find(|failure| !self.is_caused_by_head(failure, &supervisor.stderr_parser))
        {
            (self.decode_exit_code(failure.exit_code), self.program.get_pipeline_command(failure.command_index))
        } else if let Some(reason) = self.get_failure_reason(status) {
            (reason, None)
        } else {
            return Ok(supervisor.stderr_parser.counters);
        };
        supervisor.stderr_parser.finish()?;
        supervisor.update_input_progress();
        Err(Error::Command(Box::new(CommandFailure {
            attempt: self.monitor.attempt,
            role: self.role,
            command: self.program.text.clone(),
            pipeline_command: pipeline_command.map(str::to_owned),
            exit_reason,
            stderr_tail: supervisor.stderr_parser.format_tail(),
            consumed_bytes: supervisor.consumed_bytes(),
            diagnosis: None,
            reproduce_command: None,
        })))
    }

    /// Returns `None` if `status` counts as success.
    fn get_failure_reason(&self, status: ExitStatus) -> Option<ExitReason> {
        let allowed_exit_codes = &self.program.allowed_exit_codes;
        match status.code() {
            Some(code) if code == 0 || allowed_exit_codes.contains(&code) => None,
            Some(code) => Some(self.decode_exit_code(code)),
            None => status.signal().filter(|signal| !allowed_exit_codes.contains(&-signal)).map(ExitReason::Signal),
        }
    }

    fn decode_exit_code(&self, code: i32) -> ExitReason {
        // A shell reports termination by a signal as 128 plus the signal's number.
        if self.program.uses_shell() && (129..160).contains(&code) {
            ExitReason::Signal(code - 128)
        } else {
            ExitReason::Exit(code)
        }
    }

    /// Returns whether `failure` belongs to a Python command whose output pipe was closed by `head`. Python converts
    /// SIGPIPE to an exception, so the exit code is the same as for any other error.
    fn is_caused_by_head(&self, failure: &PipelineFailure, stderr_parser: &StderrParser) -> bool {
        let next_command = self.program.get_pipeline_command(failure.command_index + 1);
        next_command.is_some_and(|command| command.split_whitespace().next() == Some("head"))
            && stderr_parser.format_tail().last().is_some_and(|line| line.starts_with("BrokenPipeError"))
    }
}
