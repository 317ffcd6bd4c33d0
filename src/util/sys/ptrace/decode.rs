//! Decodes a stopped thread's registers into a [`Syscall`].

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::table::{PathArguments, SyscallKind};
use super::tracee::{Registers, Tracee};
use crate::util::sys::syscall::{OpenFlags, SocketAddress, Syscall};

/// Decodes one syscall. A method returns `None` if the syscall accesses no resource outside the traced processes.
pub struct SyscallDecoder<'a> {
    pub tracee: Tracee,
    pub registers: &'a Registers,
    /// Returns whether a process id belongs to the traced command.
    pub is_traced: &'a dyn Fn(i32) -> bool,
}

/// Returns the index of the argument that [`SyscallAction::Redirect`](crate::util::sys::syscall::SyscallAction) replaces.
pub fn find_path_argument(kind: SyscallKind) -> Option<usize> {
    use SyscallKind::*;
    match kind {
        Open { target, .. } | Inspect { target, .. } | ReadLink(target) | Remove(target) | Change(target) => {
            target.path
        }
        _ => None,
    }
}

impl SyscallDecoder<'_> {
    pub fn decode_syscall(&self, kind: SyscallKind) -> io::Result<Option<Syscall>> {
        use SyscallKind as Kind;
        Ok(match kind {
            Kind::Open { target, flags } => {
                let creat_flags = libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC;
                let flags = flags.map_or(creat_flags, |index| self.get_integer(index));
                self.read_path(target)?.map(|path| decode_open(path, flags))
            }
            Kind::Inspect { target, .. } => self.read_path(target)?.map(|path| Syscall::Inspect { path }),
            Kind::ReadLink(target) => self.read_path(target)?.map(|path| Syscall::ReadLink { path }),
            Kind::ListDirectory(target) => self.read_path(target)?.map(|path| Syscall::ListDirectory { path }),
            Kind::Execute(target) => self.read_path(target)?.map(|path| Syscall::Execute { path }),
            Kind::Create(target) => self.read_path(target)?.map(|path| Syscall::Create { path, source: None }),
            Kind::Link { source, target } => {
                let source = self.read_path(source)?;
                self.read_path(target)?.map(|path| Syscall::Create { path, source })
            }
            Kind::Remove(target) => self.read_path(target)?.map(|path| Syscall::Remove { path }),
            Kind::Rename { from, to } => {
                self.read_path(from)?.zip(self.read_path(to)?).map(|(from, to)| Syscall::Rename { from, to })
            }
            Kind::Change(target) => self.read_path(target)?.map(|path| Syscall::Change { path }),
            Kind::Bind => self.read_address(self.registers.get_argument(1), self.get_integer(2))?.map(Syscall::Bind),
            Kind::Connect { address } => {
                let length = self.get_integer(address + 1);
                self.read_address(self.registers.get_argument(address), length)?.map(Syscall::Connect)
            }
            Kind::SendMessage => {
                // `struct msghdr` starts with the address and its length.
                let header = self.tracee.read_memory(self.registers.get_argument(1), 12)?;
                let address = u64::from_ne_bytes(header[..8].try_into().expect("the slice has 8 bytes"));
                let length = i32::from_ne_bytes(header[8..].try_into().expect("the slice has 4 bytes"));
                self.read_address(address, length)?.map(Syscall::Connect)
            }
            Kind::Signal { signal } => self.decode_signal(self.get_integer(0), self.get_integer(signal)),
            Kind::SignalByDescriptor => {
                let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.tracee.0, self.get_integer(0)))?;
                match info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok()) {
                    // The process has exited.
                    Some(-1) => None,
                    Some(pid) => self.decode_signal(pid, self.get_integer(1)),
                    None => Some(Syscall::Signal),
                }
            }
            Kind::Other(name) => Some(Syscall::Other(name)),
            Kind::Untraceable(reason) => Some(Syscall::Untraceable(reason)),
        })
    }

    fn get_integer(&self, index: usize) -> i32 {
        self.registers.get_argument(index) as i32
    }

    /// Signal 0 only tests for existence. Target 0 is the command's own process group.
    fn decode_signal(&self, target: i32, signal: i32) -> Option<Syscall> {
        (signal != 0 && target != 0 && !(self.is_traced)(target.saturating_abs())).then_some(Syscall::Signal)
    }

    fn read_path(&self, arguments: PathArguments) -> io::Result<Option<PathBuf>> {
        let bytes = match arguments.path.map(|index| self.registers.get_argument(index)) {
            None | Some(0) => Vec::new(),
            Some(address) => self.tracee.read_path_bytes(address)?,
        };
        let directory = arguments.directory.map_or(libc::AT_FDCWD, |index| self.get_integer(index));
        self.resolve_path(directory, OsStr::from_bytes(&bytes).as_ref())
    }

    /// Makes `path` absolute, and resolves the components that depend on the calling process, such as `/proc/self`.
    fn resolve_path(&self, directory: i32, path: &Path) -> io::Result<Option<PathBuf>> {
        let process_directory = PathBuf::from(format!("/proc/{}", self.tracee.0));
        let (link, rest) = if path.is_absolute() {
            match find_process_link(path) {
                Some((link, rest)) => (process_directory.join(link), rest),
                None => return Ok(Some(path.components().collect())),
            }
        } else if directory == libc::AT_FDCWD {
            (process_directory.join("cwd"), path)
        } else {
            (process_directory.join(format!("fd/{directory}")), path)
        };
        match fs::read_link(link) {
            Ok(base) if is_named_file(&base) => Ok(Some(base.join(rest).components().collect())),
            Ok(_) => Ok(None),
            // The descriptor is not open, so the syscall fails.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read_address(&self, address: u64, length: i32) -> io::Result<Option<SocketAddress>> {
        if address == 0 || length < 2 {
            return Ok(None);
        }
        let bytes = self.tracee.read_memory(address, (length as usize).min(size_of::<libc::sockaddr_un>()))?;
        Ok(match (i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])), &bytes[2..]) {
            // The C library queries the kernel's own network configuration through netlink.
            (libc::AF_NETLINK | libc::AF_UNSPEC, _) | (libc::AF_UNIX, []) => None,
            (libc::AF_UNIX, [0, name @ ..]) => Some(SocketAddress::UnixAbstract(name.to_vec())),
            (libc::AF_UNIX, name) => {
                let name = &name[..memchr::memchr(0, name).unwrap_or(name.len())];
                self.resolve_path(libc::AT_FDCWD, OsStr::from_bytes(name).as_ref())?.map(SocketAddress::UnixPath)
            }
            _ => Some(SocketAddress::Network),
        })
    }
}

/// If `path` traverses a symlink in the caller's own /proc directory, returns that symlink and the rest of the path.
fn find_process_link(path: &Path) -> Option<(PathBuf, &Path)> {
    for (descriptor, stream) in ["/dev/stdin", "/dev/stdout", "/dev/stderr"].into_iter().enumerate() {
        if path == Path::new(stream) {
            return Some((format!("fd/{descriptor}").into(), Path::new("")));
        }
    }
    if let Ok(rest) = path.strip_prefix("/proc/self/cwd") {
        return Some(("cwd".into(), rest));
    }
    let prefixes = ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"];
    let mut components = prefixes.into_iter().find_map(|prefix| path.strip_prefix(prefix).ok())?.components();
    Some((Path::new("fd").join(components.next()?), components.as_path()))
}

/// Returns false for a descriptor's target that no other process can open by name: a pipe, a socket or a deleted file.
fn is_named_file(target: &Path) -> bool {
    target.is_absolute() && (!target.as_os_str().as_bytes().ends_with(b" (deleted)") || target.exists())
}

fn decode_open(path: PathBuf, flags: i32) -> Syscall {
    let has_flag = |flag| flags & flag == flag;
    // O_TMPFILE creates a file without a name in the directory `path`.
    if has_flag(libc::O_PATH) || has_flag(libc::O_TMPFILE) {
        return Syscall::Inspect { path };
    }
    let flags = OpenFlags {
        reads: flags & libc::O_ACCMODE != libc::O_WRONLY,
        writes: flags & libc::O_ACCMODE != libc::O_RDONLY,
        appends: has_flag(libc::O_APPEND),
        creates: has_flag(libc::O_CREAT),
        truncates: has_flag(libc::O_TRUNC),
        is_exclusive: has_flag(libc::O_CREAT | libc::O_EXCL),
    };
    Syscall::Open { path, flags }
}
