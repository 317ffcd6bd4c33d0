//! Validates a pipeline's loops, data flow, inputs, commands and outputs before any step runs.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::Document;
use super::graph::Pipeline;
use super::origin::Origin;
use super::step::{ROUND_VARIABLE, Step};
use crate::data::output::check_output_available;
use crate::data::storage::{self, InputFile, SubdirectoryPolicy};
use crate::model::error::Result;
use crate::model::id::Role;
use crate::process::CommandResolver;
use crate::util::sys::temp_directory::TempDirectory;

/// Returns the first error in `pipeline`. If `is_inspection` is true, the outputs need not be available.
pub fn validate_pipeline(document: &Document, pipeline: &Pipeline, is_inspection: bool) -> Result<()> {
    check_repeats(document, pipeline)?;
    check_data_flow(document, pipeline)?;
    let mut validator = PathValidator::new(document, pipeline);
    let temp_directory =
        TempDirectory::create_in_or_default(pipeline.options.prepare_driver_temp_directory()?.as_deref())?;
    for (index, step) in pipeline.steps.iter().enumerate() {
        validator.check_step_inputs(index)?;
        check_commands(document, step, &temp_directory)?;
    }
    if is_inspection { Ok(()) } else { validator.check_outputs() }
}

/// Checks that loops do not overlap, and that a loop has a `start` if and only if it reads `@previous`.
fn check_repeats(document: &Document, pipeline: &Pipeline) -> Result<()> {
    for (index, repeat) in pipeline.repeats.iter().enumerate() {
        let overlaps_earlier_loop = pipeline.repeats[..index]
            .iter()
            .any(|other| other.steps.start < repeat.steps.end && repeat.steps.start < other.steps.end);
        let reads_previous = pipeline.steps[repeat.steps.clone()].iter().any(Step::reads_previous);
        let message = if overlaps_earlier_loop {
            "a step can be in only one loop"
        } else if reads_previous && repeat.start.is_none() {
            "this loop reads @previous, which has no value in the first round\n\
             Add start = \"PATH\" or start = \"@STEP\"."
        } else if !reads_previous && repeat.start.is_some() {
            "no step of this loop reads @previous, so no round would use the previous round's output\n\
             Use \"@previous\" as an input or a side file."
        } else {
            continue;
        };
        return Err(document.create_error_at(repeat.span.clone(), message));
    }
    Ok(())
}

/// Checks that only loops read `@previous`, and that each step's output is used and readable by its consumers.
fn check_data_flow(document: &Document, pipeline: &Pipeline) -> Result<()> {
    for (index, step) in pipeline.steps.iter().enumerate() {
        let is_in_loop = pipeline.find_repeat(index).is_some();
        if !is_in_loop && step.reads_previous() {
            let message = "this step reads @previous, but is not in a loop\nSpecify the input step, as in \"@NAME\".";
            return Err(document.create_error_at(step.span.clone(), message));
        }
        let has_consumer = (index + 1..pipeline.steps.len()).any(|later| pipeline.reads_output(later, index));
        if step.spec.output.is_by_key && (has_consumer || is_in_loop) {
            let message = "a step that reads this output would lack its first fields\n\
                           Move output-by-key to a separate step with reducers = 0.";
            return Err(document.create_error_at(step.get_option_span("output-by-key"), message));
        }
        // A step in a loop needs no consumer: it may only report counters, or produce the next round's input.
        if !has_consumer && !is_in_loop && !pipeline.is_result_step(index) {
            let message =
                format!("this step's output is unused\nSet `output`, or read \"@{}\" in a later step.", step.name);
            return Err(document.create_error_at(step.span.clone(), message));
        }
    }
    Ok(())
}

/// Resolves the step's commands, so that a missing script is reported now and not when the step starts.
fn check_commands(document: &Document, step: &Step, temp_directory: &TempDirectory) -> Result<()> {
    let mut environment = step.spec.commands.user_variables.clone();
    for side_file in &step.side_files {
        environment.set(&side_file.variable, "");
    }
    environment.set(ROUND_VARIABLE, "");
    let mut resolver = CommandResolver::new(&document.directory, &environment, &[], temp_directory);
    for input in &step.inputs {
        let Some(mapper) = &input.path_source.mapper else { continue };
        let span = match input.options.iter().find(|entry| entry.name == "mapper") {
            Some(entry) => entry.span.clone(),
            None => step.get_option_span("mapper"),
        };
        document.attach_span(span, resolver.resolve_command(Role::Mapper, mapper))?;
    }
    for (role, command) in step.spec.iter_commands().filter(|(role, _)| *role != Role::Mapper) {
        document.attach_span(step.get_option_span(&role.to_string()), resolver.resolve_command(role, command))?;
    }
    Ok(())
}

/// Returns the canonical form of `path`, or its absolute form if it does not exist.
fn resolve_absolute_path(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_default()
}

/// Checks the paths that a pipeline reads and writes against the file system and against each other.
struct PathValidator<'a> {
    document: &'a Document<'a>,
    pipeline: &'a Pipeline,
    /// Each step that has an output directory, with that directory's absolute path.
    outputs: Vec<(&'a Step, PathBuf)>,
    /// The input files and side files discovered so far.
    input_files: Vec<InputFile>,
    stdin_count: usize,
}

impl<'a> PathValidator<'a> {
    fn new(document: &'a Document<'a>, pipeline: &'a Pipeline) -> Self {
        let outputs = pipeline
            .steps
            .iter()
            .filter_map(|step| Some((step, resolve_absolute_path(step.spec.output.path.as_ref()?))))
            .collect();
        Self { document, pipeline, outputs, input_files: Vec::new(), stdin_count: 0 }
    }

    /// Checks the step's inputs and side files, and the `start` of its loop.
    fn check_step_inputs(&mut self, step_index: usize) -> Result<()> {
        let step = &self.pipeline.steps[step_index];
        let repeat = self.pipeline.find_repeat(step_index);
        for input in &step.inputs {
            if let Origin::Path(path) = &input.origin {
                self.check_input_path(path, &input.span, input.path_source.subdirectories, repeat.is_some())?;
            }
        }
        for side_file in &step.side_files {
            if let Origin::Path(path) = &side_file.origin {
                self.check_input_path(path, &side_file.span, SubdirectoryPolicy::Read, true)?;
            }
        }
        for side_file in &step.spec.commands.side_files {
            self.check_input_path(&side_file.path, &step.get_option_span("file"), SubdirectoryPolicy::Read, true)?;
        }
        if let Some(repeat) = repeat
            && let Some(Origin::Path(path)) = &repeat.start
        {
            self.check_input_path(path, &repeat.span, SubdirectoryPolicy::Read, true)?;
        }
        Ok(())
    }

    /// Checks that `path` exists and is not inside an output. If `is_read_repeatedly` is true, it must not be a pipe.
    fn check_input_path(
        &mut self,
        path: &Path,
        span: &Range<usize>,
        subdirectories: SubdirectoryPolicy,
        is_read_repeatedly: bool,
    ) -> Result<()> {
        let document = self.document;
        let create_error = |message: String| document.create_error_at(span.clone(), message);
        let full_path = document.directory.join(path);
        let absolute_path = resolve_absolute_path(&full_path);
        if let Some((producer, _)) = self.outputs.iter().find(|(_, output)| absolute_path.starts_with(output)) {
            return Err(create_error(format!(
                "this is the output of the step {0}, which is committed only when the pipeline has finished\n\
                 Read it as \"@{0}\".",
                producer.name
            )));
        }
        if let Some(step) = self.pipeline.steps.iter().find(|step| path == Path::new(&step.name))
            && !full_path.exists()
        {
            let name = &step.name;
            return Err(create_error(format!(
                "there is no file named {name}\nFor that step's output, write \"@{name}\"."
            )));
        }
        let files = match storage::discover_inputs(&document.directory, &[path.to_owned()], subdirectories) {
            Ok(files) => files,
            Err(error) if path.is_relative() && !full_path.exists() => {
                return Err(create_error(format!(
                    "{error}\nPaths are relative to the directory of the pipeline file."
                )));
            }
            Err(error) => return Err(create_error(error.to_string())),
        };
        self.stdin_count += files.iter().filter(|file| file.is_stdin()).count();
        let is_reread_pipe =
            |file: &InputFile| file.size.is_none() && (is_read_repeatedly || (file.is_stdin() && self.stdin_count > 1));
        if files.iter().any(is_reread_pipe) {
            let message = "a pipe can be read only once\nRead it in one step outside any loop, and use \
                that step's output as the input of the other steps.";
            return Err(document.create_error_at(span.clone(), message));
        }
        self.input_files.extend(files);
        Ok(())
    }

    /// Checks that the output directories are disjoint and available. All inputs must have been checked.
    fn check_outputs(self) -> Result<()> {
        let input_files: Arc<[_]> = self.input_files.into();
        for (index, (step, absolute_path)) in self.outputs.iter().enumerate() {
            let span = step.get_option_span("output");
            for (other_step, other_path) in &self.outputs[..index] {
                if other_path.starts_with(absolute_path) || absolute_path.starts_with(other_path) {
                    let message =
                        format!("this output equals, contains or is inside the output of the step {}", other_step.name);
                    return Err(self.document.create_error_at(span, message));
                }
            }
            let output = &step.spec.output;
            let display_path = output.path.as_deref().unwrap_or(absolute_path);
            let result = check_output_available(display_path, absolute_path, output.overwrite, &input_files);
            self.document.attach_span(span, result)?;
        }
        Ok(())
    }
}
