//! The part of a cache key that all tasks of a phase share: the commands, settings and environment variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::model::error::{IoContext, Result};
use crate::process::{Environment, Program};
use crate::util::digest::Digest;
use crate::util::sys::temp_directory::{is_temp_directory_name, strip_temp_names};
use crate::util::text::escape_bytes;

/// Inherited variables that differ between any two logins, terminals or batch jobs. `*` matches any suffix.
const VOLATILE_VARIABLES: &[&str] = &[
    "_",
    "COLORTERM",
    "COLUMNS",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "GNOME_TERMINAL_*",
    "GPG_TTY",
    "HOSTNAME",
    "INVOCATION_ID",
    "ITERM_*",
    "JOURNAL_STREAM",
    "JPY_*",
    "KITTY_*",
    "KONSOLE_*",
    "KRB5CCNAME",
    "LINES",
    "MOTD_SHOWN",
    "MRSTREAM_ASSUME_HERMETIC",
    "MRSTREAM_STATE_DIR",
    "OLDPWD",
    "PWD",
    "SALLOC_*",
    "SBATCH_*",
    "SHLVL",
    "SLURM_*",
    "SLURMD_*",
    "SRUN_*",
    "SSH_*",
    "STY",
    "SYSTEMD_EXEC_PID",
    "TERM",
    "TERM_*",
    "TERMCAP",
    "TMPDIR",
    "TMUX*",
    "VSCODE_*",
    "WAYLAND_DISPLAY",
    "WINDOW",
    "WINDOWID",
    "WSL_INTEROP",
    "WT_SESSION",
    "XAUTHORITY",
    "XDG_SESSION_*",
];
/// This variable is not volatile, because the tasks of a Slurm job array use it as a parameter.
const ARRAY_INDEX_VARIABLE: &str = "SLURM_ARRAY_TASK_ID";

/// A file or directory that commands are declared to read.
#[derive(Debug, Clone)]
pub struct SideFile {
    pub path: PathBuf,
    /// The variable that holds the file's path. The cache key includes the file's contents instead of the path.
    pub variable: Option<String>,
}

/// The settings that can affect a phase's task output, excluding task input and the files that tasks read.
pub struct PhaseDescription<'a> {
    pub settings_digest: Digest,
    pub programs: Vec<&'a Program>,
    pub working_directory: &'a Path,
    pub temp_directory: &'a Path,
    /// The environment variables that the job sets, excluding mrstream's built-in variables.
    pub variables: &'a Environment,
    pub ignored_variables: &'a [OsString],
    pub side_files: &'a [SideFile],
    pub is_traced: bool,
}

/// The per-component digests of a [`PhaseDescription`], so that a note can name the component that changed.
#[derive(Serialize, Deserialize)]
pub struct PhaseSettings {
    commands: Digest,
    /// The digest of each variable, by printable name. Digests are salted to prevent lookup in precomputed tables.
    variables: BTreeMap<String, Digest>,
}

fn is_volatile(name: &OsStr, value: &OsStr) -> bool {
    // sbatch sets this value. Any other value of so general a name is the user's.
    if name == "ENVIRONMENT" {
        return value == "BATCH";
    }
    let matches = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => name.as_encoded_bytes().starts_with(prefix.as_bytes()),
        None => name == *pattern,
    };
    name != ARRAY_INDEX_VARIABLE && VOLATILE_VARIABLES.iter().any(matches)
}

/// Returns whether `path` is in a temporary directory of mrstream, whose name differs in each run.
fn is_temporary(path: &Path) -> bool {
    path.iter().any(is_temp_directory_name)
}

impl PhaseDescription<'_> {
    pub(super) fn compute_settings(&self, salt: u64) -> Result<PhaseSettings> {
        let mut variables = BTreeMap::new();
        if self.programs.is_empty() {
            return Ok(PhaseSettings { commands: self.settings_digest, variables });
        }
        let inherited_names =
            std::env::vars_os().filter(|(name, value)| !is_volatile(name, value)).map(|(name, _)| name);
        for name in inherited_names.chain(self.variables.iter_assignments().map(|(name, _)| name.to_owned())) {
            if let Some(value) = self.variables.get(&name).filter(|_| !self.ignored_variables.contains(&name)) {
                variables.insert(
                    escape_bytes(name.as_encoded_bytes()),
                    Digest::from_value(&(salt, strip_temp_names(&value))),
                );
            }
        }
        for SideFile { path, variable } in self.side_files {
            if let Some(name) = variable {
                let digest = Digest::from_tree(&self.working_directory.join(path))
                    .with_path_context("read the side file", path)?;
                variables.insert(name.clone(), digest);
            }
        }
        let words: Vec<_> = self.programs.iter().flat_map(|program| &program.argv).collect();
        // Tracing ignores temporary files, such as the copy of a script whose line endings were normalized.
        let mut copies_digest = Digest::default();
        for entry in fs::read_dir(self.temp_directory).with_path_context("read", self.temp_directory)?.flatten() {
            let name = [b"/", entry.file_name().as_encoded_bytes(), b"/"].concat();
            if words.iter().any(|word| word.as_encoded_bytes().contains_str(&name)) {
                let digest = Digest::from_tree(&entry.path()).with_path_context("read", &entry.path())?;
                copies_digest.add_unordered(Digest::from_value(&(name, digest)));
            }
        }
        let words: Vec<_> = words.into_iter().map(|word| strip_temp_names(word)).collect();
        let directory =
            std::path::absolute(Path::new(".").join(self.working_directory)).ok().filter(|path| !is_temporary(path));
        let commands = Digest::from_value(&(
            self.settings_digest,
            words,
            copies_digest,
            directory.map(PathBuf::into_os_string),
            self.is_traced,
        ));
        Ok(PhaseSettings { commands, variables })
    }

    /// Returns the paths that are dependencies of every task. `command_words` are the words of the phase's commands.
    pub(super) fn list_declared_paths(&self, command_words: &[OsString]) -> Vec<OsString> {
        let side_files = self.side_files.iter().filter(|file| file.variable.is_none());
        let mut paths: Vec<OsString> = side_files.map(|file| file.path.clone().into()).collect();
        if !self.is_traced {
            let words = self.programs.iter().flat_map(|program| &program.argv).chain(command_words);
            paths.extend(words.filter(|word| self.working_directory.join(word).is_file()).cloned());
            // The Hadoop dialect links the files of -files into a temporary working directory.
            if is_temporary(self.working_directory) {
                paths.push(".".into());
            }
        }
        paths
    }
}

impl PhaseSettings {
    /// Returns a clause that names the first difference from `previous`.
    pub(super) fn find_change(&self, previous: &Self) -> Option<String> {
        if self.commands != previous.commands {
            return Some("the commands or options have changed".to_owned());
        }
        let mut names = self.variables.keys().chain(previous.variables.keys());
        let name = names.find(|name| self.variables.get(*name) != previous.variables.get(*name))?;
        Some(format!("${name} has changed; --checkpoint-ignore-env {name} ignores that variable"))
    }
}
