//! Classifies each syscall by its side effect outside the calling command.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::util::sys::syscall::{OpenFlags, SocketAddress, Syscall};
use crate::util::text::format_path;

/// Opening these devices has no persistent side effect. The last three prefixes match GPUs.
const STATELESS_DEVICE_PREFIXES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/nvidia", "/dev/dri/", "/dev/kfd"];
/// The directories of the sockets through which libc resolves user and host names.
const NAME_SERVICE_DIRECTORIES: &[&str] = &["/run/nscd", "/var/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes"];
const SYSTEM_TEMP_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// The side effect of a syscall. Symlinks in paths are resolved.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// The syscall modifies nothing, or only the command's own temporary files.
    None,
    /// The syscall can fail with this `errno` without affecting the command: it would fail anyway, writes a runtime's
    /// cache, or opens the terminal.
    Dispensable(i32),
    /// The syscall creates or removes SQLite's `-wal` or `-shm` file, which read-only connections also do.
    SqliteSidecar(PathBuf),
    Append(PathBuf),
    /// The syscall opens a file to create or overwrite it.
    Overwrite(PathBuf),
    /// The syscall opens an existing file in read-write mode, as SQLite does even for queries.
    OpenReadWrite(PathBuf),
    /// Any other side effect, described by a verb phrase such as "removes out.txt".
    Other(String),
}

/// Classifies the syscalls of one run of a command.
pub struct EffectClassifier {
    temp_directories: Vec<PathBuf>,
    /// The base directory of the relative paths in messages.
    working_directory: PathBuf,
    /// The files and directory trees that are private to this run.
    private_paths: HashSet<PathBuf>,
    abstract_sockets: HashSet<Vec<u8>>,
}

/// Resolves symlinks in the ancestors of `path`, and in its last component if `follows_link`. `path` need not exist.
pub fn resolve_links(path: &Path, follows_link: bool) -> PathBuf {
    let mut path = path.to_owned();
    // The kernel also follows at most 40 symlinks.
    for _ in 0..40 {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { break };
        let Ok(parent) = fs::canonicalize(parent) else { break };
        path = parent.join(name);
        match fs::read_link(&path) {
            Ok(target) if follows_link && !path.starts_with("/proc") => path = parent.join(target),
            _ => break,
        }
    }
    path
}

/// Returns whether `path` is in Python's bytecode cache or Java's performance counter files.
pub fn is_runtime_cache(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__" || name.as_bytes().starts_with(b"hsperfdata_"))
}

/// Returns whether `path` is an existing database's path followed by one of `suffixes`.
pub fn is_sqlite_sidecar(path: &Path, suffixes: &[&str]) -> bool {
    let mut databases =
        suffixes.iter().filter_map(|suffix| path.as_os_str().as_bytes().strip_suffix(suffix.as_bytes()));
    databases.any(|database| Path::new(std::ffi::OsStr::from_bytes(database)).is_file())
}

impl EffectClassifier {
    /// `temp_directory` is the command's `TMPDIR`, if it has one.
    pub fn new(working_directory: &Path, temp_directory: Option<PathBuf>) -> Self {
        let temp_directories = SYSTEM_TEMP_DIRECTORIES.iter().map(PathBuf::from).chain(temp_directory);
        Self {
            temp_directories: temp_directories
                .filter_map(|path| fs::canonicalize(working_directory.join(path)).ok())
                .collect(),
            working_directory: fs::canonicalize(Path::new(".").join(working_directory)).unwrap_or_default(),
            private_paths: HashSet::new(),
            abstract_sockets: HashSet::new(),
        }
    }

    /// Allows the command to modify `path` and its descendants.
    pub fn add_private_path(&mut self, path: &Path) {
        self.private_paths.insert(resolve_links(path, false));
    }

    /// Returns the temporary files and directories that the command has created.
    pub fn iter_temp_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.private_paths.iter().filter(|path| self.is_in_temp_directory(path))
    }

    pub fn format_name(&self, path: &Path) -> String {
        format_path(path.strip_prefix(&self.working_directory).unwrap_or(path))
    }

    pub fn is_private(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.private_paths.contains(ancestor))
    }

    fn is_in_temp_directory(&self, path: &Path) -> bool {
        self.temp_directories.iter().any(|directory| path.parent() == Some(directory))
    }

    pub fn classify_syscall(&mut self, syscall: &Syscall) -> Effect {
        match syscall {
            Syscall::Open { path, flags } => self.classify_open(path, *flags),
            Syscall::Inspect { .. }
            | Syscall::ReadLink { .. }
            | Syscall::ListDirectory { .. }
            | Syscall::Execute { .. } => Effect::None,
            // A hard link would allow the command to modify the non-private `source` through a private path.
            Syscall::Create { source: Some(source), .. } if !self.is_private(&resolve_links(source, true)) => {
                Effect::Other(format!("links to {}", self.format_name(source)))
            }
            Syscall::Create { path, .. } | Syscall::Bind(SocketAddress::UnixPath(path)) => self.classify_creation(path),
            Syscall::Remove { path } => self.classify_change("removes", resolve_links(path, false)),
            Syscall::Change { path } => self.classify_change("changes", resolve_links(path, true)),
            Syscall::Rename { from, to } => match self.classify_change("renames", resolve_links(from, false)) {
                Effect::None if self.is_private(&resolve_links(to, false)) => Effect::None,
                Effect::None => Effect::Other(format!("writes {}", self.format_name(to))),
                effect => effect,
            },
            Syscall::Bind(SocketAddress::UnixAbstract(name)) => {
                self.abstract_sockets.insert(name.clone());
                Effect::None
            }
            // urllib3 binds a socket when it is imported, to test for IPv6.
            Syscall::Bind(SocketAddress::Network) => Effect::None,
            Syscall::Connect(address) => self.classify_connection(address),
            Syscall::Signal => Effect::Other("signals another process".to_owned()),
            Syscall::Other(name) => Effect::Other(format!("uses {name}")),
            Syscall::Untraceable(reason) => Effect::Other((*reason).to_owned()),
        }
    }

    fn classify_open(&mut self, path: &Path, flags: OpenFlags) -> Effect {
        let file_type = fs::metadata(path).ok().map(|metadata| metadata.file_type());
        let is_read_only = !flags.writes && !flags.truncates && (file_type.is_some() || !flags.creates);
        if (is_read_only && file_type.is_none_or(|kind| kind.is_file() || kind.is_dir()))
            || path.starts_with("/proc/self")
        {
            return Effect::None;
        }
        let path = resolve_links(path, true);
        if self.is_private(&path) {
            return Effect::None;
        }
        if is_runtime_cache(&path) {
            return Effect::Dispensable(libc::EACCES);
        }
        match file_type {
            None if !flags.creates || !path.parent().is_some_and(Path::is_dir) => Effect::Dispensable(libc::ENOENT),
            None if flags.is_exclusive && self.is_in_temp_directory(&path) => self.claim_temp_path(path),
            None if is_sqlite_sidecar(&path, &["-wal", "-shm"]) => Effect::SqliteSidecar(path),
            Some(_) if flags.is_exclusive => Effect::Dispensable(libc::EEXIST),
            Some(kind) if kind.is_dir() => Effect::Dispensable(libc::EISDIR),
            // bash opens `/dev/tty` at every startup.
            Some(_) if path == Path::new("/dev/tty") => Effect::Dispensable(libc::ENXIO),
            Some(kind) if kind.is_char_device() && is_stateless_device(&path) => Effect::None,
            // Even reading from a FIFO or a device consumes its data.
            Some(kind) if !kind.is_file() => {
                Effect::Other(format!("opens the special file {}", self.format_name(&path)))
            }
            Some(_) if flags.reads && !flags.truncates => Effect::OpenReadWrite(path),
            _ if flags.appends && !flags.reads && !flags.truncates => Effect::Append(path),
            _ => Effect::Overwrite(path),
        }
    }

    /// Marks `path` as private. No other run can share a path that is created exclusively in a temporary directory.
    fn claim_temp_path(&mut self, path: PathBuf) -> Effect {
        self.private_paths.insert(path);
        Effect::None
    }

    fn classify_creation(&mut self, path: &Path) -> Effect {
        let path = resolve_links(path, false);
        if self.is_private(&path) {
            Effect::None
        } else if path.symlink_metadata().is_ok() {
            Effect::Dispensable(libc::EEXIST)
        } else if is_runtime_cache(&path) {
            Effect::Dispensable(libc::EACCES)
        } else if self.is_in_temp_directory(&path) {
            self.claim_temp_path(path)
        } else {
            Effect::Other(format!("creates {}", self.format_name(&path)))
        }
    }

    fn classify_change(&self, verb: &str, path: PathBuf) -> Effect {
        if self.is_private(&path) {
            Effect::None
        } else if path.symlink_metadata().is_err() {
            Effect::Dispensable(libc::ENOENT)
        } else if is_runtime_cache(&path) || is_sqlite_sidecar(&path, &["-wal", "-shm"]) {
            Effect::Dispensable(libc::EACCES)
        } else {
            Effect::Other(format!("{verb} {}", self.format_name(&path)))
        }
    }

    fn classify_connection(&self, address: &SocketAddress) -> Effect {
        match address {
            SocketAddress::UnixPath(path) if !path.exists() => Effect::Dispensable(libc::ENOENT),
            SocketAddress::UnixPath(path) => {
                let path = resolve_links(path, true);
                let is_name_service = NAME_SERVICE_DIRECTORIES.iter().any(|directory| path.starts_with(directory));
                if is_name_service || self.is_private(&path) {
                    return Effect::None;
                }
                Effect::Other(format!("connects to {}", self.format_name(&path)))
            }
            SocketAddress::UnixAbstract(name) if self.abstract_sockets.contains(name) => Effect::None,
            SocketAddress::UnixAbstract(_) => Effect::Other("connects to a local service".to_owned()),
            SocketAddress::Network => Effect::Other("uses the network".to_owned()),
        }
    }
}

fn is_stateless_device(path: &Path) -> bool {
    STATELESS_DEVICE_PREFIXES.iter().any(|prefix| path.as_os_str().as_bytes().starts_with(prefix.as_bytes()))
}
