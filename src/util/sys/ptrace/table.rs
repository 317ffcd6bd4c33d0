//! The traced syscalls and the indexes of their arguments.

use libc::c_long;

/// The indexes of the arguments that specify a path.
#[derive(Clone, Copy)]
pub struct PathArguments {
    /// The index of the directory descriptor for a relative path. `None` means the current directory.
    pub directory: Option<usize>,
    /// The index of the path. `None` means the file that the descriptor refers to.
    pub path: Option<usize>,
}

const fn path_at(index: usize) -> PathArguments {
    PathArguments { directory: None, path: Some(index) }
}

/// Returns the arguments for a descriptor at `index` and a path at `index + 1`.
const fn descriptor_and_path_at(index: usize) -> PathArguments {
    PathArguments { directory: Some(index), path: Some(index + 1) }
}

const DESCRIPTOR: PathArguments = PathArguments { directory: Some(0), path: None };

/// The operation of a syscall. Each number is the index of an argument.
#[derive(Clone, Copy)]
pub enum SyscallKind {
    /// `flags` is `None` for `creat`.
    Open {
        target: PathArguments,
        flags: Option<usize>,
    },
    /// With `AT_EMPTY_PATH` in `flags`, the syscall is equivalent to `fstat`.
    Inspect {
        target: PathArguments,
        flags: Option<usize>,
    },
    ReadLink(PathArguments),
    ListDirectory(PathArguments),
    Execute(PathArguments),
    Create(PathArguments),
    Link {
        source: PathArguments,
        target: PathArguments,
    },
    Remove(PathArguments),
    Rename {
        from: PathArguments,
        to: PathArguments,
    },
    Change(PathArguments),
    Bind,
    /// The address length is the argument at `address + 1`.
    Connect {
        address: usize,
    },
    SendMessage,
    /// The first argument is a process id.
    Signal {
        signal: usize,
    },
    SignalByDescriptor,
    Other(&'static str),
    Untraceable(&'static str),
}

use SyscallKind::*;

const CHANGES_MOUNTS: SyscallKind = Untraceable("changes its mounts, namespaces or root directory");
const USES_IPC: SyscallKind = Other("System V or POSIX message passing");
const ADMINISTERS: SyscallKind = Other("a system administration call");

const COMMON_SYSCALLS: &[(c_long, SyscallKind)] = &[
    (libc::SYS_openat, Open { target: descriptor_and_path_at(0), flags: Some(2) }),
    (libc::SYS_newfstatat, Inspect { target: descriptor_and_path_at(0), flags: Some(3) }),
    (libc::SYS_statx, Inspect { target: descriptor_and_path_at(0), flags: Some(2) }),
    (libc::SYS_faccessat, Inspect { target: descriptor_and_path_at(0), flags: None }),
    (libc::SYS_faccessat2, Inspect { target: descriptor_and_path_at(0), flags: None }),
    (libc::SYS_chdir, Inspect { target: path_at(0), flags: None }),
    (libc::SYS_readlinkat, ReadLink(descriptor_and_path_at(0))),
    (libc::SYS_getdents64, ListDirectory(DESCRIPTOR)),
    (libc::SYS_execve, Execute(path_at(0))),
    (libc::SYS_execveat, Execute(descriptor_and_path_at(0))),
    (libc::SYS_mkdirat, Create(descriptor_and_path_at(0))),
    (libc::SYS_mknodat, Create(descriptor_and_path_at(0))),
    (libc::SYS_symlinkat, Create(descriptor_and_path_at(1))),
    (libc::SYS_linkat, Link { source: descriptor_and_path_at(0), target: descriptor_and_path_at(2) }),
    (libc::SYS_unlinkat, Remove(descriptor_and_path_at(0))),
    (libc::SYS_renameat2, Rename { from: descriptor_and_path_at(0), to: descriptor_and_path_at(2) }),
    (libc::SYS_truncate, Change(path_at(0))),
    (libc::SYS_fchmod, Change(DESCRIPTOR)),
    (libc::SYS_fchmodat, Change(descriptor_and_path_at(0))),
    (SYS_FCHMODAT2, Change(descriptor_and_path_at(0))),
    (libc::SYS_fchown, Change(DESCRIPTOR)),
    (libc::SYS_fchownat, Change(descriptor_and_path_at(0))),
    (libc::SYS_utimensat, Change(descriptor_and_path_at(0))),
    (libc::SYS_setxattr, Change(path_at(0))),
    (libc::SYS_lsetxattr, Change(path_at(0))),
    (libc::SYS_fsetxattr, Change(DESCRIPTOR)),
    (libc::SYS_removexattr, Change(path_at(0))),
    (libc::SYS_lremovexattr, Change(path_at(0))),
    (libc::SYS_fremovexattr, Change(DESCRIPTOR)),
    (libc::SYS_bind, Bind),
    (libc::SYS_connect, Connect { address: 1 }),
    (libc::SYS_sendto, Connect { address: 4 }),
    (libc::SYS_sendmsg, SendMessage),
    (libc::SYS_sendmmsg, SendMessage),
    (libc::SYS_kill, Signal { signal: 1 }),
    (libc::SYS_tkill, Signal { signal: 1 }),
    (libc::SYS_tgkill, Signal { signal: 2 }),
    (libc::SYS_rt_sigqueueinfo, Signal { signal: 1 }),
    (libc::SYS_rt_tgsigqueueinfo, Signal { signal: 2 }),
    (libc::SYS_pidfd_send_signal, SignalByDescriptor),
    (libc::SYS_ptrace, Other("ptrace")),
    (libc::SYS_process_vm_writev, Other("process_vm_writev")),
    (libc::SYS_pidfd_getfd, Other("pidfd_getfd")),
    (libc::SYS_shmget, Other("System V shared memory")),
    (libc::SYS_shmat, Other("System V shared memory")),
    (libc::SYS_msgget, USES_IPC),
    (libc::SYS_msgsnd, USES_IPC),
    (libc::SYS_msgrcv, USES_IPC),
    (libc::SYS_semget, USES_IPC),
    (libc::SYS_semop, USES_IPC),
    (libc::SYS_semtimedop, USES_IPC),
    (libc::SYS_mq_open, USES_IPC),
    (libc::SYS_mq_unlink, USES_IPC),
    (libc::SYS_add_key, ADMINISTERS),
    (libc::SYS_reboot, ADMINISTERS),
    (libc::SYS_swapon, ADMINISTERS),
    (libc::SYS_swapoff, ADMINISTERS),
    (libc::SYS_sethostname, ADMINISTERS),
    (libc::SYS_settimeofday, ADMINISTERS),
    (libc::SYS_clock_settime, ADMINISTERS),
    (libc::SYS_init_module, ADMINISTERS),
    (libc::SYS_finit_module, ADMINISTERS),
    (libc::SYS_delete_module, ADMINISTERS),
    (libc::SYS_bpf, ADMINISTERS),
    (libc::SYS_open_by_handle_at, Untraceable("opens a file by its handle")),
    (libc::SYS_mount, CHANGES_MOUNTS),
    (libc::SYS_move_mount, CHANGES_MOUNTS),
    (libc::SYS_mount_setattr, CHANGES_MOUNTS),
    (libc::SYS_umount2, CHANGES_MOUNTS),
    (libc::SYS_chroot, CHANGES_MOUNTS),
    (libc::SYS_pivot_root, CHANGES_MOUNTS),
    (libc::SYS_setns, CHANGES_MOUNTS),
];

const SYS_FCHMODAT2: c_long = 452;

cfg_select! {
    target_arch = "x86_64" => {
        const ARCHITECTURE_SYSCALLS: &[(c_long, SyscallKind)] = &[
            (libc::SYS_open, Open { target: path_at(0), flags: Some(1) }),
            (libc::SYS_creat, Open { target: path_at(0), flags: None }),
            (libc::SYS_stat, Inspect { target: path_at(0), flags: None }),
            (libc::SYS_lstat, Inspect { target: path_at(0), flags: None }),
            (libc::SYS_access, Inspect { target: path_at(0), flags: None }),
            (libc::SYS_readlink, ReadLink(path_at(0))),
            (libc::SYS_getdents, ListDirectory(DESCRIPTOR)),
            (libc::SYS_mkdir, Create(path_at(0))),
            (libc::SYS_mknod, Create(path_at(0))),
            (libc::SYS_symlink, Create(path_at(1))),
            (libc::SYS_link, Link { source: path_at(0), target: path_at(1) }),
            (libc::SYS_unlink, Remove(path_at(0))),
            (libc::SYS_rmdir, Remove(path_at(0))),
            (libc::SYS_rename, Rename { from: path_at(0), to: path_at(1) }),
            (libc::SYS_renameat, Rename { from: descriptor_and_path_at(0), to: descriptor_and_path_at(2) }),
            (libc::SYS_chmod, Change(path_at(0))),
            (libc::SYS_chown, Change(path_at(0))),
            (libc::SYS_lchown, Change(path_at(0))),
            (libc::SYS_utime, Change(path_at(0))),
            (libc::SYS_utimes, Change(path_at(0))),
            (libc::SYS_futimesat, Change(descriptor_and_path_at(0))),
        ];
    }
    _ => {
        /// The libc crate has no constant for AArch64's `renameat`.
        const ARCHITECTURE_SYSCALLS: &[(c_long, SyscallKind)] =
            &[(38, Rename { from: descriptor_and_path_at(0), to: descriptor_and_path_at(2) })];
    }
}

/// These syscalls access files and bypass the seccomp filter, so they fail with `ENOSYS`, as on an older kernel.
pub const DISABLED_SYSCALLS: &[c_long] = &[libc::SYS_io_uring_setup, libc::SYS_openat2];
/// Syscalls with this number or higher are not in the table, and also fail with `ENOSYS`.
pub const FIRST_UNKNOWN_SYSCALL: u32 = 463;

pub fn iter_syscalls() -> impl Iterator<Item = (c_long, SyscallKind)> {
    COMMON_SYSCALLS.iter().chain(ARCHITECTURE_SYSCALLS).copied()
}
