//! The madoop front end. madoop partitions by MD5, sorts whole lines, and writes no part for an empty partition.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::components::get_reducer_count;
use super::properties::{MAPS, PARTITIONER, REDUCES, SUPPORTED_PROPERTIES};
use super::{HadoopOptions, Properties, streaming, warnings};
use crate::data::format::{BomPolicy, RecordBoundary};
use crate::data::key::{KeyConfig, PartitionHash, ShuffleRecordFormat};
use crate::data::records::LineEndings;
use crate::engine::spec::{JobSpec, ReducerCount};
use crate::engine::task::{EmptyPartitionPolicy, StreamConfig};
use crate::model::error::{IoContext, Result, bail_usage};
use crate::model::event::{Event, JobOutcome};
use crate::model::id::Phase;
use crate::process::CommandText;
use crate::teaching::examples;
use crate::util::sys::fs::write_text_file;
use crate::util::text;

/// The madoop release that mrstream emulates.
pub const VERSION: &str = "1.3.2";

/// The output of `madoop --help`.
pub const USAGE: &str = "\
usage: madoop -input PATH -output DIR -mapper FILE -reducer FILE
              [-numReduceTasks N] [-partitioner FILE] [-combiner FILE] [-v]
       madoop --example | --version

mrstream's replacement for madoop. -numReduceTasks sets the maximum number of reducers (default: 4).
";

/// The maximum number of bytes of a file that madoop passes to one mapper.
const MAX_SPLIT_SIZE: u64 = 10 << 20;

const DEFAULT_REDUCER_COUNT: usize = 4;

/// Configures `spec`, which must hold the native defaults, as a madoop job. Returns the warnings to print.
pub fn configure_job(spec: &mut JobSpec, options: &HadoopOptions, properties: &Properties) -> Result<Vec<String>> {
    if let Some(setting) = find_unsupported_setting(options, properties) {
        bail_usage!("madoop does not support {setting}; remove it, or run the job with hadoop");
    }
    let reducer_count = get_reducer_count(properties, DEFAULT_REDUCER_COUNT)?;
    if reducer_count == 0 {
        bail_usage!("-numReduceTasks is 0, but madoop requires at least one reducer");
    }

    spec.input.sources[0].mapper = Some(create_command(options.get_required("mapper")?, None));
    spec.commands.reducer = Some(create_command(options.get_required("reducer")?, None));
    spec.commands.combiner = options.get_one("combiner").map(|program| create_command(program, None));
    spec.commands.partitioner =
        options.get_one("partitioner").map(|program| create_command(program, Some(reducer_count.to_string().into())));
    spec.output.path = Some(options.get_required("output")?.into());
    streaming::configure_environment(spec, options, properties)?;

    let read_options = &mut spec.input.sources[0].read_options;
    read_options.bom_policy = BomPolicy::Keep;
    read_options.line_endings = LineEndings::Raw;
    read_options.set_record_boundary(RecordBoundary::Newline);
    spec.input.min_splittable_size = MAX_SPLIT_SIZE + 1;
    spec.commands.streams = StreamConfig::with_line_endings(LineEndings::Any);
    spec.shuffle.keys = KeyConfig {
        hash: PartitionHash::Md5,
        record_format: ShuffleRecordFormat::LineWithNewline,
        ..KeyConfig::default()
    };
    spec.shuffle.reducers = ReducerCount::Exactly(reducer_count);
    spec.shuffle.empty_partition_policy = EmptyPartitionPolicy::SkipTask;
    spec.output.has_success_marker = false;

    let mut warnings = warnings::check_property_spelling(properties);
    options.get_required("input")?;
    spec.input.sources[0].paths.clear();
    for input in options.get_all(&["input"]) {
        spec.input.sources[0].paths.extend(list_input_files(input.as_ref(), &mut warnings)?);
    }
    Ok(warnings)
}

/// Returns the first property or option that madoop would ignore silently. Applying it would produce parts that
/// differ from madoop's.
fn find_unsupported_setting(options: &HadoopOptions, properties: &Properties) -> Option<String> {
    for property in SUPPORTED_PROPERTIES {
        if ![REDUCES, MAPS, PARTITIONER].contains(property) && properties.contains(property) {
            return Some(property[0].to_owned());
        }
    }
    ["inputformat", "outputformat", "inputreader"]
        .into_iter()
        .find(|option| options.contains_any(&[option]))
        .map(|option| format!("-{option}"))
}

/// madoop treats an option's value as the path of a program, and does not split it into words.
fn create_command(program: &OsStr, argument: Option<OsString>) -> CommandText {
    let words = [program.to_owned()].into_iter().chain(argument).collect();
    CommandText::Words { text: program.to_owned(), words }
}

/// Returns the files that `input` names, including hidden files. Empty files are omitted, because madoop starts no
/// mapper for them. Adds a message to `warnings` for each directory entry that is not a file.
fn list_input_files(input: &Path, warnings: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if input.is_dir() {
        for entry in fs::read_dir(input).with_path_context("list", input)? {
            paths.push(entry.with_path_context("list", input)?.path());
        }
        paths.sort();
        for path in paths.extract_if(.., |path| !path.is_file()) {
            warnings.push(format!("Ignoring non-file: {}", text::format_path(&path)));
        }
    } else if input == Path::new("-") {
        // The engine would interpret `-` as stdin.
        paths.push("./-".into());
    } else {
        paths.push(input.to_owned());
    }
    if !paths.iter().any(|path| path.is_file()) {
        bail_usage!("No input: {}", text::format_path(input));
    }
    paths.retain(|path| path.metadata().is_ok_and(|metadata| metadata.len() > 0));
    Ok(paths)
}

/// Returns the line that madoop prints to stdout for `event`, or an empty string if there is none.
pub fn format_event(event: &Event, output_directory: &Path) -> String {
    match event {
        Event::PhaseStarted { phase: Phase::Shuffle, .. } => "INFO: Starting group stage\n".to_owned(),
        Event::PhaseStarted { phase, .. } => format!("INFO: Starting {phase} stage\n"),
        Event::JobFinished { outcome: JobOutcome::Succeeded, .. } => {
            format!("INFO: Output directory: {}\n", text::format_path(output_directory))
        }
        _ => String::new(),
    }
}

/// Writes a word count job to `./example`. Returns a message with the command that runs it.
pub fn write_example() -> Result<&'static str> {
    let directory = Path::new("example");
    let get_script = |name| examples::get_file(&format!("examples-scripts/wordcount/{name}")).unwrap_or_default();
    let files = [
        ("map.py", get_script("map.py")),
        ("reduce.py", get_script("reduce.py")),
        ("input/input01.txt", "Hello World\nBye World\n"),
        ("input/input02.txt", "Hello Hadoop\nGoodbye Hadoop\n"),
    ];
    fs::create_dir(directory)
        .and_then(|()| fs::create_dir(directory.join("input")))
        .with_path_context("create", directory)?;
    for (name, contents) in files {
        write_text_file(&directory.join(name), contents).with_path_context("write in", directory)?;
    }
    Ok(
        "Created example, try:\n\nmadoop -input example/input -output example/output -mapper example/map.py -reducer example/reduce.py\n",
    )
}
