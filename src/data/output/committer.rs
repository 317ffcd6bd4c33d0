//! The commit protocol, which moves the attempts' files into a job's output.

use std::path::{Path, PathBuf};

use super::part::PartDestination;
use crate::model::error::Result;
use crate::model::id::AttemptId;

/// Commits the part files of successful attempts, like Hadoop's `OutputCommitter`. Only the driver calls its methods.
pub trait OutputCommitter: Send + Sync {
    /// Returns the absolute path of the output, or `None` if the output has no path.
    fn output_path(&self) -> Option<&Path>;

    /// Returns the local directory that must be removed if mrstream is killed.
    fn staging_path(&self) -> Option<&Path>;

    /// Returns the destination of the part of `attempt`. `is_final` means that no other attempt can replace `attempt`.
    fn create_destination(&self, attempt: AttemptId, is_final: bool) -> PartDestination;

    /// Creates the directory for the side files of `attempt`. Returns `None` if the output has no side files.
    fn create_side_directory(&self, attempt: AttemptId) -> Result<Option<PathBuf>>;

    /// Commits the side files of `attempt`, and its part file if `has_part`.
    fn commit_task(&self, attempt: AttemptId, has_part: bool) -> Result<()>;

    /// Performs the slow steps that precede [`commit_job`](Self::commit_job). Returns whether the output will contain a
    /// user-readable copy of `bad_records`, the list of skipped records.
    fn prepare_commit(&self, bad_records: &[u8]) -> Result<bool>;

    /// Makes the output visible. The driver handles no signals during this call, so it must return quickly.
    fn commit_job(&self) -> Result<()>;

    /// Removes all uncommitted files.
    fn clean_up(&self);
}

/// The committer for stdout. Tasks write to stdout directly, in part order, so committing is a no-op.
pub struct StdoutCommitter;

impl OutputCommitter for StdoutCommitter {
    fn output_path(&self) -> Option<&Path> {
        None
    }

    fn staging_path(&self) -> Option<&Path> {
        None
    }

    fn create_destination(&self, attempt: AttemptId, is_final: bool) -> PartDestination {
        PartDestination::Stdout { index: attempt.task.index, is_streaming: is_final }
    }

    fn create_side_directory(&self, _attempt: AttemptId) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    fn commit_task(&self, _attempt: AttemptId, _has_part: bool) -> Result<()> {
        Ok(())
    }

    fn prepare_commit(&self, _bad_records: &[u8]) -> Result<bool> {
        Ok(false)
    }

    fn commit_job(&self) -> Result<()> {
        Ok(())
    }

    fn clean_up(&self) {}
}
