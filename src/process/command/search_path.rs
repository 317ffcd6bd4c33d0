//! Finds programs on the PATH of a child's environment.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::process::Environment;
use crate::util::suggest::find_closest_name;
use crate::util::sys::fs::is_executable;

/// The maximum number of directory entries that [`find_similar_file`] compares.
const MAX_SUGGESTION_CANDIDATES: usize = 10_000;

/// The directories of a `PATH`.
pub struct SearchPath(Vec<PathBuf>);

impl SearchPath {
    /// Reads `PATH` from `environment`, and resolves relative entries against `working_directory`.
    pub fn from_environment(environment: &Environment, working_directory: &Path) -> Self {
        let path = environment.get("PATH".as_ref()).unwrap_or_else(|| "/usr/bin:/bin".into());
        Self(std::env::split_paths(&path).map(|directory| working_directory.join(directory)).collect())
    }

    /// Returns the path of the first executable called `name`. The path is absolute so that std uses `posix_spawn`.
    /// Symlinks are not resolved, because a virtualenv's interpreter depends on its own path.
    pub fn find_program(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let program = self.0.iter().map(|directory| directory.join(name.as_ref())).find(|path| is_executable(path))?;
        std::path::absolute(program).ok()
    }
}

/// Returns the file in the directory of `missing_path` whose name is closest to it, as a spelling suggestion.
pub fn find_similar_file(working_directory: &Path, missing_path: &Path) -> Option<PathBuf> {
    let directory = missing_path.parent()?;
    let entries = std::fs::read_dir(Path::new(".").join(working_directory).join(directory))
        .ok()?
        .flatten()
        .take(MAX_SUGGESTION_CANDIDATES);
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Some(directory.join(find_closest_name(&missing_path.file_name()?.to_string_lossy(), names)?))
}
