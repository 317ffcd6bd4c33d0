//! The syscalls that a tracer reports, and the actions that it can apply. These types exist on every platform.

use std::path::PathBuf;

/// The hidden subcommand that installs the seccomp filter and then executes a traced command.
pub const LAUNCHER_SUBCOMMAND: &str = "__trace";

/// Selects the syscalls that stop a traced process. Reads and writes on open descriptors are never traced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceScope {
    /// The syscalls that can modify state outside the process.
    Writes,
    /// The syscalls of `Writes`, and every syscall that takes a path.
    Paths,
    /// Like `Paths`, and the process inherits no descriptor other than its standard streams.
    Isolated,
}

/// A syscall that a traced process is about to make. Paths are absolute, but symlinks are not resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Syscall {
    Open {
        path: PathBuf,
        flags: OpenFlags,
    },
    /// `stat`, `access`, `chdir` and similar.
    Inspect {
        path: PathBuf,
    },
    ReadLink {
        path: PathBuf,
    },
    ListDirectory {
        path: PathBuf,
    },
    Execute {
        path: PathBuf,
    },
    /// Creates a directory, a link or a FIFO. A hard link has a `source`.
    Create {
        path: PathBuf,
        source: Option<PathBuf>,
    },
    Remove {
        path: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    /// Changes the size, mode, owner, times or attributes of an existing file.
    Change {
        path: PathBuf,
    },
    Bind(SocketAddress),
    /// Connects or sends to an address.
    Connect(SocketAddress),
    /// Signals a process that is not traced.
    Signal,
    /// The name of any other syscall that has an effect outside the process.
    Other(&'static str),
    /// The tracer cannot trace the process's subsequent file accesses. The string is the reason.
    Untraceable(&'static str),
}

/// The flags of `open` that determine its side effects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OpenFlags {
    pub reads: bool,
    pub writes: bool,
    pub appends: bool,
    pub creates: bool,
    pub truncates: bool,
    pub is_exclusive: bool,
}

/// The address in a `bind`, `connect` or `send` call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SocketAddress {
    UnixPath(PathBuf),
    UnixAbstract(Vec<u8>),
    Network,
}

/// The action that the tracer applies to a syscall.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SyscallAction {
    Allow,
    /// Skip the syscall, and return this `errno`.
    Fail(i32),
    /// Run the syscall with its first path argument replaced by this path, which must be short.
    Redirect(PathBuf),
    /// Kill every traced process before the syscall runs.
    Kill,
}

/// Returns the action for a syscall, given the ID of the calling thread. That thread is stopped during the call.
pub type SyscallHandler = Box<dyn FnMut(i32, &Syscall) -> SyscallAction + Send>;
