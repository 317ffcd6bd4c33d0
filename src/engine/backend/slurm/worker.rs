//! The worker process on a node. It reads attempts from stdin and runs them with the same code as the local backend.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use super::protocol::WORKER_SUBCOMMAND;
use super::protocol::{
    AttemptAssignment, ExpectedFile, READY_ID, WorkerMessage, WorkerRequest, describe_build, encode_line,
};
use crate::data::shuffle::MemoryBudget;
use crate::engine::task::{TaskContext, run_attempt_to_directory};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::model::event::Event;
use crate::model::failure::ExitReason;
use crate::model::monitor::AttemptMonitor;
use crate::process::ProcessGroups;
use crate::process::watchdog::Watchdog;
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::sys::{fs, limits, pipe, process};
use crate::util::{checked_json, parallel, text};

/// The environment variable that identifies this worker's descendant processes.
const MARKER_VARIABLE: &str = "MRSTREAM_STEP";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const POLLS_PER_HEARTBEAT: u64 = 10;

#[derive(Default)]
struct WorkerProcess {
    /// The worker's resources, created by the first `Prepare` request.
    resources: OnceLock<WorkerResources>,
    /// The unfinished requests by id. Only a `Run` request has a monitor.
    running: Mutex<HashMap<u64, Option<Arc<AttemptMonitor>>>>,
    /// Whether Slurm has signalled the step, as it does at a time limit.
    is_signalled: Arc<AtomicBool>,
}

struct WorkerResources {
    temp_directory: Arc<TempDirectory>,
    process_groups: Arc<ProcessGroups>,
}

fn send_message(id: u64, message: &WorkerMessage) {
    let _ = io::stdout().lock().write_all(&encode_line(id, message));
}

fn get_positive_variable(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok().filter(|&number| number > 0)
}

fn get_cpu_count() -> usize {
    get_positive_variable("SLURM_CPUS_ON_NODE").map_or_else(limits::get_core_count, |count| count as usize)
}

/// Reads the allocation's memory from Slurm's variables, because not every site enforces it with a cgroup.
fn compute_default_budget() -> u64 {
    let mebibytes = get_positive_variable("SLURM_MEM_PER_NODE")
        .or_else(|| Some(get_positive_variable("SLURM_MEM_PER_CPU")? * get_cpu_count() as u64));
    let allocated = mebibytes.map_or(u64::MAX, |mebibytes| mebibytes << 20);
    MemoryBudget::compute_default_memory(limits::get_memory_limit().min(allocated))
}

fn format_marker_value() -> String {
    format!("{}-{}", process::get_host_name(), std::process::id())
}

/// Serves requests until stdin is closed or Slurm signals the step.
pub fn run_worker() -> ! {
    let worker = Arc::new(WorkerProcess::default());
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        let _ = signal_hook::flag::register(signal, worker.is_signalled.clone());
    }
    limits::raise_descriptor_limit(64 + 20 * get_cpu_count() as u64);
    let ready =
        WorkerMessage::Ready { cpu_count: get_cpu_count(), memory: compute_default_budget(), build: describe_build() };
    send_message(READY_ID, &ready);
    std::thread::spawn({
        let worker = worker.clone();
        move || worker.send_heartbeats()
    });
    for line in io::stdin().lock().split(b'\n').map_while(|line| line.ok()) {
        let Ok((id, request)) = serde_json::from_slice(&line) else { break };
        worker.handle_request(id, request);
    }
    worker.clean_up_and_exit()
}

impl WorkerProcess {
    fn handle_request(self: &Arc<Self>, id: u64, request: WorkerRequest) {
        match request {
            WorkerRequest::Cancel => {
                if let Some(Some(monitor)) = self.running.lock().unwrap().get(&id) {
                    monitor.cancel();
                }
            }
            WorkerRequest::Prepare { current_directory, files, temp_directory } => {
                self.start_request(id, None, move |worker| {
                    worker.prepare_job(current_directory.as_ref(), &files, temp_directory.as_deref().map(Path::new))
                });
            }
            WorkerRequest::Run(assignment) => {
                let worker = self.clone();
                let monitor = Arc::new(AttemptMonitor::new(assignment.spec.attempt, move |event| match &event {
                    Event::FatalFailure(failure) if worker.is_terminated_by_slurm(Some(failure.exit_reason)) => {}
                    _ => send_message(id, &WorkerMessage::Event(event)),
                }));
                self.start_request(id, Some(monitor.clone()), move |worker| {
                    worker.run_assignment(*assignment, &monitor)
                });
            }
        }
    }

    /// Runs `work` on a thread, and sends its result.
    fn start_request(
        self: &Arc<Self>,
        id: u64,
        monitor: Option<Arc<AttemptMonitor>>,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) {
        self.running.lock().unwrap().insert(id, monitor);
        let worker = self.clone();
        let on_finish = move |result: Result<()>| {
            // A result that Slurm's signal may have caused is not sent; the driver detects the step's exit instead.
            let is_unreliable = match &result {
                Ok(()) => worker.is_signalled.load(SeqCst),
                Err(Error::Command(failure)) => worker.is_terminated_by_slurm(Some(failure.exit_reason)),
                Err(_) => worker.is_terminated_by_slurm(None),
            };
            worker.running.lock().unwrap().remove(&id);
            if !is_unreliable {
                send_message(id, &WorkerMessage::Finished(result));
            }
        };
        let worker = self.clone();
        if let Err(error) = parallel::spawn_detached(move || work(&worker), on_finish) {
            send_message(id, &WorkerMessage::Finished(Err(error)));
        }
    }

    /// Waits briefly, because Slurm signals the commands slightly before it signals the worker.
    fn is_terminated_by_slurm(&self, exit_reason: Option<ExitReason>) -> bool {
        let was_terminated = matches!(exit_reason, Some(ExitReason::Signal(libc::SIGTERM) | ExitReason::Exit(143)));
        std::thread::sleep(if was_terminated { 20 * POLL_INTERVAL } else { POLL_INTERVAL });
        self.is_signalled.load(SeqCst)
    }

    fn send_heartbeats(&self) -> ! {
        for poll_count in 1_u64.. {
            std::thread::sleep(POLL_INTERVAL);
            if self.is_signalled.load(SeqCst) {
                break;
            }
            if poll_count % POLLS_PER_HEARTBEAT == 0 {
                let running = self.running.lock().unwrap().clone();
                for (id, monitor) in running {
                    send_message(id, &WorkerMessage::Progress(monitor.map_or(0, |monitor| monitor.progress())));
                }
            }
        }
        self.clean_up_and_exit()
    }

    fn clean_up_and_exit(&self) -> ! {
        if let Some(WorkerResources { temp_directory, process_groups }) = self.resources.get() {
            process_groups.kill_all();
            temp_directory.remove();
            process_groups.stop_watchdog();
        }
        std::process::exit(0)
    }

    fn prepare_job(&self, current_directory: &Path, files: &[ExpectedFile], temp_parent: Option<&Path>) -> Result<()> {
        let mismatch = match std::env::set_current_dir(current_directory) {
            Ok(()) => files.iter().find_map(ExpectedFile::describe_mismatch),
            Err(_) => Some(format!("cannot access the working directory {}", text::format_path(current_directory))),
        };
        if let Some(mismatch) = mismatch {
            bail_usage!(
                "{mismatch}\nAll files that the job reads, and --work-dir, must be on a shared file \
                 system, at the same path on every node."
            );
        }
        if self.resources.get().is_none() {
            let temp_directory =
                TempDirectory::create_in_or_default(temp_parent).map_err(|error| Error::from(error).into_usage())?;
            let marker = format!("{MARKER_VARIABLE}={}", format_marker_value());
            let watchdog = Watchdog::start(Some(&marker), &[temp_directory.path()]).ok();
            let process_groups = Arc::new(ProcessGroups::new(marker, watchdog));
            let _ = self.resources.set(WorkerResources { temp_directory: Arc::new(temp_directory), process_groups });
        }
        Ok(())
    }

    fn run_assignment(&self, assignment: AttemptAssignment, monitor: &AttemptMonitor) -> Result<()> {
        let AttemptAssignment { mut spec, output_directory, manifest_path, slot_count, memory } = assignment;
        let resources = self.resources.get().expect("a Prepare request precedes every task");
        let settings = Arc::make_mut(&mut spec.settings);
        let memory = memory.unwrap_or_else(compute_default_budget) as usize;
        settings.budget = MemoryBudget { memory, slot_count, concurrent_maps: slot_count };
        settings.pipe_size = pipe::choose_pipe_size(slot_count * 4);
        for source in &mut settings.sources {
            source.read_options.limits.io_size = settings.budget.io_size();
        }
        settings.job_variables.set(MARKER_VARIABLE, format_marker_value());

        let context =
            TaskContext::new(&spec.settings, resources.process_groups.clone(), resources.temp_directory.clone());
        let manifest = run_attempt_to_directory(&spec, &output_directory, &context, monitor)?;
        if !manifest.outcome.is_reused {
            // Sync the output, because data that is only in this node's page cache is lost if the node fails.
            for path in output_directory.get_output_paths(&manifest.stem).iter().filter(|path| path.exists()) {
                fs::sync_tree(path).with_path_context("write", path)?;
            }
        }
        monitor.check_cancelled()?;
        checked_json::write_file(&manifest_path, &manifest).with_path_context("write", &manifest_path)
    }
}
