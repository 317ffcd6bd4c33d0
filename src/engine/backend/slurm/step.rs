//! Starts a worker on a node with srun, and classifies the failure of its job step.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

use super::allocation::{Allocation, create_spawn_error, is_job_running};
use super::protocol::WORKER_SUBCOMMAND;
use crate::model::error::{Error, IoContext, Result};
use crate::util::sys::process;
use crate::util::text;

const STDERR_TAIL_LINES: usize = 4;
/// Environment variables from the allocation request that conflict with a single-task job step.
const CONFLICTING_VARIABLES: &[&str] = &[
    "SLURM_NTASKS_PER_NODE",
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_LABELIO",
    "SLURM_UNBUFFEREDIO",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
];

pub fn get_binary_path() -> Result<PathBuf> {
    std::env::current_exe().with_path_context("find", "mrstream".as_ref())
}

pub fn build_srun_command(job_id: &str, node: &str) -> Result<Vec<OsString>> {
    let mut words: Vec<OsString> =
        vec!["srun".into(), format!("--jobid={job_id}").into(), format!("--nodelist={node}").into()];
    let options =
        ["--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--quiet"];
    words.extend(options.map(Into::into));
    words.extend([get_binary_path()?.into(), WORKER_SUBCOMMAND.into()]);
    Ok(words)
}

/// Starts srun with all three streams piped.
pub fn spawn_srun(allocation: &Allocation, node: &str) -> Result<Child> {
    let words = build_srun_command(&allocation.job_id, node)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    for name in CONFLICTING_VARIABLES {
        command.env_remove(name);
    }
    command.envs(allocation.memory_variables.iter().cloned());
    process::spawn_command(&mut command).map_err(|error| create_spawn_error("srun", error))
}

/// Reads srun's stderr to EOF, and returns the last lines.
pub fn read_stderr_tail(stderr: ChildStderr) -> String {
    let mut tail = VecDeque::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(|line| line.ok()) {
        let line = text::format_excerpt(&line, 300);
        if !line.contains("lacks support for cpu binding") {
            tail.push_back(line);
        }
        if tail.len() > STDERR_TAIL_LINES {
            tail.pop_front();
        }
    }
    Vec::from(tail).join("\n")
}

/// Why a worker's step is no longer usable.
pub enum StepFailure {
    /// The node could not execute mrstream.
    ExecFailed,
    /// Slurm terminated the whole job for `reason`.
    JobEnded { job_id: String, reason: String },
    /// Only this step exited. `stderr` holds the last lines of srun's stderr.
    Exited { stderr: String },
    /// The worker sent no message within the timeout.
    Unresponsive,
}

impl StepFailure {
    /// Classifies srun's exit from `stderr`, because srun reports the cause only as text.
    pub fn from_stderr(job_id: &str, stderr: String) -> Self {
        if stderr.contains("execve()") {
            return Self::ExecFailed;
        }
        if !stderr.contains("CANCELLED AT") || is_job_running(job_id) {
            return Self::Exited { stderr };
        }
        let reason = stderr.split_once(" DUE TO ").and_then(|(_, rest)| rest.split(" *").next());
        Self::JobEnded { job_id: job_id.to_owned(), reason: reason.unwrap_or("cancelled").to_lowercase() }
    }

    /// Converts the failure to an error. Only [`Error::NodeLost`] allows the node's tasks to be rescheduled.
    pub fn into_error(self, node: &str) -> Error {
        let create_lost_error = |cause: &str| Error::NodeLost(format!("the node {node} was lost: {cause}"));
        match self {
            Self::ExecFailed => Error::Usage(format!(
                "the node {node} cannot run {}\nInstall mrstream on a file system that the nodes share.",
                text::format_path(&get_binary_path().unwrap_or_default())
            )),
            Self::JobEnded { job_id, reason } => Error::Fatal(format!(
                "Slurm terminated job {job_id} ({reason})\nA job with --checkpoint resumes when it is run again."
            )),
            Self::Exited { stderr } if stderr.is_empty() => create_lost_error("its Slurm job step exited"),
            Self::Exited { stderr } => create_lost_error(&stderr),
            Self::Unresponsive => create_lost_error("it stopped responding"),
        }
    }
}
