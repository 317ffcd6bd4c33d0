//! The driver-side state of one job's checkpoint.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::directory::{Checkpoint, METADATA_FILE_NAME};
use super::phase_settings::{PhaseDescription, PhaseSettings};
use crate::data::input::{FilePlan, FileSplit, InputPlan};
use crate::engine::task::{TaskCache, TaskManifest, TaskOutputDirectory};
use crate::model::error::{IoContext, Result};
use crate::model::id::Phase;
use crate::process::CommandText;
use crate::util::checked_json;
use crate::util::digest::Digest;

/// The job-level metadata of a checkpoint.
#[derive(Serialize, Deserialize)]
struct CheckpointMetadata {
    salt: u64,
    /// The previous run's settings by phase, used to report which setting has changed.
    settings: BTreeMap<Phase, PhaseSettings>,
    /// The size and split plan of each input, by input name.
    file_plans: BTreeMap<String, (Option<u64>, Option<FilePlan>)>,
}

/// The checkpoint of a running job.
pub struct JobCheckpoint {
    checkpoint: Checkpoint,
    directory: PathBuf,
    metadata: CheckpointMetadata,
    caches: BTreeMap<Phase, TaskCache>,
    /// The cumulative digest of the committed map tasks' output.
    map_output_digest: Digest,
    /// The names, without extensions, of the files that this run has used.
    used_stems: HashSet<String>,
    /// Notes that explain why cached tasks cannot be reused.
    pub notes: Vec<String>,
}

impl JobCheckpoint {
    pub fn open(checkpoint: &Checkpoint) -> Result<Self> {
        let directory = checkpoint.create_job_directory()?;
        let mut notes = Vec::new();
        let metadata = checked_json::read_file(&directory.join(METADATA_FILE_NAME)).unwrap_or_else(|_| {
            let mut paths = fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.path());
            if paths.any(|path| path.extension().is_some_and(|extension| extension == "receipt")) {
                notes.push(
                    "the checkpoint's tasks run again, because format version 1 did not record their dependencies"
                        .to_owned(),
                );
            }
            CheckpointMetadata { salt: fastrand::u64(..), settings: BTreeMap::new(), file_plans: BTreeMap::new() }
        });
        Ok(Self {
            checkpoint: checkpoint.clone(),
            directory,
            metadata,
            caches: BTreeMap::new(),
            map_output_digest: Digest::default(),
            used_stems: HashSet::new(),
            notes,
        })
    }

    /// Restores the stored plan of each input whose size is unchanged, so that its splits depend neither on the other
    /// inputs nor on the host.
    pub fn restore_plans(&mut self, plans: &mut [InputPlan]) {
        let previous_plans = std::mem::take(&mut self.metadata.file_plans);
        for plan in plans {
            let (input, mut file_plan) = match plan {
                InputPlan::Single(split) if split.is_combined => continue,
                InputPlan::Single(split) => (split.file_splits[0].input.clone(), None),
                InputPlan::Divided(input, file_plan) => (input.clone(), Some(*file_plan)),
            };
            if let Some(&(_, previous_plan)) = previous_plans.get(&input.name).filter(|(size, _)| *size == input.size) {
                file_plan = previous_plan;
            }
            self.metadata.file_plans.insert(input.name.clone(), (input.size, file_plan));
            *plan = match file_plan {
                Some(file_plan) => InputPlan::Divided(input, file_plan),
                None => InputPlan::Single(FileSplit::from_whole_file(&input).into()),
            };
        }
    }

    /// Prepares the cache of `phase`, which runs `phase_commands`. `job_commands` are the commands of all phases.
    pub fn add_phase(
        &mut self,
        phase: Phase,
        description: &PhaseDescription,
        phase_commands: &[&CommandText],
        job_commands: &[&CommandText],
    ) -> Result<()> {
        let settings = description.compute_settings(self.metadata.salt)?;
        if let Some(change) = self.metadata.settings.get(&phase).and_then(|previous| settings.find_change(previous))
            && self.notes.is_empty()
        {
            self.notes.push(format!("the {phase} tasks run again, because {change}"));
        }
        let phase_words: Vec<_> = phase_commands.iter().flat_map(|command| command.extract_words()).collect();
        let all_commands = job_commands.iter().copied().chain(&self.checkpoint.pipeline_commands);
        let driver_files = self.checkpoint.driver_files.iter().chain([&self.checkpoint.directory.path]);
        let variable_values = description.variables.iter_assignments().map(|(_, value)| value.to_owned());
        let cache = TaskCache {
            phase_digest: Digest::from_value(&settings),
            working_directory: description.working_directory.to_owned(),
            declared_paths: description.list_declared_paths(&phase_words),
            command_text: phase_words.into_iter().chain(variable_values).collect(),
            driver_files: driver_files.flat_map(std::path::absolute).map(OsString::from).collect(),
            command_words: all_commands.flat_map(CommandText::extract_words).collect(),
        };
        self.caches.insert(phase, cache);
        self.metadata.settings.insert(phase, settings);
        Ok(())
    }

    pub fn save_metadata(&self) -> Result<()> {
        checked_json::write_file(&self.directory.join(METADATA_FILE_NAME), &self.metadata)
            .with_path_context("write the checkpoint", &self.directory)
    }

    pub fn get_output_directory(&self, phase: Phase) -> TaskOutputDirectory {
        let mut cache = self.caches.get(&phase).cloned();
        if let Some(cache) = cache.as_mut().filter(|_| phase == Phase::Reduce) {
            cache.phase_digest = Digest::from_value(&(cache.phase_digest, self.map_output_digest));
        }
        TaskOutputDirectory { path: self.directory.clone(), cache }
    }

    /// Records that the job's result includes the task of `manifest`.
    pub fn commit_task(&mut self, manifest: &TaskManifest) {
        let Some(entry) = &manifest.cache_entry else { return };
        self.used_stems.extend([entry.key.to_string(), entry.dependencies_digest.to_string(), manifest.stem.clone()]);
        if manifest.map_status.is_some() {
            self.map_output_digest.add_unordered(entry.output_digest);
        }
    }

    /// Removes the checkpoint files that the job did not use. Called after the job has succeeded.
    pub fn remove_unused_files(&self) {
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_name() != METADATA_FILE_NAME
                && !path.file_stem().is_some_and(|stem| self.used_stems.contains(&*stem.to_string_lossy()))
            {
                let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            }
        }
    }
}
