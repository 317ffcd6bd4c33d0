//! Reads a `repeat` table: a loop of steps and its stop condition.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::Range;

use super::document::{Document, TomlValue, list_items};
use super::origin::Origin;
use crate::model::error::Result;
use crate::util::text;

const UNTIL_SYNTAX_MESSAGE: &str =
    "expected \"unchanged\", { counter = \"GROUP,NAME\" } or { counter = \"GROUP,NAME\", below = N }";

/// A loop over consecutive steps. One iteration is a round.
pub struct Repeat {
    /// The indices of the loop's steps.
    pub steps: Range<usize>,
    /// The value of `@previous` in the first round.
    pub start: Option<Origin>,
    /// The stop condition. If `None`, the loop runs exactly `max_rounds` rounds.
    pub until: Option<StopCondition>,
    pub max_rounds: u32,
    pub span: Range<usize>,
}

/// The value of `until`: the condition under which a loop has converged.
pub enum StopCondition {
    /// A round's output has the same lines as `@previous`.
    Unchanged,
    /// A round's total of the counter is less than `threshold`, or is zero if `threshold` is `None`.
    Counter { group: String, name: String, threshold: Option<i64> },
}

impl fmt::Display for StopCondition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self::Counter { group, name, threshold } = self else { return f.write_str("the output stops changing") };
        let target = threshold.map_or("zero".to_owned(), |threshold| format!("under {threshold}"));
        write!(f, "the counter {} is {target}", text::escape_bytes(format!("{group},{name}").as_bytes()))
    }
}

impl StopCondition {
    fn read(document: &Document, value: &TomlValue) -> Result<Self> {
        let create_syntax_error = || document.create_error_at(value.span(), UNTIL_SYNTAX_MESSAGE);
        let Some(table) = value.get_ref().as_table() else {
            if document.read_string(value)? == "unchanged" {
                return Ok(Self::Unchanged);
            }
            return Err(create_syntax_error());
        };
        let mut counter = String::new();
        let mut threshold = None;
        for (key, value) in table {
            match key.get_ref().as_ref() {
                "counter" => counter = document.read_string(value)?,
                "below" => threshold = Some(document.read_number(value, "an integer, because counters are integers")?),
                _ => return Err(document.create_unknown_key_error(key, "key of until", ["counter", "below"])),
            }
        }
        let (group, name) = counter.split_once(',').ok_or_else(create_syntax_error)?;
        Ok(Self::Counter { group: group.to_owned(), name: name.to_owned(), threshold })
    }
}

impl Repeat {
    /// `parent_step_index` is the step whose table contains `value`, or `None` for a top-level `[[repeat]]`.
    pub fn read(
        document: &Document,
        value: &TomlValue,
        step_names: &[String],
        parent_step_index: Option<usize>,
    ) -> Result<Self> {
        let table = document.read_table(value, "repeat = { start = \"@STEP\", times = 10 }")?;
        let mut steps = parent_step_index.map(|index| index..index + 1);
        let mut start = None;
        let mut until = None;
        let mut times = None;
        let mut max = None;
        for (key, value) in table {
            match key.get_ref().as_ref() {
                "steps" if parent_step_index.is_none() => steps = Some(read_step_range(document, value, step_names)?),
                "start" => start = Some(value),
                "until" => until = Some(StopCondition::read(document, value)?),
                "times" => times = Some(read_round_count(document, value)?),
                "max" => max = Some(read_round_count(document, value)?),
                _ => {
                    let known_keys = ["start", "until", "times", "max"];
                    return Err(document.create_unknown_key_error(key, "key of repeat", known_keys));
                }
            }
        }
        let create_error = |message| document.create_error_at(value.span(), message);
        let steps = steps.ok_or_else(|| create_error("`repeat` requires steps = [\"FIRST\", \"SECOND\"]"))?;
        let max_rounds = match (times, &until, max) {
            (Some(round_count), None, None) | (None, Some(_), Some(round_count)) => round_count,
            (None, Some(_), None) => {
                return Err(create_error("`until` requires a maximum number of rounds\nAdd max = N."));
            }
            _ => return Err(create_error("`repeat` requires either `times`, or both `until` and `max`")),
        };
        let start = start.map(|start| Origin::read(document, start, &step_names[..steps.start])).transpose()?;
        if start == Some(Origin::Previous) {
            return Err(create_error(
                "start is the value of @previous in the first round, so it must be a path or an earlier step",
            ));
        }
        Ok(Self { steps, start, until, max_rounds, span: value.span() })
    }
}

fn read_round_count(document: &Document, value: &TomlValue) -> Result<u32> {
    document.read_number(value, "a positive number of rounds").map(NonZeroU32::get)
}

/// Reads a list of step names, which must be non-empty and consecutive in `step_names`.
fn read_step_range(document: &Document, value: &TomlValue, step_names: &[String]) -> Result<Range<usize>> {
    let mut indices = Vec::new();
    for item in list_items(value) {
        let name = document.read_string(item)?;
        let Some(index) = step_names.iter().position(|step_name| step_name == name.trim_start_matches('@')) else {
            return Err(document.create_error_at(item.span(), format!("there is no step named {name}")));
        };
        indices.push(index);
    }
    if let Some(&first_index) = indices.first() {
        let range = first_index..first_index + indices.len();
        if range.clone().eq(indices) {
            return Ok(range);
        }
    }
    Err(document.create_error_at(value.span(), "a loop's steps must be consecutive, both in this list and in the file"))
}
