//! Pipelines: several jobs defined in one TOML file. Each step is an ordinary job spec; this module only schedules the
//! steps and passes their outputs to later steps.

mod convergence;
mod document;
mod dry_run;
mod file;
mod graph;
mod options;
mod origin;
mod parameters;
mod repeat;
mod run;
mod runner;
mod step;
mod step_output;
mod validation;

pub use file::{PipelineOverrides, load_pipeline};
pub use graph::Pipeline;
pub use runner::PipelineRunner;
