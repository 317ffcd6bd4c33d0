//! The commands that create and remove files and directories.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::time::SystemTime;

use super::shell::{FsShell, create_path_error};
use crate::model::error::{IoContext, Result};

/// Runs `-mkdir`.
pub fn create_directories(shell: &mut FsShell) -> Result<()> {
    shell.for_each_operand(|shell, operand| {
        shell.ensure_home_directory(operand)?;
        let path = shell.namespace.resolve_uri(operand)?;
        let result = if shell.has_flag("p") { fs::create_dir_all(&path) } else { fs::create_dir(&path) };
        match result {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(create_path_error(operand, "File exists")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(create_path_error(operand, "No such file or directory"))
            }
            result => result.with_path_context("create", &path),
        }
    })
}

/// Runs `-touch` or `-touchz`.
pub fn touch_files(shell: &mut FsShell) -> Result<()> {
    shell.for_each_operand(|shell, operand| {
        let path = shell.namespace.resolve_uri(operand)?;
        if shell.command == "touchz" && path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Err(create_path_error(operand, "Not a zero-length file"));
        }
        open_for_append(&path)?.set_modified(SystemTime::now()).with_path_context("touch", &path)
    })
}

/// Opens `path` in append mode, creating it and its parent directories if necessary.
pub fn open_for_append(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| File::options().append(true).create(true).open(path))
        .with_path_context("write", path)
}

/// Runs `-rm`, `-rmr` or `-rmdir`.
pub fn remove_paths(shell: &mut FsShell) -> Result<()> {
    let ignores_missing = shell.has_flag("f") || shell.has_flag("rf");
    shell.for_each_operand(|shell, operand| {
        shell.check_removable(operand, &shell.namespace.resolve_uri(operand)?)?;
        let paths =
            if ignores_missing { shell.namespace.expand_glob(operand)? } else { shell.expand_operand(operand)? };
        for path in paths {
            shell.check_removable(operand, &path)?;
            let result = remove_path(shell, operand, &path);
            shell.report_result(result);
        }
        Ok(())
    })
}

fn remove_path(shell: &mut FsShell, operand: &[u8], path: &Path) -> Result<()> {
    let name = shell.format_path(operand, path);
    let is_directory = path.is_dir() && !path.is_symlink();
    if shell.command == "rmdir" {
        if !is_directory {
            return Err(create_path_error(name.as_bytes(), "Is not a directory"));
        }
        if fs::remove_dir(path).is_err() && !shell.has_flag("-ignore-fail-on-non-empty") {
            return Err(create_path_error(name.as_bytes(), "Directory is not empty"));
        }
        return Ok(());
    }
    let is_recursive = shell.command == "rmr" || shell.has_flag("r") || shell.has_flag("R") || shell.has_flag("rf");
    if is_directory && !is_recursive {
        return Err(create_path_error(name.as_bytes(), "Is a directory"));
    }
    let result = if is_directory { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    result.with_path_context("remove", path)?;
    shell.print_line(&format!("Deleted {name}"))
}
