//! Reads the header and footer of a history file, without its events.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::format::{FORMAT_VERSION, Footer, Header, to_unix_milliseconds};
use crate::model::error::{IoContext, Result, bail_usage};
use crate::model::status::JobStatus;
use crate::util::sys::process;

const MAX_FOOTER_BYTES: u64 = 4096;

/// The summary of one recorded job.
pub struct HistoryEntry {
    pub id: u64,
    pub header: Header,
    /// `None` if the job is running or lost.
    pub footer: Option<Footer>,
    pub status: JobStatus,
    /// The elapsed time. For a lost job, it ends at the file's modification time.
    pub elapsed_seconds: f64,
    pub(super) path: PathBuf,
}

impl HistoryEntry {
    /// Returns `None` if `path` does not exist or has no valid header yet.
    pub(super) fn read(id: u64, path: PathBuf) -> Result<Option<Self>> {
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.with_path_context("read", &path)?,
        };
        let Some(header) = read_header(&file, id, &path)? else { return Ok(None) };

        // The lock must be tested after the header is read and before the footer is: a job locks its file
        // before it writes the header, and writes the footer before it unlocks.
        let is_running = is_locked(&file)
            .unwrap_or_else(|| header.host != process::get_host_name() || process::is_process_alive(header.pid));
        let metadata = file.metadata().with_path_context("read", &path)?;
        let footer = read_footer(&file, metadata.len()).with_path_context("read", &path)?;

        let get_seconds_since_start =
            |time: SystemTime| to_unix_milliseconds(time).saturating_sub(header.start_time_ms) as f64 / 1000.0;
        let (status, seconds) = match &footer {
            Some(footer) => (footer.status, footer.elapsed_seconds),
            None if is_running => (JobStatus::Running, get_seconds_since_start(SystemTime::now())),
            None => (JobStatus::Lost, metadata.modified().map_or(0.0, get_seconds_since_start)),
        };
        Ok(Some(Self { id, header, footer, status, elapsed_seconds: seconds, path }))
    }

    /// Returns the start time in the local time zone.
    pub fn local_start_time(&self) -> jiff::ZonedDateTime {
        self.start_timestamp().to_zoned_datetime(jiff::tz::TimeZone::system())
    }

    fn start_timestamp(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.header.start_time_ms as i64).unwrap_or_default()
    }

    /// Returns the job's element in the array that `jobs --json` prints.
    pub fn to_json(&self) -> Value {
        let footer = self.footer.as_ref();
        json!({
            "id": self.id.to_string(),
            "status": self.status,
            "started": self.start_timestamp().to_string(),
            "elapsed": self.elapsed_seconds,
            "command": self.header.command,
            "directory": self.header.directory,
            "host": self.header.host,
            "pid": self.header.pid,
            "tasks": footer.map(|footer| footer.task_count),
            "records_in": footer.map(|footer| footer.input_record_count),
            "error": footer.and_then(|footer| footer.error.as_ref()),
        })
    }
}

/// Returns whether a job holds an exclusive lock on `file`, or `None` if the file system does not support the test.
pub(super) fn is_locked(file: &File) -> Option<bool> {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().ok().map(|()| false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

/// Returns `None` if the first line is not a header. Fails if its version is newer than [`FORMAT_VERSION`].
fn read_header(file: &File, id: u64, path: &Path) -> Result<Option<Header>> {
    let mut first_line = Vec::new();
    BufReader::with_capacity(1024, file).read_until(b'\n', &mut first_line).with_path_context("read", path)?;
    let Ok(json) = serde_json::from_slice::<Value>(&first_line) else { return Ok(None) };
    if let Some(version) = json["version"].as_u64()
        && version > FORMAT_VERSION.into()
    {
        bail_usage!(
            "job {id} was recorded in format version {version}, but this mrstream supports version {FORMAT_VERSION}"
        );
    }
    Ok(serde_json::from_value(json).ok())
}

/// Returns `None` if the last line is not a footer.
fn read_footer(file: &File, file_size: u64) -> io::Result<Option<Footer>> {
    let mut tail = vec![0; file_size.min(MAX_FOOTER_BYTES) as usize];
    let offset = file_size - tail.len() as u64;
    file.read_exact_at(&mut tail, offset)?;
    let last_line = tail.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    Ok(serde_json::from_slice(last_line).ok())
}
