//! The items of `ptrace/` for systems on which commands cannot be traced.

use std::ffi::OsString;
use std::io;
use std::process::Command;

use rustix::process::Pid;

use super::process::ChildStatus;
use super::syscall::{SyscallHandler, TraceScope};

fn create_unsupported_error() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "this system is not Linux on x86-64 or AArch64")
}

pub fn create_launcher(_scope: TraceScope) -> io::Result<Command> {
    Err(create_unsupported_error())
}

pub fn run_launcher(_arguments: &[OsString]) -> ! {
    std::process::exit(127)
}

pub fn has_active_tracers() -> bool {
    false
}

/// Has no values on this system.
pub enum Tracer {}

impl Tracer {
    pub fn attach(_leader: Pid, _handler: SyscallHandler) -> io::Result<Self> {
        Err(create_unsupported_error())
    }

    pub fn has_leader_exited(&self) -> bool {
        match *self {}
    }

    pub fn kill_and_wait(self) -> io::Result<ChildStatus> {
        match self {}
    }
}
