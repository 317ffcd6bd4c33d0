//! The options that apply to both jobs and pipelines. clap uses the fields' doc comments as help text.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Parser, ValueEnum, value_parser};

use super::values;
use crate::data::storage::check_local_path;
use crate::engine::backend::slurm::{SlurmBackend, SlurmOptions};
use crate::engine::backend::{Backend, LocalBackend};
use crate::engine::spec::JobSpec;
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::process::trace::TracePolicy;
use crate::util::sys::fs::is_within;

/// The options that control how a job or a pipeline runs: resources, failure policy, backend and reporting.
#[derive(Debug, Clone, Default, Parser)]
pub struct RunArgs {
    /// Tasks to run at once [default: the cores available]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,

    /// Take only the first N records of each input file
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub limit: Option<u64>,

    /// Keep finished tasks in DIR, and reuse them
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<PathBuf>,

    /// No progress, summary or notes
    #[arg(short, long)]
    pub quiet: bool,

    /// Print the plan, and run nothing
    #[arg(long, hide_short_help = true)]
    pub dry_run: bool,

    /// Write the job's status, counters and times as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output", hide_short_help = true)]
    pub report: Option<PathBuf>,

    /// Leave this job out of `mrstream jobs` and `mrstream ui`
    #[arg(long, help_heading = "Output", hide_short_help = true)]
    pub no_history: bool,

    /// Memory for the shuffle; 100M is 100 MiB [default: a quarter of what the machine or cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size, help_heading = "Resources", hide_short_help = true)]
    pub memory: Option<u64>,

    /// The directory for temporary files [default: $TMPDIR or /tmp]
    #[arg(long, value_name = "DIR", help_heading = "Resources", hide_short_help = true)]
    pub tmp_dir: Option<PathBuf>,

    /// Set an environment variable for the commands; may be repeated
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(values::parse_assignment))]
    #[arg(help_heading = "Commands", hide_short_help = true)]
    pub env: Vec<(OsString, OsString)>,

    /// Assert that the commands are safe to rerun, and read only their input, their scripts and --file [env: MRSTREAM_ASSUME_HERMETIC=1]
    #[arg(long, help_heading = "Commands", hide_short_help = true)]
    pub assume_hermetic: bool,

    /// Do not trace the commands; without --assume-hermetic, none is then split, rerun or reused
    #[arg(long, help_heading = "Commands", hide_short_help = true)]
    pub no_ptrace: bool,

    /// Reuse the checkpoint's tasks even if the variable NAME has changed; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Commands", hide_short_help = true)]
    pub checkpoint_ignore_env: Vec<OsString>,

    /// Try each task up to N times; an explicit 1 also disables diagnostic reruns [default: 1, or 4 on Slurm]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Failures", hide_short_help = true)]
    pub attempts: Option<u32>,

    /// Kill an attempt that reads, writes and reports nothing for this long, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = values::parse_duration, help_heading = "Failures", hide_short_help = true)]
    pub timeout: Option<Duration>,

    /// Do not rerun a failed command to find the record that it failed on
    #[arg(long, help_heading = "Failures", hide_short_help = true)]
    pub no_diagnose: bool,

    /// The backend that runs the tasks [default: local]
    #[arg(long, value_name = "NAME", help_heading = "Cluster", hide_short_help = true)]
    pub backend: Option<BackendName>,

    /// Use N nodes [default: all of the allocation that mrstream runs in, or else one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Cluster", hide_short_help = true)]
    pub nodes: Option<u32>,

    /// A directory that all nodes share, for the map output; --jobs, --memory and --tmp-dir then apply to each node
    #[arg(long, value_name = "DIR", help_heading = "Cluster", hide_short_help = true)]
    pub work_dir: Option<PathBuf>,

    /// Pass ARG to salloc, such as --time=2:00:00; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, help_heading = "Cluster", hide_short_help = true)]
    pub slurm_arg: Vec<OsString>,

    /// Start a speculative attempt of a slow task on another node
    #[arg(long, help_heading = "Cluster", hide_short_help = true)]
    pub speculate: bool,
}

/// The value of `--backend`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BackendName {
    Local,
    Slurm,
}

/// Splits a `--slurm-arg` value such as `-p short` into the option and its value. Other values stay one argument.
fn split_salloc_argument(argument: &OsString) -> Vec<OsString> {
    if let Some((option, value)) = argument.to_str().and_then(|text| text.split_once(' '))
        && option.starts_with('-')
        && !option.contains('=')
    {
        vec![option.into(), value.trim_start().into()]
    } else {
        vec![argument.clone()]
    }
}

impl RunArgs {
    /// The long names of the options that apply to a whole pipeline, and that a step cannot set.
    pub const PIPELINE_LEVEL_OPTIONS: &[&str] =
        &["checkpoint", "quiet", "dry-run", "report", "no-history", "backend", "nodes", "work-dir", "slurm-arg"];

    /// Takes each unset option from `defaults`. Repeated options are concatenated, with the values of `defaults` first.
    pub fn with_defaults(self, defaults: Self) -> Self {
        Self {
            jobs: self.jobs.or(defaults.jobs),
            limit: self.limit.or(defaults.limit),
            checkpoint: self.checkpoint.or(defaults.checkpoint),
            quiet: self.quiet || defaults.quiet,
            dry_run: self.dry_run || defaults.dry_run,
            report: self.report.or(defaults.report),
            no_history: self.no_history || defaults.no_history,
            memory: self.memory.or(defaults.memory),
            tmp_dir: self.tmp_dir.or(defaults.tmp_dir),
            env: [defaults.env, self.env].concat(),
            assume_hermetic: self.assume_hermetic || defaults.assume_hermetic,
            no_ptrace: self.no_ptrace || defaults.no_ptrace,
            checkpoint_ignore_env: [defaults.checkpoint_ignore_env, self.checkpoint_ignore_env].concat(),
            attempts: self.attempts.or(defaults.attempts),
            timeout: self.timeout.or(defaults.timeout),
            no_diagnose: self.no_diagnose || defaults.no_diagnose,
            backend: self.backend.or(defaults.backend),
            nodes: self.nodes.or(defaults.nodes),
            work_dir: self.work_dir.or(defaults.work_dir),
            slurm_arg: [defaults.slurm_arg, self.slurm_arg].concat(),
            speculate: self.speculate || defaults.speculate,
        }
    }

    /// Returns `None` for the local backend. A cluster option without `--backend` is a usage error, but an explicit
    /// `--backend local` ignores it, so that the command line can override a pipeline file's cluster options.
    fn build_slurm_options(&self) -> Result<Option<SlurmOptions>> {
        let cluster_options = [
            ("nodes", self.nodes.is_some()),
            ("work-dir", self.work_dir.is_some()),
            ("slurm-arg", !self.slurm_arg.is_empty()),
            ("speculate", self.speculate),
        ];
        match (self.backend, &self.work_dir, cluster_options.iter().find(|(_, is_set)| *is_set)) {
            (None, _, Some((option, _))) => bail_usage!("--{option} requires --backend slurm"),
            (Some(BackendName::Slurm), None, _) => {
                bail_usage!("--backend slurm requires --work-dir DIR, on a file system that the nodes share")
            }
            (Some(BackendName::Slurm), Some(work_directory), _) => Ok(Some(SlurmOptions {
                node_count: self.nodes,
                work_directory: work_directory.clone(),
                salloc_arguments: self.slurm_arg.iter().flat_map(split_salloc_argument).collect(),
                slot_count: self.jobs.map(usize::from),
                memory: self.memory,
                temp_directory: self.tmp_dir.clone(),
            })),
            _ => Ok(None),
        }
    }

    /// Returns the backend that `--backend` selects.
    pub fn create_backend(&self) -> Result<Arc<dyn Backend>> {
        Ok(match self.build_slurm_options()? {
            Some(options) => Arc::new(SlurmBackend::new(options)),
            None => Arc::new(LocalBackend),
        })
    }

    pub fn is_cluster(&self) -> bool {
        self.backend.is_some_and(|backend| backend != BackendName::Local)
    }

    /// Sets the fields of `spec` that these options control. The output path must be set already.
    pub fn fill_spec(&self, spec: &mut JobSpec) -> Result<()> {
        if let Some(work_directory) = &self.work_dir
            && let Some(output) = &spec.output.path
            && self.is_cluster()
            && is_within(work_directory, output)
        {
            bail_usage!(
                "--work-dir cannot be inside the output directory, which is committed only when the job has succeeded"
            );
        }
        for (name, value) in &self.env {
            spec.commands.user_variables.set(name, value);
        }
        spec.commands.ignored_variables.clone_from(&self.checkpoint_ignore_env);
        spec.commands.trace_policy = TracePolicy {
            is_ptrace_disabled: self.no_ptrace,
            assumes_hermetic: self.assume_hermetic
                || std::env::var_os("MRSTREAM_ASSUME_HERMETIC").is_some_and(|value| value == "1"),
        };
        for source in &mut spec.input.sources {
            source.read_options.record_limit = self.limit;
        }
        // On a cluster, --jobs limits each node instead of the job.
        spec.resources.max_slots = self.jobs.filter(|_| !self.is_cluster()).map(usize::from);
        spec.resources.memory = self.memory;
        spec.resources.worker_memory = self.memory;
        spec.resources.temp_directory = self.prepare_driver_temp_directory()?;
        let policy = &mut spec.failure_policy;
        policy.set_max_attempts(self.attempts.unwrap_or(if self.is_cluster() { 4 } else { 1 }));
        policy.idle_timeout = self.timeout;
        policy.diagnose = !self.no_diagnose && self.attempts != Some(1);
        policy.speculate = self.speculate && self.is_cluster();
        Ok(())
    }

    /// Returns the directory for the driver's temporary files, or `None` for the default. On a cluster it is
    /// `--work-dir`, which this function creates, except in a dry run.
    pub fn prepare_driver_temp_directory(&self) -> Result<Option<PathBuf>> {
        if let Some(path) = &self.work_dir {
            check_local_path("--work-dir", path)?;
        }
        match self.build_slurm_options()? {
            None => Ok(self.tmp_dir.clone()),
            Some(_) if self.dry_run => Ok(None),
            Some(SlurmOptions { work_directory, .. }) => {
                std::fs::create_dir_all(&work_directory)
                    .with_path_context("create the work directory", &work_directory)
                    .map_err(Error::into_usage)?;
                Ok(Some(work_directory))
            }
        }
    }

    /// Resolves relative paths against `base_directory`, the directory of the pipeline file that sets them.
    pub fn rebase_paths(&mut self, base_directory: &Path) {
        for path in
            [&mut self.checkpoint, &mut self.report, &mut self.tmp_dir, &mut self.work_dir].into_iter().flatten()
        {
            *path = base_directory.join(&path);
        }
    }
}
