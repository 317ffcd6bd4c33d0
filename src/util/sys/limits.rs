//! This process's limits on cores, memory and file descriptors.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::platform;

pub fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Returns the minimum of the physical memory, the cgroup limits, `ulimit -v` and `ulimit -d`, in bytes.
pub fn get_memory_limit() -> u64 {
    // SAFETY: sysconf only reads system constants.
    let (page_count, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let physical_memory = page_count.max(1) as u64 * page_size.max(1) as u64;
    let ulimits = [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current);
    ulimits.chain(platform::get_cgroup_memory_limit()).fold(physical_memory, u64::min)
}

/// Raises the soft limit on open files to `requested`, or to the hard limit if that is lower, and returns the result.
/// It is raised no further because child processes inherit it.
pub fn raise_descriptor_limit(requested: u64) -> u64 {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < requested) {
        let current = Some(requested.min(limit.maximum.unwrap_or(u64::MAX)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
