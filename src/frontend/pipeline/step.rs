//! Reads a `[steps.NAME]` table, and builds the step's job spec.

use std::ops::Range;

use toml::de::DeTable;

use super::document::{Document, TomlKey, TomlValue, list_items};
use super::options::{OptionEntry, format_clap_error, parse_options};
use super::origin::Origin;
use crate::engine::spec::{InputSource, JobSpec};
use crate::frontend::native::{JobArgs, RunArgs};
use crate::model::error::Result;

/// The options that control how an input is read. Each input can set these, and `mapper`, for itself.
const READ_OPTION_NAMES: &[&str] = &[
    "header",
    "header-lines",
    "format",
    "record-delimiter",
    "record-prefix",
    "lines-per-record",
    "encoding",
    "raw",
    "recursive",
    "limit",
];
/// The environment variable that holds the round number inside a loop.
pub const ROUND_VARIABLE: &str = "MRSTREAM_ROUND";

/// One job of a pipeline.
pub struct Step {
    pub name: String,
    pub span: Range<usize>,
    /// The spec before origins are resolved: its sources lack the paths of `inputs`, and it lacks `side_files`.
    pub spec: JobSpec,
    pub inputs: Vec<StepInput>,
    pub side_files: Vec<StepSideFile>,
    pub options: Vec<OptionEntry>,
}

/// One input of a step. Its two sources lack their paths, which are set when `origin` is resolved.
pub struct StepInput {
    pub origin: Origin,
    pub span: Range<usize>,
    /// The options that the input sets for itself.
    pub options: Vec<OptionEntry>,
    /// The source to use if `origin` resolves to a path.
    pub path_source: InputSource,
    /// The source to use if `origin` resolves to a step's output.
    pub step_output_source: InputSource,
}

/// An entry of `file = { VARIABLE = ORIGIN }`: a side file whose path the commands receive in `variable`.
pub struct StepSideFile {
    pub variable: String,
    pub origin: Origin,
    pub span: Range<usize>,
}

/// One item of a step's `input` key, before its options are merged with the step's.
struct InputEntry {
    origin: Origin,
    span: Range<usize>,
    options: Vec<OptionEntry>,
}

/// The keys of a step's table, each validated in isolation.
#[derive(Default)]
struct StepTable {
    options: Vec<OptionEntry>,
    inputs: Vec<InputEntry>,
    side_files: Vec<StepSideFile>,
    /// The `NAME=VALUE` assignments that pass parameters to the step's commands.
    parameter_variables: Vec<String>,
}

impl StepTable {
    fn read(document: &Document, table: &DeTable, earlier_step_names: &[String]) -> Result<Self> {
        let mut step_table = Self::default();
        for (key, value) in table {
            match key.get_ref().as_ref() {
                "repeat" => {}
                "input" => {
                    for item in list_items(value) {
                        step_table.read_input(document, item, earlier_step_names)?;
                    }
                }
                "file" => {
                    for item in list_items(value) {
                        step_table.read_side_files(document, key, item, earlier_step_names)?;
                    }
                }
                name if RunArgs::PIPELINE_LEVEL_OPTIONS.contains(&name) => {
                    let message = format!(
                        "{name} applies to the whole pipeline\nPut it at the top of the file, or on the command line."
                    );
                    return Err(document.create_error_at(key.span(), message));
                }
                _ => {
                    let entry = step_table.read_option(document, key, value)?;
                    step_table.options.push(entry);
                }
            }
        }
        Ok(step_table)
    }

    fn read_option(&mut self, document: &Document, key: &TomlKey, value: &TomlValue) -> Result<OptionEntry> {
        OptionEntry::read::<JobArgs>(document, key, value, &mut self.parameter_variables)
    }

    /// Reads one item of `input`: an origin, or a table with `from` and the input's own options.
    fn read_input(&mut self, document: &Document, item: &TomlValue, earlier_step_names: &[String]) -> Result<()> {
        let mut origin_value = None;
        let mut options = Vec::new();
        if let Some(table) = item.get_ref().as_table() {
            for (key, value) in table {
                match key.get_ref().as_ref() {
                    "from" => origin_value = Some(value),
                    name if name == "mapper" || READ_OPTION_NAMES.contains(&name) => {
                        options.push(self.read_option(document, key, value)?);
                    }
                    _ => {
                        let known_keys = READ_OPTION_NAMES.iter().copied().chain(["from", "mapper"]);
                        return Err(document.create_unknown_key_error(key, "input option", known_keys));
                    }
                }
            }
        } else {
            origin_value = Some(item);
        }
        let Some(origin_value) = origin_value else {
            return Err(
                document.create_error_at(item.span(), "this input requires from = \"PATH\" or from = \"@STEP\"")
            );
        };
        let origin = Origin::read(document, origin_value, earlier_step_names)?;
        self.inputs.push(InputEntry { origin, span: origin_value.span(), options });
        Ok(())
    }

    /// Reads one item of `file`: a path, as for `--file`, or a table from variable names to origins.
    fn read_side_files(
        &mut self,
        document: &Document,
        key: &TomlKey,
        item: &TomlValue,
        earlier_step_names: &[String],
    ) -> Result<()> {
        let Some(table) = item.get_ref().as_table() else {
            if document.read_literal(item)?.starts_with('@') {
                let message = "a step's output requires an environment variable that passes its path to the commands\n\
                               Write file = { NAME = \"@STEP\" }.";
                return Err(document.create_error_at(item.span(), message));
            }
            let entry = self.read_option(document, key, item)?;
            self.options.push(entry);
            return Ok(());
        };
        for (variable, value) in table {
            let origin = Origin::read(document, value, earlier_step_names)?;
            self.side_files.push(StepSideFile { variable: variable.get_ref().to_string(), origin, span: value.span() });
        }
        Ok(())
    }
}

/// The kind of data to which an input's origin resolves.
#[derive(Clone, Copy, PartialEq)]
enum ResolvedInputKind {
    Path,
    StepOutput,
}

/// Builds the specs of one step by merging the options of the pipeline, the step and an input.
struct StepSpecBuilder<'a> {
    document: &'a Document<'a>,
    /// The span of the step's name, which errors quote.
    span: Range<usize>,
    pipeline_options: &'a RunArgs,
    step_options: &'a [OptionEntry],
    /// True if an input of the step is a path, or is `@previous`, which may resolve to a path.
    has_path_input: bool,
}

impl StepSpecBuilder<'_> {
    /// If the step reads paths, its read options describe those files and do not apply to a step's output. Otherwise
    /// `header = "skip"` would drop the first line of that output.
    fn is_applicable(&self, entry: &OptionEntry, kind: ResolvedInputKind) -> bool {
        kind == ResolvedInputKind::Path || !self.has_path_input || !READ_OPTION_NAMES.contains(&entry.name.as_str())
    }

    /// Builds a spec with one source of the given `kind`. `input_options` override the step's options.
    fn build_spec(&self, input_options: &[OptionEntry], kind: ResolvedInputKind) -> Result<JobSpec> {
        let document = self.document;
        let inherited_options = self.step_options.iter().filter(|entry| {
            self.is_applicable(entry, kind) && input_options.iter().all(|input_entry| input_entry.name != entry.name)
        });
        let mut args: JobArgs = parse_options(inherited_options.chain(input_options))
            .map_err(|error| document.create_error_at(self.span.clone(), format_clap_error(&error)))?;
        args.run.rebase_paths(&document.directory);
        args.output = args.output.map(|output| document.directory.join(output));
        let mut defaults = self.pipeline_options.clone();
        if kind == ResolvedInputKind::StepOutput {
            // The pipeline's `limit` applies only to its input files.
            defaults.limit = None;
            args.default_to_plain_lines();
        }
        args.run = args.run.with_defaults(defaults);
        let mut spec = document.attach_span(self.span.clone(), args.to_spec())?;
        document.attach_span(self.span.clone(), spec.check_key_config())?;
        spec.working_directory = document.directory.clone();
        spec.input.sources[0].base_directory = document.directory.clone();
        Ok(spec)
    }

    fn build_input(&self, input: InputEntry) -> Result<StepInput> {
        let InputEntry { origin, span, options } = input;
        let mut step_output_options = options.clone();
        if origin == Origin::Previous {
            // The read options of `@previous` describe the loop's `start` path, not the output of later rounds.
            step_output_options.retain(|entry| self.is_applicable(entry, ResolvedInputKind::StepOutput));
        }
        let path_source = self.build_spec(&options, ResolvedInputKind::Path)?.input.sources.remove(0);
        let step_output_source =
            self.build_spec(&step_output_options, ResolvedInputKind::StepOutput)?.input.sources.remove(0);
        Ok(StepInput { origin, span, options, path_source, step_output_source })
    }
}

impl Step {
    /// Reads the step's `table`. `overrides` come from the command line, and replace options of the same name.
    pub fn read(
        document: &Document,
        name: &TomlKey,
        table: &DeTable,
        earlier_step_names: &[String],
        pipeline_options: &RunArgs,
        overrides: &[OptionEntry],
    ) -> Result<Self> {
        let StepTable { mut options, inputs, side_files, parameter_variables } =
            StepTable::read(document, table, earlier_step_names)?;
        if inputs.is_empty() {
            return Err(document.create_error_at(
                name.span(),
                "this step has no input\nAdd input = \"PATH\", or input = \"@STEP\" for an earlier step's output.",
            ));
        }
        options.retain(|entry| overrides.iter().all(|override_entry| override_entry.name != entry.name));
        options.extend_from_slice(overrides);
        for variable in &parameter_variables {
            let arguments = vec![format!("--env={variable}")];
            options.push(OptionEntry { name: "env".to_owned(), arguments, span: name.span() });
        }

        // Each command is validated alone first, so that an invalid built-in is reported at its own line.
        for entry in &options {
            if matches!(entry.name.as_str(), "mapper" | "reducer")
                && let Ok(args) = parse_options::<JobArgs>([entry])
            {
                document.attach_span(entry.span.clone(), args.to_spec())?;
            }
        }
        let builder = StepSpecBuilder {
            document,
            span: name.span(),
            pipeline_options,
            step_options: &options,
            has_path_input: inputs.iter().any(|input| !matches!(input.origin, Origin::Step(_))),
        };
        let inputs = inputs.into_iter().map(|input| builder.build_input(input)).collect::<Result<Vec<_>>>()?;
        let mut spec = builder.build_spec(&[], ResolvedInputKind::Path)?;
        spec.input.sources = inputs.iter().map(|input| input.path_source.clone()).collect();
        Ok(Self { name: name.get_ref().to_string(), span: name.span(), spec, inputs, side_files, options })
    }

    /// Returns the origins of the step's inputs and side files.
    pub fn iter_origins(&self) -> impl Iterator<Item = &Origin> {
        self.inputs.iter().map(|input| &input.origin).chain(self.side_files.iter().map(|file| &file.origin))
    }

    /// Returns true if an input or a side file is `@previous`.
    pub fn reads_previous(&self) -> bool {
        self.iter_origins().any(|origin| *origin == Origin::Previous)
    }

    /// Returns the span of the option's value, or of the step's name if the step does not set the option.
    pub fn get_option_span(&self, option_name: &str) -> Range<usize> {
        self.options.iter().find(|entry| entry.name == option_name).map_or(&self.span, |entry| &entry.span).clone()
    }
}
