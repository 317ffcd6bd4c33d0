//! The thread that traces one command and all its descendants.
//!
//! The tracer never detaches, because a filtered process without a tracer receives `ENOSYS` and may continue with a
//! wrong result. If mrstream terminates, the kernel kills the tracees.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::{fs, io};

use rustix::process::{Pid, Signal};

use super::decode::{SyscallDecoder, find_path_argument};
use super::filter::FOREIGN_ABI;
use super::table::iter_syscalls;
use super::tracee::{Registers, Tracee};
use crate::util::sys::process::{ChildStatus, wait_for_child};
use crate::util::sys::syscall::{Syscall, SyscallAction, SyscallHandler};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;
const SYSCALL_STOP_SIGNAL: i32 = libc::SIGTRAP | 0x80;
/// The number of bytes below the stack pointer that x86-64 code may use without adjusting the stack pointer.
const RED_ZONE_SIZE: u64 = 128;

static ACTIVE_TRACER_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Returns whether any tracer is running. A tracee receives a signal only after its tracer forwards the signal.
pub fn has_active_tracers() -> bool {
    ACTIVE_TRACER_COUNT.load(Relaxed) > 0
}

/// A running tracer. Its thread reaps the command, so no other thread may wait for that process.
pub struct Tracer {
    shared: Arc<SharedState>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct SharedState {
    leader_exit: OnceLock<ChildStatus>,
    live_threads: Mutex<LiveThreads>,
}

#[derive(Default)]
struct LiveThreads {
    ids: HashSet<i32>,
    /// Whether to kill each new thread at its first stop.
    is_killing: bool,
}

fn kill_thread_group(thread_id: i32) {
    if let Some(pid) = Pid::from_raw(thread_id) {
        let _ = rustix::process::kill_process(pid, Signal::KILL);
    }
}

impl SharedState {
    fn kill_all(&self) {
        let mut threads = self.live_threads.lock().unwrap();
        threads.is_killing = true;
        for &id in &threads.ids {
            kill_thread_group(id);
        }
    }
}

impl Tracer {
    /// Attaches to `leader`, a child that was spawned from [`create_launcher`](super::create_launcher).
    pub fn attach(leader: Pid, handler: SyscallHandler) -> io::Result<Self> {
        let leader = leader.as_raw_pid();
        let shared = Arc::new(SharedState::default());
        shared.live_threads.lock().unwrap().ids.insert(leader);
        let mut trace_loop = TraceLoop {
            leader,
            shared: shared.clone(),
            handler,
            seen_ids: HashSet::from([leader]),
            redirections: HashMap::new(),
            is_filter_installed: false,
        };
        let (sender, attach_result) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let result = Tracee(leader).send_request(libc::PTRACE_SEIZE as _, OPTIONS);
            let is_attached = result.is_ok();
            let _ = sender.send(result);
            if is_attached {
                ACTIVE_TRACER_COUNT.fetch_add(1, Relaxed);
                trace_loop.run_until_all_exit();
                ACTIVE_TRACER_COUNT.fetch_sub(1, Relaxed);
            }
        })?;
        attach_result.recv().map_err(io::Error::other)??;
        Ok(Self { shared, thread })
    }

    pub fn has_leader_exited(&self) -> bool {
        self.shared.leader_exit.get().is_some() || self.thread.is_finished()
    }

    /// Kills every remaining tracee, and returns the command's final status.
    pub fn kill_and_wait(self) -> io::Result<ChildStatus> {
        self.shared.kill_all();
        let exit = self.thread.join().ok().and_then(|()| self.shared.leader_exit.get().copied());
        exit.ok_or_else(|| io::Error::other("its tracer failed"))
    }
}

/// The state to restore when a redirected syscall returns.
struct Redirection {
    argument_index: usize,
    original_argument: u64,
    stack_address: u64,
    original_stack: Vec<u8>,
}

struct TraceLoop {
    leader: i32,
    shared: Arc<SharedState>,
    handler: SyscallHandler,
    /// The IDs of all past and present threads of the command, including threads that have not reported a stop yet.
    seen_ids: HashSet<i32>,
    /// The pending redirections, keyed by thread ID.
    redirections: HashMap<i32, Redirection>,
    /// False until the first filtered syscall. Earlier events belong to the launcher.
    is_filter_installed: bool,
}

impl TraceLoop {
    fn run_until_all_exit(&mut self) {
        // `__WNOTHREAD` excludes the children of other threads from the wait.
        while let Ok(child @ ChildStatus { pid, status, .. }) = wait_for_child(-1, libc::__WALL | libc::__WNOTHREAD) {
            let mut threads = self.shared.live_threads.lock().unwrap();
            let Some(signal) = status.stopped_signal() else {
                threads.ids.remove(&pid);
                self.redirections.remove(&pid);
                if pid == self.leader {
                    let _ = self.shared.leader_exit.set(child);
                }
                continue;
            };
            threads.ids.insert(pid);
            if threads.is_killing {
                kill_thread_group(pid);
                continue;
            }
            drop(threads);
            self.seen_ids.insert(pid);
            // ESRCH means that the thread was killed concurrently. After any other error, the thread must not resume
            // untraced.
            if let Err(error) = self.handle_stop(Tracee(pid), signal, status.into_raw() >> 16)
                && error.raw_os_error() != Some(libc::ESRCH)
            {
                (self.handler)(pid, &Syscall::Untraceable("cannot be controlled through ptrace"));
                self.shared.kill_all();
            }
        }
    }

    fn handle_stop(&mut self, tracee: Tracee, signal: i32, event: i32) -> io::Result<()> {
        let mut forwarded_signal = 0;
        match event {
            libc::PTRACE_EVENT_SECCOMP => return self.handle_syscall(tracee),
            // A group stop, as under Ctrl-Z. The thread stays stopped until SIGCONT.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                return tracee.send_request(libc::PTRACE_LISTEN as _, 0);
            }
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                self.seen_ids.insert(tracee.read_event_message()? as i32);
            }
            libc::PTRACE_EVENT_EXEC => self.handle_exec(tracee)?,
            0 if signal == SYSCALL_STOP_SIGNAL => self.undo_redirection(tracee)?,
            0 => forwarded_signal = signal,
            _ => {}
        }
        tracee.send_request(libc::PTRACE_CONT as _, forwarded_signal)
    }

    fn handle_exec(&mut self, tracee: Tracee) -> io::Result<()> {
        // A thread that calls `execve` assumes its leader's ID, and no exit is reported for its former ID.
        let former_id = tracee.read_event_message()? as i32;
        if former_id != tracee.0 {
            self.shared.live_threads.lock().unwrap().ids.remove(&former_id);
        }
        // The kernel opens a script's interpreter without a syscall.
        if self.is_filter_installed
            && let Ok(path) = fs::read_link(format!("/proc/{}/exe", tracee.0))
        {
            (self.handler)(tracee.0, &Syscall::Execute { path });
        }
        Ok(())
    }

    fn handle_syscall(&mut self, tracee: Tracee) -> io::Result<()> {
        self.is_filter_installed = true;
        let registers = tracee.read_registers()?;
        let is_native = tracee.read_event_message()? != u64::from(FOREIGN_ABI);
        let kind = iter_syscalls()
            .find(|(number, _)| is_native && *number == registers.syscall_number())
            .map(|(_, kind)| kind);
        let decoder = SyscallDecoder { tracee, registers: &registers, is_traced: &|id| self.seen_ids.contains(&id) };
        let syscall = match kind.map(|kind| decoder.decode_syscall(kind)) {
            None => Some(Syscall::Untraceable("is a program for another architecture")),
            Some(Ok(syscall)) => syscall,
            // The pointer is invalid, so the kernel will fail the syscall with `EFAULT`.
            Some(Err(error)) if error.raw_os_error() == Some(libc::EFAULT) => None,
            Some(Err(error)) if error.raw_os_error() == Some(libc::ESRCH) => return Err(error),
            Some(Err(_)) => Some(Syscall::Untraceable("denies read access to its memory")),
        };
        match syscall.map_or(SyscallAction::Allow, |syscall| (self.handler)(tracee.0, &syscall)) {
            SyscallAction::Allow => {}
            SyscallAction::Fail(errno) => tracee.skip_syscall(registers, errno)?,
            SyscallAction::Redirect(path) => {
                let index = kind.and_then(find_path_argument).ok_or(io::ErrorKind::InvalidInput)?;
                self.redirect_path(tracee, registers, index, &path)?;
                return tracee.send_request(libc::PTRACE_SYSCALL as _, 0);
            }
            SyscallAction::Kill => {
                let _ = tracee.skip_syscall(registers, libc::EPERM);
                self.shared.kill_all();
                return Ok(());
            }
        }
        tracee.send_request(libc::PTRACE_CONT as _, 0)
    }

    /// Writes `path` below the thread's stack pointer, and sets the syscall's path argument to that address.
    fn redirect_path(
        &mut self,
        tracee: Tracee,
        mut registers: Registers,
        argument_index: usize,
        path: &Path,
    ) -> io::Result<()> {
        let bytes = [path.as_os_str().as_bytes(), b"\0"].concat();
        let stack_address = registers.stack_pointer() - RED_ZONE_SIZE - bytes.len() as u64;
        let original_stack = tracee.read_memory(stack_address, bytes.len())?;
        tracee.write_memory(stack_address, &bytes)?;
        let original_argument = registers.get_argument(argument_index);
        registers.set_argument(argument_index, stack_address);
        self.redirections
            .insert(tracee.0, Redirection { argument_index, original_argument, stack_address, original_stack });
        tracee.write_registers(registers)
    }

    /// Compiled code assumes that a syscall preserves its argument registers.
    fn undo_redirection(&mut self, tracee: Tracee) -> io::Result<()> {
        let Some(redirection) = self.redirections.remove(&tracee.0) else { return Ok(()) };
        tracee.write_memory(redirection.stack_address, &redirection.original_stack)?;
        let mut registers = tracee.read_registers()?;
        registers.restore_argument(redirection.argument_index, redirection.original_argument);
        tracee.write_registers(registers)
    }
}
