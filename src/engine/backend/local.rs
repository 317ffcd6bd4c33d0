//! The backend that runs attempts on threads of the driver.

use std::sync::Arc;

use super::interface::{AttemptOutput, AttemptRequest, Backend, BackendCapabilities, JobFiles, SlotRequest, Worker};
use crate::engine::resources::{SlotCount, choose_slot_count};
use crate::engine::task::{TaskContext, run_attempt, run_attempt_to_directory};
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::monitor::AttemptMonitor;

/// A split of this size amortises a script's start-up time, and is still cheap to retry or bisect.
const MAX_SPLIT_SIZE: u64 = 64 << 20;

/// The default backend.
pub struct LocalBackend;

impl Backend for LocalBackend {
    fn capabilities(&self) -> BackendCapabilities {
        BackendCapabilities { shares_driver_memory: true, has_queue: false, max_split_size: MAX_SPLIT_SIZE }
    }

    fn describe_plan(&self) -> Result<String> {
        Ok(String::new())
    }

    fn start_workers(&self, request: SlotRequest, emit_event: &dyn Fn(Event)) -> Result<Vec<Arc<dyn Worker>>> {
        let SlotCount { requested, allowed } = choose_slot_count(request.max_slots, request.command_count);
        if allowed < requested {
            emit_event(Event::Note(format!(
                "running {allowed} tasks concurrently instead of {requested}, because of the open file \
                 limit (ulimit -n)"
            )));
        }
        Ok(vec![Arc::new(LocalWorker { slot_count: allowed })])
    }

    fn check_files(&self, _files: &JobFiles) -> Result<()> {
        Ok(())
    }

    fn stop_workers(&self) {}
}

struct LocalWorker {
    slot_count: usize,
}

impl Worker for LocalWorker {
    fn node_name(&self) -> Option<&str> {
        None
    }

    fn slot_count(&self) -> usize {
        self.slot_count
    }

    fn memory_budget(&self) -> Option<u64> {
        None
    }

    fn terminal_error(&self) -> Option<&Error> {
        None
    }

    fn run_attempt(
        &self,
        request: &AttemptRequest,
        context: &TaskContext,
        monitor: &AttemptMonitor,
    ) -> Result<AttemptOutput> {
        Ok(match &request.output_directory {
            Some(directory) => {
                AttemptOutput::Stored(Box::new(run_attempt_to_directory(&request.spec, directory, context, monitor)?))
            }
            None => AttemptOutput::Direct(run_attempt(&request.spec, context, monitor)?),
        })
    }
}
