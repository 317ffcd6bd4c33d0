//! The Slurm backend. Each node of an allocation runs one worker as a job step, which reads requests from srun's stdin.
//! Output is written to the shared file system, and an attempt has succeeded only if its manifest exists.

mod allocation;
mod backend;
mod node;
mod options;
mod protocol;
mod step;
pub mod worker;

pub use backend::SlurmBackend;
pub use options::SlurmOptions;
