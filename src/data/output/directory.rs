//! The committer for an output directory. It builds the output in a hidden staging directory on the same file
//! system, and commits it with one rename.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use walkdir::WalkDir;

use super::by_key::create_name_collision_error;
use super::committer::OutputCommitter;
use super::options::OutputSpec;
use super::overwrite::{BAD_RECORDS_FILE, SUCCESS_FILE, check_output_available};
use super::part::PartDestination;
use crate::data::storage::{InputFile, check_local_path};
use crate::model::error::{Error, IoContext, Result};
use crate::model::id::AttemptId;
use crate::util::sys::fs::{exchange_directories, move_tree, rename_no_replace, sync_directory, sync_tree};
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::text;

/// A local output directory that does not exist until the job is committed.
pub struct OutputDirectory {
    /// The output path as the user specified it.
    display_path: PathBuf,
    target: PathBuf,
    spec: OutputSpec,
    inputs: Arc<[InputFile]>,
    pub staging_directory: TempDirectory,
    /// The subdirectory of `staging_directory` that is renamed to `target` on commit.
    pending_directory: PathBuf,
    /// The subdirectories that `--output-by-key` has created so far.
    key_directories: Mutex<HashSet<OsString>>,
}

impl OutputDirectory {
    pub fn create(path: &Path, spec: &OutputSpec, inputs: Arc<[InputFile]>) -> Result<Self> {
        check_local_path("the output", path)?;
        let create_error =
            |error| Error::from_io(format_args!("create the output {}", text::format_path(path)), error).into_usage();
        // If `path` is a symbolic link, its target is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(create_error)?;
        check_output_available(path, &target, spec.overwrite, &inputs)?;
        let existing_ancestor = target.ancestors().skip(1).find(|ancestor| ancestor.exists()).unwrap_or(&target);
        let staging_directory = TempDirectory::create_in(existing_ancestor).map_err(create_error)?;
        let pending_directory = staging_directory.path().join("output");
        fs::create_dir(&pending_directory).map_err(create_error)?;
        Ok(Self {
            display_path: path.to_owned(),
            target,
            spec: spec.clone(),
            inputs,
            staging_directory,
            pending_directory,
            key_directories: Mutex::default(),
        })
    }

    /// Moves `source`, the output of a finished job, into this directory and syncs it. This replaces task commits.
    pub fn import_output(&self, source: &Path) -> Result<()> {
        let result = move_tree(source, &self.pending_directory).and_then(|()| sync_tree(&self.pending_directory));
        result.with_path_context("write the output", &self.display_path)
    }

    fn get_attempt_path(&self, attempt: AttemptId) -> PathBuf {
        self.staging_directory.path().join(format!("{}-{}", attempt.task, attempt.number))
    }

    fn get_side_path(&self, attempt: AttemptId) -> PathBuf {
        self.get_attempt_path(attempt).with_extension("side")
    }

    fn commit_part(&self, attempt: AttemptId) -> Result<()> {
        let suffix = self.spec.codec.map_or(String::new(), |codec| format!(".{}", codec.suffix()));
        let part_name = format!("part-{:05}{suffix}", attempt.task.index);
        let part_path = self.pending_directory.join(&part_name);
        if part_path.exists() {
            return Err(self.create_conflict_error(part_name.as_ref()));
        }
        let source = self.get_attempt_path(attempt);
        let result =
            if source.is_dir() { self.commit_key_files(&source, &part_name) } else { fs::rename(source, part_path) };
        result.with_path_context("write the output", &self.display_path)
    }

    /// Moves each file of `source` to `part_name` in the subdirectory of that file's name.
    fn commit_key_files(&self, source: &Path, part_name: &str) -> io::Result<()> {
        let mut key_directories = self.key_directories.lock().unwrap();
        for key in fs::read_dir(source)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()? {
            let directory = self.pending_directory.join(&key);
            if key_directories.insert(key.clone()) {
                match fs::create_dir(&directory) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                        return Err(create_name_collision_error(&key.to_string_lossy()));
                    }
                    result => result?,
                }
            }
            fs::rename(source.join(key), directory.join(part_name))?;
        }
        Ok(())
    }

    fn commit_side_files(&self, attempt: AttemptId) -> Result<()> {
        let side_path = self.get_side_path(attempt);
        for entry in WalkDir::new(&side_path).min_depth(1).contents_first(true) {
            let entry = entry.with_path_context("read", &side_path)?;
            let name = entry.path().strip_prefix(&side_path).unwrap_or(entry.path());
            let target = self.pending_directory.join(name);
            let is_directory = entry.file_type().is_dir();
            let directory = if is_directory { &target } else { target.parent().unwrap_or(&self.pending_directory) };
            fs::create_dir_all(directory).with_path_context("write the output", &self.display_path)?;
            if is_directory {
                continue;
            }
            if target.exists() && fs::read(&target).ok() != fs::read(entry.path()).ok() {
                return Err(self.create_conflict_error(name));
            }
            fs::rename(entry.path(), &target).with_path_context("write the output", &self.display_path)?;
        }
        let _ = fs::remove_dir_all(side_path);
        Ok(())
    }

    fn create_conflict_error(&self, name: &Path) -> Error {
        Error::Fatal(format!(
            "two tasks wrote {} in the output {}\nInclude $mapreduce_task_id in the names of side files.",
            text::format_path(name),
            text::format_path(&self.display_path)
        ))
    }

    fn write_marker_files(&self, bad_records: &[u8]) -> io::Result<()> {
        if !bad_records.is_empty() {
            fs::write(self.pending_directory.join(BAD_RECORDS_FILE), bad_records)?;
        }
        if self.spec.has_success_marker {
            fs::write(self.pending_directory.join(SUCCESS_FILE), b"")?;
        }
        Ok(())
    }

    /// Renames `pending_directory` to `target`, and syncs the ancestor directories.
    fn rename_into_place(&self) -> Result<()> {
        let parent = self.target.parent().unwrap_or(&self.target);
        fs::create_dir_all(parent).with_path_context("create", parent)?;
        // The target may have changed while the job ran.
        let target_exists = check_output_available(&self.display_path, &self.target, self.spec.overwrite, &self.inputs)
            .map_err(|error| Error::Fatal(format!("while the job ran, {error}")))?;
        if target_exists {
            fs::metadata(&self.target)
                .and_then(|metadata| fs::set_permissions(&self.pending_directory, metadata.permissions()))
                .with_path_context("create the output", &self.display_path)?;
        }
        let rename = if target_exists { exchange_directories } else { rename_no_replace };
        match rename(&self.pending_directory, &self.target) {
            Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty) => {
                return Err(Error::Fatal(format!(
                    "the output {} already exists: another job created it concurrently",
                    text::format_path(&self.display_path)
                )));
            }
            result => result.with_path_context("create the output", &self.display_path)?,
        }
        let existing_ancestor = self.staging_directory.path().parent().unwrap_or(parent);
        let mut directories = parent.ancestors().take_while(|ancestor| ancestor.starts_with(existing_ancestor));
        let result = directories.try_for_each(sync_directory);
        if result.is_err() {
            // Roll back the rename, so that a failed job does not modify `target`.
            let _ = rename(&self.target, &self.pending_directory);
        }
        result.with_path_context("sync the output", &self.display_path)
    }
}

impl OutputCommitter for OutputDirectory {
    fn output_path(&self) -> Option<&Path> {
        Some(&self.target)
    }

    fn staging_path(&self) -> Option<&Path> {
        Some(self.staging_directory.path())
    }

    fn create_destination(&self, attempt: AttemptId, _is_final: bool) -> PartDestination {
        PartDestination::File { path: self.get_attempt_path(attempt), display_path: self.target.clone() }
    }

    fn create_side_directory(&self, attempt: AttemptId) -> Result<Option<PathBuf>> {
        if !self.spec.has_side_files {
            return Ok(None);
        }
        let path = self.get_side_path(attempt);
        fs::create_dir(&path).with_path_context("create", &path)?;
        Ok(Some(path))
    }

    fn commit_task(&self, attempt: AttemptId, has_part: bool) -> Result<()> {
        if has_part {
            self.commit_part(attempt)?;
        }
        if self.spec.has_side_files { self.commit_side_files(attempt) } else { Ok(()) }
    }

    fn prepare_commit(&self, bad_records: &[u8]) -> Result<bool> {
        self.write_marker_files(bad_records).with_path_context("write the output", &self.display_path)?;
        if !self.spec.is_intermediate {
            sync_tree(&self.pending_directory).with_path_context("write the output", &self.display_path)?;
        }
        Ok(!self.spec.is_intermediate)
    }

    fn commit_job(&self) -> Result<()> {
        if !self.spec.is_intermediate {
            return self.rename_into_place();
        }
        fs::rename(&self.pending_directory, &self.target).with_path_context("create the output", &self.display_path)
    }

    fn clean_up(&self) {
        self.staging_directory.remove();
    }
}
