//! Formats log lines as Hadoop does, because scripts and mrjob parse them.

use std::fmt::{self, Display};

use crate::model::counters::Counters;
use crate::model::event::{Event, JobOutcome};
use crate::model::id::Phase;
use crate::reporting::JobView;
use crate::util::text;

/// Returns `message` in Hadoop's log format, with the current local time and a trailing newline.
pub fn format_log_line(level: &str, logger: &str, message: &str) -> String {
    format!("{} {level} {logger}: {message}\n", jiff::ZonedDateTime::now().strftime("%Y-%m-%d %H:%M:%S,%3f"))
}

/// Returns the lines that Hadoop logs for `event`, or an empty string if there are none.
pub fn format_event(event: &Event, view: &JobView, output_uri: &str) -> String {
    let format_job_line = |message: &str| format_log_line("INFO", "mapreduce.Job", message);
    let job_id = view.job_id.map(|id| id.to_string()).unwrap_or_default();
    match event {
        Event::JobStarted { .. } => format_job_line(&format!("Running job: {job_id}")),
        Event::PhaseFinished { phase: Phase::Map } => format_job_line(" map 100% reduce 0%"),
        Event::PhaseFinished { phase: Phase::Reduce } => format_job_line(" map 100% reduce 100%"),
        Event::JobFinished { outcome: JobOutcome::Succeeded, .. } => [
            format_job_line(&format!("Job {job_id} completed successfully")),
            format_job_line(&format_counters(&view.counters).to_string()),
            format_log_line("INFO", "streaming.StreamJob", &format!("Output directory: {output_uri}")),
        ]
        .concat(),
        Event::JobFinished { .. } => {
            format_log_line("ERROR", "streaming.StreamJob", "Job not successful!") + "Streaming Command Failed!\n"
        }
        _ => String::new(),
    }
}

fn format_counters(counters: &Counters) -> impl Display {
    fmt::from_fn(move |formatter| {
        write!(formatter, "Counters: {}", counters.iter().count())?;
        let mut current_group = None;
        for (group, name, total) in counters.iter() {
            if current_group != Some(group) {
                write!(formatter, "\n\t{}", text::escape_bytes(group.as_bytes()))?;
                current_group = Some(group);
            }
            write!(formatter, "\n\t\t{}={total}", text::escape_bytes(name.as_bytes()))?;
        }
        Ok(())
    })
}
