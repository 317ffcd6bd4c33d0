//! The subcommands that emulate Hadoop's programs and madoop.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::arguments::parse_arguments;
use super::execute::{JobLauncher, convert_to_exit_code, print_result};
use crate::engine::spec::JobSpec;
use crate::frontend::hadoop::{
    self, ExtensionArgs, HadoopOptions, Namespace, Properties, Workspace, log, madoop, shims,
};
use crate::model::error::{Error, Result};
use crate::model::event::JobOutcome;
use crate::reporting::{CompatLogger, print_diagnostic};
use crate::util::text;

/// Write shims for hadoop, hdfs, mapred, yarn and madoop
#[derive(Parser)]
pub struct ShimsArgs {
    /// The directory to use as HADOOP_HOME; the shims go in DIR/bin
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn write_shims(arguments: &[OsString]) -> Result<JobOutcome> {
    let profile = shims::write_shims(&parse_arguments::<ShimsArgs>(arguments).directory)?;
    print_result(&format!("# Add these lines to your shell profile:\n{profile}"))
}

/// Handles a call from a shim. The first argument is the name of the emulated program.
pub fn run_shim(arguments: &[OsString]) -> ExitCode {
    match arguments {
        [program, rest @ ..] if program == "madoop" => run_madoop(rest),
        [_, option, _, rest @ ..] if option == "--config" => run_hadoop(rest, true),
        _ => run_hadoop(arguments.get(1..).unwrap_or_default(), true),
    }
}

fn has_flag(arguments: &[OsString], flag: &str) -> bool {
    arguments.iter().any(|argument| argument == flag)
}

/// Emulates `hadoop ARGUMENTS`. If `defaults_to_hdfs` is true, a job's paths refer to the emulated HDFS unless `-fs`
/// selects the local file system.
pub fn run_hadoop(arguments: &[OsString], defaults_to_hdfs: bool) -> ExitCode {
    let subcommand_arguments = arguments.get(1..).unwrap_or_default();
    let result = match arguments.first().and_then(|subcommand| subcommand.to_str()) {
        Some("fs" | "dfs") => return ExitCode::from(hadoop::fs::run_fs_command(subcommand_arguments)),
        Some("version") => print_result(&format!(
            "Hadoop {}\nThis is mrstream {}, which emulates it.\n",
            hadoop::VERSION,
            env!("CARGO_PKG_VERSION")
        )),
        Some("dfsadmin") if has_flag(subcommand_arguments, "-safemode") => print_result("Safe mode is OFF\n"),
        Some("dfsadmin") => print_result("There is no cluster: mrstream stores HDFS in a local directory.\n"),
        // Cluster setup commands are no-ops. In particular, `namenode -format` must not delete anything.
        Some("namenode" | "classpath" | "--daemon") => print_result(""),
        Some("streaming") => run_streaming_job(subcommand_arguments, defaults_to_hdfs),
        _ => run_streaming_job(arguments, defaults_to_hdfs),
    };
    convert_to_exit_code(result, |error| if matches!(error, Error::InvalidPath(_)) { 5 } else { 1 })
}

/// Returns mrstream's extension options, and the base spec that a dialect then configures.
fn create_base_spec(options: &HadoopOptions) -> Result<(ExtensionArgs, JobSpec)> {
    let args = ExtensionArgs::from_options(options)?;
    let spec = args.create_spec()?;
    Ok((args, spec))
}

fn run_in_workspace(
    args: ExtensionArgs,
    mut spec: JobSpec,
    options: &HadoopOptions,
    namespace: &Namespace,
    logger: CompatLogger,
) -> Result<JobOutcome> {
    let _workspace = Workspace::create(&mut spec, options, namespace)?;
    JobLauncher::new(&args.run).with_compat_logger(logger).run_job(spec)
}

/// Builds the spec for Hadoop Streaming `arguments` without running it, for `trace` and `check`.
pub fn build_streaming_spec(arguments: &[OsString]) -> Result<(JobSpec, Option<Workspace>)> {
    let options = HadoopOptions::parse(arguments)?;
    let namespace = Namespace::new(false);
    let (_, mut spec) = create_base_spec(&options)?;
    let properties = Properties::from_options(&options, &namespace)?;
    for warning in hadoop::configure_job(&mut spec, &options, &properties, &namespace)? {
        print_diagnostic(warning);
    }
    let workspace = Workspace::create(&mut spec, &options, &namespace)?;
    Ok((spec, workspace))
}

fn run_streaming_job(arguments: &[OsString], defaults_to_hdfs: bool) -> Result<JobOutcome> {
    let options = HadoopOptions::parse(arguments)?;
    if options.contains_any(&["help", "h", "info"]) {
        return print_result(hadoop::USAGE);
    }
    let is_local =
        options.get_all(&["fs"]).any(|name| name == "local" || name.as_encoded_bytes().starts_with(b"file:"));
    let namespace = Namespace::new(defaults_to_hdfs && !is_local);
    let properties = Properties::from_options(&options, &namespace)?;
    if options.contains_any(&["verbose"]) {
        for (name, value) in properties.iter() {
            eprintln!("STREAM: {}={}", text::escape_bytes(name.as_bytes()), text::escape_bytes(value));
        }
    }
    let (args, mut spec) = create_base_spec(&options)?;
    for warning in hadoop::configure_job(&mut spec, &options, &properties, &namespace)? {
        eprint!("{}", log::format_log_line("WARN", "streaming.StreamJob", &warning));
    }
    let output_uri = spec.output.path.as_deref().map(|path| namespace.format_uri(path)).unwrap_or_default();
    let logger = CompatLogger {
        writes_to_stdout: false,
        format_event: Box::new(move |event, view| log::format_event(event, view, &output_uri)),
    };
    run_in_workspace(args, spec, &options, &namespace, logger)
}

/// Emulates `madoop ARGUMENTS`.
pub fn run_madoop(arguments: &[OsString]) -> ExitCode {
    let result = if has_flag(arguments, "--version") {
        print_result(&format!("Madoop {} (mrstream {})\n", madoop::VERSION, env!("CARGO_PKG_VERSION")))
    } else if has_flag(arguments, "--example") {
        madoop::write_example().and_then(print_result)
    } else if has_flag(arguments, "-h") || has_flag(arguments, "--help") {
        print_result(madoop::USAGE)
    } else {
        run_madoop_job(arguments)
    };
    convert_to_exit_code(result, |_| 1)
}

fn run_madoop_job(arguments: &[OsString]) -> Result<JobOutcome> {
    let options = HadoopOptions::parse(arguments)?;
    let namespace = Namespace::new(false);
    let (args, mut spec) = create_base_spec(&options)?;
    let properties = Properties::from_options(&options, &namespace)?;
    for warning in madoop::configure_job(&mut spec, &options, &properties)? {
        print_diagnostic(warning);
    }
    let output_path = spec.output.path.clone().unwrap_or_default();
    let logger = CompatLogger {
        writes_to_stdout: true,
        format_event: Box::new(move |event, _| madoop::format_event(event, &output_path)),
    };
    run_in_workspace(args, spec, &options, &namespace, logger)
}
