//! Builds and installs the seccomp filter that selects the syscalls to trace.
//!
//! The `seccompiler` crate would kill a process of another ABI, and has neither ranges of syscalls nor a third action.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::table::{DISABLED_SYSCALLS, FIRST_UNKNOWN_SYSCALL, SyscallKind, iter_syscalls};
use crate::util::sys::syscall::TraceScope;

/// The ptrace event message for a syscall of another ABI, which has different syscall numbers.
pub const FOREIGN_ABI: u32 = 1;

const AUDIT_ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// Offsets in `struct seccomp_data`. An argument's offset refers to its low 32 bits.
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;
const WRITE_FLAGS: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

const ALLOW: sock_filter = return_action(libc::SECCOMP_RET_ALLOW);
const TRACE: sock_filter = return_action(libc::SECCOMP_RET_TRACE);
const FAIL: sock_filter = return_action(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);

const fn return_action(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

fn load_word(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Skips `skip_count` instructions unless `comparison` holds between the loaded word and `operand`.
fn skip_unless(comparison: u32, operand: u32, skip_count: usize) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison | BPF_K) as u16, jt: 0, jf: skip_count as u8, k: operand }
}

/// Returns `if_set` if the argument at `index` has any bit of `mask`, and `if_clear` otherwise.
fn test_argument(index: usize, mask: u32, if_set: sock_filter, if_clear: sock_filter) -> Vec<sock_filter> {
    vec![load_word(ARGUMENTS_OFFSET + 8 * index as u32), skip_unless(BPF_JSET, mask, 1), if_set, if_clear]
}

/// Returns the instructions for one syscall. Every branch ends in a return instruction.
fn build_rule(kind: SyscallKind, scope: TraceScope) -> Vec<sock_filter> {
    use SyscallKind::*;
    match (kind, scope) {
        (Open { flags: Some(index), .. }, TraceScope::Writes) => test_argument(index, WRITE_FLAGS, TRACE, ALLOW),
        (Inspect { .. } | ReadLink(_) | ListDirectory(_), TraceScope::Writes) => vec![ALLOW],
        (Inspect { flags: Some(index), .. }, _) => test_argument(index, libc::AT_EMPTY_PATH as u32, ALLOW, TRACE),
        // If the address length is 0, the syscall is a plain write to a connected socket.
        (Connect { address }, _) => test_argument(address + 1, u32::MAX, TRACE, ALLOW),
        _ => vec![TRACE],
    }
}

fn build_program(scope: TraceScope) -> Vec<sock_filter> {
    let mut program = vec![
        load_word(ARCH_OFFSET),
        sock_filter { jt: 1, ..skip_unless(BPF_JEQ, AUDIT_ARCH, 0) },
        return_action(libc::SECCOMP_RET_TRACE | FOREIGN_ABI),
        load_word(NUMBER_OFFSET),
        skip_unless(BPF_JGE, FIRST_UNKNOWN_SYSCALL, 1),
        FAIL,
    ];
    let disabled = DISABLED_SYSCALLS.iter().map(|&number| (number, vec![FAIL]));
    for (number, rule) in iter_syscalls().map(|(number, kind)| (number, build_rule(kind, scope))).chain(disabled) {
        program.push(skip_unless(BPF_JEQ, number as u32, rule.len()));
        program.extend(rule);
    }
    program.push(ALLOW);
    program
}

/// Installs the filter on this thread and its descendants. Without a tracer, the selected syscalls fail with `ENOSYS`.
pub fn install_filter(scope: TraceScope) -> io::Result<()> {
    let mut instructions = build_program(scope);
    let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    // SAFETY: the call takes no pointer.
    if unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // Without SPEC_ALLOW, kernels before 5.16 enable slow speculation mitigations. Kernels before 4.17 lack the flag.
    for flags in [libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, 0] {
        // SAFETY: `program` points to `instructions`, which the kernel copies during the call.
        if unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) } == 0 {
            return Ok(());
        }
    }
    Err(io::Error::last_os_error())
}
