//! Loads a pipeline file, and applies the command line's overrides.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use clap::CommandFactory;
use encoding_rs_io::DecodeReaderBytesBuilder;
use toml::de::DeTable;

use super::document::{Document, list_items};
use super::graph::Pipeline;
use super::options::{OptionEntry, format_clap_error, parse_options};
use super::parameters::{self, Parameters};
use super::repeat::Repeat;
use super::step::Step;
use super::validation::validate_pipeline;
use crate::frontend::native::{BackendName, JobArgs, RunArgs};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::util::suggest::format_suggestion;
use crate::util::text;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_STEP_NAME_BYTES: usize = 100;

/// The command-line settings that take precedence over the pipeline file.
#[derive(Default)]
pub struct PipelineOverrides {
    pub parameters: Vec<(OsString, OsString)>,
    /// The output directory of the last step.
    pub output: Option<PathBuf>,
    pub overwrite: bool,
    pub options: RunArgs,
    /// True for `trace` and `check`, which run locally and write no output, so an existing output is not an error.
    pub is_inspection: bool,
}

/// Reads and validates the pipeline file at `path`, so that its errors are reported before any step runs.
pub fn load_pipeline(path: &Path, overrides: PipelineOverrides) -> Result<Pipeline> {
    let text = read_text(path)?;
    let parent = path.parent().unwrap_or(path);
    let directory = parent.components().filter(|component| *component != Component::CurDir).collect();
    let mut document =
        Document { display_path: text::format_path(path), text: &text, directory, parameters: Parameters::default() };
    let root = DeTable::parse(&text)
        .map_err(|error| document.create_error_at(error.span().unwrap_or(0..0), error.message()))?;
    document.parameters = read_parameters(&document, root.get_ref(), &overrides)?;
    let mut pipeline = read_pipeline(&document, root.get_ref(), &overrides)?;
    for step in &mut pipeline.steps {
        step.spec.pipeline_file = Some(path.to_owned());
    }
    validate_pipeline(&document, &pipeline, overrides.is_inspection)?;
    Ok(pipeline)
}

/// Returns the file's contents, decoded according to its byte-order mark, with LF line endings.
fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let byte_count = File::open(path)
        .map(|file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file))
        .and_then(|reader| reader.take(MAX_FILE_BYTES).read_to_string(&mut text))
        .with_path_context("read the pipeline", path)
        .map_err(Error::into_usage)?;
    if byte_count as u64 == MAX_FILE_BYTES {
        bail_usage!("{} is too large for a pipeline file: the limit is 1 MiB", text::format_path(path));
    }
    // A multi-line command must not depend on the file's line endings.
    Ok(text.replace("\r\n", "\n"))
}

/// Reads the defaults in `[params]`, and overrides them with `--set`.
fn read_parameters(document: &Document, root: &DeTable, overrides: &PipelineOverrides) -> Result<Parameters> {
    let mut parameters = Parameters::default();
    if let Some(table) = root.get("params") {
        for (name, value) in document.read_table(table, "[params]")? {
            parameters.0.insert(name.get_ref().to_string(), document.read_literal(value)?);
        }
    }
    let placeholder_names = parameters::find_placeholders(document.text).map(|(_, name)| name.to_owned());
    let known_names: Vec<_> = parameters.0.keys().cloned().chain(placeholder_names).collect();
    for (name, value) in &overrides.parameters {
        let name = text::format_path(name.as_ref());
        if !known_names.contains(&name) {
            bail_usage!(
                "--set names the parameter {name}, which {} does not define{}",
                document.display_path,
                format_suggestion(&name, known_names.iter().map(String::as_str))
            );
        }
        let Some(value) = value.to_str() else { bail_usage!("the value of --set {name} is not UTF-8") };
        parameters.0.insert(name, value.to_owned());
    }
    Ok(parameters)
}

fn has_option<A: CommandFactory>(long_name: &str) -> bool {
    A::command().get_arguments().any(|option| option.get_long() == Some(long_name))
}

/// Reads the file's top-level options, and overrides them with the command-line options.
fn read_run_options(document: &Document, root: &DeTable, overrides: &PipelineOverrides) -> Result<RunArgs> {
    let mut entries = Vec::new();
    for (key, value) in root {
        let name: &str = key.get_ref();
        if matches!(name, "params" | "steps" | "repeat") {
            continue;
        }
        if !has_option::<RunArgs>(name) && (has_option::<JobArgs>(name) || name == "input") {
            let message = format!("{name} is a step option\nPut it in a [steps.NAME] table.");
            return Err(document.create_error_at(key.span(), message));
        }
        entries.push(OptionEntry::read::<RunArgs>(document, key, value, &mut Vec::new())?);
    }
    let mut file_options: RunArgs =
        parse_options(&entries).map_err(|error| document.create_error_at(0..0, format_clap_error(&error)))?;
    file_options.rebase_paths(&document.directory);
    let mut options = overrides.options.clone().with_defaults(file_options);
    if overrides.is_inspection {
        options.backend = Some(BackendName::Local);
    }
    // Invalid cluster options are reported here, so that the error is not attributed to a step.
    options.create_backend()?;
    Ok(options)
}

fn read_pipeline(document: &Document, root: &DeTable, overrides: &PipelineOverrides) -> Result<Pipeline> {
    let options = read_run_options(document, root, overrides)?;
    let step_tables = root.get("steps").map(|value| document.read_table(value, "[steps.NAME]")).transpose()?;
    let Some(step_tables) = step_tables.filter(|tables| !tables.is_empty()) else {
        return Err(document.create_error_at(0..0, "there are no steps\nAdd a [steps.NAME] table for each step."));
    };
    let step_names: Vec<_> = step_tables.keys().map(|name| name.get_ref().to_string()).collect();
    let mut steps = Vec::new();
    let mut repeats = Vec::new();
    for (index, (key, value)) in step_tables.iter().enumerate() {
        let name = &step_names[index];
        if !parameters::is_valid_name(name) || name == "previous" || name.len() > MAX_STEP_NAME_BYTES {
            let message = format!(
                "a step name must consist of at most {MAX_STEP_NAME_BYTES} letters, digits, - and _, and \
                 must not be `previous`"
            );
            return Err(document.create_error_at(key.span(), message));
        }
        let table = document.read_table(value, "[steps.NAME]")?;
        let create_entry =
            |name: &str, argument| OptionEntry { name: name.to_owned(), arguments: vec![argument], span: key.span() };
        let output_override = overrides.output.as_ref().filter(|_| index + 1 == step_names.len());
        let mut step_overrides = Vec::new();
        if let Some(output) = output_override {
            step_overrides.push(create_entry("output", format!("--output={}", output.display())));
        }
        if overrides.overwrite && (output_override.is_some() || table.contains_key("output")) {
            step_overrides.push(create_entry("overwrite", "--overwrite".to_owned()));
        }
        let mut step = Step::read(document, key, table, &step_names[..index], &options, &step_overrides)?;
        if let Some(output) = output_override {
            // The path is set directly because it need not be UTF-8, and is not relative to the file's directory.
            step.spec.output.path = Some(output.clone());
        }
        steps.push(step);
        if let Some(value) = table.get("repeat") {
            repeats.push(Repeat::read(document, value, &step_names, Some(index))?);
        }
    }
    for value in root.get("repeat").into_iter().flat_map(list_items) {
        repeats.push(Repeat::read(document, value, &step_names, None)?);
    }
    Ok(Pipeline { directory: document.directory.clone(), options, steps, repeats })
}
