//! Formats the plan that `--dry-run` prints for a pipeline.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::graph::Pipeline;
use super::options::OptionEntry;
use super::origin::Origin;
use super::repeat::Repeat;
use crate::util::text;

/// Formats `entries` as shell words, except for `output`, which has its own row.
fn format_options(entries: &[OptionEntry]) -> String {
    let arguments = entries.iter().filter(|entry| entry.name != "output").flat_map(|entry| &entry.arguments);
    text::quote_shell_words(arguments.flat_map(|argument| argument.splitn(2, '=')))
}

/// Appends a row to `block`, unless `value` is empty.
fn write_row(block: &mut String, label: &str, value: &str) -> fmt::Result {
    if value.is_empty() { Ok(()) } else { writeln!(block, "  {label:9}{}", value.trim_end()) }
}

impl Pipeline {
    fn format_origin(&self, origin: &Origin) -> String {
        match origin {
            Origin::Path(path) => text::format_path(path),
            Origin::Step(index) => format!("@{}", self.steps[*index].name),
            Origin::Previous => "@previous".to_owned(),
        }
    }

    fn write_repeat_heading(&self, f: &mut fmt::Formatter, repeat: &Repeat) -> fmt::Result {
        let rounds = text::format_count(repeat.max_rounds.into(), "round");
        match &repeat.until {
            Some(condition) => write!(f, "repeat until {condition}, for at most {rounds}")?,
            None => write!(f, "repeat for {rounds}")?,
        }
        if let Some(start) = &repeat.start {
            write!(f, "; @previous starts as {}", self.format_origin(start))?;
        }
        writeln!(f)
    }

    fn format_step(&self, index: usize, predecessors: &[BTreeSet<usize>]) -> Result<String, fmt::Error> {
        let step = &self.steps[index];
        let mut block = format!("step {}\n", step.name);
        for input in &step.inputs {
            let value = format!("{}  {}", self.format_origin(&input.origin), format_options(&input.options));
            write_row(&mut block, "reads", &value)?;
        }
        for side_file in &step.side_files {
            let variable = text::escape_bytes(side_file.variable.as_bytes());
            write_row(&mut block, "file", &format!("${variable} is {}", self.format_origin(&side_file.origin)))?;
        }
        write_row(&mut block, "options", &format_options(&step.options))?;
        let concurrent_step_names: Vec<_> = (0..self.steps.len())
            .filter(|&other| {
                other != index && !predecessors[index].contains(&other) && !predecessors[other].contains(&index)
            })
            .map(|other| self.steps[other].name.as_str())
            .collect();
        write_row(&mut block, "beside", &concurrent_step_names.join(", "))?;
        if let Some(path) = &step.spec.output.path {
            write_row(&mut block, "writes", &text::format_path(path))?;
        } else if index == self.last_step_index() {
            write_row(&mut block, "writes", "stdout")?;
        }
        Ok(block)
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let predecessors = self.compute_predecessors();
        for index in 0..self.steps.len() {
            let repeat = self.find_repeat(index);
            if let Some(repeat) = repeat
                && repeat.steps.start == index
            {
                self.write_repeat_heading(f, repeat)?;
            }
            let indent = if repeat.is_some() { "  " } else { "" };
            for line in self.format_step(index, &predecessors)?.lines() {
                writeln!(f, "{indent}{line}")?;
            }
        }
        Ok(())
    }
}
