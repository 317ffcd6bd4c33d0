//! Requests an allocation through salloc, and releases it on every exit path.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::options::SlurmOptions;
use crate::model::error::{Error, Result};
use crate::process::watchdog::Watchdog;
use crate::util::sys::process::{self, Pid, Signal};
use crate::util::text;

/// The script that salloc runs. It prints the granted resources, and holds the allocation until stdin is closed.
const HOLDER_SCRIPT: &str =
    r#"echo "granted $SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_MEM_PER_NODE $SLURM_MEM_PER_CPU"; exec cat"#;
/// Prefixes of the salloc options that set how much of each node is requested.
const SIZE_OPTIONS: &[&str] =
    &["-c", "-n", "-s", "--cpus-per", "--ntasks", "--mincpus", "--exclusive", "--oversubscribe"];
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// A running Slurm job.
pub struct Allocation {
    pub job_id: String,
    node_list: String,
    /// The variables that srun needs to give its steps the job's memory.
    pub memory_variables: Vec<(&'static str, String)>,
}

impl Allocation {
    /// Returns the allocation that mrstream runs in, if any.
    pub fn from_environment() -> Option<Self> {
        let get_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Some(Self {
            job_id: get_variable("SLURM_JOB_ID")?,
            node_list: get_variable("SLURM_JOB_NODELIST")?,
            memory_variables: Vec::new(),
        })
    }

    fn from_holder_line(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("granted ")?.split(' ').map(str::to_owned);
        let job_id = words.next()?;
        let node_list = words.next()?;
        let variables = ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"].into_iter().zip(words);
        Some(Self { job_id, node_list, memory_variables: variables.filter(|(_, value)| !value.is_empty()).collect() })
    }

    /// Expands the node list without querying the Slurm controller.
    pub fn list_nodes(&self) -> Result<Vec<String>> {
        Ok(run_slurm_command(&["scontrol", "show", "hostnames", &self.node_list])?.lines().map(str::to_owned).collect())
    }
}

pub fn create_spawn_error(program: &str, error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::Usage(format!(
            "--backend slurm requires {program}, which is not on the PATH\nRun the job on the cluster's login node."
        )),
        _ => Error::from_io(format_args!("run {program}"), error),
    }
}

/// Returns the command's stdout.
fn run_slurm_command(words: &[&str]) -> Result<String> {
    let output = Command::new(words[0]).args(&words[1..]).stdin(Stdio::null()).process_group(0).output();
    let output = output.map_err(|error| create_spawn_error(words[0], error))?;
    if !output.status.success() {
        let stderr = text::format_excerpt(output.stderr.trim_ascii(), 500);
        return Err(Error::Fatal(format!("{} failed: {stderr}", words[0])));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns true if the job is running, or if the Slurm controller does not respond.
pub fn is_job_running(job_id: &str) -> bool {
    let state = run_slurm_command(&["squeue", "--noheader", "--jobs", job_id, "--format=%T"]);
    state.map_or(true, |state| state.trim() == "RUNNING")
}

pub fn build_salloc_command(options: &SlurmOptions) -> Vec<OsString> {
    let mut words: Vec<OsString> = ["salloc", "--job-name=mrstream", "--no-kill"].map(Into::into).into();
    if let Some(count) = options.node_count {
        words.push(format!("--nodes={count}").into());
    }
    let is_size_option =
        |word: &OsString| SIZE_OPTIONS.iter().any(|option| word.as_encoded_bytes().starts_with(option.as_bytes()));
    if !options.salloc_arguments.iter().any(is_size_option) {
        match options.slot_count {
            Some(count) => words.extend(["--ntasks-per-node=1".into(), format!("--cpus-per-task={count}").into()]),
            // Slurm's default is one CPU on each node.
            None => words.push("--exclusive".into()),
        }
    }
    words.extend_from_slice(&options.salloc_arguments);
    words.extend(["sh", "-c", HOLDER_SCRIPT].map(Into::into));
    words
}

/// A running salloc, whose allocation is pending or granted.
pub struct AllocationRequest {
    salloc: Mutex<Child>,
    state: Arc<RequestState>,
    _watchdog: Option<Watchdog>,
}

#[derive(Default)]
struct RequestState {
    /// The Slurm job ID, set if the request was queued.
    pending_job_id: OnceLock<String>,
    granted: OnceLock<()>,
}

impl AllocationRequest {
    /// Starts salloc. Its result is sent to `grant`.
    pub fn submit(options: &SlurmOptions, grant: Sender<Result<Allocation>>) -> Result<Self> {
        let words = build_salloc_command(options);
        let mut command = Command::new(&words[0]);
        // In its own process group, salloc does not receive Ctrl-C before the nodes have cleaned up.
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut salloc = process::spawn_command(&mut command).map_err(|error| create_spawn_error("salloc", error))?;
        let stdout = salloc.stdout.take().expect("stdout is piped");
        let stderr = salloc.stderr.take().expect("stderr is piped");
        let watchdog = Watchdog::start(None, &[]).ok();
        if let Some(watchdog) = &watchdog {
            watchdog.register_graceful_group(Pid::from_child(&salloc));
        }

        let state = Arc::new(RequestState::default());
        let stderr_reader = std::thread::spawn({
            let state = state.clone();
            move || read_salloc_stderr(stderr, &state)
        });
        std::thread::spawn({
            let state = state.clone();
            move || {
                let mut lines = BufReader::new(stdout).lines().map_while(|line| line.ok());
                let allocation = lines.find_map(|line| Allocation::from_holder_line(&line));
                if allocation.is_some() {
                    let _ = state.granted.set(());
                }
                let _ = grant.send(allocation.ok_or_else(|| {
                    Error::Fatal(format!(
                        "Slurm did not grant an allocation\n{}",
                        stderr_reader.join().unwrap_or_default()
                    ))
                }));
            }
        });
        Ok(Self { salloc: Mutex::new(salloc), state, _watchdog: watchdog })
    }

    /// Queries the Slurm controller for the job's pending reason, if the request was queued.
    pub fn query_pending_reason(&self) -> Option<String> {
        let job_id = self.state.pending_job_id.get()?;
        let output = run_slurm_command(&["squeue", "--noheader", "--jobs", job_id, "--format=%T %r"]).ok()?;
        let (state, reason) = output.trim().split_once(' ').filter(|(state, _)| *state != "RUNNING")?;
        let mut message = format!("Slurm job {job_id} is {} ({reason})", state.to_lowercase());
        if ["PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit"].contains(&reason) {
            message
                .push_str(": the requested --nodes, CPUs per node (-j) or time limit exceeds the partition's limits");
        }
        Some(text::escape_bytes(message.as_bytes()))
    }

    /// salloc notifies the controller itself when its command ends, or when it is terminated while pending.
    pub fn release(&self) {
        let mut salloc = self.salloc.lock().unwrap();
        drop(salloc.stdin.take());
        if self.state.granted.get().is_none() {
            process::signal_group(Pid::from_child(&salloc), Signal::TERM);
        }
        if !process::wait_with_timeout(&mut salloc, RELEASE_TIMEOUT)
            && let Some(job_id) = self.state.pending_job_id.get()
        {
            let _ = run_slurm_command(&["scancel", job_id]);
        }
    }
}

/// Returns all of salloc's stderr, and records the job's id as soon as it appears there.
fn read_salloc_stderr(stderr: ChildStderr, state: &RequestState) -> String {
    let mut lines = Vec::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(|line| line.ok()) {
        let line = text::escape_bytes(&line);
        if let Some((_, job_id)) = line.split_once("Pending job allocation ") {
            let _ = state.pending_job_id.set(job_id.to_owned());
        }
        lines.push(line);
    }
    lines.join("\n")
}
