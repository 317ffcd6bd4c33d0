//! Loads and runs the job or pipeline that `trace` or `check` inspects, in any dialect.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::Parser;

use super::arguments::parse_arguments;
use super::execute::JobLauncher;
use super::hadoop;
use super::pipeline::PipelineArgs;
use crate::engine::spec::JobSpec;
use crate::frontend::hadoop::Workspace;
use crate::frontend::native::{JobArgs, RunArgs};
use crate::frontend::pipeline::{Pipeline, PipelineRunner};
use crate::model::error::{Result, bail_usage};
use crate::model::event::JobOutcome;
use crate::util::text;

/// Builds the spec for native or Hadoop Streaming `arguments`. The workspace must outlive every use of the spec.
pub fn load_target_job(mut arguments: Vec<OsString>) -> Result<(JobSpec, Option<Workspace>)> {
    if !arguments.iter().any(|argument| argument == "-input") {
        return Ok((JobArgs::parse_from(arguments).to_spec()?, None));
    }
    if !arguments.iter().any(|argument| argument == "-output") {
        arguments.extend(["-output".into(), "unused".into()]);
    }
    let start_index = if arguments[1] == "hadoop" { 2 } else { 1 };
    hadoop::build_streaming_spec(&arguments[start_index..])
}

/// Loads the pipeline if `arguments` have the form `mrstream [run] FILE.toml ...`, and otherwise returns `None`.
/// `step_name` is the value of `--step`, which must name a step of that pipeline.
pub fn load_target_pipeline(arguments: &[OsString], step_name: Option<&str>) -> Result<Option<Pipeline>> {
    let pipeline_arguments = match arguments.get(1) {
        Some(first) if first == "run" => &arguments[2..],
        Some(first) if first.as_bytes().ends_with(b".toml") => &arguments[1..],
        _ if step_name.is_some() => bail_usage!("--step requires a pipeline: pass FILE.toml as the first argument"),
        _ => return Ok(None),
    };
    let args: PipelineArgs = parse_arguments(&[&["run".into()], pipeline_arguments].concat());
    let pipeline = args.load_pipeline(true)?;
    let step_names: Vec<_> = pipeline.iter_specs().map(|(name, _)| name).collect();
    if let Some(name) = step_name
        && !step_names.contains(&name)
    {
        bail_usage!(
            "--step: there is no step named {}; the steps are {}",
            text::escape_bytes(name.as_bytes()),
            step_names.join(", ")
        );
    }
    Ok(Some(pipeline))
}

fn create_quiet_options() -> RunArgs {
    RunArgs { quiet: true, no_history: true, ..RunArgs::default() }
}

/// Runs the job without progress output or a history entry.
pub fn run_job_quietly(spec: &JobSpec) -> Result<JobOutcome> {
    JobLauncher::new(&create_quiet_options()).run_job(spec.clone())
}

/// Runs the pipeline without progress output or a history entry.
pub fn run_pipeline_quietly(runner: &PipelineRunner) -> Result<JobOutcome> {
    JobLauncher::new(&create_quiet_options()).run_pipeline(runner)
}
