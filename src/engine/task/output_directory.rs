//! Runs a task with its output stored in persistent files, for a checkpoint or for a driver on another host.
//! [`import_task_output`] then adds the files to the job's output.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::attempt::run_attempt_in_context;
use super::cache::{CacheClient, TaskCache};
use super::context::{AttemptContext, TaskContext};
use super::manifest::{TaskManifest, list_output_paths};
use super::spec::{SplitRole, TaskInput, TaskSpec};
use crate::data::output::PartDestination;
use crate::data::shuffle::{MapOutputLocation, MemoryBudget};
use crate::model::counters::Counters;
use crate::model::error::{IoContext, Result};
use crate::model::event::Event;
use crate::model::monitor::AttemptMonitor;
use crate::model::split_validation::ValidationResult;
use crate::process::trace::TraceOptions;
use crate::util::sys::fs::{copy_tree, move_tree, retry_while_not_found};

/// The directory in which attempts store their output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskOutputDirectory {
    #[serde(with = "crate::util::serde_path")]
    pub path: PathBuf,
    /// The checkpoint cache, or `None` if only the current job uses the output.
    pub cache: Option<TaskCache>,
}

impl TaskOutputDirectory {
    /// Returns the paths of an attempt's map output, part and side directory. Each may be absent.
    pub fn get_output_paths(&self, stem: &str) -> [PathBuf; 3] {
        list_output_paths(&self.path, stem)
    }
}

/// Runs an attempt, unless `directory` is a checkpoint that has a valid result of its task.
pub fn run_attempt_to_directory(
    spec: &TaskSpec,
    directory: &TaskOutputDirectory,
    context: &TaskContext,
    monitor: &AttemptMonitor,
) -> Result<TaskManifest> {
    let attempt = AttemptContext::new(spec, context, monitor);
    let Some(cache) = &directory.cache else { return store_attempt(&attempt, directory, TraceOptions::default()) };
    let client = CacheClient { cache, directory: &directory.path, attempt: &attempt };
    if let Some(manifest) = client.find_task()? {
        if matches!(spec.split_role, SplitRole::Lead { .. } | SplitRole::HeaderProbe { .. }) {
            monitor.emit_event(Event::SplitValidated(
                manifest.validation.clone().unwrap_or(ValidationResult::Refused(None)),
            ));
        }
        return Ok(manifest);
    }
    let (recorder, is_traced) = client.create_recorder()?;
    let trace = TraceOptions { side_effects: None, dependencies: is_traced.then(|| recorder.clone()) };
    let mut manifest = store_attempt(&attempt, directory, trace)?;
    client.store_task(&mut manifest, &recorder)?;
    Ok(manifest)
}

/// Runs `attempt` with a private shuffle store, and with its output paths in `directory`.
fn store_attempt(
    attempt: &AttemptContext,
    directory: &TaskOutputDirectory,
    trace: TraceOptions,
) -> Result<TaskManifest> {
    let AttemptContext { settings, context, monitor, .. } = *attempt;
    let mut spec = attempt.spec.clone();
    let stem = settings.job_id.format_attempt_name(spec.attempt);
    let [run_path, part_path, side_path] = directory.get_output_paths(&stem);
    if let Some(destination) = &mut spec.destination {
        *destination = PartDestination::File { path: part_path, display_path: directory.path.clone() };
    }
    if let Some(side_directory) = &mut spec.side_directory {
        fs::create_dir(&side_path).with_path_context("create", &side_path)?;
        *side_directory = side_path.clone().into();
    }
    let budget = MemoryBudget { memory: settings.budget.map_share(), slot_count: 1, concurrent_maps: 1 };
    let own_store = settings.create_store(budget, context.temp_directory.clone());
    let mut counters = Counters::default();
    let mut fetched_location = None;
    let store = match &mut spec.input {
        TaskInput::Map(_) => &own_store,
        TaskInput::Reduce { location: location @ MapOutputLocation::RunList(_), keys } => {
            *location = own_store.fetch_partition(location, keys, &mut counters)?;
            fetched_location = Some(location.clone());
            &own_store
        }
        TaskInput::Reduce { .. } => &context.store,
    };
    let result =
        run_attempt_in_context(&AttemptContext { store, trace, ..AttemptContext::new(&spec, context, monitor) });
    if let Some(location) = fetched_location {
        own_store.release_map_output(&location);
    }
    let (mut outcome, validation) = result?;
    let map_status =
        spec.destination.is_none().then(|| own_store.write_persistent_run(run_path, &mut counters)).transpose()?;
    outcome.counters.merge(&counters);
    // `remove_dir` removes the side directory only if it is empty, which is the common case.
    let _ = fs::remove_dir(&side_path);
    Ok(TaskManifest { stem, outcome, map_status, validation, cache_entry: None })
}

/// Imports a stored attempt's output into the destinations that `spec` specifies.
pub fn import_task_output(
    manifest: &TaskManifest,
    spec: &TaskSpec,
    directory: &TaskOutputDirectory,
    context: &TaskContext,
) -> Result<()> {
    let [run_path, part_path, side_path] = directory.get_output_paths(&manifest.stem);
    let transfer =
        |from: &Path, to: &Path| if directory.cache.is_some() { copy_tree(from, to) } else { move_tree(from, to) };
    if let Some(status) = &manifest.map_status {
        context.store.import_map_output(status.clone(), run_path, spec.split_group);
    }
    match &spec.destination {
        Some(PartDestination::File { path, display_path }) if manifest.outcome.has_part => {
            retry_while_not_found(|| part_path.metadata())
                .and_then(|_| transfer(&part_path, path))
                .with_path_context("write the output", display_path)?;
        }
        Some(PartDestination::Stdout { index, .. }) => {
            let file = retry_while_not_found(|| File::open(&part_path)).with_path_context("read", &part_path)?;
            context.stdout.copy_part(*index, file, &part_path)?;
        }
        _ => {}
    }
    let Some(side_directory) = spec.side_directory.as_ref().filter(|_| side_path.exists()) else { return Ok(()) };
    transfer(&side_path, side_directory.as_ref()).with_path_context("copy", &side_path)
}
