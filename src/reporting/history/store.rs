//! The history directory: job ID allocation, lookup and retention.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use super::entry::{HistoryEntry, is_locked};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::util::{text, xdg};

const MAX_JOB_COUNT: usize = 1000;
const MAX_TOTAL_BYTES: u64 = 200 << 20;

/// The directory that contains one history file per job.
#[derive(Debug, Clone)]
pub struct HistoryStore {
    pub directory: PathBuf,
}

impl HistoryStore {
    /// Returns the store in the user's state directory, which need not exist yet.
    pub fn from_environment() -> Result<Self> {
        let Some(state_directory) = xdg::find_state_directory() else {
            bail_usage!("cannot locate the job history: there is no home directory; set MRSTREAM_STATE_DIR");
        };
        Ok(Self { directory: std::path::absolute(&state_directory).unwrap_or(state_directory).join("jobs") })
    }

    pub(super) fn get_job_path(&self, id: u64) -> PathBuf {
        self.directory.join(format!("{id}.jsonl"))
    }

    /// Returns the path of the file whose existence requests that job `id` stop. Unlike a signal, a file
    /// cannot reach the wrong process, and it works across hosts.
    pub fn get_stop_request_path(&self, id: u64) -> PathBuf {
        self.get_job_path(id).with_extension("kill")
    }

    /// Returns the IDs of the recorded jobs, oldest first.
    fn list_ids(&self) -> Vec<u64> {
        let Ok(entries) = fs::read_dir(&self.directory) else { return Vec::new() };
        let mut ids: Vec<_> = entries
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok())
            .collect();
        ids.sort_unstable();
        ids
    }

    /// Allocates the next free ID and returns it with its locked file. Removes the jobs beyond [`MAX_JOB_COUNT`].
    pub(super) fn create_job_file(&self) -> io::Result<(u64, File)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let existing_ids = self.list_ids();
        let mut id = existing_ids.last().map_or(1, |last_id| last_id.saturating_add(1));
        let file = loop {
            match File::options().append(true).create_new(true).mode(0o600).open(self.get_job_path(id)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && id < u64::MAX => id += 1,
                result => break result?,
            }
        };
        // On a file system without locks, readers test the process ID in the header instead.
        let _ = file.lock();
        for &expired_id in existing_ids.iter().rev().skip(MAX_JOB_COUNT - 1) {
            self.remove_job(expired_id);
        }
        Ok((id, file))
    }

    /// Removes the files of job `id`, unless the job still holds its lock.
    fn remove_job(&self, id: u64) {
        let path = self.get_job_path(id);
        let is_removable = File::open(&path).is_ok_and(|file| is_locked(&file) != Some(true));
        if is_removable && fs::remove_file(&path).is_ok() {
            let _ = fs::remove_file(self.get_stop_request_path(id));
        }
    }

    /// Removes the oldest jobs until the remaining files total at most [`MAX_TOTAL_BYTES`].
    pub(super) fn enforce_size_limit(&self) {
        let mut total_bytes = 0;
        for id in self.list_ids().into_iter().rev() {
            total_bytes += fs::metadata(self.get_job_path(id)).map_or(0, |metadata| metadata.len());
            if total_bytes > MAX_TOTAL_BYTES {
                self.remove_job(id);
            }
        }
    }

    /// Fails if `directory` is not writable or cannot be created. A job ignores recording errors, so the
    /// subcommands that read the history report them.
    pub fn check_usable(&self) -> Result<()> {
        let existing_ancestor = self.directory.ancestors().find(|path| path.exists()).unwrap_or(&self.directory);
        rustix::fs::access(existing_ancestor.join("."), rustix::fs::Access::WRITE_OK)
            .with_path_context("record jobs in", &self.directory)
            .map_err(Error::into_usage)
    }

    fn read_entry(&self, id: u64) -> Result<Option<HistoryEntry>> {
        HistoryEntry::read(id, self.get_job_path(id))
    }

    /// Iterates over the readable entries, newest first.
    pub fn iter_entries(&self) -> impl Iterator<Item = HistoryEntry> {
        self.list_ids().into_iter().rev().filter_map(|id| self.read_entry(id).ok().flatten())
    }

    /// Returns the entry that `selector` identifies: a job ID, `last`, or the job's name in `--report`.
    pub fn find_entry(&self, selector: &str) -> Result<HistoryEntry> {
        let entry = match selector.parse() {
            Ok(id) => self.read_entry(id)?,
            Err(_) if selector == "last" => self.iter_entries().next(),
            Err(_) => self
                .iter_entries()
                .find(|entry| entry.footer.as_ref().is_some_and(|footer| footer.job_name.as_deref() == Some(selector))),
        };
        if let Some(entry) = entry {
            return Ok(entry);
        }
        self.check_usable()?;
        if selector == "last" {
            bail_usage!("no job has been recorded in {}", text::format_path(&self.directory));
        }
        bail_usage!(
            "there is no job {}; `mrstream jobs` lists the recorded jobs",
            text::escape_bytes(selector.as_bytes())
        )
    }
}
