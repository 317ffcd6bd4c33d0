//! Terminal progress bars.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{BinaryBytes, HumanDuration, MultiProgress, ProgressBar, ProgressStyle};

use super::JobView;
use crate::model::id::Phase;
use crate::util::text;

/// The step index under which the bars of a job outside a pipeline are stored.
const TOP_LEVEL_INDEX: usize = usize::MAX;

/// One progress bar per phase of each running job. Dropping it clears the bars.
#[derive(Default)]
pub struct ProgressBars {
    multi_progress: MultiProgress,
    /// Keyed by step index and phase.
    bars: BTreeMap<(usize, Phase), ProgressBar>,
}

impl ProgressBars {
    /// Removes the bars of finished steps, and updates the others from `view`.
    pub fn draw_run(&mut self, view: &JobView) {
        let is_finished = |step_index: usize| view.steps.get(step_index).is_some_and(|job| job.outcome.is_some());
        for (_, bar) in self.bars.extract_if(.., |&(step_index, _), _| is_finished(step_index)) {
            bar.finish_and_clear();
            self.multi_progress.remove(&bar);
        }
        for (step_index, job) in view.steps.iter().enumerate() {
            if job.outcome.is_none() {
                self.draw_job(step_index, job);
            }
        }
        self.draw_job(TOP_LEVEL_INDEX, view);
    }

    fn draw_job(&mut self, step_index: usize, view: &JobView) {
        for (&phase, phase_view) in &view.phases {
            let bar = self
                .bars
                .entry((step_index, phase))
                .or_insert_with(|| self.multi_progress.add(create_bar(view, phase, phase_view.total_bytes)));
            if phase_view.finished_at.is_none() {
                let throughput = format_throughput(view, phase, phase_view.total_bytes);
                let activity = format_activity(view, phase_view.completed_task_count);
                bar.set_message(format!("{throughput}  {activity}"));
                bar.set_position(view.get_processed_bytes(phase));
            } else if !bar.is_finished() {
                bar.set_style(create_style("{prefix:7} {msg}"));
                bar.finish_with_message(format!("done in {:.1} s", view.get_phase_duration(phase).as_secs_f64()));
            }
        }
    }

    /// Hides the bars while `write_output` runs, so that its output appears above them.
    pub fn suspend_while(&self, write_output: impl FnOnce()) {
        self.multi_progress.suspend(write_output);
    }
}

impl Drop for ProgressBars {
    fn drop(&mut self) {
        for bar in self.bars.values() {
            bar.finish_and_clear();
            self.multi_progress.remove(bar);
        }
        let _ = self.multi_progress.clear();
    }
}

fn create_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the progress bar template is valid").progress_chars("=> ")
}

fn create_bar(view: &JobView, phase: Phase, total_bytes: Option<u64>) -> ProgressBar {
    let template = match (phase, total_bytes) {
        (Phase::Shuffle, _) => "{prefix:7} {spinner} sorting",
        (_, Some(_)) => "{prefix:7} [{bar:20}] {percent:>3}% {wide_msg}",
        (_, None) => "{prefix:7} {spinner} {binary_bytes:>11} {wide_msg}",
    };
    let prefix = view.format_title().map_or(phase.to_string(), |title| format!("{title}: {phase:7}"));
    ProgressBar::new(total_bytes.unwrap_or(0)).with_prefix(prefix).with_style(create_style(template))
}

/// Formats the mean rate since `phase` started, and the estimated remaining time. indicatif's rate is not used,
/// because it starts only when the bar is first drawn.
fn format_throughput(view: &JobView, phase: Phase, total_bytes: Option<u64>) -> String {
    let processed_bytes = view.get_processed_bytes(phase);
    let seconds = view.get_phase_duration(phase).as_secs_f64().max(0.1);
    let rate = format!("{:>11}/s", BinaryBytes((processed_bytes as f64 / seconds) as u64).to_string());
    let Some(total_bytes) = total_bytes else { return rate };
    let remaining_bytes = total_bytes.saturating_sub(processed_bytes);
    match Duration::try_from_secs_f64(seconds * remaining_bytes as f64 / processed_bytes as f64) {
        Ok(remaining_time) => format!("{rate}  {:#} left", HumanDuration(remaining_time)),
        Err(_) => rate,
    }
}

/// Formats the first of these that exists: the longest-idle attempt, the latest status, the completed task count.
fn format_activity(view: &JobView, completed_task_count: u64) -> String {
    let longest_idle = view
        .running_attempts
        .iter()
        .map(|(attempt, attempt_view)| (attempt, attempt_view.idle_duration))
        .filter(|(_, duration)| !duration.is_zero())
        .max_by_key(|(_, duration)| *duration);
    match (longest_idle, &view.latest_status) {
        (Some((attempt, duration)), _) => format!("{attempt} idle for {}", humantime::format_duration(duration)),
        (None, Some((attempt, status))) => format!("{attempt}: {status}"),
        (None, None) => format!("{} done", text::format_count(completed_task_count, "task")),
    }
}
