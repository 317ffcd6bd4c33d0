//! The table of subcommands, which drives dispatch, help, completions and the manual page.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Arg, Command, CommandFactory, ValueHint};

use super::arguments::HELP_WIDTH;
use super::execute::{convert_to_native_exit_code, print_result};
use super::{check, example, hadoop, manual, pipeline, trace, tracker};
use crate::frontend::native::JobArgs;

const EXIT_STATUS_HELP: &str = "0 is success, 1 a failed job, and 2 a usage error or a missing input.";
/// The number of leading entries of `SUBCOMMANDS` that `-h` lists.
const SHORT_HELP_SUBCOMMAND_COUNT: usize = 9;

/// An entry of the subcommand table.
pub struct Subcommand {
    name: &'static str,
    /// Builds the definition for help, completions and the manual page.
    build_command: fn() -> Command,
    /// Runs the subcommand. The first argument is its name.
    pub run: fn(&[OsString]) -> ExitCode,
}

const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "run",
        build_command: pipeline::PipelineArgs::command,
        run: |arguments| convert_to_native_exit_code(pipeline::run_pipeline(arguments)),
    },
    Subcommand {
        name: "example",
        build_command: example::ExampleArgs::command,
        run: |arguments| convert_to_native_exit_code(example::run_example(arguments)),
    },
    Subcommand {
        name: "trace",
        build_command: || add_job_options(trace::TraceArgs::command()),
        run: |arguments| convert_to_native_exit_code(trace::run_trace(arguments)),
    },
    Subcommand {
        name: "check",
        build_command: || add_job_options(check::CheckArgs::command()),
        run: |arguments| convert_to_native_exit_code(check::run_check(arguments)),
    },
    Subcommand {
        name: "jobs",
        build_command: tracker::JobsArgs::command,
        run: |arguments| convert_to_native_exit_code(tracker::print_jobs(arguments)),
    },
    Subcommand {
        name: "logs",
        build_command: tracker::LogsArgs::command,
        run: |arguments| convert_to_native_exit_code(tracker::print_logs(arguments)),
    },
    Subcommand {
        name: "kill",
        build_command: tracker::KillArgs::command,
        run: |arguments| convert_to_native_exit_code(tracker::kill_job(arguments)),
    },
    Subcommand {
        name: "ui",
        build_command: tracker::UiArgs::command,
        run: |arguments| convert_to_native_exit_code(tracker::serve_ui(arguments)),
    },
    Subcommand {
        name: "hadoop",
        build_command: || build_dialect_command("Run a job with Hadoop Streaming's arguments"),
        run: |arguments| hadoop::run_hadoop(&arguments[1..], false),
    },
    Subcommand {
        name: "madoop",
        build_command: || build_dialect_command("Run a job with madoop's arguments"),
        run: |arguments| hadoop::run_madoop(&arguments[1..]),
    },
    Subcommand {
        name: "shims",
        build_command: hadoop::ShimsArgs::command,
        run: |arguments| convert_to_native_exit_code(hadoop::write_shims(arguments)),
    },
    Subcommand {
        name: "completions",
        build_command: manual::CompletionsArgs::command,
        run: |arguments| convert_to_native_exit_code(manual::print_completions(arguments)),
    },
    Subcommand {
        name: "man",
        build_command: manual::ManArgs::command,
        run: |arguments| {
            convert_to_native_exit_code(manual::show_man_page(arguments, build_root_command(), EXIT_STATUS_HELP))
        },
    },
];

pub fn find_subcommand(name: &str) -> Option<&'static Subcommand> {
    SUBCOMMANDS.iter().find(|subcommand| subcommand.name == name)
}

/// Prints the help of the subcommand `name`, or the general help if `name` is absent or unknown.
pub fn print_help(name: Option<&OsString>) -> ExitCode {
    if let Some(name) = name
        && let Some(subcommand) = name.to_str().and_then(find_subcommand)
    {
        return (subcommand.run)(&[name.clone(), "--help".into()]);
    }
    convert_to_native_exit_code(print_result(&build_job_command_with_help(false).render_long_help().to_string()))
}

fn add_job_options(command: Command) -> Command {
    command.args(JobArgs::command().get_arguments()).groups(JobArgs::command().get_groups())
}

/// Builds a placeholder definition for a subcommand with another program's argument syntax, which clap does not parse.
fn build_dialect_command(about: &'static str) -> Command {
    let arguments = Arg::new("ARGS").num_args(0..).allow_hyphen_values(true).value_hint(ValueHint::AnyPath);
    Command::new("").about(about).arg(arguments.help("Arguments of the emulated program; --help lists them"))
}

fn build_subcommands() -> impl Iterator<Item = Command> {
    SUBCOMMANDS.iter().map(|subcommand| (subcommand.build_command)().name(subcommand.name))
}

/// Builds the definition of the whole command line, for completions and the manual page.
pub fn build_root_command() -> Command {
    build_job_command()
        .subcommands(build_subcommands())
        .disable_help_subcommand(true)
        .args_conflicts_with_subcommands(true)
}

/// Builds the definition of a native job's arguments.
pub fn build_job_command() -> Command {
    JobArgs::command()
        .max_term_width(HELP_WIDTH)
        .override_usage("mrstream [OPTIONS] [INPUT]...   or   mrstream COMMAND ...")
}

/// Adds the list of subcommands to the help of `build_job_command`. This function is separate so that running a job
/// avoids the cost of building the subcommand definitions.
pub fn build_job_command_with_help(is_short_help: bool) -> Command {
    if is_short_help {
        let names: Vec<_> =
            SUBCOMMANDS[..SHORT_HELP_SUBCOMMAND_COUNT].iter().map(|subcommand| subcommand.name).collect();
        return build_job_command()
            .help_template("{about}\n\n{usage-heading} {usage}\n\n{positionals}\n{options}{after-help}")
            .after_help(format!("Commands: {}; more in --help", names.join(" ")));
    }
    let rows: String = build_subcommands()
        .map(|command| format!("  {:13}{}\n", command.get_name(), command.get_about().unwrap_or_default()))
        .collect();
    build_job_command().after_help(format!("Commands:\n{rows}\nExit status: {EXIT_STATUS_HELP}"))
}
