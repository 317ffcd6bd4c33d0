//! The driver's side of a job: preparing it, scheduling its phases, and committing its output.

mod driver;
mod dry_run;
mod map_producer;
mod prepare;
mod running_job;
mod scheduler;
mod session;
mod signals;
mod slots;
mod split_groups;
mod task_request;

pub use driver::{drive_job, run_job};
pub use dry_run::describe_plan;
pub use prepare::PreparedJob;
pub use session::{EventListener, Session, StopReason};
pub use signals::restore_signals;
