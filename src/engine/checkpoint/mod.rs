//! A directory that stores finished tasks for reuse. Tasks read and write their own entries, in `task/cache.rs`.
//!
//! ```text
//! DIR/mrstream-checkpoint              the format version; locked while a job runs
//! DIR/jobs/NAME/ledger                 the split plans, and the digests of the last run's settings and variables
//! DIR/jobs/NAME/KEY.manifest           a finished task: its counters, its files, and when it may be reused
//! DIR/jobs/NAME/DIGEST.dependencies    the paths that one or more tasks used
//! DIR/jobs/NAME/ATTEMPT.{run,part,side}  a task's output
//! ```

mod directory;
mod job_checkpoint;
mod phase_settings;

pub use directory::{Checkpoint, CheckpointDirectory};
pub use job_checkpoint::JobCheckpoint;
pub use phase_settings::{PhaseDescription, SideFile};
