//! The backends that run task attempts. To add a backend, implement [`Backend`] and [`Worker`] in a new submodule, and
//! select it in `frontend/native/run.rs`. The scheduler needs no change.

mod interface;
mod local;
pub mod slurm;

pub use interface::{AttemptOutput, AttemptRequest, Backend, BackendCapabilities, JobFiles, SlotRequest, Worker};
pub use local::LocalBackend;
