//! The state and the helpers that all `hadoop fs` commands share.

use std::fs;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::frontend::hadoop::namespace::{Namespace, split_scheme};
use crate::model::error::{Error, IoContext, Result};
use crate::util::sys::temp_directory::is_temp_directory_name;
use crate::util::text;

/// One invocation of a `hadoop fs` command. `command` and `flags` omit the leading `-`.
pub struct FsShell<'a> {
    pub command: &'static str,
    pub flags: Vec<&'static str>,
    pub operands: Vec<&'a [u8]>,
    pub namespace: &'a Namespace,
    pub stdout: BufWriter<Stdout>,
    /// Whether the exit code is 1.
    pub has_failed: bool,
}

impl<'a> FsShell<'a> {
    pub fn new(
        command: &'static str,
        flags: Vec<&'static str>,
        operands: Vec<&'a [u8]>,
        namespace: &'a Namespace,
    ) -> Self {
        Self { command, flags, operands, namespace, stdout: BufWriter::new(io::stdout()), has_failed: false }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// Prints the error in `result`, if any, and marks the command as failed. A closed stdout is not a failure.
    pub fn report_result(&mut self, result: Result<()>) {
        match result {
            Ok(()) | Err(Error::StdoutClosed) => {}
            Err(error) => {
                let _ = self.stdout.flush();
                eprintln!("{}: {error}", self.command);
                self.has_failed = true;
            }
        }
    }

    /// Calls `process_operand` on each operand, or on the user's home directory if there is none. An error is
    /// reported and does not stop the iteration.
    pub fn for_each_operand(
        &mut self,
        mut process_operand: impl FnMut(&mut Self, &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        let operands = if self.operands.is_empty() { vec![&b"."[..]] } else { self.operands.clone() };
        for operand in operands {
            let result = process_operand(self, operand);
            self.report_result(result);
        }
        Ok(())
    }

    /// Returns the paths that match `operand`. Fails if no path matches.
    pub fn expand_operand(&self, operand: &[u8]) -> Result<Vec<PathBuf>> {
        self.ensure_home_directory(operand)?;
        let paths = self.namespace.expand_glob(operand)?;
        if paths.is_empty() {
            return Err(create_path_error(operand, "No such file or directory"));
        }
        Ok(paths)
    }

    /// Creates the user's HDFS home directory if `operand` is a relative path.
    pub fn ensure_home_directory(&self, operand: &[u8]) -> Result<()> {
        let (scheme, _) = split_scheme(operand);
        if scheme.is_none() && !operand.starts_with(b"/") {
            let _ = fs::create_dir_all(self.namespace.resolve_uri(b".")?);
        }
        Ok(())
    }

    /// Fails unless `path`, a match of `operand`, is in HDFS and is not the root.
    pub fn check_removable(&self, operand: &[u8], path: &Path) -> Result<()> {
        if !self.namespace.is_hdfs(operand) {
            return Err(create_path_error(operand, "Refusing to remove a local file; use rm or mv"));
        }
        if path == self.namespace.get_or_create_root()? {
            return Err(create_path_error(operand, "Refusing to remove the root"));
        }
        Ok(())
    }

    /// Formats `path` in the style of `operand`: as a URI, relative to the home directory, or as an absolute path.
    pub fn format_path(&self, operand: &[u8], path: &Path) -> String {
        let (scheme, operand_path) = split_scheme(operand);
        let home_directory = self.namespace.resolve_uri(b".").unwrap_or_default();
        if scheme.is_some() {
            let scheme_and_authority = operand.strip_suffix(operand_path).unwrap_or(operand);
            text::escape_bytes(scheme_and_authority) + &text::format_path(&self.namespace.to_hdfs_path(path))
        } else if !operand.starts_with(b"/")
            && let Ok(relative_path) = path.strip_prefix(home_directory)
        {
            text::format_path(if relative_path == Path::new("") { Path::new(".") } else { relative_path })
        } else {
            text::format_path(&self.namespace.to_hdfs_path(path))
        }
    }

    pub fn print_line(&mut self, line: &str) -> Result<()> {
        writeln!(self.stdout, "{line}").map_err(convert_stdout_error)
    }

    pub fn flush_stdout(&mut self) -> Result<()> {
        self.stdout.flush().map_err(convert_stdout_error)
    }
}

pub fn convert_stdout_error(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::BrokenPipe { Error::StdoutClosed } else { Error::from_io("copy", error) }
}

/// Returns an error about `path` in Hadoop's format.
pub fn create_path_error(path: &[u8], message: &str) -> Error {
    Error::Usage(format!("`{}': {message}", text::escape_bytes(path)))
}

/// Iterates over the descendants of `directory` down to `max_depth`, sorted by name. Does not follow symlinks, and
/// skips the staging directories of running jobs.
pub fn walk_directory(directory: &Path, max_depth: usize) -> impl Iterator<Item = Result<DirEntry>> {
    WalkDir::new(directory)
        .min_depth(1)
        .max_depth(max_depth)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_temp_directory_name(entry.file_name()))
        .map(|entry| entry.with_path_context("list", directory))
}
