//! Traces a command's syscalls with ptrace. A seccomp filter selects the syscalls that cause a ptrace stop, as in
//! `strace --seccomp-bpf`. Tracing needs no privileges, and follows forks and execs.

mod decode;
mod filter;
mod launcher;
mod table;
mod tracee;
mod tracer;

pub use launcher::{create_launcher, run_launcher};
pub use tracer::{Tracer, has_active_tracers};
