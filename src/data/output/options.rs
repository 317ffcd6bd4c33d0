//! The output options of a job spec.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::data::codec::Codec;

/// The destination and format of a job's output. Only the serialised fields affect a task's output.
#[derive(Debug, Clone, Serialize)]
pub struct OutputSpec {
    /// The output directory. `None` means stdout.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    #[serde(skip)]
    pub overwrite: bool,
    /// Whether only later pipeline steps read the output, in which case it is not synced.
    #[serde(skip)]
    pub is_intermediate: bool,
    #[serde(skip)]
    pub has_success_marker: bool,
    /// Whether each line is written to a subdirectory named after its first field.
    pub is_by_key: bool,
    pub part_policy: PartPolicy,
    /// Whether each attempt has a directory for side files, as in Hadoop.
    pub has_side_files: bool,
    pub codec: Option<Codec>,
}

impl Default for OutputSpec {
    fn default() -> Self {
        Self {
            path: None,
            overwrite: false,
            is_intermediate: false,
            has_success_marker: true,
            is_by_key: false,
            part_policy: PartPolicy::All,
            has_side_files: false,
            codec: None,
        }
    }
}

/// Selects the tasks whose parts are included in the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartPolicy {
    All,
    NotEmpty,
    None,
}
