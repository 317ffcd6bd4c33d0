//! Parses a `hadoop fs` command line and dispatches it to the command's handler.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::shell::FsShell;
use super::{copy, modify, query};
use crate::frontend::hadoop::Namespace;
use crate::model::error::{Result, bail_usage};
use crate::util::text;

/// Hadoop's exit code for a command line that it cannot parse.
const USAGE_EXIT_CODE: u8 = 255;

type FsHandler = fn(&mut FsShell) -> Result<()>;

/// The syntax and the handler of one `hadoop fs` command. `name` and `flags` omit the leading `-`.
struct FsCommand {
    name: &'static str,
    flags: &'static [&'static str],
    min_operands: usize,
    handler: FsHandler,
}

impl FsCommand {
    const fn new(name: &'static str, flags: &'static [&'static str], min_operands: usize, handler: FsHandler) -> Self {
        Self { name, flags, min_operands, handler }
    }
}

const COMMANDS: &[FsCommand] = &[
    FsCommand::new("ls", &["R", "d", "h", "C"], 0, query::list_paths),
    FsCommand::new("lsr", &["h"], 0, query::list_paths),
    FsCommand::new("cat", &["ignoreCrc"], 1, query::print_files),
    FsCommand::new("text", &["ignoreCrc"], 1, query::print_files),
    FsCommand::new("head", &[], 1, query::print_files),
    FsCommand::new("tail", &[], 1, query::print_files),
    FsCommand::new("du", &["s", "h"], 0, query::print_disk_usage),
    FsCommand::new("dus", &["h"], 0, query::print_disk_usage),
    FsCommand::new("count", &["h"], 1, query::print_disk_usage),
    FsCommand::new("test", &["e", "d", "f", "s", "z"], 1, query::test_path),
    FsCommand::new("mkdir", &["p"], 1, modify::create_directories),
    FsCommand::new("touchz", &[], 1, modify::touch_files),
    FsCommand::new("touch", &[], 1, modify::touch_files),
    FsCommand::new("rm", &["r", "R", "f", "rf", "skipTrash", "safely"], 1, modify::remove_paths),
    FsCommand::new("rmr", &["f", "skipTrash"], 1, modify::remove_paths),
    FsCommand::new("rmdir", &["-ignore-fail-on-non-empty"], 1, modify::remove_paths),
    FsCommand::new("mv", &[], 2, copy::transfer_paths),
    FsCommand::new("cp", &["f", "p", "d"], 2, copy::transfer_paths),
    FsCommand::new("put", &["f", "p", "l", "d"], 1, copy::transfer_paths),
    FsCommand::new("copyFromLocal", &["f", "p", "l", "d"], 1, copy::transfer_paths),
    FsCommand::new("get", &["f", "p", "crc", "ignoreCrc"], 1, copy::transfer_paths),
    FsCommand::new("copyToLocal", &["f", "p", "crc", "ignoreCrc"], 1, copy::transfer_paths),
    FsCommand::new("getmerge", &["nl", "skip-empty-file"], 2, copy::merge_files),
    FsCommand::new("appendToFile", &[], 2, copy::append_files),
    // These commands are no-ops, because the emulated HDFS has one user and one replica.
    FsCommand::new("chmod", &["R"], 2, |_| Ok(())),
    FsCommand::new("chown", &["R"], 2, |_| Ok(())),
    FsCommand::new("chgrp", &["R"], 2, |_| Ok(())),
    FsCommand::new("setrep", &["R", "w"], 2, |_| Ok(())),
    FsCommand::new("expunge", &[], 0, |_| Ok(())),
];

/// Runs `hadoop fs` with `arguments`, and returns the exit code.
pub fn run_fs_command(arguments: &[OsString]) -> u8 {
    let namespace = Namespace::new(true);
    let (mut shell, handler) = match parse_arguments(arguments, &namespace) {
        Ok(parsed) => parsed,
        Err(error) => {
            eprintln!("{error}");
            return USAGE_EXIT_CODE;
        }
    };
    let result = handler(&mut shell).and_then(|()| shell.flush_stdout());
    shell.report_result(result);
    u8::from(shell.has_failed)
}

fn parse_arguments<'a>(arguments: &'a [OsString], namespace: &'a Namespace) -> Result<(FsShell<'a>, FsHandler)> {
    let mut arguments = arguments.iter().map(|argument| argument.as_bytes()).peekable();
    // Generic options, such as `-D dfs.replication=1`, have no effect.
    while let Some(option) = arguments.next_if(|argument| matches!(*argument, [b'-', b'D', ..] | b"-fs" | b"-conf")) {
        if !option.contains(&b'=') {
            arguments.next();
        }
    }
    let command = find_command(arguments.next().unwrap_or_default())?;
    let FsCommand { name, min_operands, .. } = *command;
    let mut flags = Vec::new();
    while let Some(argument) = arguments.next_if(|argument| argument.len() > 1 && argument.starts_with(b"-")) {
        match command.flags.iter().find(|flag| flag.as_bytes() == &argument[1..]) {
            Some(flag) => flags.push(*flag),
            None if argument == b"--" => break,
            None => bail_usage!("-{name}: Illegal option {}", text::escape_bytes(argument)),
        }
    }
    let operands: Vec<_> = arguments.collect();
    if operands.len() < min_operands {
        bail_usage!("-{name}: Not enough arguments: expected {min_operands} but got {}", operands.len());
    }
    Ok((FsShell::new(name, flags, operands, namespace), command.handler))
}

fn find_command(argument: &[u8]) -> Result<&'static FsCommand> {
    let name = argument.strip_prefix(b"-");
    let Some(command) = COMMANDS.iter().find(|command| name == Some(command.name.as_bytes())) else {
        let names: Vec<_> = COMMANDS.iter().map(|command| format!("-{}", command.name)).collect();
        bail_usage!("{}: Unknown command\nThe commands are: {}", text::escape_bytes(argument), names.join(" "));
    };
    Ok(command)
}
