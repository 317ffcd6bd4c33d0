//! Starting, signalling, waiting for and finding processes.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

pub use rustix::process::{Pid, Signal};
use rustix::process::{WaitId, WaitIdOptions};

use super::platform;
pub use super::platform::get_executable_path;

pub fn spawn_command(command: &mut Command) -> io::Result<Child> {
    platform::with_spawn_lock(|| command.spawn())
}

/// Sends `signal` to the process group of `leader`. Errors are ignored, since the group may no longer exist.
pub fn signal_group(leader: Pid, signal: Signal) {
    let _ = rustix::process::kill_process_group(leader, signal);
}

/// Does not reap `child`, so that its pid cannot be reused while its process group may still be signalled.
pub fn has_exited(child: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(rustix::process::waitid(WaitId::Pid(child), options), Ok(None))
}

/// The result of `wait4` for a child. The resource usage includes the descendants that the child waited for.
#[derive(Debug, Clone, Copy)]
pub struct ChildStatus {
    #[allow(dead_code, reason = "only a tracer waits for more than one process")]
    pub pid: i32,
    pub status: ExitStatus,
    pub cpu_time: Duration,
    /// The total size in bytes of the pages that the child faulted in. Unlike the peak resident size, this excludes the
    /// memory of the parent process.
    pub faulted_bytes: u64,
}

/// Calls `wait4` with these arguments, and retries if a signal interrupts it.
pub fn wait_for_child(pid: i32, flags: i32) -> io::Result<ChildStatus> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    let pid = loop {
        // SAFETY: both pointers are valid for writing.
        let result = unsafe { libc::wait4(pid, &mut status, flags, usage.as_mut_ptr()) };
        if result >= 0 {
            break result;
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    };
    // SAFETY: rusage is plain integers, zeroed above and filled in by wait4.
    let usage = unsafe { usage.assume_init() };
    let to_duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Ok(ChildStatus {
        pid,
        status: ExitStatus::from_raw(status),
        cpu_time: to_duration(usage.ru_utime) + to_duration(usage.ru_stime),
        faulted_bytes: usage.ru_minflt as u64 * rustix::param::page_size() as u64,
    })
}

/// Waits for `child` to exit. Returns false if it is still running after `timeout`.
pub fn wait_with_timeout(child: &mut Child, timeout: Duration) -> bool {
    let start_time = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        if start_time.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

pub fn get_process_cpu_time() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)).unwrap_or_default()
}

/// Returns whether `signal` is ignored, a disposition that a parent such as `nohup` may have set.
pub fn is_signal_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action, sigaction only writes the current action to a valid, zeroed struct.
    unsafe {
        libc::sigaction(signal.as_raw(), std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Resets SIGCHLD to its default: if it is inherited as ignored, the kernel discards children's exit statuses. Also
/// catches SIGXFSZ, so that exceeding `ulimit -f` is a write error. `SIG_IGN` would be inherited by children.
pub fn initialize_signal_dispositions() {
    let _ = signal_hook::flag::register(libc::SIGXFSZ, std::sync::Arc::default());
    // SAFETY: the default disposition installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Kills every process whose environment contains `entry`, which has the form `NAME=value`.
/// This includes descendants that have left their process group.
pub fn kill_processes_by_variable(entry: &[u8]) {
    // The scan is repeated because a process may fork during it.
    for _ in 0..10 {
        let mut has_killed = false;
        for pid in platform::find_processes_by_variable(entry) {
            has_killed |= rustix::process::kill_process(pid, Signal::KILL).is_ok();
        }
        if !has_killed {
            break;
        }
    }
}

pub fn get_host_name() -> String {
    crate::util::text::escape_bytes(rustix::system::uname().nodename().to_bytes())
}

pub fn is_process_alive(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}

/// Sends SIGCONT to `pid`, ignoring errors.
pub fn resume_process(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = rustix::process::kill_process(pid, Signal::CONT);
    }
}

pub fn get_user_name() -> Option<String> {
    whoami::username().ok()
}
