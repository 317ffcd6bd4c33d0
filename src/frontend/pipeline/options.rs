//! Converts the keys of a pipeline file to arguments, so that clap parses them as it parses the command line.

use std::ops::Range;

use clap::Parser;
use clap::error::ErrorKind;

use super::document::{Document, TomlKey, TomlValue, list_items};
use crate::model::error::Result;

/// One key of a pipeline file and its value, as command-line arguments.
#[derive(Clone)]
pub struct OptionEntry {
    /// The option's long name, without `--`.
    pub name: String,
    pub arguments: Vec<String>,
    pub span: Range<usize>,
}

impl OptionEntry {
    /// Reads `key` and `value` as an option of `A`, and validates the value. The environment variables that pass
    /// parameters to a command are appended to `parameter_variables`.
    pub fn read<A: Parser>(
        document: &Document,
        key: &TomlKey,
        value: &TomlValue,
        parameter_variables: &mut Vec<String>,
    ) -> Result<Self> {
        let command = A::command();
        let name = key.get_ref().to_string();
        let Some(option) = command.get_arguments().find(|option| option.get_long() == Some(&name)) else {
            let option_names = command.get_arguments().filter_map(clap::Arg::get_long);
            let known_keys = option_names.chain(["input", "repeat", "steps", "params"]);
            return Err(document.create_unknown_key_error(key, "option", known_keys));
        };
        let values = read_values(document, &name, value, parameter_variables)?;
        let arguments = if option.get_action().takes_values() {
            values.iter().map(|value| format!("--{name}={value}")).collect()
        } else if values == ["true"] {
            vec![format!("--{name}")]
        } else if values == ["false"] {
            Vec::new()
        } else {
            return Err(document.create_error_at(value.span(), "expected true or false"));
        };
        let entry = Self { name, arguments, span: value.span() };
        match parse_options::<A>([&entry]) {
            // A missing required option is ignored here, because another key may supply it.
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                Err(document.create_error_at(value.span(), format_clap_error(&error)))
            }
            _ => Ok(entry),
        }
    }
}

/// Returns one string for each occurrence of the option `name`, with parameters substituted.
fn read_values(
    document: &Document,
    name: &str,
    value: &TomlValue,
    parameter_variables: &mut Vec<String>,
) -> Result<Vec<String>> {
    match name {
        "env" if let Some(table) = value.get_ref().as_table() => table
            .iter()
            .map(|(variable, value)| Ok(format!("{}={}", variable.get_ref(), document.read_string(value)?)))
            .collect(),
        "mapper" | "combiner" | "reducer" => {
            let template = document.read_literal(value)?;
            let command = document.parameters.substitute_in_command(&template, parameter_variables);
            Ok(vec![document.attach_span(value.span(), command)?])
        }
        _ => list_items(value).into_iter().map(|item| document.read_string(item)).collect(),
    }
}

/// Parses the arguments of `entries` as one command line.
pub fn parse_options<'a, A: Parser>(entries: impl IntoIterator<Item = &'a OptionEntry>) -> Result<A, clap::Error> {
    let arguments = entries.into_iter().flat_map(|entry| &entry.arguments).map(String::as_str);
    A::try_parse_from(["mrstream"].into_iter().chain(arguments))
}

/// Returns clap's message without the usage text and the `--` prefixes, which do not apply to a pipeline file.
pub fn format_clap_error(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines: Vec<_> = message.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    lines.join(" ").trim_start_matches("error: ").replace("'--", "'")
}
