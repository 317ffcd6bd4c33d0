//! Stores and looks up finished tasks in a checkpoint. Each task accesses its own cache entry, so that hashing and
//! validation run in parallel.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::context::{AttemptContext, DependencyStatus};
use super::dependency_check::{self, ExpectedEntries, MAP_COUNT_TERMS, OBSERVER, TASK_INDEX_TERMS};
use super::manifest::{CacheEntry, TaskManifest, list_output_paths};
use super::spec::{SplitRole, TaskInput};
use crate::data::input::{FileSplit, Split, SplitSample};
use crate::data::storage::check_unchanged;
use crate::model::error::{Error, IoContext, Result};
use crate::model::event::Event;
use crate::model::split_validation::ValidationResult;
use crate::process::trace::{DependencyRecorder, TaskDependencies};
use crate::util::checked_json;
use crate::util::digest::Digest;

/// The number of task versions that a manifest file retains until the job succeeds, so that reverting an edit is a
/// cache hit.
const MAX_VERSIONS: usize = 4;
/// The maximum number of cache invalidation notes per job.
const MAX_CHANGE_NOTES: usize = 5;

/// The checkpoint configuration that all tasks of one phase share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskCache {
    /// The digest of the phase's commands, settings and variables, and of any map output.
    pub phase_digest: Digest,
    #[serde(with = "crate::util::serde_path")]
    pub working_directory: PathBuf,
    /// Files and directories that are dependencies even if tracing records no access to them.
    pub declared_paths: Vec<OsString>,
    /// The phase's commands and the user's variables, in which the name of a task variable may occur.
    pub command_text: Vec<OsString>,
    pub driver_files: Vec<OsString>,
    /// The words of all commands of the run.
    pub command_words: Vec<OsString>,
}

/// One attempt's access to a checkpoint.
pub struct CacheClient<'a> {
    pub cache: &'a TaskCache,
    pub directory: &'a Path,
    pub attempt: &'a AttemptContext<'a>,
}

/// The portion of its input that a task has mapped. Only a `SplitRole::Lead` task can map just the first split.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InputExtent {
    Complete,
    FirstSplit,
}

/// Returns a digest of the mapper-visible metadata of `file_split`, excluding its contents.
fn identify_split(file_split: &FileSplit) -> Digest {
    let input = &file_split.input;
    let location = match input.is_temporary || input.is_stdin() {
        true => OsString::from(&input.name),
        false => std::path::absolute(&input.path).unwrap_or_default().into_os_string(),
    };
    Digest::from_value(&(location, input.source_index, file_split.decoded_range()))
}

impl CacheClient<'_> {
    /// Returns the splits that the task reads, and the next split if the task has checked their shared boundary.
    fn list_splits(&self, extent: InputExtent) -> (&[FileSplit], Option<&FileSplit>) {
        match (&self.attempt.spec.input, &self.attempt.spec.split_role) {
            (_, SplitRole::Lead { first, second, .. }) if extent == InputExtent::FirstSplit => {
                (std::slice::from_ref(first), Some(second))
            }
            (TaskInput::Map(split), SplitRole::Member { next, .. }) => (&split.file_splits, next.as_deref()),
            (TaskInput::Map(split), SplitRole::HeaderProbe { second }) => (&split.file_splits, Some(second)),
            (TaskInput::Map(split), _) => (&split.file_splits, None),
            (TaskInput::Reduce { .. }, _) => (&[], None),
        }
    }

    fn compute_key(&self, extent: InputExtent) -> Digest {
        let spec = self.attempt.spec;
        let role = match spec.split_role {
            SplitRole::Lead { .. } if extent == InputExtent::FirstSplit => "lead",
            SplitRole::Member { .. } => "member",
            SplitRole::HeaderProbe { .. } => "probe",
            _ => "",
        };
        let task = match &spec.input {
            TaskInput::Map(Split { is_combined, .. }) => Digest::from_value(&(
                is_combined,
                role,
                self.list_splits(extent).0.iter().map(identify_split).collect::<Vec<_>>(),
            )),
            TaskInput::Reduce { keys, .. } => Digest::from_value(&(spec.attempt.task.index, keys)),
        };
        Digest::from_value(&(self.cache.phase_digest, task))
    }

    /// Returns a digest of the task's input, including the sample windows of the next split. The window size comes from
    /// `validation`, or else from the task's split role.
    fn compute_input_digest(&self, extent: InputExtent, validation: Option<&ValidationResult>) -> Result<Digest> {
        let (file_splits, next) = self.list_splits(extent);
        let mut digests = Vec::new();
        for file_split in file_splits {
            digests.push(Digest::from_value(&(file_split.compute_content_digest()?, &file_split.header)));
        }
        if let Some(next) = next
            && let (Some(ValidationResult::Accepted { method, .. }), _) | (_, SplitRole::Member { method, .. }) =
                (validation, &self.attempt.spec.split_role)
        {
            let options = &self.attempt.settings.sources[next.input.source_index].read_options;
            for window in SplitSample::read(next, options, method.window_size)?.to_split().file_splits {
                digests.push(window.compute_content_digest()?);
            }
        }
        Ok(Digest::from_value(&digests))
    }

    fn compute_output_digest(&self, stem: &str) -> io::Result<Digest> {
        let digests = list_output_paths(self.directory, stem)
            .map(|path| path.exists().then(|| Digest::from_tree(&path)).transpose());
        Ok(Digest::from_value(&digests.into_iter().collect::<io::Result<Vec<_>>>()?))
    }

    fn get_manifest_path(&self, key: Digest) -> PathBuf {
        self.directory.join(format!("{key}.manifest"))
    }

    fn get_dependencies_path(&self, digest: Digest) -> PathBuf {
        self.directory.join(format!("{digest}.dependencies"))
    }

    /// Returns a valid cached version of the task. If none exists, emits a note on why the latest version is stale.
    pub fn find_task(&self) -> Result<Option<TaskManifest>> {
        let is_lead = matches!(self.attempt.spec.split_role, SplitRole::Lead { .. });
        let mut latest_change = None;
        for extent in [InputExtent::Complete].into_iter().chain(is_lead.then_some(InputExtent::FirstSplit)) {
            let versions =
                match checked_json::read_file::<Vec<TaskManifest>>(&self.get_manifest_path(self.compute_key(extent))) {
                    Ok(versions) => versions,
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    Err(_) => {
                        latest_change.get_or_insert_with(|| self.describe_damage());
                        continue;
                    }
                };
            for mut manifest in versions {
                match self.find_change(&manifest, extent)? {
                    Some(change) => drop(latest_change.get_or_insert(change)),
                    None => {
                        manifest.outcome.is_reused = true;
                        manifest.outcome.cpu = Default::default();
                        return Ok(Some(manifest));
                    }
                }
            }
        }
        let mut reported_changes = self.attempt.context.reported_changes.lock().unwrap();
        if let Some(change) = latest_change
            .filter(|change| reported_changes.len() < MAX_CHANGE_NOTES && reported_changes.insert(change.clone()))
        {
            self.attempt.monitor.emit_event(Event::Note(change));
        }
        Ok(None)
    }

    fn describe_damage(&self) -> String {
        format!("the checkpoint of {} is corrupt, so the task runs again", self.attempt.spec.attempt.task)
    }

    /// Returns the reason that `manifest` cannot be reused, if any.
    fn find_change(&self, manifest: &TaskManifest, extent: InputExtent) -> Result<Option<String>> {
        let spec = self.attempt.spec;
        let phase = spec.attempt.task.phase;
        let Some(entry) = &manifest.cache_entry else { return Ok(Some(self.describe_damage())) };
        let Ok(dependencies) = self.check_dependencies(entry.dependencies_digest) else {
            return Ok(Some(self.describe_damage()));
        };
        if let Some(change) = dependencies.change {
            return Ok(Some(format!("the {phase} tasks run again, because {change}")));
        }
        if entry.task_index.is_some_and(|index| index != spec.attempt.task.index)
            || entry.map_count.is_some_and(|count| count != spec.map_count)
        {
            return Ok(Some(format!(
                "the {phase} tasks run again, because they may read their task numbers, which have changed"
            )));
        }
        if entry.input_digest != self.compute_input_digest(extent, manifest.validation.as_ref())? {
            return Ok(Some(format!(
                "{phase} tasks run again, because their input {} has changed",
                self.list_splits(extent).0[0].input.name
            )));
        }
        if !self.compute_output_digest(&manifest.stem).is_ok_and(|digest| digest == entry.output_digest) {
            return Ok(Some(self.describe_damage()));
        }
        if dependencies.uses_network {
            self.attempt.monitor.emit_event(Event::Note(format!(
                "{phase} tasks that used the network are reused; delete the checkpoint if the remote data has changed"
            )));
        }
        Ok(None)
    }

    /// Validates the dependency set identified by `digest`. The result is cached for all tasks in this process.
    fn check_dependencies(&self, digest: Digest) -> io::Result<DependencyStatus> {
        let mut statuses = self.attempt.context.dependency_statuses.lock().unwrap();
        if let Some(status) = statuses.get(&digest) {
            return Ok(status.clone());
        }
        let dependencies: TaskDependencies = checked_json::read_file(&self.get_dependencies_path(digest))?;
        let expected =
            ExpectedEntries { driver_files: &self.cache.driver_files, command_words: &self.cache.command_words };
        let change = match &dependencies.untraceable_reason {
            Some(reason) => Some(format!("their command {reason}")),
            None => dependency_check::find_change(&dependencies, &self.cache.working_directory, &expected),
        };
        let status = DependencyStatus { change, uses_network: dependencies.uses_network };
        statuses.insert(digest, status.clone());
        Ok(status)
    }

    /// Returns a recorder initialised with the declared paths, and whether the commands' file accesses can be traced.
    pub fn create_recorder(&self) -> Result<(Arc<DependencyRecorder>, bool)> {
        let AttemptContext { spec, settings, context, .. } = self.attempt;
        let recorder = DependencyRecorder::new(&OBSERVER, &self.cache.working_directory);
        for path in &self.cache.declared_paths {
            recorder.declare_path(path.as_ref());
        }
        if settings.iter_programs(spec.attempt.task.phase).next().is_none() {
            return Ok((recorder, false));
        }
        match settings.trace_policy.check_tracing(&context.temp_directory) {
            Ok(()) => Ok((recorder, true)),
            Err(_) if settings.trace_policy.assumes_hermetic => Ok((recorder, false)),
            Err(reason) => Err(create_untraced_error(&reason)),
        }
    }

    /// Adds `manifest` to the checkpoint without fsync. A file truncated by a crash fails its digest check when read.
    pub fn store_task(&self, manifest: &mut TaskManifest, recorder: &DependencyRecorder) -> Result<()> {
        let spec = self.attempt.spec;
        let is_split = matches!(
            (&spec.split_role, &manifest.validation),
            (SplitRole::Lead { .. }, Some(ValidationResult::Accepted { .. }))
        );
        let extent = if is_split { InputExtent::FirstSplit } else { InputExtent::Complete };
        let dependencies = recorder.collect_dependencies();
        let found_terms = self
            .cache
            .command_text
            .iter()
            .fold(dependencies.found_terms, |terms, text| terms | OBSERVER.find_terms(text.as_encoded_bytes()));
        let entry = CacheEntry {
            key: self.compute_key(extent),
            input_digest: self.compute_input_digest(extent, manifest.validation.as_ref())?,
            output_digest: self
                .compute_output_digest(&manifest.stem)
                .with_path_context("read the checkpoint", self.directory)?,
            dependencies_digest: Digest::from_value(&dependencies),
            task_index: (found_terms & TASK_INDEX_TERMS != 0).then_some(spec.attempt.task.index),
            map_count: (found_terms & MAP_COUNT_TERMS != 0).then_some(spec.map_count),
        };
        // The input digest was computed after the mapper ran, so verify that the input has not changed.
        for file_split in self.list_splits(extent).0 {
            check_unchanged(&file_split.input)?;
        }
        let dependencies_path = self.get_dependencies_path(entry.dependencies_digest);
        let manifest_path = self.get_manifest_path(entry.key);
        manifest.cache_entry = Some(entry);
        let mut versions = vec![manifest.clone()];
        versions.extend(
            checked_json::read_file::<Vec<TaskManifest>>(&manifest_path).into_iter().flatten().take(MAX_VERSIONS - 1),
        );
        checked_json::write_file(&dependencies_path, &dependencies)
            .and_then(|()| checked_json::write_file(&manifest_path, &versions))
            .with_path_context("write the checkpoint", self.directory)
    }
}

/// Returns the error for a checkpoint of commands that cannot be traced for `reason`.
pub fn create_untraced_error(reason: &str) -> Error {
    Error::Usage(format!(
        "--checkpoint requires dependency tracing, which is unavailable: {reason}\n\
         Pass --assume-hermetic if the commands read only their input, their scripts and the paths of --file."
    ))
}
