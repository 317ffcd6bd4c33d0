//! Combines the kinds of tracing that one run of a command needs.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::classifier::EffectClassifier;
use super::dependencies::DependencyRecorder;
use super::side_effects::{EffectHandler, SideEffectLog};
use crate::util::sys::syscall::{Syscall, SyscallAction, SyscallHandler, TraceScope};
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::text::format_path;

/// The kinds of tracing to enable. The default is an untraced run.
#[derive(Clone, Default)]
pub struct TraceOptions {
    pub side_effects: Option<Arc<SideEffectLog>>,
    pub dependencies: Option<Arc<DependencyRecorder>>,
}

/// The paths and shared state of one traced run.
pub struct TracedRun<'a> {
    pub working_directory: &'a Path,
    /// The command's `TMPDIR`.
    pub command_temp_directory: Option<PathBuf>,
    pub job_temp_directory: &'a TempDirectory,
    /// A file that mrstream owns and the command may write.
    pub status_file: Option<&'a Path>,
    /// Set if the command makes a syscall that fails under tracing. The value is a verb phrase: "runs /usr/bin/sudo".
    pub conflict: Arc<OnceLock<String>>,
}

impl TraceOptions {
    /// Returns `None` if nothing is traced.
    pub fn get_scope(&self) -> Option<TraceScope> {
        match (&self.side_effects, &self.dependencies) {
            (Some(log), _) if log.is_sandbox() => Some(TraceScope::Isolated),
            (_, Some(_)) => Some(TraceScope::Paths),
            (Some(_), None) => Some(TraceScope::Writes),
            (None, None) => None,
        }
    }

    /// Returns the side effect for which the command was killed. The result of such a run is inconclusive.
    pub fn get_blocked_effect(&self) -> Option<String> {
        self.side_effects.as_ref()?.get_blocked_effect()
    }

    /// Returns a side effect that was performed outside any sandbox, and that a rerun would repeat.
    pub fn find_performed_effect(&self) -> Option<String> {
        self.side_effects.as_ref()?.find_performed_effect()
    }

    pub fn create_handler(&self, run: TracedRun) -> io::Result<SyscallHandler> {
        let mut effect_handler = None;
        if let Some(log) = &self.side_effects {
            let mut classifier = EffectClassifier::new(run.working_directory, run.command_temp_directory);
            if let Some(path) = run.status_file {
                classifier.add_private_path(path);
            }
            effect_handler =
                Some(EffectHandler::new(log.clone(), classifier, run.job_temp_directory.allocate_path("sandbox"))?);
        }
        let recorder = self.dependencies.clone();
        let conflict = run.conflict;
        Ok(Box::new(move |thread_id, syscall| {
            if let Some(description) = describe_conflict(syscall) {
                let _ = conflict.set(description);
            }
            if let Some(recorder) = &recorder {
                recorder.record_syscall(thread_id, syscall);
            }
            effect_handler.as_mut().map_or(SyscallAction::Allow, |handler| handler.handle_syscall(syscall))
        }))
    }
}

/// A seccomp filter disables set-user-ID programs, and a process cannot have a second tracer.
fn describe_conflict(syscall: &Syscall) -> Option<String> {
    match syscall {
        Syscall::Execute { path } if path.metadata().is_ok_and(|metadata| metadata.mode() & 0o6000 != 0) => {
            Some(format!("runs the set-user-ID program {}", format_path(path)))
        }
        Syscall::Other("ptrace") => Some("uses ptrace, as debuggers and LeakSanitizer do".to_owned()),
        _ => None,
    }
}
