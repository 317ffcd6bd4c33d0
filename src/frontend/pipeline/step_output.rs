//! The intermediate output of a step, which later steps read as a directory or as a single file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::data::format::ReadOptions;
use crate::data::input::FileSplit;
use crate::data::output::OrderedStdout;
use crate::data::storage::{self, InputFile, SubdirectoryPolicy};
use crate::model::error::{IoContext, Result};
use crate::util::digest::Digest;
use crate::util::sys::temp_directory::{self, TempDirectory};

/// The data that an `Origin` refers to while the pipeline runs.
#[derive(Clone)]
pub enum ResolvedInput {
    Path(PathBuf),
    StepOutput(Arc<StepOutput>),
}

/// The output directory of one run of a step. It is deleted on drop.
pub struct StepOutput {
    /// A unique directory that contains the output directory, which is named `step_name`.
    parent_directory: PathBuf,
    pub step_name: String,
    /// The cached result of `get_or_create_single_file`.
    single_file: Mutex<Option<PathBuf>>,
}

fn list_files(path: &Path) -> Result<Vec<InputFile>> {
    storage::discover_inputs("".as_ref(), &[path.to_owned()], SubdirectoryPolicy::Read)
}

/// Calls `consume_batch` with each batch of decompressed lines in `files`.
fn read_lines(files: &[InputFile], mut consume_batch: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    for file in files {
        let mut reader = FileSplit::from_whole_file(file).open(&ReadOptions::for_job_output())?;
        while let Some(batch) = reader.records.next_batch()? {
            consume_batch(batch)?;
        }
    }
    Ok(())
}

/// Returns a digest of the lines under `path` that is independent of their order and of their division into files.
pub fn digest_lines(path: &Path) -> Result<Digest> {
    let mut digest = Digest::default();
    read_lines(&list_files(path)?, |batch| {
        for line in batch.split_inclusive(|&byte| byte == b'\n') {
            digest.add_unordered(Digest::from_bytes(line));
        }
        Ok(())
    })?;
    Ok(digest)
}

impl StepOutput {
    /// Allocates an output path in `temp_directory`. The step's job creates the output directory itself.
    pub fn create(temp_directory: &TempDirectory, step_name: &str) -> Result<Self> {
        let parent_directory = temp_directory.allocate_path("step");
        std::fs::create_dir(&parent_directory).with_temp_path_context("create", &parent_directory)?;
        Ok(Self { parent_directory, step_name: step_name.to_owned(), single_file: Mutex::default() })
    }

    pub fn path(&self) -> PathBuf {
        self.parent_directory.join(&self.step_name)
    }

    /// Returns the path of one uncompressed file with all lines of the output, which a script can open as a side file.
    pub fn get_or_create_single_file(&self) -> Result<PathBuf> {
        let mut cached_path = self.single_file.lock().unwrap();
        if let Some(path) = &*cached_path {
            return Ok(path.clone());
        }
        let path = match &list_files(&self.path())?[..] {
            [part] if part.codec().is_none() => part.path.clone(),
            parts => {
                let path = self.path().with_extension("txt");
                let mut file = File::create(&path).with_temp_path_context("create", &path)?;
                read_lines(parts, |batch| file.write_all(batch).with_temp_path_context("write", &path))?;
                path
            }
        };
        *cached_path = Some(path.clone());
        Ok(path)
    }

    pub fn copy_to_stdout(&self, temp_directory: Arc<TempDirectory>) -> Result<()> {
        let stdout = OrderedStdout::new(temp_directory);
        for (index, part) in list_files(&self.path())?.iter().enumerate() {
            let file = File::open(&part.path).with_path_context("read", &part.path)?;
            stdout.copy_part(index, file, &part.path)?;
        }
        Ok(())
    }
}

impl Drop for StepOutput {
    fn drop(&mut self) {
        temp_directory::remove_directory(&self.parent_directory);
    }
}
