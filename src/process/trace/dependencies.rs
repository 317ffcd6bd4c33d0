//! Records every path that a task's commands open, execute, list or inspect, whether or not it exists.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::classifier::{is_runtime_cache, is_sqlite_sidecar};
use super::file_state::{AccessKind, FileObserver, FileState, has_module_extension};
use crate::util::sys::syscall::{OpenFlags, SocketAddress, Syscall};
use crate::util::sys::temp_directory::is_temp_directory_name;
use crate::util::text::escape_bytes;

/// A path that a task accessed, and the path's state at the first access.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dependency {
    /// Relative if the path is under the commands' working directory, which may differ between runs.
    #[serde(with = "crate::util::serde_path")]
    pub path: PathBuf,
    pub kind: AccessKind,
    pub state: FileState,
}

/// The traced dependencies of a task, excluding its input.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TaskDependencies {
    pub files: Vec<Dependency>,
    /// The entries that the task wrote in directories that it listed. They do not count as new entries.
    pub written_entries: Vec<std::ffi::OsString>,
    /// A bit mask of the [`FileObserver`]'s search terms that occur in any of `files`.
    pub found_terms: u32,
    pub uses_network: bool,
    /// The reason that `files` may be incomplete, as a verb phrase whose subject is the command.
    pub untraceable_reason: Option<String>,
}

/// Collects the dependencies of all commands of one attempt.
pub struct DependencyRecorder {
    observer: &'static FileObserver,
    /// The canonical path of the commands' working directory.
    working_directory: PathBuf,
    state: Mutex<RecorderState>,
}

#[derive(Default)]
struct RecorderState {
    accesses: BTreeMap<(PathBuf, AccessKind), FileState>,
    /// The paths that the task has created or replaced. Later reads of these paths are not dependencies.
    replaced_paths: HashSet<PathBuf>,
    /// `replaced_paths`, plus the paths that the task has appended to or otherwise modified.
    written_paths: HashSet<PathBuf>,
    /// The recent syscalls of each thread, keyed by thread ID.
    threads: HashMap<i32, ThreadAccessState>,
    summary: TaskDependencies,
}

/// The recent syscalls of a thread, used to distinguish directory listings by Python's importer from those by a script.
///
/// The importer calls `stat` on a new directory at least twice and then lists it. If the directory is modified, the
/// importer lists it again after one `stat`, and then calls `stat` on a module or the next directory.
#[derive(Default)]
struct ThreadAccessState {
    last_path: PathBuf,
    /// The number of consecutive `stat` calls on `last_path`.
    inspect_count: u32,
    /// Whether the current listing of `last_path` has been recorded. One listing takes several syscalls.
    is_listed: bool,
    /// The modification time at which the importer last listed each directory.
    import_directories: HashMap<PathBuf, Option<SystemTime>>,
    /// A listing that is attributed to the importer only if the next syscall continues an import.
    undecided_listing: Option<(PathBuf, FileState)>,
}

fn is_python_thread(thread_id: i32) -> bool {
    let executable = fs::read_link(format!("/proc/{thread_id}/exe")).unwrap_or_default();
    let name = executable.file_name().unwrap_or_default().as_bytes();
    name.starts_with(b"python") || name.starts_with(b"pypy")
}

impl DependencyRecorder {
    pub fn new(observer: &'static FileObserver, working_directory: &Path) -> Arc<Self> {
        let working_directory = fs::canonicalize(Path::new(".").join(working_directory)).unwrap_or_default();
        Arc::new(Self { observer, working_directory, state: Mutex::default() })
    }

    /// Records `path`, a file or directory tree relative to the working directory, as a declared dependency.
    pub fn declare_path(&self, path: &Path) {
        let root: PathBuf = self.working_directory.join(path).components().collect();
        let state = &mut *self.state.lock().unwrap();
        self.record_access(state, &root, AccessKind::Read);
        for entry in WalkDir::new(root).follow_links(true).into_iter().flatten() {
            let kind = if entry.file_type().is_dir() { AccessKind::List } else { AccessKind::Read };
            self.record_access(state, entry.path(), kind);
        }
    }

    /// Must be called before `syscall` runs, so that the recorded state is not newer than the state the command reads.
    pub(super) fn record_syscall(&self, thread_id: i32, syscall: &Syscall) {
        let state = &mut *self.state.lock().unwrap();
        self.track_thread(state, thread_id, syscall);
        match syscall {
            Syscall::Open { path, flags } => self.record_open(state, path, *flags),
            Syscall::Execute { path } => self.record_access(state, path, AccessKind::Read),
            Syscall::Inspect { path } => self.record_access(state, path, AccessKind::Inspect),
            Syscall::ReadLink { path } => self.record_access(state, path, AccessKind::ReadLink),
            Syscall::ListDirectory { path } => self.record_listing(state, thread_id, path),
            Syscall::Create { path, source } => {
                if let Some(source) = source {
                    self.record_access(state, source, AccessKind::Read);
                }
                // The task did not write a link's target, so `path` is not added to `replaced_paths`.
                state.written_paths.insert(path.clone());
            }
            Syscall::Rename { from, to } => {
                self.record_access(state, from, AccessKind::Read);
                state.mark_replaced(from);
                state.mark_replaced(to);
            }
            Syscall::Remove { path } if !is_sqlite_sidecar(path, &["-wal"]) => state.mark_replaced(path),
            Syscall::Change { path } => drop(state.written_paths.insert(path.clone())),
            Syscall::Connect(SocketAddress::Network) => state.summary.uses_network = true,
            Syscall::Untraceable(reason) => state.summary.untraceable_reason = Some((*reason).to_owned()),
            _ => {}
        }
    }

    fn record_open(&self, state: &mut RecorderState, path: &Path, flags: OpenFlags) {
        if flags.truncates || (flags.is_exclusive && !path.exists()) {
            state.mark_replaced(path);
        } else if flags.reads {
            self.record_access(state, path, AccessKind::Read);
        } else {
            state.written_paths.insert(path.to_owned());
        }
    }

    fn record_access(&self, state: &mut RecorderState, path: &Path, kind: AccessKind) {
        let key = (path.to_owned(), kind);
        if state.accesses.contains_key(&key) || state.replaced_paths.contains(path) || self.is_ignored(path) {
            return;
        }
        let (file_state, found_terms) = self.observer.observe_path(path, kind);
        state.accesses.insert(key, file_state);
        state.summary.found_terms |= found_terms;
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let is_virtual =
            ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root)) && !path.starts_with("/dev/shm");
        let relative_path = path.strip_prefix(&self.working_directory).unwrap_or(path);
        is_virtual
            || is_runtime_cache(relative_path)
            || relative_path.iter().any(is_temp_directory_name)
            || is_sqlite_sidecar(path, &["-shm"])
    }

    fn track_thread(&self, state: &mut RecorderState, thread_id: i32, syscall: &Syscall) {
        let thread = state.threads.entry(thread_id).or_default();
        let (path, is_inspect) = match syscall {
            Syscall::Inspect { path } => (path, true),
            Syscall::Open { path, .. } => (path, false),
            _ => return,
        };
        if let Some((directory, entries)) = thread.undecided_listing.take() {
            let is_next_directory = *path != directory && thread.import_directories.contains_key(path);
            let is_module = path.starts_with(&directory) && has_module_extension(path);
            if !is_inspect || !(is_next_directory || is_module) {
                state.accesses.entry((directory, AccessKind::List)).or_insert(entries);
            }
        }
        if *path != thread.last_path || thread.is_listed {
            thread.last_path.clone_from(path);
            thread.inspect_count = 0;
            thread.is_listed = false;
        }
        thread.inspect_count += u32::from(is_inspect);
    }

    fn record_listing(&self, state: &mut RecorderState, thread_id: i32, directory: &Path) {
        let thread = state.threads.entry(thread_id).or_default();
        // `directory` is resolved from the descriptor, so `last_path` may be a symlink to it.
        let is_last_path =
            thread.last_path == directory || fs::canonicalize(&thread.last_path).is_ok_and(|path| path == directory);
        if !is_last_path {
            return self.record_access(state, directory, AccessKind::List);
        }
        if std::mem::replace(&mut thread.is_listed, true) {
            return;
        }
        let path = thread.last_path.clone();
        let modified = fs::metadata(&path).and_then(|metadata| metadata.modified()).ok();
        let is_import = match thread.import_directories.get(&path) {
            None => thread.inspect_count >= 2 && is_python_thread(thread_id),
            Some(previous) => thread.inspect_count == 1 && *previous != modified,
        };
        if is_import && thread.import_directories.insert(path.clone(), modified).is_some() && !self.is_ignored(&path) {
            thread.undecided_listing = Some((path.clone(), self.observer.observe_path(&path, AccessKind::List).0));
        }
        self.record_access(state, &path, if is_import { AccessKind::ListModules } else { AccessKind::List });
    }

    /// Must be called after all commands have ended.
    pub fn collect_dependencies(&self) -> TaskDependencies {
        let mut state = std::mem::take(&mut *self.state.lock().unwrap());
        for (directory, entries) in state.threads.drain().filter_map(|(_, thread)| thread.undecided_listing) {
            state.accesses.entry((directory, AccessKind::List)).or_insert(entries);
        }
        let mut files = Vec::new();
        for ((path, kind), mut file_state) in std::mem::take(&mut state.accesses) {
            // A log or temporary file that the task wrote is not a dependency, even if the task tested its existence.
            let is_written = path.ancestors().any(|ancestor| state.written_paths.contains(ancestor));
            let was_read = kind == AccessKind::Read && matches!(file_state, FileState::File { .. });
            // A file that the task created after finding it absent is a cache, which a rerun would read.
            let is_cache = file_state == FileState::Absent && state.replaced_paths.contains(&path) && path.is_file();
            if is_cache {
                file_state = self.observer.observe_path(&path, kind).0;
            } else if is_written && !was_read && (state.written_paths.contains(&path) || !path.exists()) {
                continue;
            }
            if let FileState::Entries(names) = &mut file_state {
                for written in state.written_paths.iter().filter(|written| written.parent() == Some(&path)) {
                    names.remove(&escape_bytes(written.file_name().unwrap_or_default().as_bytes()));
                }
            } else if matches!(file_state, FileState::File { .. })
                && self.observer.observe_path(&path, kind).0 != file_state
            {
                // The task may have read the file before or after the modification.
                file_state = FileState::Unstable;
            }
            let path = path.strip_prefix(&self.working_directory).map_or(path.clone(), Path::to_owned);
            files.push(Dependency { path, kind, state: file_state });
        }
        let to_relative = |path: &PathBuf| path.strip_prefix(&self.working_directory).unwrap_or(path).to_owned();
        let listed: HashSet<_> =
            files.iter().filter(|file| file.kind == AccessKind::List).map(|file| file.path.clone()).collect();
        let mut written: Vec<_> = state.written_paths.iter().map(to_relative).collect();
        written.retain(|path| path.parent().is_some_and(|parent| listed.contains(parent)));
        written.sort();
        TaskDependencies { files, written_entries: written.into_iter().map(Into::into).collect(), ..state.summary }
    }
}

impl RecorderState {
    fn mark_replaced(&mut self, path: &Path) {
        self.replaced_paths.insert(path.to_owned());
        self.written_paths.insert(path.to_owned());
    }
}
