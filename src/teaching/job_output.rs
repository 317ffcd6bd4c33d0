//! Redirects a job's output to a temporary directory, and reads it back.

use std::path::Path;

use crate::data::format::{BomPolicy, ReadOptions};
use crate::data::input::FileSplit;
use crate::data::output::PartPolicy;
use crate::data::records::{Framing, LineEndings};
use crate::data::storage::{self, SubdirectoryPolicy};
use crate::engine::spec::JobSpec;
use crate::model::error::Result;
use crate::util::sys::temp_directory::TempDirectory;

/// Makes `spec` write uncompressed part files to the returned temporary directory instead of its configured output.
/// Also disables its checkpoint and partial aggregation.
pub fn redirect_output(spec: &mut JobSpec) -> Result<TempDirectory> {
    let temp_directory = TempDirectory::create_in_or_default(spec.resources.temp_directory.as_deref())?;
    spec.output.path = Some(temp_directory.path().join("output"));
    spec.resources.extra_temp_directories.push(temp_directory.path().to_owned());
    spec.output.overwrite = false;
    spec.output.codec = None;
    spec.output.part_policy = PartPolicy::All;
    spec.output.is_by_key = false;
    spec.checkpoint = None;
    spec.commands.streams.disable_partial_aggregation();
    Ok(temp_directory)
}

/// Calls `visit` with the file index and text of each line under `path`, which is a file or a directory.
pub fn visit_output_lines(
    path: &Path,
    spec: &JobSpec,
    line_endings: LineEndings,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let read_options = ReadOptions {
        bom_policy: if line_endings == LineEndings::Raw { BomPolicy::Keep } else { BomPolicy::Decode },
        line_endings,
        limits: spec.input.sources[0].read_options.limits,
        ..ReadOptions::for_job_output()
    };
    let subdirectory_policy = if spec.output.is_by_key { SubdirectoryPolicy::Read } else { SubdirectoryPolicy::Skip };
    let files = storage::discover_inputs(Path::new(""), &[path.to_owned()], subdirectory_policy)?;
    for (file_index, file) in files.iter().enumerate() {
        let mut reader = FileSplit::from_whole_file(file).open(&read_options)?;
        while let Some(batch) = reader.records.next_batch()? {
            for line in Framing::Lines.split_records(batch) {
                visit(file_index, Framing::Lines.strip_terminator(line));
            }
        }
    }
    Ok(())
}
