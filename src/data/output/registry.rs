//! Chooses the committer for a job's output.

use std::sync::Arc;

use super::committer::{OutputCommitter, StdoutCommitter};
use super::directory::OutputDirectory;
use super::options::OutputSpec;
use crate::data::storage::InputFile;
use crate::model::error::Result;

/// Fails if the output exists and may not be replaced. The committer never replaces a file in `inputs`.
pub fn create_committer(spec: &OutputSpec, inputs: Arc<[InputFile]>) -> Result<Arc<dyn OutputCommitter>> {
    Ok(match &spec.path {
        Some(path) => Arc::new(OutputDirectory::create(path, spec, inputs)?),
        None => Arc::new(StdoutCommitter),
    })
}
