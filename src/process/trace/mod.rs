//! Traces a command's syscalls to detect or prevent its side effects and to record its file dependencies.
//! `util/sys/ptrace` implements the tracer.

mod classifier;
mod dependencies;
mod file_state;
mod handler;
mod policy;
mod probe;
mod sandbox;
mod side_effects;

pub use dependencies::{Dependency, DependencyRecorder, TaskDependencies};
pub use file_state::{AccessKind, FileObserver, FileState};
pub use handler::{TraceOptions, TracedRun};
pub use policy::{TracePolicy, UNTRACEABLE};
pub use probe::{PROBE_SUBCOMMAND, run_probe};
pub use side_effects::{EffectPolicy, SideEffectLog};
