//! The job spec, which front ends fill in, and the checkpoint's cache key, which is derived from it.

mod fingerprint;
mod job_spec;

pub use fingerprint::compute_settings_digest;
pub use job_spec::{CombinedSplitPolicy, InputSource, JobSpec, MAX_REDUCERS, ReducerCount};
