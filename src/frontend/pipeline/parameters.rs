//! Substitutes `{{name}}` placeholders. Double braces do not conflict with the shell's `$name` or awk's `{name}`.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::error::{Result, bail_usage};
use crate::util::suggest::format_suggestion;
use crate::util::text;

/// The values from `[params]` and `--set`, by parameter name.
#[derive(Default)]
pub struct Parameters(pub BTreeMap<String, String>);

/// Returns true if `name` has the syntax of a parameter name or a step name.
pub fn is_valid_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|character| character.is_alphanumeric() || "_-".contains(character))
}

/// Returns the byte range and parameter name of each placeholder in `text`.
pub fn find_placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices("}}").filter_map(|(end, _)| {
        let start = text[..end].rfind("{{")?;
        let name = text[start + 2..end].trim();
        is_valid_name(name).then_some((start..end + 2, name))
    })
}

impl Parameters {
    /// Replaces each placeholder with `format_value(prefix, value)`, where `prefix` is the output so far.
    fn replace_placeholders(&self, text: &str, mut format_value: impl FnMut(&str, &str) -> String) -> Result<String> {
        let mut output = String::new();
        let mut offset = 0;
        for (span, name) in find_placeholders(text) {
            let Some(value) = self.0.get(name) else {
                let suggestion = format_suggestion(name, self.0.keys().map(String::as_str));
                bail_usage!(
                    "the parameter {name} has no value{suggestion}\nPass --set {name}=VALUE, or add a default under [params]."
                );
            };
            output += &text[offset..span.start];
            output += &format_value(&output, value);
            offset = span.end;
        }
        Ok(output + &text[offset..])
    }

    /// Replaces each placeholder in `text` with its value, verbatim.
    pub fn substitute(&self, text: &str) -> Result<String> {
        self.replace_placeholders(text, |_, value| value.to_owned())
    }

    /// Replaces each placeholder in `command` so that the shell never interprets its value. A value that needs quoting
    /// is passed in an environment variable, whose `NAME=VALUE` is appended to `variables`.
    pub fn substitute_in_command(&self, command: &str, variables: &mut Vec<String>) -> Result<String> {
        let is_single_placeholder = find_placeholders(command).any(|(span, _)| span.len() == command.len());
        self.replace_placeholders(command, |prefix, value| {
            let quoted_value = text::quote_shell_word(value.as_bytes());
            if is_single_placeholder || quoted_value == value {
                return quoted_value;
            }
            let name = format!("MRSTREAM_PARAMETER_{}", variables.len() + 1);
            variables.push(format!("{name}={value}"));
            if shlex::split(prefix).is_some() {
                // The placeholder is outside quotes.
                format!("\"${{{name}}}\"")
            } else if shlex::split(&format!("{prefix}'")).is_some() {
                // The placeholder is inside single quotes, which must be closed around the expansion.
                format!("'\"${{{name}}}\"'")
            } else {
                // The placeholder is inside double quotes.
                format!("${{{name}}}")
            }
        })
    }
}
