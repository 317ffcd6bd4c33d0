//! `mrstream run`, which runs a pipeline file.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::arguments::parse_arguments;
use super::execute::{JobLauncher, print_result};
use crate::frontend::native::{self, RunArgs};
use crate::frontend::pipeline::{self, Pipeline, PipelineOverrides, PipelineRunner};
use crate::model::error::Result;
use crate::model::event::JobOutcome;

/// Run the steps of a pipeline file
#[derive(Parser)]
pub struct PipelineArgs {
    /// The pipeline file; paths in it are relative to its directory
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,

    /// Give the parameter {{K}} a value; may be repeated
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(native::parse_assignment))]
    set: Vec<(OsString, OsString)>,

    /// Write the last step's parts to DIR
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    /// Replace existing outputs once the pipeline has succeeded
    #[arg(long)]
    overwrite: bool,

    #[command(flatten)]
    run: RunArgs,
}

impl PipelineArgs {
    /// Loads the file with these arguments as overrides. `is_inspection` is true for `trace` and `check`.
    pub fn load_pipeline(self, is_inspection: bool) -> Result<Pipeline> {
        let Self { file, set, output, overwrite, run } = self;
        let overrides = PipelineOverrides { parameters: set, output, overwrite, options: run, is_inspection };
        pipeline::load_pipeline(&file, overrides)
    }
}

pub fn run_pipeline(arguments: &[OsString]) -> Result<JobOutcome> {
    let pipeline = parse_arguments::<PipelineArgs>(arguments).load_pipeline(false)?;
    let launcher = JobLauncher::new(&pipeline.options);
    let last_index = pipeline.iter_specs().count() - 1;
    for (index, (_, spec)) in pipeline.iter_specs().enumerate() {
        let mut spec = spec.clone();
        if index != last_index {
            // Only the last step can write to stdout, so only its compression conflicts with a terminal.
            spec.output.codec = None;
        }
        launcher.check_destinations(&spec)?;
    }
    if pipeline.options.dry_run {
        return print_result(&format!("{pipeline}{}", pipeline.options.create_backend()?.describe_plan()?));
    }
    launcher.run_pipeline(&PipelineRunner::new(&pipeline, None)?)
}
