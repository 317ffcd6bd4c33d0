//! Records a command's side effects and, by policy, allows, redirects or prevents each one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use super::classifier::{Effect, EffectClassifier, is_sqlite_sidecar};
use super::sandbox::ShadowFiles;
use crate::util::digest::Digest;
use crate::util::sys::syscall::{Syscall, SyscallAction};

/// The handling of a side effect.
pub enum EffectPolicy {
    /// Isolate the run, so that its only outputs are stdout, stderr and the exit status.
    Sandbox,
    /// Allow appends. Before any other side effect, pass its description to the callback, and kill the command unless
    /// the callback returns true.
    Detect(Box<dyn Fn(&str) -> bool + Send + Sync>),
}

/// The side effects of all runs that share this log. Each description is a verb phrase, such as "writes out.txt".
pub struct SideEffectLog {
    policy: EffectPolicy,
    state: Mutex<SideEffectLogState>,
}

#[derive(Default)]
struct SideEffectLogState {
    /// The first side effect other than an append, whether it was allowed or redirected.
    first_write: Option<String>,

    /// The side effect for which the command was killed.
    blocked: Option<String>,
    /// The first `open` for writing that was denied without killing the command.
    denied: Option<String>,
    /// The files that the command can modify through an open descriptor.
    watched_files: BTreeMap<PathBuf, WatchedFile>,
}

struct WatchedFile {
    description: String,
    initial_version: Option<Digest>,
}

/// Returns `None` for a file that is absent or empty.
fn get_file_version(path: &Path) -> Option<Digest> {
    let metadata = fs::metadata(path).ok().filter(|metadata| metadata.len() > 0)?;
    Some(Digest::from_value(&(metadata.len(), metadata.modified().ok())))
}

impl SideEffectLog {
    pub fn new(policy: EffectPolicy) -> Arc<Self> {
        Arc::new(Self { policy, state: Mutex::default() })
    }

    pub(super) fn is_sandbox(&self) -> bool {
        matches!(self.policy, EffectPolicy::Sandbox)
    }

    pub(super) fn get_blocked_effect(&self) -> Option<String> {
        self.state.lock().unwrap().blocked.clone()
    }

    /// Returns a side effect that failed in the sandbox, and that may therefore have changed the run's result.
    pub fn get_denied_effect(&self) -> Option<String> {
        self.state.lock().unwrap().denied.clone()
    }

    /// Returns the first side effect other than an append that was allowed or redirected.
    pub fn get_first_write(&self) -> Option<String> {
        self.state.lock().unwrap().first_write.clone()
    }

    pub(super) fn find_performed_effect(&self) -> Option<String> {
        let state = self.state.lock().unwrap();
        let mut changed =
            state.watched_files.iter().filter(|(path, file)| get_file_version(path) != file.initial_version);
        state.first_write.clone().or_else(|| changed.next().map(|(_, file)| file.description.clone()))
    }
}

/// Applies a [`SideEffectLog`]'s policy to one run.
pub struct EffectHandler {
    log: Arc<SideEffectLog>,
    classifier: EffectClassifier,
    /// `None` unless the run is sandboxed.
    shadow_files: Option<ShadowFiles>,
}

impl EffectHandler {
    /// Creates the directory `shadow_path` if the policy is [`EffectPolicy::Sandbox`].
    pub fn new(log: Arc<SideEffectLog>, mut classifier: EffectClassifier, shadow_path: PathBuf) -> io::Result<Self> {
        let shadow_files = log.is_sandbox().then(|| ShadowFiles::create(shadow_path)).transpose()?;
        if let Some(files) = &shadow_files {
            classifier.add_private_path(files.path());
        }
        Ok(Self { log, classifier, shadow_files })
    }

    pub fn handle_syscall(&mut self, syscall: &Syscall) -> SyscallAction {
        if let Some((path, action)) = self.shadow_files.as_mut().and_then(|files| files.find_action(syscall)) {
            let is_append = matches!(syscall, Syscall::Open { flags, .. } if flags.appends && !flags.reads);
            let description = format!("writes {}", self.classifier.format_name(&path));
            if action == SyscallAction::Kill {
                return self.block_effect(description);
            }
            // A command that reopens its own log other than to append may store state in that file.
            if matches!(syscall, Syscall::Open { .. }) && !is_append && !is_sqlite_sidecar(&path, &["-wal", "-shm"]) {
                self.log.state.lock().unwrap().first_write.get_or_insert(description);
            }
            return action;
        }
        let effect = self.classifier.classify_syscall(syscall);
        let truncates = matches!(syscall, Syscall::Open { flags, .. } if flags.truncates);
        match &self.log.policy {
            EffectPolicy::Sandbox => self.contain_effect(effect, truncates),
            EffectPolicy::Detect(is_allowed) => self.detect_effect(effect, is_allowed),
        }
    }

    fn block_effect(&self, description: String) -> SyscallAction {
        self.log.state.lock().unwrap().blocked.get_or_insert(description);
        SyscallAction::Kill
    }

    fn describe_effect(&self, verb: &str, path: &Path) -> String {
        // A write to SQLite's rollback journal is reported as a write to its database.
        let name = self.classifier.format_name(path);
        format!(
            "{verb} {}",
            if is_sqlite_sidecar(path, &["-journal"]) { name.trim_end_matches("-journal") } else { &name }
        )
    }

    fn contain_effect(&mut self, effect: Effect, truncates: bool) -> SyscallAction {
        let path = match effect {
            Effect::None => return SyscallAction::Allow,
            Effect::Dispensable(errno) => return SyscallAction::Fail(errno),
            Effect::Other(description) => return self.block_effect(description),
            // On `EACCES`, SQLite reopens its database read-only. A read-write open would let an insert commit.
            Effect::OpenReadWrite(path) => {
                self.log.state.lock().unwrap().denied.get_or_insert(self.describe_effect("writes", &path));
                return SyscallAction::Fail(libc::EACCES);
            }
            Effect::SqliteSidecar(path) | Effect::Append(path) => path,
            Effect::Overwrite(path) => {
                self.log.state.lock().unwrap().first_write.get_or_insert(self.describe_effect("writes", &path));
                path
            }
        };
        self.shadow_files.as_mut().expect("a sandbox has shadow files").redirect_write(path, truncates)
    }

    fn detect_effect(&self, effect: Effect, is_allowed: &dyn Fn(&str) -> bool) -> SyscallAction {
        let description = match effect {
            Effect::None | Effect::Dispensable(_) => return SyscallAction::Allow,
            Effect::OpenReadWrite(path) | Effect::SqliteSidecar(path) => return self.watch_file(path, "writes"),
            Effect::Append(path) => return self.watch_file(path, "appends to"),
            Effect::Overwrite(path) => self.describe_effect("writes", &path),
            Effect::Other(description) => description,
        };
        if !is_allowed(&description) {
            return self.block_effect(description);
        }
        self.log.state.lock().unwrap().first_write.get_or_insert(description);
        SyscallAction::Allow
    }

    /// Writes to a descriptor are not traced, so they are detected from the file's size and modification time.
    fn watch_file(&self, path: PathBuf, verb: &str) -> SyscallAction {
        // Read-only SQLite connections also write to the `-shm` file.
        if !is_sqlite_sidecar(&path, &["-shm"]) {
            let file = WatchedFile {
                description: self.describe_effect(verb, &path),
                initial_version: get_file_version(&path),
            };
            self.log.state.lock().unwrap().watched_files.entry(path).or_insert(file);
        }
        SyscallAction::Allow
    }
}

impl Drop for EffectHandler {
    /// Removes the temporary files that a sandboxed or killed command has left.
    fn drop(&mut self) {
        if self.log.is_sandbox() || self.log.get_blocked_effect().is_some() {
            for path in self.classifier.iter_temp_paths() {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
            }
        }
    }
}
