//! Tests whether tracing is available. Containers may deny ptrace, emulators may not implement it, and a process cannot
//! trace children that a debugger already traces.

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::handler::{TraceOptions, TracedRun};
use super::side_effects::{EffectPolicy, SideEffectLog};
use crate::util::sys::process::{Pid, spawn_command};
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::sys::{Tracer, create_launcher};
use crate::util::text::describe_io_error;

/// The hidden subcommand that runs [`run_probe`].
pub const PROBE_SUBCOMMAND: &str = "__probe";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// Fails with the reason if commands cannot be traced. The result is cached for the process's lifetime.
pub fn check_tracing_available(temp_directory: &TempDirectory) -> Result<(), String> {
    static RESULT: OnceLock<Result<(), String>> = OnceLock::new();
    RESULT.get_or_init(|| sandbox_probe(temp_directory).map_err(|error| describe_io_error(&error))).clone()
}

/// Runs in the sandbox. Succeeds if a read-write open of the file in `arguments` is denied and an overwrite is allowed.
pub fn run_probe(arguments: &[OsString]) -> ExitCode {
    let [path] = arguments else { return ExitCode::FAILURE };
    let is_denied = fs::File::options().read(true).write(true).open(path).is_err();
    if is_denied && fs::write(path, "changed").is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs [`run_probe`] in a sandbox, and verifies that one syscall is denied and one is redirected.
fn sandbox_probe(temp_directory: &TempDirectory) -> io::Result<()> {
    let options = TraceOptions { side_effects: Some(SideEffectLog::new(EffectPolicy::Sandbox)), dependencies: None };
    let mut command = create_launcher(options.get_scope().expect("a sandbox is traced"))?;
    let path = temp_directory.allocate_file("probe");
    fs::write(&path, "")?;
    let handler = options.create_handler(TracedRun {
        working_directory: Path::new(""),
        command_temp_directory: None,
        job_temp_directory: temp_directory,
        status_file: None,
        conflict: Default::default(),
    })?;
    command.args(["/proc/self/exe", PROBE_SUBCOMMAND]).arg(&path);
    let mut child = spawn_command(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()))?;
    let tracer = match Tracer::attach(Pid::from_child(&child), handler) {
        Ok(tracer) => tracer,
        Err(error) => {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(io::Error::other(format!("ptrace failed: {}", describe_io_error(&error))));
        }
    };
    let start_time = Instant::now();
    while !tracer.has_leader_exited() && start_time.elapsed() < PROBE_TIMEOUT {
        std::thread::sleep(Duration::from_micros(100).max(start_time.elapsed() / 16));
    }
    let status = tracer.kill_and_wait()?.status;
    if status.success() && fs::read(&path)?.is_empty() {
        Ok(())
    } else {
        Err(io::Error::other("ptrace or seccomp does not work as expected"))
    }
}
