//! References to data in a pipeline file: a path, `@STEP` or `@previous`.

use std::path::PathBuf;

use super::document::{Document, TomlValue};
use crate::model::error::Result;
use crate::util::suggest::format_suggestion;

/// The source of an input or a side file.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Path(PathBuf),
    /// The output of the step with this index.
    Step(usize),
    /// The output of the loop's previous round, or the loop's `start` in the first round.
    Previous,
}

impl Origin {
    /// Parses `value`, which can refer only to the steps in `earlier_step_names`.
    pub fn read(document: &Document, value: &TomlValue, earlier_step_names: &[String]) -> Result<Self> {
        let text = document.read_string(value)?;
        // Only a literal `@` refers to a step. A parameter value that starts with `@` is a path.
        let is_step_reference = document.read_literal(value)?.starts_with('@');
        let Some(name) = text.strip_prefix('@').filter(|_| is_step_reference) else {
            return Ok(Self::Path(text.into()));
        };
        if name == "previous" {
            return Ok(Self::Previous);
        }
        if let Some(step_index) = earlier_step_names.iter().position(|step_name| step_name == name) {
            return Ok(Self::Step(step_index));
        }
        let suggestion = format_suggestion(name, earlier_step_names.iter().map(String::as_str).chain(["previous"]));
        Err(document
            .create_error_at(value.span(), format!("there is no step named {name} before this one{suggestion}")))
    }
}
