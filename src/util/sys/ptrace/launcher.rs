//! The launcher process, which `posix_spawn` starts. It waits for the tracer, installs the seccomp filter, and executes
//! the traced command. Forking mrstream instead would copy the page tables of all shuffle memory.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::filter::install_filter;
use crate::util::sys::syscall::{LAUNCHER_SUBCOMMAND, TraceScope};
use crate::util::text;

const SCOPES: [(TraceScope, &str); 3] =
    [(TraceScope::Writes, "writes"), (TraceScope::Paths, "paths"), (TraceScope::Isolated, "isolated")];
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Returns a launcher command. The caller must append the program and its arguments, and attach a
/// [`Tracer`](super::Tracer) to the spawned process.
pub fn create_launcher(scope: TraceScope) -> io::Result<Command> {
    let (_, scope_name) = SCOPES.iter().find(|(other, _)| *other == scope).expect("every scope has a name");
    let mut command = Command::new("/proc/self/exe");
    command.arg0("mrstream").args([LAUNCHER_SUBCOMMAND, scope_name, &std::process::id().to_string()]);
    Ok(command)
}

/// `arguments` are the command-line arguments after the subcommand.
pub fn run_launcher(arguments: &[OsString]) -> ! {
    if let [scope_name, parent, program, program_arguments @ ..] = arguments
        && let Some(&(scope, _)) = SCOPES.iter().find(|(_, name)| scope_name == name)
        && let Some(parent) = parent.to_str().and_then(|parent| parent.parse().ok())
    {
        let error = match prepare_process(scope, parent) {
            Ok(()) => Command::new(program).args(program_arguments).exec(),
            Err(error) => error,
        };
        eprintln!(
            "mrstream: cannot start {}: {}",
            text::format_path(program.as_ref()),
            text::describe_io_error(&error)
        );
    }
    std::process::exit(127)
}

fn prepare_process(scope: TraceScope, parent: u32) -> io::Result<()> {
    let start_time = Instant::now();
    while !is_traced_by(parent)? {
        if parent_id() != parent {
            return Err(io::Error::other("its tracer has exited"));
        }
        std::thread::sleep(POLL_INTERVAL.max(start_time.elapsed() / 8));
    }
    if scope == TraceScope::Isolated {
        // A write to an inherited descriptor would bypass the seccomp filter.
        for entry in fs::read_dir("/proc/self/fd")? {
            if let Some(descriptor @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()) {
                // SAFETY: setting the flag neither closes the descriptor nor takes a pointer.
                unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
            }
        }
    }
    install_filter(scope)
}

/// Returns whether the tracer is a thread of the process `parent`, and not, for example, `strace -f`.
fn is_traced_by(parent: u32) -> io::Result<bool> {
    let status = fs::read_to_string("/proc/self/status")?;
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).unwrap_or("0").trim();
    Ok(Path::new(&format!("/proc/{parent}/task/{tracer}")).exists())
}
