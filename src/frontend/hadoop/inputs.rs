//! Resolves `-input`, and the properties that control input splits.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::classes::JavaClass;
use super::properties::*;
use super::{HadoopOptions, Namespace};
use crate::data::format::HeaderMode;
use crate::data::input::SplitPolicy;
use crate::data::storage::{self, SubdirectoryPolicy, split_outside_braces};
use crate::engine::spec::{CombinedSplitPolicy, JobSpec};
use crate::model::error::{Result, bail_usage};
use crate::util::text;

/// Returns the input files, in the order of the `-input` arguments.
pub fn find_input_files(
    options: &HadoopOptions,
    properties: &Properties,
    namespace: &Namespace,
) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for pattern in options.get_all(&["input"]).flat_map(|value| split_outside_braces(value.as_bytes())) {
        let mut matches = namespace.expand_glob(pattern)?;
        matches.retain(|path| !path.file_name().is_some_and(storage::is_hidden));
        if matches.is_empty() {
            let hint = namespace.get_local_path_hint(pattern);
            bail_usage!("Input path does not exist: {}{hint}", text::escape_bytes(pattern));
        }
        paths.append(&mut matches);
    }
    let is_recursive = properties.get_bool(RECURSIVE, false)?;
    let ignores_subdirectories = properties.get_bool(IGNORE_SUBDIRECTORIES, false)?;
    let subdirectory_policy = if is_recursive {
        SubdirectoryPolicy::Read
    } else if ignores_subdirectories {
        SubdirectoryPolicy::Skip
    } else {
        SubdirectoryPolicy::Reject { option: "-D mapreduce.input.fileinputformat.input.dir.recursive=true" }
    };
    storage::discover_inputs("".as_ref(), &paths, subdirectory_policy)?
        .into_iter()
        .map(|input| namespace.validate_symlinks(input.path))
        .collect()
}

/// Sets the split policy. Explicit split settings apply even if the first line of a file looks like a header.
pub fn configure_splits(spec: &mut JobSpec, properties: &Properties, input_format: JavaClass) -> Result<()> {
    let map_count = properties.get_number::<u64>(MAPS)?;
    let min_split_size = properties.get_number(MIN_SPLIT_SIZE)?;
    spec.input.split_policy = match input_format {
        _ if spec.input.split_policy == SplitPolicy::Never => SplitPolicy::Never,
        JavaClass::NLineInputFormat => {
            SplitPolicy::Records(properties.get_number(LINES_PER_MAP)?.unwrap_or(1).clamp(1, u64::MAX - 1))
        }
        JavaClass::CombineTextInputFormat => match properties.get_number(MAX_SPLIT_SIZE)? {
            None | Some(0) => SplitPolicy::Auto,
            Some(max_split_size) => SplitPolicy::Bytes(max_split_size),
        },
        _ if map_count.is_none() && min_split_size.is_none() => SplitPolicy::Auto,
        _ => SplitPolicy::Blocks { map_count: map_count.unwrap_or(2).max(1), min_size: min_split_size.unwrap_or(1) },
    };
    if input_format == JavaClass::CombineTextInputFormat {
        spec.input.combined_split_policy = CombinedSplitPolicy::UnlessMapperReadsPath;
    }
    let read_options = &mut spec.input.sources[0].read_options;
    if matches!(input_format, JavaClass::NLineInputFormat | JavaClass::CombineTextInputFormat)
        && read_options.header == HeaderMode::Unknown
    {
        read_options.header = HeaderMode::Absent;
    }
    Ok(())
}
