//! The read-only commands.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use super::shell::{FsShell, convert_stdout_error, create_path_error, walk_directory};
use crate::data::codec::Codec;
use crate::frontend::hadoop::namespace::get_hadoop_user;
use crate::model::error::{IoContext, Result, bail_usage};

/// The number of bytes that `-head` and `-tail` print.
const HEAD_TAIL_SIZE: u64 = 1024;

/// Runs `-ls` or `-lsr`.
pub fn list_paths(shell: &mut FsShell) -> Result<()> {
    let is_recursive = shell.command == "lsr" || shell.has_flag("R");
    let max_depth = if is_recursive { usize::MAX } else { 1 };
    shell.for_each_operand(|shell, operand| {
        for path in shell.expand_operand(operand)? {
            if !path.is_dir() || shell.has_flag("d") {
                print_list_entry(shell, operand, &path)?;
                continue;
            }
            let entries = walk_directory(&path, max_depth).collect::<Result<Vec<_>>>()?;
            if !is_recursive && !entries.is_empty() && !shell.has_flag("C") {
                shell.print_line(&format!("Found {} items", entries.len()))?;
            }
            for entry in entries {
                print_list_entry(shell, operand, entry.path())?;
            }
        }
        Ok(())
    })
}

fn print_list_entry(shell: &mut FsShell, operand: &[u8], path: &Path) -> Result<()> {
    let metadata = fs::symlink_metadata(path).with_path_context("list", path)?;
    let name = shell.format_path(operand, path);
    if shell.has_flag("C") {
        return shell.print_line(&name);
    }
    let (mode, replication) = if metadata.is_dir() { ("drwxr-xr-x", "-") } else { ("-rw-r--r--", "1") };
    let size = format_size(shell, if metadata.is_dir() { 0 } else { metadata.len() });
    let modification_time = jiff::Timestamp::from_second(metadata.mtime())
        .unwrap_or_default()
        .to_zoned_datetime(jiff::tz::TimeZone::system());
    shell.print_line(&format!(
        "{mode}   {replication} {} supergroup {size:>10} {} {name}",
        get_hadoop_user(),
        modification_time.strftime("%Y-%m-%d %H:%M")
    ))
}

/// Formats `byte_count`, with a binary unit prefix if `-h` was given.
fn format_size(shell: &FsShell, byte_count: u64) -> String {
    let exponent = byte_count.max(1).ilog(1024);
    if exponent == 0 || !shell.has_flag("h") {
        return byte_count.to_string();
    }
    let unit = ['K', 'M', 'G', 'T', 'P', 'E'][exponent as usize - 1];
    format!("{:.1} {unit}", byte_count as f64 / 1024_f64.powi(exponent as i32))
}

/// Runs `-cat`, `-text`, `-head` or `-tail`.
pub fn print_files(shell: &mut FsShell) -> Result<()> {
    shell.for_each_operand(|shell, operand| {
        for path in shell.expand_operand(operand)? {
            if path.is_dir() {
                let error = create_path_error(shell.format_path(operand, &path).as_bytes(), "Is a directory");
                shell.report_result(Err(error));
                continue;
            }
            let mut reader = open_reader(shell.command, &path)?;
            io::copy(&mut reader, &mut shell.stdout).map_err(convert_stdout_error)?;
        }
        Ok(())
    })
}

/// Returns a reader of the bytes that `command` prints for the file at `path`.
fn open_reader(command: &str, path: &Path) -> Result<Box<dyn Read>> {
    let mut file = File::open(path).with_path_context("read", path)?;
    Ok(match command {
        "text" if let Some(codec) = Codec::from_path(path) => {
            codec.create_decoder(file).with_path_context("decompress", path)?
        }
        "head" => Box::new(file.take(HEAD_TAIL_SIZE)),
        "tail" => {
            let size = file.metadata().with_path_context("read", path)?.len();
            file.seek(SeekFrom::Start(size.saturating_sub(HEAD_TAIL_SIZE))).with_path_context("read", path)?;
            Box::new(file)
        }
        _ => Box::new(file),
    })
}

/// The totals of a directory tree, including its root.
#[derive(Default)]
struct ContentSummary {
    directory_count: u64,
    file_count: u64,
    byte_count: u64,
}

fn compute_content_summary(path: &Path) -> Result<ContentSummary> {
    let mut summary = ContentSummary::default();
    for entry in WalkDir::new(path) {
        let metadata = entry.and_then(|entry| entry.metadata()).with_path_context("list", path)?;
        if metadata.is_dir() {
            summary.directory_count += 1;
        } else {
            summary.file_count += 1;
            summary.byte_count += metadata.len();
        }
    }
    Ok(summary)
}

/// Runs `-du`, `-dus` or `-count`.
pub fn print_disk_usage(shell: &mut FsShell) -> Result<()> {
    let lists_children = shell.command == "du" && !shell.has_flag("s");
    shell.for_each_operand(|shell, operand| {
        for path in shell.expand_operand(operand)? {
            if lists_children && path.is_dir() {
                for entry in walk_directory(&path, 1).collect::<Result<Vec<_>>>()? {
                    print_content_summary(shell, operand, entry.path())?;
                }
            } else {
                print_content_summary(shell, operand, &path)?;
            }
        }
        Ok(())
    })
}

fn print_content_summary(shell: &mut FsShell, operand: &[u8], path: &Path) -> Result<()> {
    let ContentSummary { directory_count, file_count, byte_count } = compute_content_summary(path)?;
    let name = shell.format_path(operand, path);
    let size = format_size(shell, byte_count);
    let line = if shell.command == "count" {
        format!("{directory_count:12} {file_count:12} {size:>18} {name}")
    } else {
        format!("{size}  {size}  {name}")
    };
    shell.print_line(&line)
}

/// Runs `-test`, which reports its result only through the exit code.
pub fn test_path(shell: &mut FsShell) -> Result<()> {
    let [flag] = shell.flags[..] else { bail_usage!("exactly one of -e, -d, -f, -s and -z is required") };
    let satisfies_test = |metadata: fs::Metadata| match flag {
        "d" => metadata.is_dir(),
        "f" => metadata.is_file(),
        "s" => metadata.is_file() && metadata.len() > 0,
        "z" => metadata.is_dir() || metadata.len() == 0,
        _ => true,
    };
    let paths = shell.namespace.expand_glob(shell.operands[0])?;
    shell.has_failed = paths.is_empty() || !paths.iter().all(|path| path.metadata().is_ok_and(satisfies_test));
    Ok(())
}
