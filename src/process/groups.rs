//! Tracks the running children of a job. Each child leads a process group, so that a signal reaches its whole
//! pipeline. Signals from the terminal therefore reach only mrstream, which forwards them through this module.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use super::watchdog::Watchdog;
use crate::util::sys::process::{self, ChildStatus, Pid, Signal};
use crate::util::sys::syscall::SyscallHandler;
use crate::util::sys::{Tracer, has_active_tracers};

/// The process groups of one job's running children.
pub struct ProcessGroups {
    /// False once the job has ended. Each spawn holds a read lock, so that a signal to all groups misses no child.
    may_spawn: RwLock<bool>,
    running_groups: Mutex<HashSet<Pid>>,
    watchdog: Mutex<Option<Watchdog>>,
    /// An environment entry that identifies all of the job's processes.
    marker: String,
    needs_orphan_scan: AtomicBool,
}

/// One running command and its descendants.
pub struct ProcessGroup {
    /// The group leader, whose process ID is also the group ID.
    pub leader: Pid,
    tracer: Option<Tracer>,
}

impl ProcessGroup {
    pub fn has_leader_exited(&self) -> bool {
        self.tracer.as_ref().map_or_else(|| process::has_exited(self.leader), Tracer::has_leader_exited)
    }
}

impl ProcessGroups {
    pub fn new(marker: String, watchdog: Option<Watchdog>) -> Self {
        Self {
            may_spawn: RwLock::new(true),
            running_groups: Mutex::default(),
            watchdog: Mutex::new(watchdog),
            marker,
            needs_orphan_scan: AtomicBool::new(false),
        }
    }

    /// Spawns `command` as the leader of a new process group. `command` is taken by value because it owns the child's
    /// ends of the pipes, which cannot reach end of file until it is dropped. If `handler` is set, `command` must come
    /// from `create_launcher`.
    pub fn spawn_group(&self, mut command: Command, handler: Option<SyscallHandler>) -> io::Result<ProcessGroup> {
        let may_spawn = self.may_spawn.read().unwrap();
        if !*may_spawn {
            return Err(io::Error::other("the job has ended"));
        }
        let leader = Pid::from_child(&process::spawn_command(command.process_group(0))?);
        self.running_groups.lock().unwrap().insert(leader);
        if let Some(watchdog) = &*self.watchdog.lock().unwrap() {
            watchdog.register_group(leader);
        }
        let mut group = ProcessGroup { leader, tracer: None };
        match handler.map(|handler| Tracer::attach(leader, handler)).transpose() {
            Ok(tracer) => Ok(ProcessGroup { leader, tracer }),
            Err(error) => self.reap_group(&mut group).and(Err(error)),
        }
    }

    /// Kills the remaining processes of `group`, and returns its leader's final status.
    pub fn reap_group(&self, group: &mut ProcessGroup) -> io::Result<ChildStatus> {
        self.running_groups.lock().unwrap().remove(&group.leader);
        if group.tracer.is_none() {
            process::signal_group(group.leader, Signal::KILL);
            // The leader may have moved to another group.
            let _ = rustix::process::kill_process(group.leader, Signal::KILL);
        }
        if let Some(watchdog) = &*self.watchdog.lock().unwrap() {
            watchdog.unregister_group(group.leader);
        }
        match group.tracer.take() {
            Some(tracer) => tracer.kill_and_wait(),
            None => process::wait_for_child(group.leader.as_raw_pid(), 0),
        }
    }

    /// Makes [`kill_all`](Self::kill_all) also search for descendants that have left their process group.
    pub fn enable_orphan_scan(&self) {
        self.needs_orphan_scan.store(true, Relaxed);
    }

    /// Suspends the children of `jobs` and this process, and resumes the children when this process receives SIGCONT.
    pub fn suspend_all<'a>(jobs: impl Iterator<Item = &'a Self>) {
        // The write locks prevent new children from being spawned.
        let locked_jobs: Vec<_> = jobs.map(|job| (job, job.may_spawn.write().unwrap())).collect();
        for (job, _) in &locked_jobs {
            job.signal_all(Signal::STOP);
        }
        if has_active_tracers() {
            // A traced process stops only once its tracer, a thread of this process, has forwarded the signal.
            std::thread::sleep(Duration::from_millis(20));
        }
        let _ = signal_hook::low_level::raise(libc::SIGSTOP);
        for (job, _) in &locked_jobs {
            job.signal_all(Signal::CONT);
        }
    }

    /// Kills every child, and makes later calls to [`spawn_group`](Self::spawn_group) fail.
    pub fn kill_all(&self) {
        *self.may_spawn.write().unwrap() = false;
        self.signal_all(Signal::KILL);
        if self.needs_orphan_scan.load(Relaxed) {
            process::kill_processes_by_variable(self.marker.as_bytes());
        }
    }

    pub fn stop_watchdog(&self) {
        self.watchdog.lock().unwrap().take();
    }

    fn signal_all(&self, signal: Signal) {
        for &group in self.running_groups.lock().unwrap().iter() {
            process::signal_group(group, signal);
        }
    }
}
