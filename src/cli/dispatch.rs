//! The entry point, which selects a subcommand, the Hadoop dialect or a native job.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::FromArgMatches;

use super::execute::{JobLauncher, convert_to_native_exit_code};
use super::{hadoop, manual, subcommands};
use crate::engine::backend::slurm::worker;
use crate::frontend::hadoop::shims;
use crate::frontend::native::JobArgs;
use crate::model::error::{Result, bail_usage};
use crate::model::event::JobOutcome;
use crate::process::{trace, watchdog};
use crate::reporting::print_diagnostic;
use crate::util::sys::syscall::LAUNCHER_SUBCOMMAND;
use crate::util::sys::{memory, process, run_launcher};

/// Hadoop options that clap would misparse as a short option with a value, such as `-mapper` as `-m apper`.
const AMBIGUOUS_HADOOP_OPTIONS: &[&str] = &["-mapper", "-combiner", "-reducer", "-output"];

/// Runs mrstream with the arguments of the process.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // A traced command must inherit the signal dispositions unchanged, so the launcher is dispatched first.
    if arguments.get(1).is_some_and(|argument| argument == LAUNCHER_SUBCOMMAND) {
        run_launcher(&arguments[2..]);
    }
    manual::handle_completion_request(subcommands::build_root_command);
    memory::tune_allocator();
    process::initialize_signal_dispositions();

    // Only the first argument can be a subcommand, so an input in any other position can have a subcommand's name.
    let first_argument = arguments.get(1).and_then(|argument| argument.to_str()).unwrap_or_default();
    if let Some(subcommand) = subcommands::find_subcommand(first_argument) {
        return (subcommand.run)(&arguments[1..]);
    }
    match first_argument {
        "help" => subcommands::print_help(arguments.get(2)),
        shims::SUBCOMMAND => hadoop::run_shim(&arguments[2..]),
        worker::WORKER_SUBCOMMAND => worker::run_worker(),
        trace::PROBE_SUBCOMMAND => trace::run_probe(&arguments[2..]),
        watchdog::SUBCOMMAND => {
            watchdog::run_watchdog();
            ExitCode::SUCCESS
        }
        _ if iter_option_arguments(&arguments).any(|argument| argument == "-input") => {
            hadoop::run_hadoop(&arguments[1..], false)
        }
        _ => convert_to_native_exit_code(run_native_job(&arguments)),
    }
}

/// Returns the arguments before `--`, which may be options.
fn iter_option_arguments(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
    arguments.iter().take_while(|argument| *argument != "--")
}

fn run_native_job(arguments: &[OsString]) -> Result<JobOutcome> {
    for argument in iter_option_arguments(arguments) {
        if AMBIGUOUS_HADOOP_OPTIONS.iter().any(|option| argument == option) {
            bail_usage!("{0} is a Hadoop option, which requires -input; did you mean -{0}?", argument.display());
        }
    }
    let matches = subcommands::build_job_command().try_get_matches_from(arguments).unwrap_or_else(|_| {
        // The second parse prints the error or the complete help, and exits.
        let is_short_help = !iter_option_arguments(arguments).any(|argument| argument == "--help");
        subcommands::build_job_command_with_help(is_short_help).get_matches_from(arguments)
    });
    let args = JobArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if args.inputs.is_empty() && io::stdin().is_terminal() {
        eprint!("{}", subcommands::build_job_command_with_help(true).render_help());
        bail_usage!("no INPUT was given and stdin is a terminal; pass a path or pipe data to stdin");
    }
    if let Some(name) = args.inputs.first().filter(|path| !path.exists()).and_then(|path| path.to_str())
        && subcommands::find_subcommand(name).is_some()
    {
        bail_usage!("the input {name} does not exist; a subcommand must be the first argument: mrstream {name} ...");
    }
    if matches!(arguments, [_, path] if path.as_encoded_bytes().ends_with(b".toml")) {
        print_diagnostic(
            "the .toml file is treated as input and its lines are sorted; use `mrstream run` to run it as a pipeline",
        );
    }
    JobLauncher::new(&args.run).run_job(args.to_spec()?)
}
