//! Adds a diagnosis, and a shell command that reproduces it, to the command failure of a task's last attempt.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use super::context::AttemptContext;
use crate::engine::diagnosis::{self, BisectionResult, Bisector, ReplayInput, ReplayInputWriter};
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::failure::{CommandFailure, Diagnosis, ExitReason, FailureCondition, InconclusiveReason};
use crate::model::id::Role;
use crate::process::{CommandRunner, Environment, Program};
use crate::util::text;

/// The timeout of a whole diagnosis. It leaves time to stop the last rerun within five seconds in total.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(4500);
/// The number of input bytes that are stored before the offset that the command had read up to.
pub const REPLAY_BYTES_BEFORE: u64 = 128 << 20;
/// The number of input bytes that are stored after the offset that the command had read up to.
const REPLAY_BYTES_AFTER: u64 = 64 << 10;
const MAX_EXCERPT_LINES: usize = 5;
const MAX_EXCERPT_LINE_LENGTH: usize = 500;
/// The maximum size of the input that a reproduce command quotes.
const MAX_QUOTED_INPUT_SIZE: u64 = 2000;

/// Describes units of a [`ReplayInput`] to the user, as lines of a file or as keys.
pub trait RecordLocator {
    /// Returns the location of `units`, which must not be empty.
    fn format_location(&self, input: &ReplayInput, units: Range<u64>) -> Result<String>;

    fn format_header_location(&self) -> String {
        String::new()
    }

    /// Returns a shell pipeline that feeds `units` to `command`, for input that is too large to quote.
    fn format_pipeline(&self, _input: &ReplayInput, _units: Range<u64>, _command: &str) -> Option<String> {
        None
    }
}

/// The part of a command's input to store for replay, and the deadline for storing it.
pub struct ReplayWindow {
    pub byte_range: Range<u64>,
    pub deadline: Option<Instant>,
}

impl ReplayWindow {
    pub const UNBOUNDED: Self = Self { byte_range: 0..u64::MAX, deadline: None };

    /// Returns [`Error::Cancelled`] if `attempt` is cancelled or the deadline has expired.
    pub fn check_cancelled(&self, attempt: &AttemptContext) -> Result<()> {
        attempt.monitor.check_cancelled()?;
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

pub fn build_rerun_environment(attempt: &AttemptContext) -> Environment {
    let mut environment = attempt.environment.clone();
    environment.set("MRSTREAM_DIAGNOSING", "1");
    environment
}

/// Returns whether the command failed with an exit status or a signal, which a rerun can reproduce.
pub fn is_crash(failure: &CommandFailure) -> bool {
    matches!(failure.exit_reason, ExitReason::Exit(_) | ExitReason::Signal(_))
}

/// Returns the units that a command had started to read after `consumed_bytes`, if its input began at `first_unit`.
pub fn find_consumed_units(input: &ReplayInput, first_unit: u64, consumed_bytes: u64) -> Result<Range<u64>> {
    let consumed_unit_bytes = consumed_bytes.saturating_sub(input.header.len() as u64 + input.start_offset);
    let mut end_offset = input.read_offset(first_unit)? + consumed_unit_bytes;
    for &unit in input.excluded_units.range(first_unit..) {
        let unit_offset = input.read_offset(unit)?;
        if unit_offset < end_offset {
            end_offset += input.read_offset(unit + 1)? - unit_offset;
        }
    }
    Ok(first_unit..input.count_units_before(end_offset)?.max(first_unit))
}

/// Emits [`Event::FatalFailure`] if `error` is a command failure of the last attempt, without diagnosing it.
/// Returns `error` unchanged.
pub fn emit_fatal_failure(attempt: &AttemptContext, error: Error) -> Error {
    if let Error::Command(failure) = &error
        && attempt.spec.is_last_attempt
    {
        attempt.monitor.emit_event(Event::FatalFailure(failure.clone()));
    }
    error
}

/// Emits [`Event::FatalFailure`], and then searches the input that `capture_input` stores for the cause.
/// Always returns `failure`, so that an error during the diagnosis cannot hide it.
pub fn diagnose_failure<'a, L: RecordLocator>(
    attempt: &'a AttemptContext,
    program: &Program,
    mut failure: Box<CommandFailure>,
    capture_input: impl FnOnce(&ReplayWindow) -> Result<(ReplayInput<'a>, L)>,
) -> Error {
    attempt.monitor.emit_event(Event::FatalFailure(failure.clone()));
    let deadline = Some(Instant::now() + DIAGNOSIS_TIMEOUT);
    let consumed_bytes = failure.consumed_bytes;
    let window = ReplayWindow {
        byte_range: consumed_bytes.saturating_sub(REPLAY_BYTES_BEFORE)..consumed_bytes + REPLAY_BYTES_AFTER,
        deadline,
    };
    let environment = build_rerun_environment(attempt);
    let trace = attempt.settings.trace_policy.create_sandbox();
    let runner = CommandRunner {
        environment: &environment,
        trace: &trace,
        is_rerun: true,
        deadline,
        ..attempt.create_runner(failure.role, program)
    };

    let result = capture_input(&window)
        .and_then(|(input, locator)| bisect_input(attempt, runner, &mut failure, input, &locator));
    if result.is_err() {
        failure.diagnosis = Some(Diagnosis::Range {
            location: attempt.spec.describe_input(),
            reason: InconclusiveReason::NotAttempted,
            unsafe_reason: None,
        });
    }
    Error::Command(failure)
}

/// Bisects `input` if reruns are enabled and can reproduce `failure`, and stores the result in `failure`.
fn bisect_input(
    attempt: &AttemptContext,
    runner: CommandRunner,
    failure: &mut CommandFailure,
    input: ReplayInput,
    locator: &impl RecordLocator,
) -> Result<()> {
    let units = find_consumed_units(&input, 0, failure.consumed_bytes)?;
    let input_size = input.header.len() as u64 + input.start_offset + input.read_offset(input.unit_count)?;
    // The input is shorter than what the command read if it came from a long pipe that was not retained.
    let is_input_available = input_size >= failure.consumed_bytes;
    let mut bisector = Bisector::new(runner, input);
    let is_rerun_useful = attempt.settings.is_diagnosis_enabled && is_crash(failure) && is_input_available;
    if is_rerun_useful {
        bisector.unsafe_reason = attempt.check_reruns().err();
    }
    let result = if is_rerun_useful && bisector.unsafe_reason.is_none() {
        attempt.monitor.emit_event(Event::Rerunning {
            attempt: failure.attempt,
            role: failure.role,
            is_skipping: false,
        });
        // A command that reads all of its input before processing it may have failed on any unit.
        let is_exhaustive = input_size <= failure.consumed_bytes;
        bisector.find_cause(failure, units.clone(), is_exhaustive)?
    } else {
        BisectionResult::Inconclusive(InconclusiveReason::NotAttempted)
    };
    set_diagnosis(attempt, runner.program, failure, &bisector, result, units, locator)?;
    if let BisectionResult::BadUnit(unit, FailureCondition::Isolated) = result
        && failure.role != Role::Mapper
    {
        // If isolating the line fails, the key-level diagnosis remains valid.
        let _ = isolate_bad_line(attempt, runner, failure, &bisector.input, unit);
    }
    Ok(())
}

/// Searches the key group `unit` for a line that reproduces `failure` alone. If there is one, it replaces the
/// group in the diagnosis and in the reproduce command.
fn isolate_bad_line(
    attempt: &AttemptContext,
    runner: CommandRunner,
    failure: &mut CommandFailure,
    input: &ReplayInput,
    unit: u64,
) -> Result<()> {
    let transcoder = attempt.settings.streams.before_reduce.as_ref();
    let is_text = transcoder.is_none_or(|transcoder| transcoder.encoder.binary_format().is_none());
    let mut writer = ReplayInputWriter::new(&attempt.context.temp_directory, 0, 0)?;
    let mut is_line_start = true;
    input.replay_units(unit..unit + 1, |bytes| {
        for fragment in bytes.lines_with_terminator() {
            if is_line_start {
                writer.begin_unit(0)?;
            }
            writer.append_bytes(fragment)?;
            is_line_start = fragment.ends_with(b"\n");
        }
        Ok(())
    })?;
    let line_count = writer.unit_count();
    let mut bisector = Bisector::new(runner, writer.finish()?);
    if is_text
        && line_count > 1
        && let BisectionResult::BadUnit(line_index, FailureCondition::Isolated) =
            bisector.find_cause(failure, 0..line_count, true)?
        && let Some(Diagnosis::BadRecord { text, .. }) = &mut failure.diagnosis
    {
        let line = bisector.input.read_unit(line_index, MAX_QUOTED_INPUT_SIZE)?;
        *text = format_excerpt_lines(&line);
        if line.ends_with(b"\n") {
            let command = format_command_line(attempt, runner.program);
            failure.reproduce_command = Some(diagnosis::format_printf_command(&line, &command));
        }
    }
    Ok(())
}

/// Sets the diagnosis and the reproduce command of `failure` from `result`, which `bisector` returned for `units`.
pub fn set_diagnosis(
    attempt: &AttemptContext,
    program: &Program,
    failure: &mut CommandFailure,
    bisector: &Bisector,
    result: BisectionResult,
    units: Range<u64>,
    locator: &impl RecordLocator,
) -> Result<()> {
    let input = &bisector.input;
    let (diagnosis, failing_units) = match result {
        BisectionResult::BadUnit(unit, condition) => {
            let first_unit = if condition == FailureCondition::AfterEarlierInput { units.start } else { unit };
            let bytes = input.read_unit(unit, ((MAX_EXCERPT_LINES + 1) * MAX_EXCERPT_LINE_LENGTH) as u64)?;
            let location = locator.format_location(input, unit..unit + 1)?;
            (Diagnosis::BadRecord { location, text: format_excerpt_lines(&bytes), condition }, first_unit..unit + 1)
        }
        BisectionResult::Header => {
            let location = locator.format_header_location();
            let text = format_excerpt_lines(&input.header);
            (Diagnosis::BadRecord { location, text, condition: FailureCondition::Header }, 0..0)
        }
        BisectionResult::AnyInput { .. } if input.unit_count == 0 => (Diagnosis::NoInput, 0..0),
        BisectionResult::AnyInput { includes_empty: true } => (Diagnosis::AnyInput, 0..0),
        BisectionResult::AnyInput { includes_empty: false } => (Diagnosis::AnyInput, 0..1),
        BisectionResult::Inconclusive(reason) => {
            let units = bisector.failing_units.clone().unwrap_or(units);
            let location = if units.is_empty() {
                format!("none of {}", attempt.spec.describe_input())
            } else {
                locator.format_location(input, units.clone())?
            };
            (Diagnosis::Range { location, reason, unsafe_reason: bisector.unsafe_reason.clone() }, units)
        }
    };
    failure.diagnosis = Some(diagnosis);
    let command = format_command_line(attempt, program);
    let input_size =
        input.header.len() as u64 + input.read_offset(failing_units.end)? - input.read_offset(failing_units.start)?;
    failure.reproduce_command = if input_size > MAX_QUOTED_INPUT_SIZE {
        locator.format_pipeline(input, failing_units, &command)
    } else {
        let mut bytes = Vec::new();
        input.replay_units(failing_units, |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Some(diagnosis::format_printf_command(&bytes, &command))
    };
    Ok(())
}

/// Returns excerpts of the first lines of `bytes`, followed by `...` if there are more lines.
fn format_excerpt_lines(bytes: &[u8]) -> Vec<String> {
    let mut excerpts = Vec::new();
    for line in bytes.strip_suffix(b"\n").unwrap_or(bytes).split_str("\n") {
        if excerpts.len() == MAX_EXCERPT_LINES {
            excerpts.push("...".to_owned());
            break;
        }
        excerpts.push(text::format_excerpt(line, MAX_EXCERPT_LINE_LENGTH));
    }
    excerpts
}

/// Returns the shell command of `program`, preceded by the `--env` variables and by the attempt variables whose names
/// occur in the command or its scripts.
fn format_command_line(attempt: &AttemptContext, program: &Program) -> String {
    let mut assignments = Vec::new();
    for (name, value) in attempt.environment.iter_assignments() {
        let is_user_variable =
            attempt.settings.user_variables.iter_assignments().any(|(user_name, _)| user_name == name);
        if is_user_variable || program.contains_text(name) {
            assignments.push([name.as_bytes(), b"=", value.as_bytes()].concat());
        }
    }
    if assignments.is_empty() {
        program.shell_command.clone()
    } else {
        format!("env {} {}", text::quote_shell_words(assignments), program.shell_command)
    }
}
