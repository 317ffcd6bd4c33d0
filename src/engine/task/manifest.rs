//! Describes the persistent output files of a finished attempt.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::data::shuffle::MapStatus;
use crate::model::event::TaskOutcome;
use crate::model::split_validation::ValidationResult;
use crate::util::digest::Digest;

/// Describes a finished attempt's stored output. Checkpoints store manifests, so serialised names must not change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskManifest {
    /// The name, without an extension, of the files that [`list_output_paths`] returns.
    pub stem: String,
    pub outcome: TaskOutcome,
    pub map_status: Option<MapStatus>,
    /// The `ValidationResult` that the attempt reported, if its task validates an input.
    pub validation: Option<ValidationResult>,
    /// The reuse conditions, set only if the manifest is stored in a checkpoint.
    pub cache_entry: Option<CacheEntry>,
}

/// The conditions under which a task in a checkpoint can be reused.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CacheEntry {
    /// The cache key, which is also the name of the task's manifest file.
    pub key: Digest,
    pub input_digest: Digest,
    pub output_digest: Digest,
    /// The digest that names the task's dependency file, which several tasks may share.
    pub dependencies_digest: Digest,
    /// The task's index, if its commands may read it.
    pub task_index: Option<usize>,
    /// The number of map tasks, if its commands may read it.
    pub map_count: Option<usize>,
}

/// Returns the paths of an attempt's map output, part and side directory. Each may be absent.
pub fn list_output_paths(directory: &Path, stem: &str) -> [PathBuf; 3] {
    ["run", "part", "side"].map(|extension| directory.join(format!("{stem}.{extension}")))
}
