//! Operating system interfaces. All `unsafe` code is in this module, and all Linux-specific code is in `linux` and
//! `ptrace`.
#![allow(unsafe_code)]

pub mod fs;
pub mod limits;
pub mod memory;
pub mod pipe;
pub mod process;
#[allow(dead_code, reason = "only a tracer constructs its values, and some systems have none")]
pub mod syscall;
pub mod temp_directory;
pub mod terminal;

cfg_select! {
    all(target_os = "linux", not(feature = "portable")) => {
        mod linux;
        use linux as platform;
    }
    _ => {
        mod portable;
        use portable as platform;
    }
}

cfg_select! {
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(feature = "portable")) => {
        mod ptrace;
        pub use ptrace::{Tracer, create_launcher, has_active_tracers, run_launcher};
    }
    _ => {
        mod no_ptrace;
        pub use no_ptrace::{Tracer, create_launcher, has_active_tracers, run_launcher};
    }
}
