//! The user's options for the Slurm backend.

use std::ffi::OsString;
use std::path::PathBuf;

/// The Slurm allocation options and the per-node resource limits.
#[derive(Debug, Clone, Default)]
pub struct SlurmOptions {
    /// The node count. `None` selects the whole enclosing allocation, or the count that `salloc_arguments` request.
    pub node_count: Option<u32>,
    /// A directory that all nodes share.
    pub work_directory: PathBuf,
    pub salloc_arguments: Vec<OsString>,
    /// The slot count per node. `None` selects the node's allocated CPU count.
    pub slot_count: Option<usize>,
    /// The memory budget per node. `None` selects a fraction of the node's allocated memory.
    pub memory: Option<u64>,
    /// The temporary directory on each node. `None` selects the node's `$TMPDIR`.
    pub temp_directory: Option<PathBuf>,
}
