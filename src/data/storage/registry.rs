//! The registry of storage systems, and the functions that dispatch to them by path.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::input_file::InputFile;
use super::interface::{InputReader, Storage, SubdirectoryPolicy};
use super::local::LocalStorage;
use crate::model::error::{Result, bail_usage};
use crate::util::text;

/// The first entry that accepts a path handles it.
const STORAGE_SYSTEMS: &[&dyn Storage] = &[&LocalStorage];

/// Fails if `path`, the value of `option`, is a URL.
pub fn check_local_path(option: &str, path: &Path) -> Result<()> {
    if !LocalStorage.accepts_path(path) {
        bail_usage!("{option} requires a local path, and {} is a URL", text::format_path(path));
    }
    Ok(())
}

fn find_storage(path: &Path) -> Result<&'static dyn Storage> {
    match STORAGE_SYSTEMS.iter().find(|storage| storage.accepts_path(path)) {
        Some(storage) => Ok(*storage),
        None => bail_usage!("{} is a URL with an unsupported scheme; use a local path", text::format_path(path)),
    }
}

/// Returns the inputs in the order of `arguments`, which are relative to `base`. `-` is stdin.
pub fn discover_inputs(
    base: &Path,
    arguments: &[PathBuf],
    subdirectories: SubdirectoryPolicy,
) -> Result<Vec<InputFile>> {
    Ok(list_arguments(base, arguments, subdirectories)?.concat())
}

/// Returns the inputs of each of `arguments`.
pub fn list_arguments(
    base: &Path,
    arguments: &[PathBuf],
    subdirectories: SubdirectoryPolicy,
) -> Result<Vec<Vec<InputFile>>> {
    if arguments.iter().filter(|argument| *argument == Path::new("-")).count() > 1 {
        bail_usage!("stdin (`-`) can be read only once");
    }
    arguments.iter().map(|argument| find_storage(argument)?.list_inputs(base, argument, subdirectories)).collect()
}

/// See [`Storage::open`].
pub fn open_input(input: &InputFile) -> Result<Box<dyn Read + Send>> {
    find_storage(&input.path)?.open(input)
}

/// See [`Storage::open_range`].
pub fn open_input_range(input: &InputFile, range: Range<u64>) -> Result<InputReader> {
    find_storage(&input.path)?.open_range(input, range)
}

/// See [`Storage::check_unchanged`].
pub fn check_unchanged(input: &InputFile) -> Result<()> {
    find_storage(&input.path)?.check_unchanged(input)
}
