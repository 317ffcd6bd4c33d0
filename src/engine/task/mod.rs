//! Runs task attempts. A task is a serialisable [`TaskSpec`], and [`run_attempt`] is the blocking function that
//! computes its outcome, in any thread or process.

mod attempt;
mod cache;
mod combine;
mod context;
mod dependency_check;
mod diagnose;
mod feed;
mod in_memory;
mod key_failure;
mod manifest;
mod map;
mod map_failure;
mod map_output;
mod mapper;
mod output_directory;
mod partitioner;
mod record_sampler;
mod reduce;
mod relay;
mod sorted_writer;
mod spec;
mod split_check;
mod stream_config;
mod variables;

pub use attempt::run_attempt;
pub use cache::{TaskCache, create_untraced_error};
pub use context::TaskContext;

pub use in_memory::InMemoryTaskRunner;
pub use manifest::TaskManifest;
pub use output_directory::{TaskOutputDirectory, import_task_output, run_attempt_to_directory};
pub use record_sampler::{RecordSampler, SamplePoint, SampledRecord, TaskSample};
pub use spec::{EmptyPartitionPolicy, MapperInput, SplitRole, TaskInput, TaskSettings, TaskSpec};
pub use stream_config::{MapInputEncoding, PairExtraction, StreamConfig};
pub use variables::{build_job_variables, format_job_marker};
