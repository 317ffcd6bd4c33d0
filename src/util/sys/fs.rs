//! File and directory operations: atomic renames, syncing, copying and permissions.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use walkdir::WalkDir;

use super::platform;
pub use super::platform::start_writeback;
use crate::util::parallel::map_parallel;

/// For a tree with more entries than this, syncing the whole file system is faster than syncing each entry.
const MAX_SYNC_ENTRIES: usize = 500;
/// The retry timeout. It exceeds the 60 seconds for which an NFS client may cache a failed lookup.
const NFS_CACHE_TIMEOUT: Duration = Duration::from_secs(70);

/// Renames a directory unless `to` exists.
pub fn rename_no_replace(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not support rename flags. A plain rename still fails if `to` is a non-empty directory.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => fs::rename(from, to),
        result => Ok(result?),
    }
}

/// Swaps the directories `source` and `target`: atomically, or with three renames if the file system requires it.
pub fn exchange_directories(source: &Path, target: &Path) -> io::Result<()> {
    match renameat_with(CWD, source, CWD, target, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
        result => return Ok(result?),
    }
    // The backup is outside every temporary directory, so no cleanup removes it if this process dies between renames.
    let mut backup_path = target.as_os_str().to_owned();
    backup_path.push(format!(".replaced-{}", std::process::id()));
    fs::rename(target, &backup_path)?;
    if let Err(error) = fs::rename(source, target) {
        fs::rename(&backup_path, target)?;
        return Err(error);
    }
    fs::rename(&backup_path, source)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network and FUSE file systems do not support syncing a directory.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        result => result,
    }
}

/// Syncs the file or directory tree at `root` to disk.
pub fn sync_tree(root: &Path) -> io::Result<()> {
    let entries = WalkDir::new(root)
        .contents_first(true)
        .into_iter()
        .take(MAX_SYNC_ENTRIES + 1)
        .collect::<Result<Vec<_>, _>>()?;
    if entries.len() > MAX_SYNC_ENTRIES {
        return platform::sync_file_system(&File::open(root)?);
    }
    let sync_entry = |entry: walkdir::DirEntry| match entry.file_type() {
        file_type if file_type.is_dir() => sync_directory(entry.path()),
        file_type if file_type.is_file() => File::open(entry.path())?.sync_all(),
        _ => Ok(()),
    };
    // Concurrent syncs share one disk flush.
    let thread_count = (entries.len() / 4).min(16);
    map_parallel(entries, thread_count, sync_entry).into_iter().collect()
}

/// Copies the file or directory tree at `from`. Symlinks within the tree are copied as symlinks.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let target = match entry.path().strip_prefix(from) {
            Ok(relative_path) if entry.depth() > 0 => to.join(relative_path),
            _ => to.to_owned(),
        };
        match entry.file_type() {
            file_type if file_type.is_dir() => fs::create_dir_all(target)?,
            file_type if file_type.is_symlink() => std::os::unix::fs::symlink(fs::read_link(entry.path())?, target)?,
            _ => {
                fs::copy(entry.path(), target)?;
            }
        }
    }
    Ok(())
}

/// Renames `from` to `to`. If they are on different file systems, copies `from` and does not remove it.
pub fn move_tree(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy_tree(from, to),
        result => result,
    }
}

/// Retries `open` with exponential backoff while it fails with `NotFound`.
/// NFS may report a file that another machine has just created as missing for up to a minute.
pub fn retry_while_not_found<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start_time = Instant::now();
    let mut delay = Duration::from_millis(10);
    loop {
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && start_time.elapsed() < NFS_CACHE_TIMEOUT => {
                std::thread::sleep(delay)
            }
            result => return result,
        }
        delay = (delay * 2).min(Duration::from_secs(2));
    }
}

/// Writes `text` to `path`, and makes the file executable if `text` starts with `#!`.
pub fn write_text_file(path: &Path, text: impl AsRef<[u8]>) -> io::Result<()> {
    let mode = if text.as_ref().starts_with(b"#!") { 0o755 } else { 0o644 };
    fs::write(path, text)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Returns whether `inner` is `outer` or a descendant of it. The comparison is lexical, so neither has to exist.
pub fn is_within(inner: &Path, outer: &Path) -> bool {
    let to_absolute = |path| std::path::absolute(path).unwrap_or_default();
    to_absolute(inner).starts_with(to_absolute(outer))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}
