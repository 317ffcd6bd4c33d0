//! The interface between the scheduler and a backend.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::data::storage::InputFile;
use crate::engine::task::{TaskContext, TaskManifest, TaskOutputDirectory, TaskSpec};
use crate::model::error::{Error, Result};
use crate::model::event::{Event, TaskOutcome};
use crate::model::monitor::AttemptMonitor;

/// Provides the workers for all jobs of one run. Its methods may block; the driver calls them on threads.
pub trait Backend: Send + Sync {
    fn capabilities(&self) -> BackendCapabilities;

    /// Returns the lines that `--dry-run` adds to the plan.
    fn describe_plan(&self) -> Result<String>;

    /// Acquires resources and starts at least one worker. `emit_event` reports notes and the reason for any delay.
    fn start_workers(&self, request: SlotRequest, emit_event: &dyn Fn(Event)) -> Result<Vec<Arc<dyn Worker>>>;

    /// Fails, before a job's first task, if a worker cannot access `files`.
    fn check_files(&self, files: &JobFiles) -> Result<()>;

    /// Stops the workers and releases the resources. May be called while `start_workers` is still blocked.
    fn stop_workers(&self);
}

/// The properties of a backend that affect how a job is planned.
#[derive(Debug, Clone, Copy)]
pub struct BackendCapabilities {
    /// Whether attempts can use the driver's memory and file descriptors. If false, all data is passed through files.
    pub shares_driver_memory: bool,
    /// Whether [`Backend::start_workers`] may wait in a queue, in which case a job is validated before that call.
    pub has_queue: bool,
    /// The maximum split size that the planner selects automatically, in bytes.
    pub max_split_size: u64,
}

/// The capacity that a run requests.
#[derive(Debug, Clone, Copy)]
pub struct SlotRequest {
    /// The maximum slot count per worker. `None` selects one slot per core.
    pub max_slots: Option<usize>,
    /// The number of commands that a task runs concurrently.
    pub command_count: usize,
}

/// The files that a job's tasks will access.
pub struct JobFiles {
    /// The directory in which commands run.
    pub working_directory: PathBuf,
    pub temp_directory: PathBuf,
    pub checkpoint_directory: Option<PathBuf>,
    pub inputs: Arc<[InputFile]>,
    pub side_files: Vec<PathBuf>,
    /// The words of the commands, some of which are paths relative to `working_directory`.
    pub command_words: Vec<OsString>,
}

/// Runs attempts on one machine.
pub trait Worker: Send + Sync {
    /// Returns the node name for messages, or `None` for the driver's host.
    fn node_name(&self) -> Option<&str>;

    fn slot_count(&self) -> usize;

    /// Returns this worker's shuffle memory budget in bytes, or `None` if the worker uses the driver's budget.
    fn memory_budget(&self) -> Option<u64>;

    /// Returns the error that prevents this worker from running further attempts, if any.
    fn terminal_error(&self) -> Option<&Error>;

    /// Runs one attempt to completion. `context` is the driver's task context.
    fn run_attempt(
        &self,
        request: &AttemptRequest,
        context: &TaskContext,
        monitor: &AttemptMonitor,
    ) -> Result<AttemptOutput>;
}

/// An attempt for a worker to run.
pub struct AttemptRequest {
    pub spec: Arc<TaskSpec>,
    /// The directory for the attempt's output. `None` writes directly to the driver's shuffle and output, and is
    /// requested only if the backend [shares the driver's memory](BackendCapabilities::shares_driver_memory).
    pub output_directory: Option<TaskOutputDirectory>,
    /// The worker's memory budget, if the user set one.
    pub worker_memory: Option<u64>,
}

/// The result of a successful attempt.
pub enum AttemptOutput {
    /// The output is already in the driver's shuffle store or at its destination.
    Direct(TaskOutcome),
    /// The output is in the request's `output_directory`.
    Stored(Box<TaskManifest>),
}
