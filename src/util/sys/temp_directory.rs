//! A job's private temporary directory, which a lock file marks as in use. The kernel releases the lock on any process
//! exit, so a later job can detect and remove a stale directory.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bstr::ByteSlice;

const NAME_PREFIX: &str = ".mrstream-";
const RANDOM_SUFFIX_LENGTH: usize = 10;

/// No temporary directory could be created in `parent`.
pub struct TempDirectoryError {
    pub parent: PathBuf,
    pub cause: io::Error,
}

/// A locked temporary directory, which is removed on drop.
#[derive(Debug)]
pub struct TempDirectory {
    path: PathBuf,
    next_index: AtomicU64,
    _lock: File,
}

impl TempDirectory {
    /// Creates a directory in `parent`, after removing this user's stale temporary directories there.
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        let parent = std::path::absolute(parent)?;
        let prefix = format_host_prefix();
        remove_stale_directories(&parent, &prefix);
        loop {
            let directory = tempfile::Builder::new()
                .prefix(&prefix)
                .rand_bytes(RANDOM_SUFFIX_LENGTH)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(&parent)
                // tempfile adds the random directory name to the message, which is of no use to the user.
                .map_err(|error| io::Error::new(error.kind(), crate::util::text::describe_io_error(&error)))?;
            // Until the lock is acquired, another job may remove the directory as stale.
            let lock = match open_lock_file(directory.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                result => result?,
            };
            // Other errors are ignored: if locks are unsupported, no other job can acquire this lock either.
            let is_contended = matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock));
            if !is_contended && lock.metadata()?.nlink() > 0 {
                return Ok(Self { path: directory.keep(), next_index: AtomicU64::new(0), _lock: lock });
            }
        }
    }

    /// Creates a directory in `parent`, or in the system's temporary directory if `parent` is `None`.
    pub fn create_in_or_default(parent: Option<&Path>) -> Result<Self, TempDirectoryError> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        Self::create_in(&parent).map_err(|cause| TempDirectoryError { parent, cause })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns a unique path in this directory whose file name starts with `kind`. No file is created.
    pub fn allocate_path(&self, kind: &str) -> PathBuf {
        self.path.join(format!("{kind}-{}", self.next_index.fetch_add(1, Ordering::Relaxed)))
    }

    /// Like [`allocate_path`](Self::allocate_path), but deletes the file when the result is dropped.
    pub fn allocate_file(&self, kind: &str) -> tempfile::TempPath {
        tempfile::TempPath::try_from_path(self.allocate_path(kind)).expect("the directory's path is absolute")
    }

    /// Removes the directory before drop, for a job that ends while blocked threads still hold references to it.
    pub fn remove(&self) {
        remove_directory(&self.path);
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        self.remove();
    }
}

/// Removes `directory` recursively, ignoring errors. Retries if files are created in it concurrently.
pub fn remove_directory(directory: &Path) {
    for _ in 0..5 {
        match fs::remove_dir_all(directory).map_err(|error| error.kind()) {
            Err(io::ErrorKind::DirectoryNotEmpty) => {}
            Err(io::ErrorKind::PermissionDenied) => make_tree_writable(directory),
            _ => break,
        }
    }
}

/// Archives and scripts can create directories whose entries cannot be removed. Links are not followed.
fn make_tree_writable(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
        && fs::set_permissions(path, Permissions::from_mode(0o700)).is_ok()
    {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            make_tree_writable(&entry.path());
        }
    }
}

/// Creates a file that only this user can read.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub fn is_temp_directory_name(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(NAME_PREFIX.as_bytes())
}

/// Removes from `text` the parts of temporary directories' names that differ in each run.
pub fn strip_temp_names(text: &std::ffi::OsStr) -> Vec<u8> {
    let mut parts = text.as_encoded_bytes().split_str(NAME_PREFIX);
    let mut stripped = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        stripped.extend(part.iter().skip_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-'));
    }
    stripped
}

/// Returns a name prefix with a hash of the host name. A lock on a shared file system may be invisible to other
/// hosts, so each host removes only its own directories.
fn format_host_prefix() -> String {
    format!("{NAME_PREFIX}{:08x}-", crc32fast::hash(rustix::system::uname().nodename().to_bytes()))
}

fn open_lock_file(directory: &Path) -> io::Result<File> {
    create_private_file(&directory.join("lock"))
}

/// Removes the directories in `parent` that have `prefix`, belong to this user and are not locked.
fn remove_stale_directories(parent: &Path, prefix: &str) {
    let Ok(entries) = fs::read_dir(parent) else { return };
    let user_id = rustix::process::geteuid().as_raw();
    for entry in entries.flatten() {
        let name = entry.file_name();
        let is_temp_directory = name.len() == prefix.len() + RANDOM_SUFFIX_LENGTH
            && name.as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user_id);
        if is_temp_directory
            && let Ok(lock) = open_lock_file(&entry.path())
            && lock.try_lock().is_ok()
        {
            remove_directory(&entry.path());
        }
    }
}
