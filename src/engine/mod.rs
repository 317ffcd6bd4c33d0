//! Runs a job: plans its tasks, schedules their attempts on a backend, and commits the output.

pub mod backend;
pub mod checkpoint;
pub mod diagnosis;
pub mod job;
pub mod resources;
pub mod spec;
pub mod task;
