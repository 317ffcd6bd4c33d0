//! The format of a history file.
//!
//! `STATE/jobs/ID.jsonl` contains a [`Header`], the job's events and a [`Footer`], each as one line of JSON.
//! A running job holds an exclusive lock on its file, so an unlocked file without a footer belongs to a lost job.
//! Later releases must read these files: a change to an event needs a serde default or a new [`FORMAT_VERSION`].

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::model::status::JobStatus;

pub(super) const FORMAT_VERSION: u32 = 1;

/// The first line of a history file. Its strings are already escaped for display.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub(super) version: u32,
    /// Milliseconds since the Unix epoch.
    #[serde(rename = "started")]
    pub start_time_ms: u64,
    pub command: String,
    pub directory: String,
    pub host: String,
    pub pid: u32,
    /// Whether the job was started with Hadoop's or madoop's arguments. `None` in files of the first release.
    #[serde(default)]
    pub is_hadoop_dialect: Option<bool>,
}

/// The last line of a finished job's file. It holds the totals that a job list shows, so listing parses no events.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Footer {
    pub status: JobStatus,
    #[serde(rename = "seconds")]
    pub elapsed_seconds: f64,
    /// The job's name in Hadoop's variables and in `--report`.
    #[serde(rename = "job")]
    pub job_name: Option<String>,
    #[serde(rename = "tasks")]
    pub task_count: u64,
    #[serde(rename = "records_in")]
    pub input_record_count: u64,
    pub error: Option<String>,
}

pub(super) fn to_unix_milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
