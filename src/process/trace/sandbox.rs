//! Private copies of the files that a sandboxed command writes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use super::classifier::resolve_links;
use crate::util::sys::syscall::{Syscall, SyscallAction};
use crate::util::sys::temp_directory::remove_directory;

/// Shadow copies of the files that the command opened for writing. They are deleted on drop.
pub struct ShadowFiles {
    path: PathBuf,
    /// Redirected paths are resolved through this descriptor, which keeps them short.
    directory: File,
    /// The shadow files, keyed by the resolved path of the original file.
    files: HashMap<PathBuf, ShadowFile>,
}

struct ShadowFile {
    redirected_path: PathBuf,
    /// False if the original file has contents that the shadow file lacks.
    is_complete: bool,
}

impl ShadowFiles {
    /// Creates the directory `path`.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        fs::create_dir(&path)?;
        Ok(Self { directory: File::open(&path)?, path, files: HashMap::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Redirects an `open` that would write `path`. `truncates` is true if the `open` truncates the file.
    pub fn redirect_write(&mut self, path: PathBuf, truncates: bool) -> SyscallAction {
        let redirected_path =
            format!("/proc/{}/fd/{}/{}", std::process::id(), self.directory.as_raw_fd(), self.files.len());
        let metadata = path.metadata();
        // The original file's permissions still apply.
        let checked_path = if metadata.is_ok() { &path } else { path.parent().unwrap_or(&path) };
        if let Err(errno) = rustix::fs::access(checked_path, rustix::fs::Access::WRITE_OK) {
            return SyscallAction::Fail(errno.raw_os_error());
        }
        if metadata.is_ok() {
            let _ = File::create(&redirected_path);
        }
        let is_complete = truncates || !metadata.is_ok_and(|metadata| metadata.len() > 0);
        self.files.insert(path, ShadowFile { redirected_path: redirected_path.clone().into(), is_complete });
        SyscallAction::Redirect(redirected_path.into())
    }

    /// If `syscall` accesses a redirected file, returns the original path and the action that preserves the
    /// redirection.
    pub fn find_action(&mut self, syscall: &Syscall) -> Option<(PathBuf, SyscallAction)> {
        if self.files.is_empty() {
            return None;
        }
        let path = match syscall {
            Syscall::Open { path, .. } | Syscall::Inspect { path } | Syscall::Change { path } => {
                resolve_links(path, true)
            }
            Syscall::Remove { path } | Syscall::Execute { path } | Syscall::Rename { from: path, .. } => {
                resolve_links(path, false)
            }
            _ => return None,
        };
        let file = self.files.get_mut(&path)?;
        let redirect = SyscallAction::Redirect(file.redirected_path.clone());
        let action = match syscall {
            Syscall::Open { flags, .. } if flags.reads && !flags.truncates && !file.is_complete => SyscallAction::Kill,
            Syscall::Inspect { .. } if !file.is_complete => SyscallAction::Allow,
            Syscall::Execute { .. } | Syscall::Rename { .. } => SyscallAction::Kill,
            Syscall::Remove { .. } => {
                file.is_complete = true;
                redirect
            }
            _ => redirect,
        };
        Some((path, action))
    }
}

impl Drop for ShadowFiles {
    fn drop(&mut self) {
        remove_directory(&self.path);
    }
}
