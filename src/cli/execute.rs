//! Runs a job or a pipeline for any front end, with its console, history and report, and computes the exit code.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Access, FileType};

use crate::engine::checkpoint::{Checkpoint, CheckpointDirectory};
use crate::engine::job::{self, EventListener};
use crate::engine::spec::{JobSpec, ReducerCount};
use crate::frontend::hadoop::shims;
use crate::frontend::native::RunArgs;
use crate::frontend::pipeline::PipelineRunner;
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::model::event::{EventRecord, JobOutcome};
use crate::model::id::Phase;
use crate::reporting::history::{HistoryRecorder, HistoryStore, Redactor};
use crate::reporting::{self, CompatLogger, Console, ConsoleOptions};
use crate::util::sys::fs::is_within;
use crate::util::text;

/// Runs a job or a pipeline with the listeners that `options` select.
pub struct JobLauncher<'a> {
    options: &'a RunArgs,
    /// The logger of the Hadoop or madoop dialect, or `None` for the native dialect.
    compat_logger: Option<CompatLogger>,
}

/// The job that writes its results to stdout while it runs.
struct StdoutJob<'a> {
    /// The job's step name, if it is part of a pipeline.
    step_name: Option<&'a str>,
    spec: &'a JobSpec,
}

/// Forwards events to the console and to the history.
struct ListenerBus {
    console: Console,
    recorder: Option<HistoryRecorder>,
}

impl EventListener for ListenerBus {
    fn on_event(&mut self, event: &EventRecord) {
        self.console.on_event(event);
        if let Some(recorder) = &mut self.recorder {
            recorder.record_event(event, &self.console.view);
        }
    }

    fn on_tick(&mut self, now: Duration) {
        self.console.on_tick(now);
        if let Some(recorder) = &mut self.recorder {
            recorder.on_tick(now);
        }
    }
}

impl<'a> JobLauncher<'a> {
    pub fn new(options: &'a RunArgs) -> Self {
        Self { options, compat_logger: None }
    }

    pub fn with_compat_logger(self, logger: CompatLogger) -> Self {
        Self { compat_logger: Some(logger), ..self }
    }

    /// Runs the job, or prints its plan if `--dry-run` is set.
    pub fn run_job(self, mut spec: JobSpec) -> Result<JobOutcome> {
        let options = self.options;
        self.check_destinations(&spec)?;
        let backend = options.create_backend()?;
        if options.dry_run {
            return print_result(&job::describe_plan(&spec, &*backend)?);
        }
        if let Some(path) = &options.checkpoint {
            let directory = Arc::new(CheckpointDirectory::open(path)?);
            let driver_files = options.report.iter().cloned().collect();
            spec.checkpoint =
                Some(Checkpoint::new(directory, "job", options.limit.is_some(), Vec::new(), driver_files));
        }
        let redactor = Redactor::from_specs([&spec].into_iter());
        let stdout_job = spec.output.path.is_none().then_some(StdoutJob { step_name: None, spec: &spec });
        self.run_with_listeners(redactor, stdout_job, |listener| job::run_job(&spec, backend, listener))
    }

    pub fn run_pipeline(self, runner: &PipelineRunner) -> Result<JobOutcome> {
        let backend = runner.pipeline.options.create_backend()?;
        let redactor = Redactor::from_specs(runner.pipeline.iter_specs().map(|(_, spec)| spec));
        let stdout_job = runner.find_streaming_step().map(|(name, spec)| StdoutJob { step_name: Some(name), spec });
        self.run_with_listeners(redactor, stdout_job, |listener| runner.run(backend, listener))
    }

    /// Rejects an output, checkpoint or report destination that would otherwise fail only after the job has run.
    pub fn check_destinations(&self, spec: &JobSpec) -> Result<()> {
        if spec.output.path.is_none() && spec.output.codec.is_some() && io::stdout().is_terminal() {
            bail_usage!("compressed output cannot be written to a terminal; redirect it, or use -o DIR");
        }
        if let Some(checkpoint) = &self.options.checkpoint
            && let Some(output) = &spec.output.path
            && (is_within(checkpoint, output) || is_within(output, checkpoint))
        {
            bail_usage!("--checkpoint and the output require separate directories that are not nested");
        }
        if let Some(path) = &self.options.report {
            check_writable("--report", path, spec)?;
        }
        Ok(())
    }

    /// Calls `run` with the console and the history recorder as its listener, and then writes the `--report` file.
    fn run_with_listeners(
        self,
        redactor: Redactor,
        stdout_job: Option<StdoutJob>,
        run: impl FnOnce(&mut dyn EventListener) -> JobOutcome,
    ) -> Result<JobOutcome> {
        let terminal_output_phase = stdout_job.filter(|_| may_stdout_reach_terminal()).map(|job| {
            let is_map_only = job.spec.shuffle.reducers == ReducerCount::Exactly(0);
            (job.step_name.map(str::to_owned), if is_map_only { Phase::Map } else { Phase::Reduce })
        });
        let arguments: Vec<OsString> = std::env::args_os().collect();
        let recorder = if self.options.no_history {
            None
        } else {
            start_recording(redactor.clone(), &arguments, self.compat_logger.is_some())
        };
        let console = Console::new(ConsoleOptions {
            history_id: recorder.as_ref().map(|recorder| recorder.id),
            quiet: self.options.quiet,
            terminal_output_phase,
            invocation: text::quote_shell_words(arguments.iter().map(|argument| argument.as_bytes())),
            compat_logger: self.compat_logger,
        });
        let mut listeners = ListenerBus { console, recorder };
        let outcome = run(&mut listeners);
        if let Some(path) = &self.options.report {
            let view = &mut listeners.console.view;
            for outcome in view.steps.iter_mut().flat_map(|step| &mut step.outcome).chain(&mut view.outcome) {
                redactor.redact_job_outcome(outcome);
            }
            File::create(path)
                .and_then(|file| reporting::write_report(view, file))
                .with_path_context("write the report", path)?;
        }
        Ok(outcome)
    }
}

/// Returns true if stdout is a terminal or a pipe, whose reader, such as `head`, may write to the terminal.
fn may_stdout_reach_terminal() -> bool {
    let is_pipe =
        rustix::fs::fstat(io::stdout()).is_ok_and(|metadata| FileType::from_raw_mode(metadata.st_mode).is_fifo());
    is_pipe || io::stdout().is_terminal()
}

/// Creates the job's history entry. Returns `None` on any error, because history is optional.
fn start_recording(redactor: Redactor, arguments: &[OsString], is_hadoop_dialect: bool) -> Option<HistoryRecorder> {
    let working_directory = std::env::current_dir().unwrap_or_default();
    let is_shim = arguments.get(1).is_some_and(|argument| argument == shims::SUBCOMMAND);
    let command_line =
        if is_shim { arguments[2..].to_vec() } else { [&["mrstream".into()], arguments.get(1..)?].concat() };
    let store = HistoryStore::from_environment().ok()?;
    HistoryRecorder::start(store, redactor, &command_line, &working_directory, is_hadoop_dialect).ok()
}

/// Writes `text` to stdout and returns success, for a subcommand whose only result is text. Ignores write errors.
pub fn print_result(text: &str) -> Result<JobOutcome> {
    let _ = io::stdout().write_all(text.as_bytes());
    Ok(JobOutcome::Succeeded)
}

/// Calls `convert_to_exit_code` with the native codes: 2 for a usage error and 1 for any other error.
pub fn convert_to_native_exit_code(result: Result<JobOutcome>) -> ExitCode {
    convert_to_exit_code(result, |error| if error.is_usage() { 2 } else { 1 })
}

/// Returns the exit code for `result`, using the front end's `get_error_code` for errors. Prints an `Err`, and
/// re-raises the signal of an interrupted job.
pub fn convert_to_exit_code(result: Result<JobOutcome>, get_error_code: fn(&Error) -> u8) -> ExitCode {
    ExitCode::from(match result {
        Ok(JobOutcome::Succeeded | JobOutcome::Failed(Error::StdoutClosed)) => 0,
        Ok(JobOutcome::Failed(error)) => get_error_code(&error),
        Ok(JobOutcome::Interrupted(signal)) => {
            // A shell stops an enclosing loop only if the signal terminates the process.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            128 + signal as u8
        }
        Err(error) => {
            reporting::print_diagnostic(&error);
            get_error_code(&error)
        }
    })
}

pub fn is_same_path(left: &Path, right: &Path) -> bool {
    fs::canonicalize(left).is_ok_and(|left| fs::canonicalize(right).is_ok_and(|right| left == right))
}

/// Checks, before the job runs, that the file `path` given to `option` is writable, is not in the output directory, and
/// is not one of the job's inputs or scripts.
pub fn check_writable(option: &str, path: &Path, spec: &JobSpec) -> Result<()> {
    let display_path = text::format_path(path);
    let check_write_access = |target: &Path| {
        rustix::fs::access(target, Access::WRITE_OK).with_path_context("write", path).map_err(Error::into_usage)
    };
    let parent = Path::new(".").join(path.parent().unwrap_or(path));
    if spec.output.path.as_ref().is_some_and(|output| is_same_path(output, &parent)) {
        bail_usage!(
            "{option} would write {display_path} into the output directory, where the next job would read it as data"
        );
    }
    let Ok(metadata) = fs::metadata(path) else { return check_write_access(&parent) };
    if metadata.is_dir() {
        bail_usage!("{option} requires a file, but {display_path} is a directory");
    }
    if metadata.is_file() {
        if spec.discover_inputs().unwrap_or_default().iter().any(|input| input.is_same_file(&metadata)) {
            bail_usage!("{option} would overwrite {display_path}, which is an input of this job");
        }
        let side_files = spec.commands.side_files.iter().map(|file| spec.working_directory.join(&file.path));
        if side_files.chain(spec.pipeline_file.clone()).any(|file| is_same_path(&file, path)) {
            bail_usage!("{option} would overwrite {display_path}, which this job reads");
        }
        let mut command_words = spec.iter_commands().flat_map(|(_, command)| command.extract_words());
        if command_words.any(|word| is_same_path(&spec.working_directory.join(word), path)) {
            bail_usage!("{option} would overwrite {display_path}, which is referenced by a command of this job");
        }
    }
    check_write_access(path)
}
