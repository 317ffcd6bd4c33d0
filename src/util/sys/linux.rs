//! Linux-specific implementations. `portable.rs` defines the same items for other systems.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use memmap2::{Advice, MmapMut};
use rustix::event::PollFlags;
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, splice};
use rustix::process::Pid;

fn read_number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Syncs the file system that contains `file`.
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// Starts asynchronous writeback of the dirty pages of `file`, which shortens its final sync.
pub fn start_writeback(file: &File) {
    // SAFETY: the descriptor is open. The final sync reports any write error.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// The poll flags that report only the closing of a pipe's other end.
pub const HANG_UP_FLAGS: PollFlags = PollFlags::empty();

/// Returns the limit in bytes on the total capacity of this user's pipes. Above it, new pipes get a minimal capacity.
pub fn get_pipe_quota() -> Option<u64> {
    read_number(Path::new("/proc/sys/fs/pipe-user-pages-soft")).filter(|&pages| pages > 0).map(|pages| pages * 4096)
}

/// Tries to set the capacity of `pipe` to `requested_size`, and returns its actual capacity.
pub fn resize_pipe(pipe: BorrowedFd, requested_size: usize) -> Option<usize> {
    fcntl_setpipe_size(pipe, requested_size).or_else(|_| fcntl_getpipe_size(pipe)).ok()
}

/// Splices up to `length` bytes at `offset` from the page cache of `file` to `pipe`, without copying them.
/// Returns `None` if the caller must fall back to `write`.
pub fn splice_to_pipe(file: &File, mut offset: u64, length: usize, pipe: BorrowedFd) -> Option<io::Result<usize>> {
    match splice(file, Some(&mut offset), pipe, None, length, SpliceFlags::NONBLOCK) {
        result @ (Ok(1..) | Err(rustix::io::Errno::AGAIN)) => Some(result.map_err(Into::into)),
        _ => None,
    }
}

/// Runs `work`, which creates a pipe or spawns a process. Linux needs no lock: it sets close-on-exec atomically.
pub fn with_spawn_lock<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Returns the processes whose environment contains `entry`, which has the form `NAME=value`.
pub fn find_processes_by_variable(entry: &[u8]) -> Vec<Pid> {
    let get_matching_pid = |process: fs::DirEntry| {
        let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(process.path().join("environ")).ok()?;
        environment.split(|&byte| byte == 0).any(|variable| variable == entry).then_some(pid)
    };
    let Ok(processes) = fs::read_dir("/proc") else { return Vec::new() };
    processes.flatten().filter_map(get_matching_pid).collect()
}

/// Returns a path to the running executable, which stays valid if its file is replaced.
pub fn get_executable_path() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Makes `malloc` return freed memory to the kernel and reserve little address space.
/// `--memory` and `ulimit -v` depend on both.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt only sets the allocator's parameters.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        // A lower threshold would release each task's buffers, and the next task would fault them in again.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Populates the pages of the new mapping `memory` in bulk, which avoids one page fault per page.
///
/// Huge pages make a sort 25% faster if the kernel has free ones. If it must first compact memory, or
/// request pages that a hypervisor has reclaimed, they cost ten times as much as small pages. Each huge
/// page is therefore timed, and huge pages are disabled once their total cost exceeds their total benefit.
pub fn prefault_pages(memory: &MmapMut, huge_page_size: usize) {
    /// The cost of mapping, TLB misses and freeing for the small pages that one huge page replaces.
    const SMALL_PAGES_COST_MICROS: i64 = 1000;
    const MAX_SAVED_MICROS: i64 = 20_000;
    /// The net time that huge pages have saved this process, plus an initial allowance.
    static SAVED_MICROS: AtomicI64 = AtomicI64::new(2000);

    let is_beneficial = || SAVED_MICROS.load(Relaxed) > 0;
    let mut uses_huge_pages =
        memory.len() >= huge_page_size && is_beneficial() && memory.advise(Advice::HugePage).is_ok();
    for offset in (0..memory.len()).step_by(huge_page_size) {
        let start_time = Instant::now();
        // An old kernel rejects this advice, and faults each page in on first access.
        let _ = memory.advise_range(Advice::PopulateWrite, offset, huge_page_size.min(memory.len() - offset));
        if uses_huge_pages {
            let saved_micros = SMALL_PAGES_COST_MICROS - start_time.elapsed().as_micros() as i64;
            SAVED_MICROS.update(Relaxed, Relaxed, |total| (total + saved_micros).min(MAX_SAVED_MICROS));
            if !is_beneficial() && memory.advise(Advice::NoHugePage).is_ok() {
                uses_huge_pages = false;
            }
        }
    }
}

/// Returns the lowest memory limit of this process's cgroups and their ancestors.
pub fn get_cgroup_memory_limit() -> Option<u64> {
    read_cgroup_memory_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// `membership` is the text of `/proc/self/cgroup`, and `root` is the mount point of the cgroup file system.
fn read_cgroup_memory_limit(membership: &str, root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let [_, controller, cgroup] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        // The controller is empty for cgroup v2.
        let file_names: &[&str] = match controller {
            "" => &["memory.max", "memory.high"],
            "memory" => &["memory.limit_in_bytes"],
            _ => continue,
        };
        for ancestor in Path::new(cgroup.trim_start_matches('/')).ancestors() {
            let directory = root.join(controller).join(ancestor);
            limits.extend(file_names.iter().filter_map(|name| read_number(&directory.join(name))));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_limit_is_minimum_over_ancestors() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("a/b/memory.max", "max"), ("a/memory.high", "700"), ("memory/x/memory.limit_in_bytes", "500")]
        {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(read_cgroup_memory_limit("0::/a/b\n", root.path()), Some(700));
        assert_eq!(read_cgroup_memory_limit("4:memory:/x/y\n1:cpu:/\n", root.path()), Some(500));
        assert_eq!(read_cgroup_memory_limit("0::/\n", root.path()), None);
    }
}
