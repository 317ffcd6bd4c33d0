//! The entry point of a task attempt.

use super::context::{AttemptContext, TaskContext};
use super::spec::{TaskInput, TaskSpec};
use super::{map, reduce};
use crate::model::error::Result;
use crate::model::event::TaskOutcome;
use crate::model::monitor::AttemptMonitor;
use crate::model::split_validation::ValidationResult;

/// Runs an attempt with the shuffle store of `context`, and blocks until it ends.
pub fn run_attempt(spec: &TaskSpec, context: &TaskContext, monitor: &AttemptMonitor) -> Result<TaskOutcome> {
    Ok(run_attempt_in_context(&AttemptContext::new(spec, context, monitor))?.0)
}

/// Runs `attempt`. Returns its outcome and, if its task validates an input, the reported `ValidationResult`.
pub fn run_attempt_in_context(attempt: &AttemptContext) -> Result<(TaskOutcome, Option<ValidationResult>)> {
    match &attempt.spec.input {
        TaskInput::Map(split) => map::run_map_task(attempt, split),
        TaskInput::Reduce { location, keys } => Ok((reduce::run_reduce_task(attempt, location, keys)?, None)),
    }
}
