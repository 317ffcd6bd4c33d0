//! Implements [`Backend`]: waits for an allocation, starts a worker on each node, and releases both.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::allocation::{Allocation, AllocationRequest, build_salloc_command};
use super::node::Node;
use super::options::SlurmOptions;
use super::protocol::ExpectedFile;
use super::step::build_srun_command;
use crate::engine::backend::interface::{Backend, BackendCapabilities, JobFiles, SlotRequest, Worker};
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::process::is_script;
use crate::util::parallel::map_parallel;
use crate::util::sys::limits;
use crate::util::text::{self, format_count};

/// The maximum split size. It exceeds the local limit because every reducer opens every map task's output file.
const MAX_SPLIT_SIZE: u64 = 256 << 20;
/// The number of inputs that each node checks in advance. Tasks report open errors for the remaining inputs.
const MAX_CHECKED_INPUTS: usize = 200;
/// The initial poll interval. It increases between queries to limit the load on the shared Slurm controller.
const MIN_QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_QUEUE_POLL_INTERVAL: Duration = Duration::from_secs(60);
const STEP_EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs attempts on the nodes of the enclosing Slurm allocation, or of a new one.
pub struct SlurmBackend {
    options: SlurmOptions,
    state: Mutex<BackendState>,
}

#[derive(Default)]
struct BackendState {
    /// The salloc request, set if mrstream requested the allocation itself.
    request: Option<Arc<AllocationRequest>>,
    nodes: Vec<Arc<Node>>,
    is_stopped: bool,
}

impl SlurmBackend {
    pub fn new(options: SlurmOptions) -> Self {
        Self { options, state: Mutex::default() }
    }

    /// Runs `acquire` under the state lock unless the backend is stopped, so that `stop_workers` releases every
    /// resource.
    fn acquire<T>(&self, acquire: impl FnOnce(&mut BackendState) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock().unwrap();
        if state.is_stopped { Err(Error::Cancelled) } else { acquire(&mut state) }
    }

    fn wait_for_allocation(&self, emit_event: &dyn Fn(Event)) -> Result<Allocation> {
        let (sender, grant) = channel();
        let request = self.acquire(|state| {
            let request = Arc::new(AllocationRequest::submit(&self.options, sender)?);
            Ok(state.request.insert(request).clone())
        })?;
        let mut poll_interval = MIN_QUEUE_POLL_INTERVAL;
        let mut last_reason = None;
        loop {
            match grant.recv_timeout(poll_interval) {
                Ok(allocation) => return allocation.inspect(|_| emit_event(Event::Waiting(None))),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Panic),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let reason = request.query_pending_reason();
            if reason.is_some() && reason != last_reason {
                emit_event(Event::Waiting(reason.clone()));
                last_reason = reason;
            }
            poll_interval = (poll_interval * 4).min(MAX_QUEUE_POLL_INTERVAL);
        }
    }
}

impl Backend for SlurmBackend {
    fn capabilities(&self) -> BackendCapabilities {
        BackendCapabilities { shares_driver_memory: false, has_queue: true, max_split_size: MAX_SPLIT_SIZE }
    }

    fn describe_plan(&self) -> Result<String> {
        let (first_line, job_id) = match Allocation::from_environment() {
            Some(allocation) => (format!("# within the allocation {}", allocation.job_id), allocation.job_id),
            None => {
                let salloc = build_salloc_command(&self.options);
                (text::quote_shell_words(salloc.iter().map(|word| word.as_encoded_bytes())), "JOB".to_owned())
            }
        };
        let srun =
            text::quote_shell_words(build_srun_command(&job_id, "NODE")?.iter().map(|word| word.as_encoded_bytes()));
        Ok(format!("\n{first_line}\n# then, once for each node:\n{srun}\n"))
    }

    fn start_workers(&self, _request: SlotRequest, emit_event: &dyn Fn(Event)) -> Result<Vec<Arc<dyn Worker>>> {
        let emit_note = |note: String| emit_event(Event::Note(note));
        let allocation = match Allocation::from_environment() {
            Some(allocation) => {
                if !self.options.salloc_arguments.is_empty() {
                    emit_note("--slurm-arg has no effect within an existing allocation".to_owned());
                }
                allocation
            }
            None => self.wait_for_allocation(emit_event)?,
        };
        let mut names = allocation.list_nodes()?;
        if let Some(requested) = self.options.node_count {
            if names.len() < requested as usize {
                emit_note(format!(
                    "the allocation has {}, but {requested} were requested",
                    format_count(names.len() as u64, "node")
                ));
            }
            names.truncate(requested as usize);
        }
        limits::raise_descriptor_limit(256 + 4 * names.len() as u64);
        let nodes = self.acquire(|state| {
            for name in &names {
                state.nodes.push(Arc::new(Node::launch(&allocation, name)?));
            }
            Ok(state.nodes.clone())
        })?;

        let mut workers: Vec<Arc<dyn Worker>> = Vec::new();
        let mut lost_nodes = Vec::new();
        for node in nodes {
            match node.wait_until_ready(&self.options) {
                Ok(()) => workers.push(node),
                Err(error @ Error::NodeLost(_)) => lost_nodes.push(error),
                Err(error) => return Err(error),
            }
        }
        for error in lost_nodes {
            if workers.is_empty() {
                return Err(error);
            }
            emit_note(error.to_string());
        }
        emit_note(format!(
            "Slurm job {} has {} on {}",
            text::escape_bytes(allocation.job_id.as_bytes()),
            format_count(workers.iter().map(|worker| worker.slot_count() as u64).sum(), "slot"),
            format_count(workers.len() as u64, "node")
        ));
        Ok(workers)
    }

    fn check_files(&self, files: &JobFiles) -> Result<()> {
        let expected_files = list_expected_files(files, &self.options.work_directory);
        let nodes = self.state.lock().unwrap().nodes.clone();
        map_parallel(nodes, 64, |node| node.check_files(expected_files.clone(), &self.options)).into_iter().collect()
    }

    fn stop_workers(&self) {
        let stopped = BackendState { is_stopped: true, ..BackendState::default() };
        let BackendState { request, nodes, .. } = std::mem::replace(&mut *self.state.lock().unwrap(), stopped);
        let deadline = Instant::now() + STEP_EXIT_TIMEOUT;
        for node in &nodes {
            node.close_requests();
        }
        for node in &nodes {
            node.wait_for_exit(deadline);
        }
        if let Some(request) = request {
            request.release();
        }
    }
}

fn list_expected_files(files: &JobFiles, work_directory: &Path) -> Vec<ExpectedFile> {
    let mut expected = Vec::new();
    if let Some(mut file) = ExpectedFile::from_size("the work directory", &files.temp_directory) {
        file.description = format!("the work directory {}", text::format_path(work_directory));
        expected.push(file);
    }
    if let Some(directory) = &files.checkpoint_directory {
        expected.extend(ExpectedFile::from_size("the checkpoint", directory));
    }
    let stride = files.inputs.len().div_ceil(MAX_CHECKED_INPUTS).max(1);
    for input in files.inputs.iter().filter(|input| input.size.is_some()).step_by(stride) {
        expected.extend(ExpectedFile::from_size("the input", &input.path));
    }
    for path in &files.side_files {
        expected.extend(ExpectedFile::from_contents("the side file", path));
    }
    expected.extend(ExpectedFile::from_size("the working directory", &files.working_directory));
    for path in files.command_words.iter().map(|word| files.working_directory.join(word)) {
        if is_script(&path) {
            expected.extend(ExpectedFile::from_contents("the script", &path));
        } else if path.is_file() {
            expected.extend(ExpectedFile::from_size("the program or file", &path));
        }
    }
    expected
}
