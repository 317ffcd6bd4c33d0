//! The driver's connection to the worker on one node.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::allocation::Allocation;
use super::options::SlurmOptions;
use super::protocol::{
    AttemptAssignment, ExpectedFile, READY_ID, WorkerMessage, WorkerRequest, describe_build, encode_line,
};
use super::step::{StepFailure, get_binary_path, read_stderr_tail, spawn_srun};
use crate::engine::backend::interface::{AttemptOutput, AttemptRequest, Worker};
use crate::engine::task::TaskContext;
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::model::monitor::AttemptMonitor;
use crate::util::sys::fs::retry_while_not_found;
use crate::util::sys::process::{self, Pid, Signal};
use crate::util::{checked_json, text};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The idle timeout after which a node is considered lost. Slurm may take five minutes to detect a lost node.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The worker start-up timeout. It includes the run time of the site's prolog.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const CANCEL_TIMEOUT: Duration = Duration::from_millis(700);

/// The state shared between the thread that reads srun's stdout and the threads that wait for replies.
#[derive(Default)]
struct Connection {
    /// The reply channel of each pending request, by request ID.
    reply_senders: Mutex<HashMap<u64, Sender<WorkerMessage>>>,
    terminal_error: OnceLock<Error>,
}

impl Connection {
    /// Passes each message to the thread that waits for it, until srun closes its stdout.
    fn dispatch_messages(&self, stdout: ChildStdout) {
        for line in BufReader::new(stdout).split(b'\n').map_while(|line| line.ok()) {
            // A site's prolog may print other lines.
            if let Ok((id, message)) = serde_json::from_slice::<(u64, WorkerMessage)>(&line)
                && let Some(sender) = self.reply_senders.lock().unwrap().get(&id)
            {
                let _ = sender.send(message);
            }
        }
    }
}

/// The resources that a worker uses.
struct NodeCapacity {
    slot_count: usize,
    memory: u64,
}

/// A node of the allocation, and the srun that runs its worker.
pub struct Node {
    name: String,
    /// The worker's capacity, set when the worker reports that it is ready.
    capacity: OnceLock<NodeCapacity>,
    srun: Mutex<Child>,
    next_request_id: AtomicU64,
    /// The channel to srun's stdin. Dropping the sender closes stdin.
    request_sender: Mutex<Option<Sender<Vec<u8>>>>,
    connection: Arc<Connection>,
    ready_receiver: Mutex<Receiver<WorkerMessage>>,
}

impl Node {
    pub fn launch(allocation: &Allocation, name: &str) -> Result<Self> {
        let mut srun = spawn_srun(allocation, name)?;
        let mut stdin = srun.stdin.take().expect("stdin is piped");
        let stdout = srun.stdout.take().expect("stdout is piped");
        let stderr = srun.stderr.take().expect("stderr is piped");

        // A separate thread writes the requests, because an unresponsive node would block the caller.
        let (request_sender, requests) = channel::<Vec<u8>>();
        std::thread::spawn(move || requests.into_iter().try_for_each(|line| stdin.write_all(&line)));

        let connection = Arc::new(Connection::default());
        let (ready_sender, ready_receiver) = channel();
        connection.reply_senders.lock().unwrap().insert(READY_ID, ready_sender);
        let stderr_reader = std::thread::spawn(move || read_stderr_tail(stderr));
        std::thread::spawn({
            let connection = connection.clone();
            let job_id = allocation.job_id.clone();
            let name = name.to_owned();
            move || {
                connection.dispatch_messages(stdout);
                let failure = StepFailure::from_stderr(&job_id, stderr_reader.join().unwrap_or_default());
                let _ = connection.terminal_error.set(failure.into_error(&name));
                connection.reply_senders.lock().unwrap().clear();
            }
        });
        Ok(Self {
            name: name.to_owned(),
            capacity: OnceLock::new(),
            srun: Mutex::new(srun),
            next_request_id: AtomicU64::new(READY_ID + 1),
            request_sender: Mutex::new(Some(request_sender)),
            connection,
            ready_receiver: Mutex::new(ready_receiver),
        })
    }

    /// Closes the connection, and returns the reason that the node is unusable.
    fn mark_lost(&self) -> Error {
        let error = self.connection.terminal_error.get_or_init(|| StepFailure::Unresponsive.into_error(&self.name));
        self.close_requests();
        error.clone()
    }

    pub fn wait_until_ready(&self, options: &SlurmOptions) -> Result<()> {
        let message = self.ready_receiver.lock().unwrap().recv_timeout(START_TIMEOUT);
        let Ok(WorkerMessage::Ready { cpu_count, memory, build }) = message else { return Err(self.mark_lost()) };
        if build != describe_build() {
            bail_usage!(
                "the node {} has a different mrstream build at {}: version {build}, not {}",
                self.name,
                text::format_path(&get_binary_path()?),
                describe_build()
            );
        }
        let slot_count = options.slot_count.unwrap_or(cpu_count);
        let _ = self.capacity.set(NodeCapacity { slot_count, memory: options.memory.unwrap_or(memory) });
        Ok(())
    }

    fn send_request(&self, id: u64, request: &WorkerRequest) {
        if let Some(sender) = &*self.request_sender.lock().unwrap() {
            let _ = sender.send(encode_line(id, request));
        }
    }

    /// Sends `request`, and waits until the worker has finished it or `monitor` is cancelled.
    fn execute_request(&self, request: &WorkerRequest, monitor: Option<&AttemptMonitor>) -> Result<()> {
        let id = self.next_request_id.fetch_add(1, Relaxed);
        let (sender, replies) = channel();
        self.connection.reply_senders.lock().unwrap().insert(id, sender);
        self.send_request(id, request);
        let result = self.wait_for_reply(id, &replies, monitor);
        self.connection.reply_senders.lock().unwrap().remove(&id);
        result
    }

    fn wait_for_reply(
        &self,
        id: u64,
        replies: &Receiver<WorkerMessage>,
        monitor: Option<&AttemptMonitor>,
    ) -> Result<()> {
        // Idle time is accumulated per poll, so that time suspended by Ctrl-Z does not count toward the timeout.
        let mut idle_time = Duration::ZERO;
        let mut cancel_time: Option<Instant> = None;
        loop {
            if cancel_time.is_none() && monitor.is_some_and(|monitor| monitor.check_cancelled().is_err()) {
                self.send_request(id, &WorkerRequest::Cancel);
                cancel_time = Some(Instant::now());
            }
            let reply = replies.recv_timeout(POLL_INTERVAL);
            idle_time = if reply.is_ok() { Duration::ZERO } else { idle_time + POLL_INTERVAL };
            match (reply, monitor) {
                (Ok(WorkerMessage::Finished(result)), _) => return result,
                _ if cancel_time.is_some_and(|time| time.elapsed() > CANCEL_TIMEOUT) => return Err(Error::Cancelled),
                (Ok(WorkerMessage::Event(event)), Some(monitor)) => monitor.emit_event(event),
                (Ok(WorkerMessage::Progress(bytes)), Some(monitor)) => monitor.set_progress(bytes),
                (Ok(_), _) => {}
                (Err(RecvTimeoutError::Timeout), _) if idle_time < IDLE_TIMEOUT && self.terminal_error().is_none() => {}
                (Err(_), _) => return Err(self.mark_lost()),
            }
        }
    }

    /// Fails with the name of the first of `files` that the node cannot access.
    pub fn check_files(&self, files: Vec<ExpectedFile>, options: &SlurmOptions) -> Result<()> {
        let request = WorkerRequest::Prepare {
            current_directory: std::env::current_dir().with_path_context("find", ".".as_ref())?.into(),
            files,
            temp_directory: options.temp_directory.clone().map(Into::into),
        };
        match self.execute_request(&request, None) {
            Err(Error::Usage(message)) => bail_usage!("the node {} {message}", self.name),
            // The remaining nodes will run the lost node's tasks.
            Err(Error::NodeLost(_)) => Ok(()),
            result => result,
        }
    }

    /// Closes srun's stdin, which makes the worker stop its tasks, clean up and exit.
    pub fn close_requests(&self) {
        *self.request_sender.lock().unwrap() = None;
    }

    /// Waits for srun to exit. Must be called after [`close_requests`](Self::close_requests).
    pub fn wait_for_exit(&self, deadline: Instant) {
        let mut srun = self.srun.lock().unwrap();
        let is_lost = self.terminal_error().is_some();
        let timeout = if is_lost { Duration::ZERO } else { deadline.saturating_duration_since(Instant::now()) };
        if !process::wait_with_timeout(&mut srun, timeout) {
            // On SIGTERM, srun requests that the Slurm controller cancel the step.
            process::signal_group(Pid::from_child(&srun), Signal::TERM);
        }
    }
}

impl Worker for Node {
    fn node_name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn slot_count(&self) -> usize {
        self.capacity.get().map_or(0, |capacity| capacity.slot_count)
    }

    fn memory_budget(&self) -> Option<u64> {
        self.capacity.get().map(|capacity| capacity.memory)
    }

    fn terminal_error(&self) -> Option<&Error> {
        self.connection.terminal_error.get()
    }

    fn run_attempt(
        &self,
        request: &AttemptRequest,
        context: &TaskContext,
        monitor: &AttemptMonitor,
    ) -> Result<AttemptOutput> {
        let manifest_path = context.temp_directory.allocate_path("manifest");
        let assignment = AttemptAssignment {
            spec: (*request.spec).clone(),
            output_directory: request.output_directory.clone().expect("a remote attempt has an output directory"),
            manifest_path: manifest_path.clone(),
            slot_count: self.slot_count(),
            memory: request.worker_memory,
        };
        let manifest = match self.execute_request(&WorkerRequest::Run(Box::new(assignment)), Some(monitor)) {
            Ok(()) => retry_while_not_found(|| checked_json::read_file(&manifest_path))
                .with_path_context("read", &manifest_path),
            // The attempt may have written its manifest before the node was lost.
            Err(error @ Error::NodeLost(_)) => checked_json::read_file(&manifest_path).map_err(|_| error),
            Err(error) if error.is_fatal() && self.terminal_error().is_none() => {
                Err(Error::Fatal(format!("on {}: {error}", self.name)))
            }
            Err(error) => Err(error),
        };
        manifest.map(AttemptOutput::Stored)
    }
}
