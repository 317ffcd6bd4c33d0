//! Compares a task's recorded dependencies with the current state of the file system.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use super::variables::POSITION_VARIABLES;
use crate::process::trace::{AccessKind, Dependency, FileObserver, FileState, TaskDependencies};
use crate::util::sys::fs::is_within;
use crate::util::text::{escape_bytes, format_path};

/// Environment variable reads cannot be traced, so dependencies are searched for the names of the variables that vary
/// between runs. Bits `2 * i` and `2 * i + 1` correspond to the two names of `POSITION_VARIABLES[i]`.
pub static OBSERVER: LazyLock<FileObserver> = LazyLock::new(|| {
    FileObserver::new("mapred", POSITION_VARIABLES.as_flattened().iter().map(|&name| name.to_owned()).collect())
});
pub const TASK_INDEX_TERMS: u32 = 0b0011_1111;
pub const MAP_COUNT_TERMS: u32 = 0b1100_0000;

/// The paths that do not invalidate a task when they are added to a directory that the task listed.
pub struct ExpectedEntries<'a> {
    /// Files that mrstream writes, such as the report.
    pub driver_files: &'a [OsString],
    /// The words of all commands of the run. A script named by a word is not treated as a shadowing module.
    pub command_words: &'a [OsString],
}

/// Returns a clause that names the first dependency that has changed.
pub fn find_change(
    dependencies: &TaskDependencies,
    working_directory: &Path,
    expected: &ExpectedEntries,
) -> Option<String> {
    let mut changes = dependencies.files.iter().filter_map(|dependency| {
        let path = Path::new(".").join(working_directory).join(&dependency.path);
        let name = format_path(&dependency.path);
        match (&dependency.state, OBSERVER.observe_path(&path, dependency.kind).0) {
            (FileState::Unstable, _) => Some(format!("{name} changed while the tasks were running")),
            (before, now) if *before == now => None,
            (FileState::Entries(before), FileState::Entries(now)) => {
                let is_expected = |name: &String| {
                    let is_entry = |other: &OsString| {
                        let other = Path::new(other);
                        other.file_name().is_some_and(|other_name| escape_bytes(other_name.as_bytes()) == *name)
                    };
                    let entry_path = path.join(name);
                    let is_same_path =
                        |other: &OsString| is_entry(other) && is_within(&entry_path, &working_directory.join(other));
                    dependencies.written_entries.iter().chain(expected.driver_files).any(is_same_path)
                        || (dependency.kind == AccessKind::ListModules
                            && expected.command_words.iter().any(is_same_path))
                };
                find_changed_entry(dependency, before, &now, is_expected)
            }
            (FileState::Absent, _) => Some(format!("{name} was created")),
            (_, FileState::Absent) => Some(format!("{name} was deleted")),
            _ => Some(format!("{name} has changed")),
        }
    });
    changes.next()
}

fn find_changed_entry(
    directory: &Dependency,
    before: &BTreeSet<String>,
    now: &BTreeSet<String>,
    is_expected: impl Fn(&String) -> bool,
) -> Option<String> {
    let format_entry = |name: &String| format_path(&directory.path.join(name));
    if let Some(name) = now.difference(before).find(|name| !is_expected(name)) {
        return Some(format!("{} was created", format_entry(name)));
    }
    // Each imported module is a separate dependency, so a removed entry matters only for `AccessKind::List`.
    let removed = before.difference(now).find(|name| !is_expected(name)).filter(|_| directory.kind == AccessKind::List);
    removed.map(|name| format!("{} was deleted", format_entry(name)))
}
