//! Parses a subcommand's arguments. The first argument is the subcommand's name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command, Parser};

/// The maximum width of help text, in columns.
pub const HELP_WIDTH: usize = 100;

/// Parses `arguments`. On `--help` or a usage error, clap prints the message and exits the process.
pub fn parse_arguments<A: Parser>(arguments: &[OsString]) -> A {
    let name = format!("mrstream {}", arguments[0].display());
    let matches = A::command().bin_name(name).max_term_width(HELP_WIDTH).get_matches_from(arguments);
    A::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Parses the options of `A`, which may appear anywhere among a job's arguments. Returns them and the job's command
/// line, which starts with `mrstream`. Prints the help and exits if the job has no arguments.
pub fn extract_subcommand_options<A: Parser>(arguments: &[OsString]) -> (A, Vec<OsString>) {
    let command = A::command();
    let mut subcommand_arguments = vec![arguments[0].clone()];
    let mut job_arguments = vec![OsString::from("mrstream")];
    let mut remaining_arguments = arguments[1..].iter().cloned();
    while let Some(argument) = remaining_arguments.next() {
        if let Some(option) = find_long_option(&command, &argument) {
            let has_separate_value = option.get_action().takes_values() && !argument.as_bytes().contains(&b'=');
            subcommand_arguments.push(argument);
            if has_separate_value && let Some(value) = remaining_arguments.next() {
                subcommand_arguments.push(value);
            }
        } else if argument == "-h" || argument == "--help" {
            subcommand_arguments.push(argument);
        } else {
            job_arguments.push(argument);
        }
    }
    if job_arguments.len() == 1 {
        subcommand_arguments.push("--help".into());
    }
    (parse_arguments(&subcommand_arguments), job_arguments)
}

/// Returns the option of `command` that `argument` names as `--NAME` or `--NAME=VALUE`.
fn find_long_option<'a>(command: &'a Command, argument: &OsStr) -> Option<&'a Arg> {
    let name = argument.as_bytes().strip_prefix(b"--")?.split(|&byte| byte == b'=').next()?;
    command.get_arguments().find(|option| option.get_long().is_some_and(|long_name| long_name.as_bytes() == name))
}
