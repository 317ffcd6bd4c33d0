//! A small process that cleans up if mrstream is killed without running its own cleanup, as by SIGKILL. It receives
//! process groups and temporary directories through a pipe, and kills or removes them when that pipe closes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::util::sys::process::{self, Pid, Signal};
use crate::util::sys::temp_directory;

/// The hidden subcommand that calls [`run_watchdog`].
pub const SUBCOMMAND: &str = "__watchdog";

// A message consists of one of these tags, a payload and a NUL byte.
const REGISTER_GROUP: u8 = b'+';
const UNREGISTER_GROUP: u8 = b'-';
const REGISTER_GRACEFUL_GROUP: u8 = b't';
const REGISTER_DIRECTORY: u8 = b'd';
const REGISTER_MARKER: u8 = b'm';

/// A handle to the watchdog process. Dropping it kills the process, which then performs no cleanup.
pub struct Watchdog(Child);

impl Watchdog {
    /// Spawns a watchdog that removes `directories` and kills every process whose environment has the entry `marker`.
    pub fn start(marker: Option<&str>, directories: &[&Path]) -> io::Result<Self> {
        let mut command = Command::new(process::get_executable_path()?);
        // A separate process group protects the watchdog from signals sent to this process's group.
        command.arg0("mrstream").arg(SUBCOMMAND).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = Self(process::spawn_command(&mut command)?);
        if let Some(marker) = marker {
            watchdog.send_message(REGISTER_MARKER, marker.as_bytes());
        }
        for directory in directories {
            watchdog.send_message(REGISTER_DIRECTORY, directory.as_os_str().as_bytes());
        }
        Ok(watchdog)
    }

    /// Registers a process group to receive SIGKILL.
    pub fn register_group(&self, group: Pid) {
        self.send_message(REGISTER_GROUP, group.as_raw_pid().to_string().as_bytes());
    }

    pub fn unregister_group(&self, group: Pid) {
        self.send_message(UNREGISTER_GROUP, group.as_raw_pid().to_string().as_bytes());
    }

    /// Registers a process group to receive SIGTERM, so that it can release its resources.
    pub fn register_graceful_group(&self, group: Pid) {
        self.send_message(REGISTER_GRACEFUL_GROUP, group.as_raw_pid().to_string().as_bytes());
    }

    fn send_message(&self, tag: u8, payload: &[u8]) {
        if let Some(mut pipe) = self.0.stdin.as_ref() {
            // Errors are ignored because the job can continue if the watchdog has been killed.
            let _ = pipe.write_all(&[&[tag], payload, b"\0"].concat());
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Reads messages from stdin until end of file, then cleans up everything that is still registered.
pub fn run_watchdog() {
    let mut groups = HashSet::new();
    let mut deferred_messages = Vec::new();
    let mut message = Vec::new();
    while io::stdin().lock().read_until(0, &mut message).is_ok_and(|length| length > 0) {
        match &message[..] {
            [REGISTER_GROUP, payload @ .., 0] => {
                if let Some(group) = parse_pid(payload) {
                    groups.insert(group);
                }
            }
            [UNREGISTER_GROUP, payload @ .., 0] => {
                if let Some(group) = parse_pid(payload) {
                    groups.remove(&group);
                }
            }
            [tag, payload @ .., 0] => deferred_messages.push((*tag, payload.to_vec())),
            _ => {}
        }
        message.clear();
    }
    for group in groups {
        process::signal_group(group, Signal::KILL);
    }
    for (tag, payload) in deferred_messages {
        match tag {
            REGISTER_MARKER => process::kill_processes_by_variable(&payload),
            REGISTER_GRACEFUL_GROUP => {
                if let Some(group) = parse_pid(&payload) {
                    process::signal_group(group, Signal::TERM);
                }
            }
            _ => temp_directory::remove_directory(OsStr::from_bytes(&payload).as_ref()),
        }
    }
}

fn parse_pid(digits: &[u8]) -> Option<Pid> {
    Pid::from_raw(str::from_utf8(digits).ok()?.parse().ok()?)
}
