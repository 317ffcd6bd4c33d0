//! `mrstream trace`, which runs a job with record sampling and prints a diagram of its data.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;
use clap::Parser;

use super::arguments::extract_subcommand_options;
use super::execute::{check_writable, print_result};
use super::target_job::{load_target_job, load_target_pipeline, run_job_quietly, run_pipeline_quietly};
use crate::engine::spec::JobSpec;
use crate::engine::task::RecordSampler;
use crate::frontend::pipeline::{Pipeline, PipelineRunner};
use crate::model::error::{Error, IoContext, Result};
use crate::model::event::JobOutcome;
use crate::teaching;
use crate::teaching::trace::{self, Diagram};
use crate::util::sys::terminal;
use crate::util::text;

/// The diagram's width in columns if stdout is not a terminal and `COLUMNS` is unset.
const DEFAULT_WIDTH: usize = 80;

/// Show a job's data at every stage
///
/// No output directory is written.
#[derive(Parser)]
#[command(override_usage = "mrstream trace [OPTIONS] JOB-ARGS   (mrstream's, Hadoop's, or FILE.toml)")]
pub struct TraceArgs {
    /// Trace only this key; write a tab in it as \t
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Option<OsString>,
    /// Also write the diagram as a self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Show only this step of a pipeline
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
}

impl TraceArgs {
    /// Configures `spec` to sample its records for the diagram.
    fn enable_sampling(&self, spec: &mut JobSpec) {
        let key_filter = self.key.as_ref().map(|key| key.as_bytes().replace("\\t", "\t").replace("→", "\t").into());
        // A second attempt would sample every record twice.
        spec.failure_policy.set_max_attempts(1);
        spec.sampler = Some(Arc::new(RecordSampler { key_filter, ..RecordSampler::default() }));
        spec.commands.streams.disable_partial_aggregation();
    }

    fn check_html_path(&self, spec: &JobSpec) -> Result<()> {
        match &self.html {
            Some(path) => check_writable("--html", path, spec),
            None => Ok(()),
        }
    }
}

pub fn run_trace(arguments: &[OsString]) -> Result<JobOutcome> {
    let (args, job_arguments) = extract_subcommand_options::<TraceArgs>(arguments);
    let command_line = text::quote_shell_words(job_arguments.iter().map(|argument| argument.as_bytes()));
    let mut diagram = Diagram::default();
    let outcome = match load_target_pipeline(&job_arguments, args.step.as_deref())? {
        Some(pipeline) => trace_pipeline(&args, &pipeline, &mut diagram)?,
        None => trace_job(&args, job_arguments, &mut diagram)?,
    };
    if !diagram.sections.is_empty() && !matches!(outcome, JobOutcome::Interrupted(_)) {
        let width = terminal::get_terminal_width(std::io::stdout())
            .or_else(|| std::env::var("COLUMNS").ok()?.parse().ok())
            .unwrap_or(DEFAULT_WIDTH);
        print_result(&trace::render_text(&diagram, width))?;
        if let Some(path) = &args.html {
            std::fs::write(path, trace::render_html(&diagram, &command_line)).with_path_context("write", path)?;
        }
    }
    Ok(outcome)
}

fn trace_job(args: &TraceArgs, job_arguments: Vec<OsString>, diagram: &mut Diagram) -> Result<JobOutcome> {
    let (mut spec, _workspace) = load_target_job(job_arguments)?;
    args.check_html_path(&spec)?;
    let _output_directory = teaching::redirect_output(&mut spec)?;
    args.enable_sampling(&mut spec);
    spec.failure_policy.max_bad_records = 0;
    let outcome = run_job_quietly(&spec)?;
    if matches!(outcome, JobOutcome::Succeeded | JobOutcome::Failed(Error::Command(_))) {
        diagram.add_job(&spec, None)?;
    }
    Ok(outcome)
}

fn trace_pipeline(args: &TraceArgs, pipeline: &Pipeline, diagram: &mut Diagram) -> Result<JobOutcome> {
    for (_, spec) in pipeline.iter_specs() {
        args.check_html_path(spec)?;
    }
    let sample_selected_steps = |name: &str, spec: &mut JobSpec| {
        if args.step.as_ref().is_none_or(|selected_name| selected_name == name) {
            args.enable_sampling(spec);
        }
    };
    let runner = PipelineRunner::new(pipeline, Some(&sample_selected_steps))?;
    let outcome = run_pipeline_quietly(&runner)?;
    runner.visit_inspected_steps(|step| diagram.add_job(&step.spec, Some(&step.name)))?;
    Ok(outcome)
}
