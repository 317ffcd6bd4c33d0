//! `mrstream completions` and `mrstream man`, both generated from the clap definition that parses the arguments.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, Parser};
use clap_complete::engine::{
    ArgValueCandidates, ArgValueCompleter, CompletionCandidate, PathCompleter, ValueCompleter,
};
use clap_complete::env::{CompleteEnv, Shells};
use clap_mangen::Man;
use clap_mangen::roff::Roff;

use super::arguments::parse_arguments;
use super::execute::print_result;
use crate::data::builtin::AggregateFunction;
use crate::model::error::{Error, Result};
use crate::model::event::JobOutcome;
use crate::teaching::examples;

/// Print the script that completes mrstream's arguments in a shell
#[derive(Parser)]
#[command(after_help = "For bash, add this line to ~/.bashrc:\n  eval \"$(mrstream completions bash)\"")]
pub struct CompletionsArgs {
    #[arg(value_parser = PossibleValuesParser::new(Shells::builtins().names()))]
    shell: String,
}

/// Show the manual page, or write its source to a pipe or a file
#[derive(Parser)]
pub struct ManArgs {}

/// The variable that the completion script sets when it calls mrstream for candidates. Completion is dynamic because
/// clap's static scripts cannot distinguish an input from a subcommand.
const COMPLETION_VARIABLE: &str = "MRSTREAM_COMPLETE";

pub fn print_completions(arguments: &[OsString]) -> Result<JobOutcome> {
    let args: CompletionsArgs = parse_arguments(arguments);
    let shells = Shells::builtins();
    let completer = shells.completer(&args.shell).expect("clap has validated the shell name");
    let mut script = Vec::new();
    completer
        .write_registration(COMPLETION_VARIABLE, "mrstream", "mrstream", "mrstream", &mut script)
        .map_err(|error| Error::from_io("write the completions", error))?;
    print_result(&String::from_utf8_lossy(&script))
}

/// If `COMPLETION_VARIABLE` is set, prints the completion candidates and exits the process.
pub fn handle_completion_request(build_root_command: fn() -> Command) {
    let build_command =
        || build_root_command().mut_args(add_completer).mut_subcommands(|command| command.mut_args(add_completer));
    CompleteEnv::with_factory(build_command).var(COMPLETION_VARIABLE).complete();
}

/// Adds value completion to an argument that takes a command or an example's name.
fn add_completer(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "mapper" => option.add(ArgValueCompleter::new(complete_path)),
        "combiner" | "reducer" => option.add(ArgValueCompleter::new(complete_builtin_or_path)),
        "name" => {
            option.add(ArgValueCandidates::new(|| examples::list_names().map(CompletionCandidate::new).collect()))
        }
        _ => option,
    }
}

fn complete_path(prefix: &OsStr) -> Vec<CompletionCandidate> {
    PathCompleter::any().complete(prefix)
}

fn complete_builtin_or_path(prefix: &OsStr) -> Vec<CompletionCandidate> {
    let builtins = AggregateFunction::names().filter(|name| name.as_bytes().starts_with(prefix.as_encoded_bytes()));
    builtins.map(CompletionCandidate::new).chain(complete_path(prefix)).collect()
}

/// Opens the manual page in man(1) if stdout is a terminal, and otherwise prints its roff source.
pub fn show_man_page(arguments: &[OsString], root_command: Command, exit_status_help: &str) -> Result<JobOutcome> {
    let ManArgs {} = parse_arguments(arguments);
    let page = render_man_page(root_command, exit_status_help)
        .map_err(|error| Error::from_io("render the manual page", error))?;
    if !io::stdout().is_terminal() {
        return print_result(&page);
    }
    run_man_viewer(&page).map_err(|error| Error::from_io("run man (use --help instead)", error))?;
    Ok(JobOutcome::Succeeded)
}

fn run_man_viewer(page: &str) -> io::Result<()> {
    let mut file = tempfile::Builder::new().suffix(".1").tempfile()?;
    file.write_all(page.as_bytes())?;
    std::process::Command::new("man").arg(file.path()).status()?;
    Ok(())
}

/// Renders one page for all subcommands, so that there is only one file to install.
fn render_man_page(root_command: Command, exit_status_help: &str) -> io::Result<String> {
    let description = root_command.get_about().map(ToString::to_string).unwrap_or_default();
    let mut root_command =
        root_command.about(env!("CARGO_PKG_DESCRIPTION")).mut_args(|option| option.hide_short_help(false));
    root_command.build();
    let mut page = Vec::new();
    let man = Man::new(root_command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    write_verbatim_section(&mut page, "SYNOPSIS", &format_usage(&root_command).replace("\n       ", "\n"))?;
    write_verbatim_section(&mut page, "DESCRIPTION", &description)?;
    man.render_options_section(&mut page)?;
    for subcommand in root_command.get_subcommands() {
        write_subcommand_section(&mut page, &root_command, subcommand)?;
    }
    write_verbatim_section(&mut page, "EXIT STATUS", exit_status_help)?;
    Ok(String::from_utf8_lossy(&page).into_owned())
}

/// Writes the usage, description and options of `subcommand`, except the options that `root_command` also has.
fn write_subcommand_section(page: &mut Vec<u8>, root_command: &Command, subcommand: &Command) -> io::Result<()> {
    let title = format!("MRSTREAM {}", subcommand.get_name().to_uppercase());
    let about = subcommand.get_long_about().or(subcommand.get_about()).map(ToString::to_string).unwrap_or_default();
    write_verbatim_section(page, &title, &format!("{}\n\n{about}", format_usage(subcommand)))?;

    let filtered_command = subcommand.clone().mut_args(|option| {
        let is_job_option = root_command.get_arguments().any(|job_option| job_option.get_help() == option.get_help());
        if is_job_option { option.hide(true) } else { option.hide_short_help(false) }
    });
    let mut options_section = Vec::new();
    Man::new(filtered_command).render_options_section(&mut options_section)?;
    // The options belong to the subcommand's section, so their own headings are dropped.
    for line in options_section.split_inclusive(|&byte| byte == b'\n') {
        if !line.starts_with(b".SH") {
            page.extend_from_slice(line);
        }
    }
    Ok(())
}

/// Writes a section whose `text` keeps its line breaks.
fn write_verbatim_section(page: &mut Vec<u8>, title: &str, text: &str) -> io::Result<()> {
    Roff::new().control("SH", [title]).control("nf", []).text([text.into()]).control("fi", []).to_writer(page)
}

fn format_usage(command: &Command) -> String {
    command.clone().render_usage().to_string().replace("Usage: ", "")
}
