//! The items of `linux.rs`, implemented with interfaces that macOS also has.
//! The `portable` feature selects them on Linux, for testing.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use bstr::ByteSlice;
use memmap2::MmapMut;
use rustix::event::PollFlags;
use rustix::process::Pid;

pub fn sync_file_system(_file: &File) -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}

pub fn start_writeback(_file: &File) {}

/// macOS reports a hang-up only if `POLLHUP` is requested.
pub const HANG_UP_FLAGS: PollFlags = PollFlags::HUP;

pub fn get_pipe_quota() -> Option<u64> {
    None
}

pub fn resize_pipe(_pipe: BorrowedFd, _requested_size: usize) -> Option<usize> {
    None
}

pub fn splice_to_pipe(_file: &File, _offset: u64, _length: usize, _pipe: BorrowedFd) -> Option<io::Result<usize>> {
    None
}

/// Runs `work`, which creates a pipe or spawns a process, under a global lock. Without `pipe2`, close-on-exec is not
/// set atomically, so a process spawned concurrently could inherit a new pipe and keep it open.
pub fn with_spawn_lock<T>(work: impl FnOnce() -> T) -> T {
    static SPAWN_LOCK: Mutex<()> = Mutex::new(());
    let _guard = SPAWN_LOCK.lock();
    work()
}

/// Searches the output of `ps e`, which prints each process's environment after its command.
pub fn find_processes_by_variable(entry: &[u8]) -> Vec<Pid> {
    let mut ps = Command::new("ps");
    ps.args(["axeww", "-o", "pid=", "-o", "command="]).env_remove("COLUMNS");
    ps.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let Ok(output) = with_spawn_lock(|| ps.spawn()).and_then(|child| child.wait_with_output()) else {
        return Vec::new();
    };
    let get_matching_pid = |line: &[u8]| {
        let mut words = line.fields();
        let pid = Pid::from_raw(words.next()?.to_str().ok()?.parse().ok()?)?;
        words.any(|word| word == entry).then_some(pid)
    };
    output.stdout.lines().filter_map(get_matching_pid).collect()
}

pub fn get_executable_path() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn tune_allocator() {}

pub fn prefault_pages(_memory: &MmapMut, _huge_page_size: usize) {}

pub fn get_cgroup_memory_limit() -> Option<u64> {
    None
}
