//! The registers and memory of a stopped thread.

use std::io;
use std::ptr::null_mut;

use libc::{c_int, c_uint, c_void, iovec};

const PAGE_SIZE: usize = 4096;

cfg_select! {
    target_arch = "x86_64" => {
        /// Indexes in `struct user_regs_struct`.
        const REGISTER_COUNT: usize = 27;
        const ARGUMENT_INDEXES: [usize; 6] = [14, 13, 12, 7, 9, 8];
        const NUMBER_INDEX: usize = 15;
        const RESULT_INDEX: usize = 10;
        const STACK_POINTER_INDEX: usize = 19;
    }
    _ => {
        /// Indexes in `struct user_pt_regs`.
        const REGISTER_COUNT: usize = 34;
        const ARGUMENT_INDEXES: [usize; 6] = [0, 1, 2, 3, 4, 5];
        const NUMBER_INDEX: usize = 8;
        const RESULT_INDEX: usize = 0;
        const STACK_POINTER_INDEX: usize = 31;
    }
}

/// The register set that holds the syscall number on AArch64.
const NT_ARM_SYSTEM_CALL: c_int = 0x404;

/// The general-purpose registers at a syscall.
pub struct Registers([u64; REGISTER_COUNT]);

impl Registers {
    pub fn syscall_number(&self) -> i64 {
        self.0[NUMBER_INDEX] as i64
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0[STACK_POINTER_INDEX]
    }

    pub fn get_argument(&self, index: usize) -> u64 {
        self.0[ARGUMENT_INDEXES[index]]
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.0[ARGUMENT_INDEXES[index]] = value;
    }

    /// Restores an argument after the syscall, unless its register now holds the result.
    pub fn restore_argument(&mut self, index: usize, value: u64) {
        if ARGUMENT_INDEXES[index] != RESULT_INDEX {
            self.set_argument(index, value);
        }
    }
}

/// The ID of a traced thread. Only the tracer thread that attached to it may call these methods.
#[derive(Clone, Copy)]
pub struct Tracee(pub i32);

fn check_result(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl Tracee {
    /// Sends a ptrace `request` whose `data` is an integer: options or a signal number.
    pub fn send_request(self, request: c_uint, data: c_int) -> io::Result<()> {
        // SAFETY: these requests dereference neither argument.
        check_result(unsafe { libc::ptrace(request as _, self.0, null_mut::<c_void>(), data as libc::c_long) } as isize)
            .map(drop)
    }

    pub fn read_event_message(self) -> io::Result<u64> {
        let mut message: libc::c_ulong = 0;
        // SAFETY: the request writes one unsigned long to `message`.
        let result = unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, self.0, null_mut::<c_void>(), &raw mut message) };
        check_result(result as isize)?;
        Ok(message)
    }

    fn transfer_register_set<T: Copy>(self, request: c_uint, set: c_int, words: &mut [T]) -> io::Result<()> {
        let mut vector = iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
        // SAFETY: the kernel accesses at most `iov_len` bytes of `words`, which are plain integers.
        check_result(unsafe { libc::ptrace(request as _, self.0, set as libc::c_long, &raw mut vector) } as isize)
            .map(drop)
    }

    pub fn read_registers(self) -> io::Result<Registers> {
        let mut registers = Registers([0; REGISTER_COUNT]);
        self.transfer_register_set(libc::PTRACE_GETREGSET as _, libc::NT_PRSTATUS, &mut registers.0)?;
        Ok(registers)
    }

    pub fn write_registers(self, mut registers: Registers) -> io::Result<()> {
        self.transfer_register_set(libc::PTRACE_SETREGSET as _, libc::NT_PRSTATUS, &mut registers.0)
    }

    /// Makes the pending syscall return `errno` without running.
    pub fn skip_syscall(self, mut registers: Registers, errno: i32) -> io::Result<()> {
        registers.0[RESULT_INDEX] = -i64::from(errno) as u64;
        if cfg!(target_arch = "x86_64") {
            registers.0[NUMBER_INDEX] = u64::MAX;
        } else {
            self.transfer_register_set(libc::PTRACE_SETREGSET as _, NT_ARM_SYSTEM_CALL, &mut [-1_i32])?;
        }
        self.write_registers(registers)
    }

    pub fn read_memory(self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        let local = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = iovec { iov_base: address as *mut c_void, iov_len: length };
        // SAFETY: `local` describes `bytes`, and the kernel checks `remote` against the other process.
        let count = check_result(unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) })?;
        if count == length { Ok(bytes) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
    }

    pub fn write_memory(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let local = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = iovec { iov_base: address as *mut c_void, iov_len: bytes.len() };
        // SAFETY: the kernel only reads `local`, and checks `remote` against the other process.
        let count = check_result(unsafe { libc::process_vm_writev(self.0, &local, 1, &remote, 1, 0) })?;
        if count == bytes.len() { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
    }

    /// Reads the NUL-terminated path at `address`, without accessing any page after the terminator.
    pub fn read_path_bytes(self, mut address: u64) -> io::Result<Vec<u8>> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            let chunk = self.read_memory(address, (PAGE_SIZE - address as usize % PAGE_SIZE).min(256))?;
            let end = memchr::memchr(0, &chunk);
            path.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                break;
            }
            address += chunk.len() as u64;
        }
        Ok(path)
    }
}
