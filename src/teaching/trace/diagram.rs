//! Builds the diagram that `trace` renders from a job's sampled records.

use std::collections::BTreeMap;
use std::path::Path;

use crate::data::records::LineEndings;
use crate::engine::spec::{JobSpec, ReducerCount};
use crate::engine::task::{RecordSampler, SamplePoint, SampledRecord, TaskSample};
use crate::model::error::Result;
use crate::teaching::escape::escape_record;
use crate::teaching::job_output::visit_output_lines;
use crate::util::text;

const MAX_PANELS_PER_SECTION: usize = 12;

/// The data flow of one job, or of the steps of a pipeline. All of its text is printable.
#[derive(Default)]
pub struct Diagram {
    /// The value of `--key`.
    pub key_filter: Option<String>,
    pub sections: Vec<DiagramSection>,
}

/// The records at one point of the data flow, such as the map output.
pub struct DiagramSection {
    pub title: String,
    pub panels: Vec<Panel>,
    pub omitted_panel_count: usize,
}

/// The records of one task or input file.
pub struct Panel {
    pub title: String,
    pub lines: Vec<PanelLine>,
    /// The total line count, including lines that were not sampled into `lines`.
    pub total_line_count: u64,
}

/// One record, or one key with its list of values.
pub struct PanelLine {
    pub text: String,
    /// `None` for an input record, which has no key yet.
    pub key: Option<String>,
}

/// A job's samples, by sample point and task index.
type TaskSamples = BTreeMap<(SamplePoint, usize), TaskSample>;

impl Diagram {
    /// Appends the sections of a job that has written its output to `spec.output.path`. Does nothing if `spec` has no
    /// sampler.
    pub fn add_job(&mut self, spec: &JobSpec, step_name: Option<&str>) -> Result<()> {
        let Some(sampler) = &spec.sampler else { return Ok(()) };
        if let Some(output_path) = &spec.output.path
            && output_path.exists()
        {
            sample_job_output(output_path, spec, sampler)?;
        }

        let samples = sampler.samples.lock().unwrap();
        let sections = [
            ("Input", build_input_panels(&samples)),
            ("Splits", build_task_panels(&samples, SamplePoint::Split, "split")),
            ("Map", build_task_panels(&samples, SamplePoint::Mapped, "mapper")),
            ("Combine", build_task_panels(&samples, SamplePoint::Combined, "combiner")),
            ("Shuffle and sort", build_task_panels(&samples, SamplePoint::Grouped, "partition")),
            ("Reduce", build_task_panels(&samples, SamplePoint::Reduced, "reducer")),
        ];
        for (title, mut panels) in sections {
            if panels.is_empty() {
                continue;
            }
            if sampler.key_filter.is_some() {
                panels.retain(|panel| panel.total_line_count > 0);
            }
            let omitted_panel_count = panels.len().saturating_sub(MAX_PANELS_PER_SECTION);
            panels.truncate(MAX_PANELS_PER_SECTION);
            let title = match step_name {
                Some(step_name) => format!("{step_name}: {title}"),
                None => title.to_owned(),
            };
            self.sections.push(DiagramSection { title, panels, omitted_panel_count });
        }
        self.key_filter = sampler.key_filter.as_ref().map(|key| escape_record(key));
        Ok(())
    }
}

impl Panel {
    fn from_sample(title: String, sample: &TaskSample) -> Self {
        Self {
            title,
            lines: sample.rows.iter().map(PanelLine::from_record).collect(),
            total_line_count: sample.total_row_count,
        }
    }
}

impl PanelLine {
    fn from_record(record: &SampledRecord) -> Self {
        let mut text = escape_record(&record.text);
        if record.value_count > 0 {
            let mut values: Vec<_> = record.values.iter().map(|value| escape_record(value)).collect();
            if record.value_count > values.len() as u64 {
                values.push(format!("... {} in total", text::format_count(record.value_count, "value")));
            }
            text = format!("{text} -> [{}]", values.join(", "));
        }
        Self { text, key: record.key.as_ref().map(|key| escape_record(key)) }
    }
}

/// Adds the lines of the part files in `output_path` to `sampler`.
fn sample_job_output(output_path: &Path, spec: &JobSpec, sampler: &RecordSampler) -> Result<()> {
    let is_map_only = spec.shuffle.reducers == ReducerCount::Exactly(0);
    let point = if is_map_only { SamplePoint::Mapped } else { SamplePoint::Reduced };
    let key_config = &spec.shuffle.keys;
    visit_output_lines(output_path, spec, LineEndings::Raw, |part_index, line| {
        // A reducer may print any separator, so a line that starts with the `--key` value is assigned to that key.
        let key = match &sampler.key_filter {
            Some(key_filter) if starts_with_word(line, key_filter) => &key_filter[..],
            _ => &line[..key_config.separator.find_field_end(line, key_config.key_field_count)],
        };
        sampler.add_record(point, part_index, line, Some(key));
    })
}

/// Returns true if `line` starts with `word`, and no ASCII letter or digit follows it.
fn starts_with_word(line: &[u8], word: &[u8]) -> bool {
    line.strip_prefix(word).is_some_and(|suffix| !suffix.first().is_some_and(u8::is_ascii_alphanumeric))
}

/// Returns the task index and the sample of each task at `point`.
fn iter_samples_at(samples: &TaskSamples, point: SamplePoint) -> impl Iterator<Item = (usize, &TaskSample)> {
    samples.range((point, 0)..=(point, usize::MAX)).map(|(&(_, task_index), sample)| (task_index, sample))
}

fn build_task_panels(samples: &TaskSamples, point: SamplePoint, label: &str) -> Vec<Panel> {
    iter_samples_at(samples, point)
        .map(|(task_index, sample)| Panel::from_sample(format!("{label} {task_index}"), sample))
        .collect()
}

/// Merges the consecutive splits of each input into one panel.
fn build_input_panels(samples: &TaskSamples) -> Vec<Panel> {
    let mut panels: Vec<Panel> = Vec::new();
    for (_, sample) in iter_samples_at(samples, SamplePoint::Split) {
        let split_panel = Panel::from_sample(sample.input_name.clone(), sample);
        match panels.last_mut() {
            Some(input_panel) if input_panel.title == split_panel.title => {
                // The displayed lines must be contiguous, so no line is appended after an omitted line.
                if input_panel.lines.len() as u64 == input_panel.total_line_count {
                    input_panel.lines.extend(split_panel.lines);
                }
                input_panel.total_line_count += split_panel.total_line_count;
            }
            _ => panels.push(split_panel),
        }
    }
    panels
}
