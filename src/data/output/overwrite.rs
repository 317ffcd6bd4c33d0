//! Decides whether an existing output directory may be replaced.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use crate::data::codec::Codec;
use crate::data::storage::InputFile;
use crate::model::error::{IoContext, Result, bail_usage};
use crate::util::text;

pub const SUCCESS_FILE: &str = "_SUCCESS";
pub const BAD_RECORDS_FILE: &str = "_rejected";

/// Fails if `target` exists and may not be replaced. Returns whether `target` exists. Errors show `display_path`.
pub fn check_output_available(
    display_path: &Path,
    target: &Path,
    overwrite: bool,
    inputs: &[InputFile],
) -> Result<bool> {
    let output_name = text::format_path(display_path);
    let Ok(metadata) = fs::symlink_metadata(target) else { return Ok(false) };
    if !metadata.is_dir() {
        bail_usage!("the output {output_name} already exists, and is not a directory");
    }
    if !overwrite {
        bail_usage!("the output {output_name} already exists\nChoose another name, or add --overwrite to replace it.");
    }
    let input_ids: HashSet<_> = inputs.iter().filter_map(|input| input.file_id).collect();
    // Subdirectories are accepted only as `--output-by-key` output: `SUCCESS_FILE` exists and they contain only parts.
    let max_depth = if target.join(SUCCESS_FILE).exists() { 2 } else { 1 };
    for entry in WalkDir::new(target).min_depth(1).max_depth(max_depth) {
        let entry = entry.with_path_context("list", display_path)?;
        let metadata = fs::symlink_metadata(entry.path()).with_path_context("list", display_path)?;
        let file_name = entry.file_name();
        let is_marker = entry.depth() == 1 && (file_name == SUCCESS_FILE || file_name == BAD_RECORDS_FILE);
        let is_job_output = if metadata.is_dir() {
            entry.depth() < max_depth && entry.path().read_dir().is_ok_and(|mut entries| entries.next().is_some())
        } else {
            metadata.is_file() && (is_marker || is_part_name(file_name))
        };
        let name = text::format_path(entry.path().strip_prefix(target).unwrap_or(entry.path()));
        if !is_job_output {
            bail_usage!("--overwrite will not replace {output_name}: it contains {name}, which mrstream did not write");
        }
        if input_ids.contains(&(metadata.dev(), metadata.ino())) {
            bail_usage!("--overwrite will not replace {output_name}: its file {name} is an input of this job");
        }
    }
    Ok(true)
}

fn is_part_name(name: &OsStr) -> bool {
    let path = Path::new(name);
    let stem = if Codec::from_path(path).is_some() { path.file_stem().unwrap_or_default() } else { name };
    let digits = stem.as_encoded_bytes().strip_prefix(b"part-").unwrap_or_default();
    digits.len() >= 5 && digits.iter().all(u8::is_ascii_digit)
}
