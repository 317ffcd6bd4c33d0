//! The messages that a phase's producer thread sends to the scheduler.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

use crate::data::input::Split;
use crate::data::shuffle::OutputGroup;
use crate::engine::task::{SplitRole, TaskInput};
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::split_validation::ValidationResult;

/// Blocks until the scheduler has capacity for the item.
pub type SendItem<'a> = &'a dyn Fn(ProducerItem) -> Result<()>;

/// A message from a phase's producer thread.
pub enum ProducerItem {
    Task(TaskRequest),
    /// Precedes the tasks of a validated input. The scheduler sets `has_failed` if any task fails a split check.
    GroupStart {
        group: usize,
        input_name: String,
        has_failed: Arc<AtomicBool>,
    },
    /// Follows a group's tasks. `unsplit` replaces the tasks if a check has failed, and is `None` if the input can no
    /// longer be read.
    GroupEnd {
        group: usize,
        unsplit: Option<Split>,
    },
    Event(Event),
}

/// A task to run.
pub struct TaskRequest {
    pub input: TaskInput,
    pub split_role: SplitRole,
    pub split_group: OutputGroup,
    /// The channel for the task's `ValidationResult`, if its split role produces a validation result.
    pub validation_sender: Option<mpsc::Sender<ValidationResult>>,
}

impl From<TaskInput> for TaskRequest {
    fn from(input: TaskInput) -> Self {
        Self { input, split_role: SplitRole::Independent, split_group: None, validation_sender: None }
    }
}

impl TaskRequest {
    /// Sends `validation` to the producer, and updates the task's input and split role for subsequent attempts.
    pub fn apply_validation(&mut self, validation: ValidationResult) {
        let Some(sender) = self.validation_sender.take() else { return };
        if let (SplitRole::Lead { first, .. }, ValidationResult::Accepted { method, .. }) =
            (std::mem::take(&mut self.split_role), &validation)
        {
            self.input = TaskInput::Map((*first).into());
            self.split_role = SplitRole::Member { method: *method, next: None, sample_output: None };
        }
        let _ = sender.send(validation);
    }
}
