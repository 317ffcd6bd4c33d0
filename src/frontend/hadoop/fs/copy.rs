//! The commands that copy and move files. Each copied file is created atomically.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::modify::open_for_append;
use super::shell::{FsShell, create_path_error, walk_directory};
use crate::data::storage;
use crate::model::error::{IoContext, Result};

/// Runs `-mv`, `-cp`, `-put`, `-copyFromLocal`, `-get` or `-copyToLocal`.
pub fn transfer_paths(shell: &mut FsShell) -> Result<()> {
    let is_source_local = matches!(shell.command, "put" | "copyFromLocal");
    let is_destination_local = matches!(shell.command, "get" | "copyToLocal");
    let destination_operand = if shell.operands.len() > 1 { shell.operands.pop().unwrap_or_default() } else { b"." };
    let destination = if is_destination_local {
        shell.namespace.resolve_local_uri(destination_operand)?
    } else {
        shell.ensure_home_directory(destination_operand)?;
        shell.namespace.resolve_uri(destination_operand)?
    };
    let is_destination_directory = destination.is_dir() || destination_operand.ends_with(b"/");
    let source_operand_count = shell.operands.len();

    shell.for_each_operand(|shell, operand| {
        let sources =
            if is_source_local { expand_local_operand(shell, operand)? } else { shell.expand_operand(operand)? };
        let has_multiple_sources = source_operand_count > 1 || sources.len() > 1;
        if has_multiple_sources && !is_destination_directory {
            let message = if destination.exists() { "Is not a directory" } else { "No such file or directory" };
            return Err(create_path_error(destination_operand, message));
        }
        for source in sources {
            let canonical_source = fs::canonicalize(&source).unwrap_or_else(|_| source.clone());
            let target = if is_destination_directory {
                destination.join(source.file_name().or(canonical_source.file_name()).unwrap_or_default())
            } else {
                destination.clone()
            };
            let result = if is_within(&target, &canonical_source) {
                Err(create_path_error(operand, "Cannot be copied or moved into itself"))
            } else if shell.command != "mv" {
                copy_recursively(shell, &source, &target)
            } else if fs::symlink_metadata(&target).is_ok() {
                Err(create_path_error(destination_operand, "File exists"))
            } else {
                shell
                    .check_removable(operand, &source)
                    .and_then(|()| fs::rename(&source, &target).with_path_context("move", &source))
            };
            shell.report_result(result);
        }
        Ok(())
    })
}

/// Runs `-getmerge`.
pub fn merge_files(shell: &mut FsShell) -> Result<()> {
    let destination_operand = shell.operands.pop().unwrap_or_default();
    let mut matches = Vec::new();
    for operand in &shell.operands {
        matches.extend(shell.expand_operand(operand)?);
    }
    let mut sources = Vec::new();
    for path in matches {
        if path.is_dir() {
            for entry in walk_directory(&path, 1) {
                sources.push(shell.namespace.validate_symlinks(entry?.into_path())?);
            }
        } else {
            sources.push(path);
        }
    }
    write_atomically(&shell.namespace.resolve_local_uri(destination_operand)?, |merged_file| {
        for source in sources.iter().filter(|source| source.is_file()) {
            let byte_count = io::copy(&mut File::open(source)?, merged_file)?;
            if shell.has_flag("nl") && (byte_count > 0 || !shell.has_flag("skip-empty-file")) {
                merged_file.write_all(b"\n")?;
            }
        }
        Ok(())
    })
}

/// Runs `-appendToFile`.
pub fn append_files(shell: &mut FsShell) -> Result<()> {
    let target = shell.namespace.resolve_uri(shell.operands.pop().unwrap_or_default())?;
    let mut file = open_for_append(&target)?;
    shell.for_each_operand(|shell, operand| {
        for source in expand_local_operand(shell, operand)? {
            io::copy(&mut open_source(&source)?, &mut file).with_path_context("write", &target)?;
        }
        Ok(())
    })
}

/// Returns the local paths that match `operand`, or `-` for stdin. Fails if no path matches.
fn expand_local_operand(shell: &FsShell, operand: &[u8]) -> Result<Vec<PathBuf>> {
    let path = shell.namespace.resolve_local_uri(operand)?;
    let paths = if operand == b"-" || path.exists() { vec![path] } else { storage::expand_glob("".as_ref(), &path)? };
    if paths.is_empty() {
        return Err(create_path_error(operand, "No such file or directory"));
    }
    Ok(paths)
}

/// Returns whether `path`, or else its nearest existing ancestor, resolves to `canonical_base` or a descendant of it.
fn is_within(path: &Path, canonical_base: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    let existing_ancestor = path.ancestors().find_map(|ancestor| fs::canonicalize(ancestor).ok());
    existing_ancestor.is_some_and(|ancestor| ancestor.starts_with(canonical_base))
}

fn copy_recursively(shell: &FsShell, source: &Path, target: &Path) -> Result<()> {
    let source = shell.namespace.validate_symlinks(source.to_owned())?;
    let target = shell.namespace.validate_symlinks(target.to_owned())?;
    if target.exists() && (!shell.has_flag("f") || source.is_dir() != target.is_dir()) {
        return Err(create_path_error(shell.namespace.to_hdfs_path(&target).as_os_str().as_bytes(), "File exists"));
    }
    if !source.is_dir() {
        let mut reader = open_source(&source)?;
        return write_atomically(&target, |file| io::copy(&mut reader, file).map(drop));
    }
    let entries = walk_directory(&source, 1).collect::<Result<Vec<_>>>()?;
    fs::create_dir_all(&target).with_path_context("create", &target)?;
    for entry in entries {
        copy_recursively(shell, entry.path(), &target.join(entry.file_name()))?;
    }
    Ok(())
}

/// Opens `source`, or stdin if it is `-`.
fn open_source(source: &Path) -> Result<Box<dyn Read>> {
    if source == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(source).with_path_context("read", source)?))
}

/// Calls `write_contents` on a temporary file, and then renames that file to `target`.
fn write_atomically(target: &Path, write_contents: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    // A special file or a symlink, such as /dev/stdout, must not be replaced, so it is written directly.
    if target.metadata().is_ok_and(|metadata| !metadata.is_file()) || target.is_symlink() {
        return File::create(target).and_then(|mut file| write_contents(&mut file)).with_path_context("write", target);
    }
    let directory = Path::new(".").join(target.parent().unwrap_or(target));
    let result = fs::create_dir_all(&directory).and_then(|()| {
        let mut temp_file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
        write_contents(temp_file.as_file_mut())?;
        temp_file.persist(target)?;
        Ok(())
    });
    result.with_path_context("write", target)
}
