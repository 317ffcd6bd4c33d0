//! `mrstream check`, which applies the correctness rules to a job or to each step of a pipeline.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;

use super::arguments::extract_subcommand_options;
use super::execute::{check_writable, is_same_path, print_result};
use super::target_job::{load_target_job, load_target_pipeline, run_job_quietly, run_pipeline_quietly};
use crate::data::storage;
use crate::engine::job;
use crate::engine::spec::{JobSpec, ReducerCount};
use crate::frontend::pipeline::{Pipeline, PipelineRunner};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::model::event::JobOutcome;
use crate::teaching;
use crate::teaching::check::{self, RuleResult, RuleStatus};
use crate::util::text::format_path;

/// Run a job as a cluster might, and exit 1 if its result changes
///
/// No output directory is written.
#[derive(Parser)]
#[command(override_usage = "mrstream check [OPTIONS] JOB-ARGS   (mrstream's, Hadoop's, or FILE.toml)")]
pub struct CheckArgs {
    /// Also compare the job's whole result with this expected result
    #[arg(long, value_name = "FILE-OR-DIR")]
    expect: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Also write the findings as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// The random seed for the sample and the variations
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,
    /// Check only this step of a pipeline
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// True if the `junit` path failed validation, so that it must not be written.
    #[arg(skip)]
    is_junit_path_rejected: Cell<bool>,
}

impl CheckArgs {
    /// Rejects a `--junit` path that would overwrite one of the job's files and, if `reads_input_twice` is true, an
    /// input that is a pipe.
    fn validate_job(&self, spec: &JobSpec, reads_input_twice: bool) -> Result<()> {
        if let Some(path) = &self.junit
            && let Err(error) = check_writable("--junit", path, spec)
        {
            self.is_junit_path_rejected.set(true);
            return Err(error);
        }
        if reads_input_twice && spec.discover_inputs()?.iter().any(|input| input.size.is_none()) {
            bail_usage!("this check reads the input twice, so the input must be a file, not a pipe");
        }
        Ok(())
    }
}

pub fn run_check(arguments: &[OsString]) -> Result<JobOutcome> {
    let (args, job_arguments) = extract_subcommand_options::<CheckArgs>(arguments);
    if let Some(expected_path) = &args.expect {
        if args.junit.as_ref().is_some_and(|path| is_same_path(path, expected_path)) {
            args.is_junit_path_rejected.set(true);
            bail_usage!("--junit would overwrite {}, which is the value of --expect", format_path(expected_path));
        }
        // A missing `--expect` path is reported before the job runs.
        storage::discover_inputs("".as_ref(), std::slice::from_ref(expected_path), storage::SubdirectoryPolicy::Skip)?;
    }

    let mut rule_results = Vec::new();
    let run_result = match load_target_pipeline(&job_arguments, args.step.as_deref()) {
        Ok(Some(pipeline)) => check_pipeline(&args, &pipeline, &mut rule_results),
        Ok(None) => check_job(&args, job_arguments, &mut rule_results),
        Err(error) => Err(error),
    };
    match &run_result {
        Ok(JobOutcome::Interrupted(_)) => return run_result,
        Ok(_) => {}
        // An autograder needs a report even if the job cannot start, as when a script is missing.
        Err(error) if args.json || args.junit.is_some() => {
            rule_results.push(RuleResult::new("runs", RuleStatus::Failed, error.to_string()));
        }
        Err(_) => return run_result,
    }
    print_result(&if args.json { check::format_json(&rule_results) } else { check::format_text(&rule_results) })?;
    if let Some(path) = &args.junit
        && !args.is_junit_path_rejected.get()
    {
        std::fs::write(path, check::format_junit(&rule_results)).with_path_context("write", path)?;
    }
    run_result?;
    if rule_results.iter().any(|result| result.status == RuleStatus::Failed) {
        return Ok(JobOutcome::Failed(Error::Fatal("the job failed at least one rule".to_owned())));
    }
    Ok(JobOutcome::Succeeded)
}

fn check_job(args: &CheckArgs, job_arguments: Vec<OsString>, rule_results: &mut Vec<RuleResult>) -> Result<JobOutcome> {
    let (mut spec, _workspace) = load_target_job(job_arguments)?;
    args.validate_job(&spec, args.expect.is_some())?;
    let _output_directory = teaching::redirect_output(&mut spec)?;
    rule_results.extend(check::check_rules(&spec, args.seed)?);
    if let Some(expected_path) = &args.expect {
        rule_results.push(match run_job_quietly(&spec)? {
            JobOutcome::Succeeded => check::compare_with_expected(&spec, expected_path)?,
            JobOutcome::Failed(error) => RuleResult::new("expected-result", RuleStatus::Failed, error.to_string()),
            interrupted => return Ok(interrupted),
        });
    }
    Ok(JobOutcome::Succeeded)
}

/// Reruns the pipeline with one reducer for the step `step_name`. Returns true if the results equal those of
/// `baseline`, which means that a later step merges that step's parts.
fn is_merged_later(pipeline: &Pipeline, baseline: &PipelineRunner, step_name: &str) -> Result<bool> {
    let use_single_reducer = |name: &str, spec: &mut JobSpec| {
        if name == step_name {
            spec.shuffle.reducers = ReducerCount::Exactly(1);
        }
    };
    let rerun = PipelineRunner::new(pipeline, Some(&use_single_reducer))?;
    if !matches!(run_pipeline_quietly(&rerun)?, JobOutcome::Succeeded) {
        return Ok(false);
    }
    let Some(expected_digest) = baseline.digest_results(step_name)? else { return Ok(false) };
    Ok(rerun.digest_results(step_name).is_ok_and(|actual_digest| actual_digest == Some(expected_digest)))
}

/// Runs the pipeline, and then checks each step on the input that it had in its first round.
fn check_pipeline(args: &CheckArgs, pipeline: &Pipeline, rule_results: &mut Vec<RuleResult>) -> Result<JobOutcome> {
    for (_, spec) in pipeline.iter_specs() {
        args.validate_job(spec, false)?;
    }
    let runner = PipelineRunner::new(pipeline, Some(&|_, _| ()))?;
    let outcome = run_pipeline_quietly(&runner)?;
    if matches!(outcome, JobOutcome::Interrupted(_)) {
        return Ok(outcome);
    }
    job::restore_signals();
    let mut last_spec = None;
    runner.visit_inspected_steps(|step| {
        last_spec = Some(step.spec.clone());
        if args.step.as_ref().is_some_and(|selected_name| *selected_name != step.name) {
            return Ok(());
        }
        let mut spec = step.spec.clone();
        args.validate_job(&spec, true)?;
        let _output_directory = teaching::redirect_output(&mut spec)?;
        for mut result in check::check_rules(&spec, args.seed)? {
            if result.rule == "reducers"
                && result.status == RuleStatus::Failed
                && is_merged_later(pipeline, &runner, &step.name)?
            {
                let summary = "a later step merges the parts, so the final result equals the result with one reducer";
                result = RuleResult::new("reducers", RuleStatus::Passed, summary);
            }
            result.step = Some(step.name.clone());
            rule_results.push(result);
        }
        Ok(())
    })?;
    if let JobOutcome::Failed(error) = outcome {
        rule_results.push(RuleResult::new("pipeline", RuleStatus::Failed, error.to_string()));
    } else if let Some(expected_path) = &args.expect
        && let Some(mut spec) = last_spec
    {
        spec.output.path = runner.get_result_path();
        rule_results.push(check::compare_with_expected(&spec, expected_path)?);
    }
    Ok(JobOutcome::Succeeded)
}
