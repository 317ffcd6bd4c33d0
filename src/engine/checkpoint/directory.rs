//! Opens and locks a checkpoint directory.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::data::storage::check_local_path;
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::process::CommandText;
use crate::util::text;

const MARKER_NAME: &str = "mrstream-checkpoint";
pub(super) const METADATA_FILE_NAME: &str = "ledger";
const FORMAT_VERSION: u32 = 2;

/// An open checkpoint directory, locked for exclusive use by this run.
#[derive(Debug)]
pub struct CheckpointDirectory {
    pub path: PathBuf,
    _lock: File,
}

/// One job's subdirectory of a checkpoint.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub(super) directory: Arc<CheckpointDirectory>,
    /// The subdirectory's name, which is a single path component.
    pub name: String,
    /// The commands of a pipeline's other steps.
    pub(super) pipeline_commands: Vec<CommandText>,
    /// Files that the driver writes, such as the report.
    pub(super) driver_files: Vec<PathBuf>,
}

impl Checkpoint {
    /// A run with `--limit` uses a separate subdirectory, so that it does not evict the tasks of a complete run.
    pub fn new(
        directory: Arc<CheckpointDirectory>,
        name: &str,
        is_trial: bool,
        pipeline_commands: Vec<CommandText>,
        driver_files: Vec<PathBuf>,
    ) -> Self {
        Self {
            directory,
            name: format!("{name}{}", if is_trial { ".trial" } else { "" }),
            pipeline_commands,
            driver_files,
        }
    }

    /// Returns whether `path` is a file of the checkpoint directory.
    pub fn contains_path(&self, path: &Path) -> bool {
        // Comparing names first avoids resolving every input.
        path.iter().any(|name| name == "jobs" || name == MARKER_NAME)
            && fs::canonicalize(path).is_ok_and(|path| path.starts_with(&self.directory.path))
    }

    pub(super) fn create_job_directory(&self) -> Result<PathBuf> {
        let path = self.directory.path.join("jobs").join(&self.name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).with_path_context("create", &path)?;
        Ok(path)
    }
}

impl CheckpointDirectory {
    pub fn open(path: &Path) -> Result<Self> {
        check_local_path("--checkpoint", path)?;
        let display_path = text::format_path(path);
        let marker_path = path.join(MARKER_NAME);
        let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
        if !marker_path.exists()
            && entries.any(|entry| entry.file_name() != "jobs" || !contains_only_jobs(&entry.path()))
        {
            bail_usage!("--checkpoint requires a dedicated directory, but {display_path} contains other files");
        }
        let result = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| {
            let marker = File::options().read(true).append(true).create(true).open(&marker_path)?;
            Ok((marker, fs::canonicalize(path)?))
        });
        let (mut marker, path) = result.with_path_context("store a checkpoint in", path).map_err(Error::into_usage)?;
        if matches!(marker.try_lock(), Err(TryLockError::WouldBlock)) {
            bail_usage!("another job is using the checkpoint {display_path}");
        }
        let mut contents = String::new();
        let _ = marker.read_to_string(&mut contents);
        match contents.trim().strip_prefix("version ").and_then(|number| number.parse::<u32>().ok()) {
            Some(FORMAT_VERSION) => {}
            Some(version) if version > FORMAT_VERSION => bail_usage!(
                "the checkpoint {display_path} has format version {version}, but this mrstream supports \
                 version {FORMAT_VERSION}\n\
                 Upgrade mrstream, or specify another directory."
            ),
            // Rewriting an invalid marker is safe, because all other checkpoint files are validated when read.
            _ => marker
                .set_len(0)
                .and_then(|()| writeln!(marker, "version {FORMAT_VERSION}"))
                .with_path_context("write", &marker_path)?,
        }
        Ok(Self { path, _lock: marker })
    }

    /// Removes the subdirectories of jobs for which `is_used` returns false, such as later rounds of a loop.
    pub fn retain_jobs(&self, is_used: impl Fn(&str) -> bool) {
        for entry in fs::read_dir(self.path.join("jobs")).into_iter().flatten().flatten() {
            if !is_used(&entry.file_name().to_string_lossy()) && entry.path().join(METADATA_FILE_NAME).exists() {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

/// Returns whether `path` contains only job data, as in a checkpoint whose marker file is missing.
fn contains_only_jobs(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|jobs| jobs.flatten().all(|job| job.path().join(METADATA_FILE_NAME).exists()))
}
