//! The options of a single job. clap uses the doc comments of fields and variants as help text.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::BString;
use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum, value_parser};

use super::run::RunArgs;
use super::values::{self, KeySpecs};
use crate::data::format::{HeaderMode, ReadOptions, list_format_names};
use crate::engine::spec::ReducerCount;
use crate::model::error::{Result, bail_usage};

const ABOUT_TEXT: &str = "\
Run a mapper and a reducer, in any language, as a parallel MapReduce job.

  mrstream -m map.py -r reduce.py books/               results on stdout
  mrstream -m map.py -r :sum -R auto -o out logs/*.gz  part files, on all cores
  mrstream example wordcount                           a job to start from";

/// The unvalidated arguments of one job, from the command line or from a pipeline step.
#[derive(Debug, Clone, Parser)]
#[command(name = "mrstream", version, about = ABOUT_TEXT)]
pub struct JobArgs {
    /// Files, directories or globs; `-` or nothing reads stdin
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,

    /// A script or a command line [default: identity]
    #[arg(short, long, value_name = "CMD")]
    pub mapper: Option<OsString>,

    /// Shrinks sorted map output; may run many times
    #[arg(short, long, value_name = "CMD")]
    pub combiner: Option<OsString>,

    /// Reads map output sorted by key [default: identity]
    ///
    /// Built in: :sum, :count, :min, :max, :mean, :count-distinct, :collect and :top:K.
    #[arg(short, long, value_name = "CMD")]
    pub reducer: Option<OsString>,

    /// Write part files to DIR, not to stdout
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,

    /// 0 is map-only; auto is one per core
    #[arg(short = 'R', long, value_name = "N|auto", default_value = "1", value_parser = values::parse_reducer_count)]
    pub reducers: ReducerCount,

    #[command(flatten)]
    pub run: RunArgs,

    /// Read the subdirectories of input directories too
    #[arg(long, help_heading = "Input", hide_short_help = true)]
    pub recursive: bool,

    /// How to treat each file's header [default: mappers that are shown to need it get it]
    #[arg(long, value_name = "MODE", help_heading = "Input", hide_short_help = true)]
    pub header: Option<HeaderOption>,

    /// The header is the first N lines, not the first record; implies --header repeat
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Input", hide_short_help = true)]
    pub header_lines: Option<u64>,

    /// The record format [default: csv for .csv files, else lines]
    #[arg(long, help_heading = "Input", hide_short_help = true)]
    #[arg(value_parser = PossibleValuesParser::new(list_format_names()))]
    pub format: Option<String>,

    /// Split input only after STR, such as '\n\n' for paragraphs
    #[arg(long, value_name = "STR", value_parser = OsStringValueParser::new().try_map(values::parse_escaped_bytes), allow_hyphen_values = true)]
    #[arg(conflicts_with = "format", group = "record_boundary", help_heading = "Input", hide_short_help = true)]
    pub record_delimiter: Option<BString>,

    /// A record begins at each line that starts with STR, such as '>' for FASTA
    #[arg(long, value_name = "STR", value_parser = OsStringValueParser::new().try_map(values::parse_escaped_bytes), allow_hyphen_values = true)]
    #[arg(conflicts_with = "format", group = "record_boundary", help_heading = "Input", hide_short_help = true)]
    pub record_prefix: Option<BString>,

    /// A record is N lines, such as 4 for FASTQ
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(conflicts_with = "format", group = "record_boundary", help_heading = "Input", hide_short_help = true)]
    pub lines_per_record: Option<u32>,

    /// Transcode input without a byte-order mark to UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = values::parse_encoding, help_heading = "Input", hide_short_help = true)]
    pub encoding: Option<&'static encoding_rs::Encoding>,

    /// Leave byte-order marks, encodings and line endings unchanged
    #[arg(long, conflicts_with = "encoding", help_heading = "Input", hide_short_help = true)]
    pub raw: bool,

    /// Give each map task about this much input, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size, group = "split_policy", help_heading = "Splitting", hide_short_help = true)]
    pub split_size: Option<u64>,

    /// Give each map task N records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..u64::MAX), group = "split_policy")]
    #[arg(help_heading = "Splitting", hide_short_help = true)]
    pub lines_per_task: Option<u64>,

    /// Split large files without validating that the mapper gives the same result in parts
    #[arg(long, conflicts_with = "no_split", help_heading = "Splitting", hide_short_help = true)]
    pub force_split: bool,

    /// Give each whole file to one mapper
    #[arg(long, group = "split_policy", help_heading = "Splitting", hide_short_help = true)]
    pub no_split: bool,

    /// Let small files share a mapper, which then gets no input-file variables
    #[arg(long, conflicts_with = "lines_per_task", help_heading = "Splitting", hide_short_help = true)]
    pub pack_files: bool,

    /// The key is the first N fields
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u16).range(1..), help_heading = "Keys", hide_short_help = true)]
    pub key_fields: u16,

    /// The field separator [default: a tab]
    #[arg(long, value_name = "STR", value_parser = OsStringValueParser::new().try_map(values::parse_escaped_bytes), allow_hyphen_values = true)]
    #[arg(help_heading = "Keys", hide_short_help = true)]
    pub separator: Option<BString>,

    /// Order by sort(1) key specs over the whole line, such as '-k1,1 -k2,2nr'
    #[arg(long, value_name = "SPECS", value_parser = values::parse_key_specs, allow_hyphen_values = true, help_heading = "Keys", hide_short_help = true)]
    pub sort_by: Option<KeySpecs>,

    /// Choose the reducer by these fields, such as '-k1,1' [default: the key]
    #[arg(long, value_name = "SPECS", value_parser = values::parse_key_specs, allow_hyphen_values = true, help_heading = "Keys", hide_short_help = true)]
    pub partition_by: Option<KeySpecs>,

    /// Give reducers ranges of keys, so that the parts in order are sorted
    #[arg(long, help_heading = "Keys", hide_short_help = true)]
    pub total_order: bool,

    /// Replace an earlier job's DIR once this job has succeeded
    #[arg(long, requires = "output", help_heading = "Output", hide_short_help = true)]
    pub overwrite: bool,

    /// Put each line, without its first field, in a subdirectory named after that field
    #[arg(long, requires = "output", help_heading = "Output", hide_short_help = true)]
    pub output_by_key: bool,

    /// Compress the output
    #[arg(long, value_name = "FORMAT", help_heading = "Output", hide_short_help = true)]
    pub compress: Option<Compression>,

    /// Fail on a record longer than SIZE
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = values::parse_size, help_heading = "Resources", hide_short_help = true)]
    pub max_record: u64,

    /// Declare a file or directory that the commands read, for a checkpoint without ptrace; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Commands", hide_short_help = true)]
    pub file: Vec<PathBuf>,

    /// Count exit status N as success; may be repeated
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = "Commands", hide_short_help = true)]
    pub allow_exit: Vec<u8>,

    /// Skip up to N records on which the mapper fails, and list them
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Failures", hide_short_help = true)]
    pub skip_bad_records: u64,
}

/// The value of `--header`: what the first record of each file is.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum HeaderOption {
    /// A header, to be dropped
    Skip,
    /// A header, which every mapper of that file gets first
    Repeat,
    /// Data
    None,
}

/// The value of `--compress`.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

/// Applies `--header` and `--header-lines` to `options`.
pub fn set_header_options(
    options: &mut ReadOptions,
    header: Option<HeaderOption>,
    line_count: Option<u64>,
) -> Result<()> {
    options.header_line_count = line_count;
    options.header = match (header, line_count) {
        (Some(HeaderOption::None), Some(_)) => {
            bail_usage!("--header-lines conflicts with --header none")
        }
        (Some(HeaderOption::None), None) => HeaderMode::Absent,
        (Some(HeaderOption::Skip), _) => HeaderMode::Skip,
        (Some(HeaderOption::Repeat), _) | (None, Some(_)) => HeaderMode::Repeat,
        (None, None) => HeaderMode::Unknown,
    };
    Ok(())
}
