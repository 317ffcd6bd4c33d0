//! The native options that the Hadoop and madoop front ends accept in addition to their own.

use std::ffi::OsString;

use clap::Parser;

use super::options::HadoopOptions;
use crate::data::input::SplitPolicy;
use crate::engine::spec::JobSpec;
use crate::frontend::native::set_header_options;
use crate::frontend::native::{HeaderOption, RunArgs, parse_size};
use crate::model::error::{Error, Result};

/// The parsed values of [`HadoopOptions::native_arguments`].
#[derive(Parser)]
pub struct ExtensionArgs {
    #[command(flatten)]
    pub run: RunArgs,
    #[arg(long)]
    header: Option<HeaderOption>,
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    header_lines: Option<u64>,
    #[arg(long)]
    force_split: bool,
    #[arg(long, conflicts_with = "force_split")]
    no_split: bool,
    #[arg(long, value_parser = parse_size)]
    max_record: Option<u64>,
    #[arg(long)]
    overwrite: bool,
    #[arg(long, default_value = "0")]
    skip_bad_records: u64,
}

impl ExtensionArgs {
    pub fn from_options(options: &HadoopOptions) -> Result<Self> {
        let arguments = [OsString::from("mrstream")].into_iter().chain(options.native_arguments.iter().cloned());
        Self::try_parse_from(arguments).map_err(|error| {
            let message = error.to_string();
            let first_line = message.lines().next().unwrap_or_default();
            Error::Usage(first_line.trim_start_matches("error: ").to_owned())
        })
    }

    /// Returns the default spec with these options set, for a dialect to fill in.
    pub fn create_spec(&self) -> Result<JobSpec> {
        let mut spec = JobSpec::default();
        self.run.fill_spec(&mut spec)?;
        let read_options = &mut spec.input.sources[0].read_options;
        set_header_options(read_options, self.header, self.header_lines)?;
        if let Some(size) = self.max_record {
            read_options.limits.max_record_size = usize::try_from(size).unwrap_or(usize::MAX);
        }
        spec.output.overwrite = self.overwrite;
        spec.input.skips_split_validation = self.force_split;
        if self.no_split {
            spec.input.split_policy = SplitPolicy::Never;
        }
        spec.failure_policy.max_bad_records = self.skip_bad_records;
        Ok(spec)
    }
}
