//! Converts `JobArgs` to a `JobSpec`, and rejects conflicting options.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;

use super::job::{Compression, HeaderOption, JobArgs, set_header_options};
use super::values::KeySpecs;
use crate::data::builtin::{AggregateFunction, BuiltinReducer};
use crate::data::codec::Codec;
use crate::data::fields::Separator;
use crate::data::format::{BomPolicy, ReadOptions, RecordBoundary};
use crate::data::input::SplitPolicy;
use crate::data::key::KeyConfig;
use crate::data::records::{LineEndings, ReadLimits};
use crate::data::storage::SubdirectoryPolicy;
use crate::engine::checkpoint::SideFile;

use crate::engine::spec::{CombinedSplitPolicy, JobSpec, ReducerCount};
use crate::engine::task::StreamConfig;
use crate::model::error::{Result, bail_usage};
use crate::process::CommandText;
use crate::util::text;

/// Returns true if `command` is `:` followed by a letter. A `:` by itself is the shell's null command.
fn is_builtin(command: &OsString) -> bool {
    matches!(command.as_encoded_bytes(), [b':', first, ..] if first.is_ascii_alphabetic())
}

/// Returns the built-in function that `command` names, or `None` if `command` is absent or external.
fn parse_builtin(role: &str, command: &Option<OsString>) -> Result<Option<AggregateFunction>> {
    let Some(command) = command.as_ref().filter(|command| is_builtin(command)) else { return Ok(None) };
    let name = text::format_path(command.as_ref());
    match name.parse() {
        Ok(function) => Ok(Some(function)),
        Err(error) => bail_usage!("the {role} {name} cannot be used: {error}"),
    }
}

impl JobArgs {
    /// Defaults `--header` to `none` and `--format` to `lines`, for input that is another job's output.
    pub fn default_to_plain_lines(&mut self) {
        if self.header_lines.is_none() {
            self.header.get_or_insert(HeaderOption::None);
        }
        self.format.get_or_insert_with(|| "lines".to_owned());
    }

    /// Builds the job's spec. Returns a usage error if options conflict.
    pub fn to_spec(&self) -> Result<JobSpec> {
        self.check_map_only()?;
        let mut spec = JobSpec::default();
        self.fill_input(&mut spec)?;
        self.fill_commands(&mut spec)?;
        spec.shuffle.keys = self.build_key_config()?;
        spec.shuffle.reducers = self.reducers;
        spec.shuffle.is_total_order = self.total_order;
        spec.output.path = self.output.clone();
        spec.output.overwrite = self.overwrite;
        spec.output.is_by_key = self.output_by_key;
        spec.output.codec = self.compress.map(|compression| match compression {
            Compression::Gzip => Codec::Gzip,
            Compression::Zstd => Codec::Zstd,
            Compression::Bzip2 => Codec::Bzip2,
        });
        spec.failure_policy.max_bad_records = self.skip_bad_records;
        self.run.fill_spec(&mut spec)?;
        Ok(spec)
    }

    fn fill_input(&self, spec: &mut JobSpec) -> Result<()> {
        let source = &mut spec.input.sources[0];
        if !self.inputs.is_empty() {
            source.paths = self.inputs.clone();
        }
        if self.recursive {
            source.subdirectories = SubdirectoryPolicy::Read;
        }
        source.read_options = self.build_read_options();
        set_header_options(&mut source.read_options, self.header, self.header_lines)?;
        source.mapper = self.mapper.clone().map(CommandText::Line);
        spec.input.split_policy = match (self.split_size, self.lines_per_task, self.no_split) {
            (Some(bytes), ..) => SplitPolicy::Bytes(bytes),
            (_, Some(records), _) => SplitPolicy::Records(records),
            (.., true) => SplitPolicy::Never,
            _ => SplitPolicy::Auto,
        };
        if self.pack_files {
            spec.input.combined_split_policy = CombinedSplitPolicy::Always;
        }
        spec.input.skips_split_validation = self.force_split;
        Ok(())
    }

    fn fill_commands(&self, spec: &mut JobSpec) -> Result<()> {
        let to_command =
            |option: &Option<OsString>| option.clone().filter(|command| !is_builtin(command)).map(CommandText::Line);
        let commands = &mut spec.commands;
        commands.combiner = to_command(&self.combiner);
        commands.reducer = to_command(&self.reducer);
        commands.streams = self.build_stream_config(spec.input.sources[0].read_options.line_endings)?;
        commands.allowed_exit_codes = self.allow_exit.iter().map(|&code| code.into()).collect();
        commands.side_files = self.file.iter().map(|path| SideFile { path: path.clone(), variable: None }).collect();
        Ok(())
    }

    fn build_stream_config(&self, line_endings: LineEndings) -> Result<StreamConfig> {
        if let Some(function) = parse_builtin("mapper", &self.mapper)? {
            bail_usage!("{function} is a reducer, not a mapper; pass it to -r");
        }
        if [&self.combiner, &self.reducer]
            .into_iter()
            .flatten()
            .any(|command| command == "sum" && !Path::new(command).is_file())
        {
            bail_usage!("`sum` is a checksum program; the built-in reducer is :sum");
        }
        let combiner = parse_builtin("combiner", &self.combiner)?;
        let reducer = parse_builtin("reducer", &self.reducer)?;
        let builtin_combiner = match (combiner, reducer) {
            (Some(combiner), Some(reducer)) if combiner != reducer => {
                bail_usage!(
                    "the combiner {combiner} would change the result of {reducer}; omit --combiner, \
                     because {reducer} has its own combiner"
                )
            }
            (Some(combiner), None) if !combiner.is_combinable() => bail_usage!(
                "{combiner} cannot be used as this job's combiner: a combiner may run any number of \
                 times, and its output is not valid as its input\n\
                 Use -r {combiner}, which has its own combiner. With a script reducer, the supported \
                 built-in combiners are :sum, :min, :max and :top:K."
            ),
            _ => combiner.or(reducer).filter(|function| function.has_partial_state()),
        };
        Ok(StreamConfig {
            builtin_combiner,
            builtin_reducer: reducer.map(BuiltinReducer::Function),
            ..StreamConfig::with_line_endings(line_endings)
        })
    }

    /// Rejects `-R 0` together with an option that requires a shuffle.
    fn check_map_only(&self) -> Result<()> {
        if self.reducers != ReducerCount::Exactly(0) {
            return Ok(());
        }
        let shuffle_options = [
            ("--reducer", self.reducer.is_some()),
            ("--combiner", self.combiner.is_some()),
            ("--sort-by", self.sort_by.is_some()),
            ("--partition-by", self.partition_by.is_some()),
            ("--total-order", self.total_order),
        ];
        if let Some((option, _)) = shuffle_options.iter().find(|(_, is_set)| *is_set) {
            bail_usage!("-R 0 is a map-only job, in which {option} has no effect; omit one of the two options");
        }
        Ok(())
    }

    fn build_read_options(&self) -> ReadOptions {
        let mut options = ReadOptions {
            format: self.format.clone(),
            // Transcoding UTF-8 would only replace its invalid bytes.
            encoding: self.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8),

            limits: ReadLimits::new(usize::try_from(self.max_record).unwrap_or(usize::MAX)),
            ..ReadOptions::default()
        };
        if self.raw {
            options.bom_policy = BomPolicy::Keep;
            options.line_endings = LineEndings::Raw;
        }
        if let Some(delimiter) = &self.record_delimiter {
            // Records are framed after line endings have been normalised.
            let delimiter = if self.raw { delimiter.clone() } else { delimiter.replace("\r\n", "\n").into() };
            options.set_record_boundary(RecordBoundary::Delimiter(delimiter));
        } else if let Some(prefix) = &self.record_prefix {
            options.set_record_boundary(RecordBoundary::Prefix(prefix.clone()));
        } else if let Some(line_count) = self.lines_per_record {
            options.set_record_boundary(RecordBoundary::LineCount(line_count));
        }
        options
    }

    fn build_key_config(&self) -> Result<KeyConfig> {
        let separator = self.separator.clone().unwrap_or_else(|| "\t".into());
        if separator.contains(&b'\n') {
            bail_usage!("--separator cannot contain a newline, which ends a record");
        }
        let to_key_specs = |option: &Option<KeySpecs>| option.clone().map_or_else(Vec::new, |specs| specs.0);
        Ok(KeyConfig {
            separator: Separator::new(separator),
            key_field_count: self.key_fields.into(),
            sort_by: to_key_specs(&self.sort_by),
            partition_by: to_key_specs(&self.partition_by),
            ..KeyConfig::default()
        })
    }
}
