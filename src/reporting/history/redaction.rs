//! Redacts the values of a job's environment variables from its history, because they may be passwords.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;

use crate::engine::spec::JobSpec;
use crate::model::error::Error;
use crate::model::event::{Event, JobOutcome, TaskOutcome};
use crate::model::failure::{CommandFailure, Diagnosis};
use crate::util::text;

/// A shorter value would match unrelated text, so it is redacted only in a `NAME=value` assignment.
const MIN_PATTERN_LENGTH: usize = 6;
/// The minimum length of a pattern's prefix that is redacted at the end of truncated text.
const MIN_TRUNCATED_PATTERN_LENGTH: usize = MIN_PATTERN_LENGTH / 2;
const TRUNCATION_MARKER: &str = "...";
/// Name prefixes of the property variables that configure the job. Their values are not redacted.
const UNREDACTED_PROPERTY_PREFIXES: &[&str] = &[
    "mapred",
    "stream",
    "map_",
    "num_key",
    "io_",
    "fs_defaultFS",
    "fs_default_name",
    "yarn_",
    "PWD",
    "MRSTREAM_ROUND",
];
/// The options that may have their `NAME=value` in the same argument.
const ATTACHED_OPTION_PREFIXES: &[&str] = &["--env=", "-cmdenv=", "--set=", "-jobconf=", "-D"];
/// A property whose name contains one of these words is redacted whatever its prefix.
const CREDENTIAL_WORDS: &[&str] = &["secret", "password", "token", "credential", "_env"];

/// Removes the values of a job's variables from its command line and events.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Sorted by descending value length.
    variables: Vec<SecretVariable>,
    /// Sorted by descending pattern length.
    substitutions: Vec<Substitution>,
}

#[derive(Clone)]
struct SecretVariable {
    name: Vec<u8>,
    value: Vec<u8>,
}

#[derive(Clone, PartialEq)]
struct Substitution {
    /// A form in which a variable's value may appear in printable text.
    pattern: String,
    /// The variable's `$NAME`.
    replacement: String,
}

impl SecretVariable {
    fn new(name: &[u8], value: &[u8]) -> Self {
        Self { name: name.to_vec(), value: value.to_vec() }
    }

    /// Parses a shell word of the form `NAME=value`.
    fn from_assignment(word: &[u8]) -> Option<Self> {
        let (name, value) = word.split_once_str("=")?;
        let is_valid_name = !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        is_valid_name.then(|| Self::new(name, value))
    }

    /// Returns the printable forms of the value. A script may print it line by line, or escape some of its characters.
    fn list_patterns(&self) -> Vec<String> {
        let may_be_escaped = |byte: &u8| !byte.is_ascii() || byte.is_ascii_control() || b"\\'\"".contains(byte);
        let with_escaped_backslashes = self.value.replace("\\", "\\\\");
        let mut forms = vec![&self.value[..], &with_escaped_backslashes[..]];
        forms.extend(self.value.lines().map(<[u8]>::trim_ascii));
        forms.extend(self.value.split(may_be_escaped));
        forms.into_iter().filter(|form| form.len() >= MIN_PATTERN_LENGTH).map(text::escape_bytes).collect()
    }
}

/// Returns the variables that `spec` sets through options, properties and assignments at the start of a command.
fn collect_variables(spec: &JobSpec) -> Vec<SecretVariable> {
    let mut variables = Vec::new();
    for (name, value) in spec.commands.user_variables.iter_assignments() {
        variables.push(SecretVariable::new(name.as_bytes(), value.as_bytes()));
    }
    for (name, value) in spec.commands.property_variables.iter_assignments() {
        let is_credential = CREDENTIAL_WORDS.iter().any(|word| name.as_bytes().to_ascii_lowercase().contains_str(word));
        if is_credential || !UNREDACTED_PROPERTY_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with_str(prefix)) {
            variables.push(SecretVariable::new(name.as_bytes(), value.as_bytes()));
        }
    }
    for (_, command) in spec.iter_commands() {
        let mut words = command.extract_words();
        // The last element is the entire command line.
        words.pop();
        let words_after_env = words.iter().skip_while(|word| *word == "env");
        variables.extend(words_after_env.map_while(|word| SecretVariable::from_assignment(word.as_bytes())));
    }
    variables
}

impl Redactor {
    pub fn from_specs<'a>(specs: impl Iterator<Item = &'a JobSpec>) -> Self {
        let mut variables: Vec<_> = specs.flat_map(collect_variables).collect();
        variables.retain(|variable| !variable.value.is_empty());
        variables.sort_by_key(|variable| Reverse(variable.value.len()));

        let mut substitutions = Vec::new();
        for variable in &variables {
            for pattern in variable.list_patterns() {
                let replacement = format!("${}", text::escape_bytes(&variable.name));
                substitutions.push(Substitution { pattern, replacement });
            }
        }
        substitutions.sort_by_cached_key(|Substitution { pattern, .. }| (Reverse(pattern.len()), pattern.clone()));
        substitutions.dedup();
        Self { variables, substitutions }
    }

    /// Returns `arguments` as a printable, shell-quoted command line with the variables' values redacted.
    pub fn redact_command_line(&self, arguments: &[OsString]) -> String {
        let mut words = Vec::new();
        let mut previous_argument: &[u8] = b"";
        for argument in arguments.iter().map(|argument| argument.as_bytes()) {
            let (option, prefix) = match ATTACHED_OPTION_PREFIXES.iter().find(|prefix| argument.starts_with_str(prefix))
            {
                Some(prefix) => (prefix.trim_end_matches('=').as_bytes(), prefix.as_bytes()),
                None => (previous_argument, &b""[..]),
            };
            let redacted = match argument[prefix.len()..].split_once_str("=") {
                Some((name, value)) if self.is_secret_option_value(option, value) => [prefix, name, b"=..."].concat(),
                _ => self.redact_text(&text::escape_bytes(argument)).into_bytes(),
            };
            words.push(text::quote_shell_word(&redacted));
            previous_argument = argument;
        }
        words.join(" ")
    }

    /// Returns true if `value` must be redacted from the arguments `option NAME=value`.
    fn is_secret_option_value(&self, option: &[u8], value: &[u8]) -> bool {
        match option {
            b"--env" | b"-cmdenv" | b"--cmdenv" => true,
            b"--set" => !value.is_empty() && self.variables.iter().any(|variable| variable.value.contains_str(value)),
            b"-D" | b"-jobconf" => self.variables.iter().any(|variable| variable.value == value),
            _ => false,
        }
    }

    /// Returns the printable `text` with each variable's value replaced by its `$NAME`.
    fn redact_text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for SecretVariable { name, value } in &self.variables {
            let assignment = text::quote_shell_word(&[&name[..], b"=", value].concat());
            let name = text::escape_bytes(name);
            text = text.replace(&format!("{assignment} "), &format!("{name}=\"${name}\" "));
        }
        for Substitution { pattern, replacement } in &self.substitutions {
            text = text.replace(pattern, replacement);
        }
        text.split_inclusive(TRUNCATION_MARKER)
            .map(|segment| self.redact_truncated_value(segment).unwrap_or_else(|| segment.to_owned()))
            .collect()
    }

    /// Redacts the prefix of a value that remains when `segment` was truncated within that value. Returns `None` if
    /// `segment` does not end with such a prefix and [`TRUNCATION_MARKER`].
    fn redact_truncated_value(&self, segment: &str) -> Option<String> {
        let truncated_text = segment.strip_suffix(TRUNCATION_MARKER)?;
        for Substitution { pattern, replacement } in &self.substitutions {
            for length in (MIN_TRUNCATED_PATTERN_LENGTH..pattern.len()).rev() {
                if let Some(pattern_prefix) = pattern.get(..length)
                    && let Some(preceding_text) = truncated_text.strip_suffix(pattern_prefix)
                {
                    return Some(format!("{preceding_text}{replacement}{TRUNCATION_MARKER}"));
                }
            }
        }
        None
    }

    fn redact_in_place(&self, text: &mut String) {
        *text = self.redact_text(text);
    }

    fn redact_failure(&self, failure: &mut CommandFailure) {
        self.redact_in_place(&mut failure.command);
        if let Some(pipeline_command) = &mut failure.pipeline_command {
            self.redact_in_place(pipeline_command);
        }
        for line in &mut failure.stderr_tail {
            self.redact_in_place(line);
        }
        if let Some(reproduce_command) = &mut failure.reproduce_command {
            let redacted = self.redact_text(reproduce_command);
            if redacted != *reproduce_command {
                *reproduce_command = redacted + "  # restore the values of the redacted variables first";
            }
        }
        match &mut failure.diagnosis {
            Some(Diagnosis::BadRecord { location, text, .. }) => {
                self.redact_in_place(location);
                for line in text {
                    self.redact_in_place(line);
                }
            }
            Some(Diagnosis::Range { location, unsafe_reason, .. }) => {
                for text in unsafe_reason.iter_mut().chain([location]) {
                    self.redact_in_place(text);
                }
            }
            _ => {}
        }
    }

    fn redact_outcome(&self, outcome: &mut TaskOutcome) {
        for hot_key in &mut outcome.hot_keys {
            self.redact_in_place(&mut hot_key.key);
        }
        // The history does not need the bad records: a counter holds their number, and the job's output lists them.
        outcome.bad_records.clear();
        if !self.variables.is_empty() {
            outcome.counters.rename_user_counters(|name| self.redact_text(&text::escape_bytes(name.as_bytes())));
        }
    }

    fn redact_error(&self, error: &mut Error) {
        match error {
            Error::Command(failure) => self.redact_failure(failure),
            Error::Usage(message) | Error::InvalidPath(message) | Error::NodeLost(message) => {
                self.redact_in_place(message);
            }
            _ if error.is_fatal() => *error = Error::Fatal(self.redact_text(&error.to_string())),
            _ => {}
        }
    }

    /// Redacts the error of a job that has failed.
    pub fn redact_job_outcome(&self, outcome: &mut JobOutcome) {
        if let JobOutcome::Failed(error) = outcome
            && !self.variables.is_empty()
        {
            self.redact_error(error);
        }
    }

    pub(super) fn redact_event(&self, event: &mut Event) {
        match event {
            Event::AttemptSucceeded { outcome, .. } => self.redact_outcome(outcome),
            _ if self.variables.is_empty() => {}
            Event::Stderr { line: text, .. }
            | Event::Status { text, .. }
            | Event::RoundMeasured { state: text, .. }
            | Event::Note(text)
            | Event::Warning(text) => self.redact_in_place(text),
            Event::JobStarted { commands, .. } => {
                for (_, command) in commands {
                    self.redact_in_place(command);
                }
            }
            Event::SplitDecided(decision) => {
                for text in decision.reason.iter_mut().chain([&mut decision.input]) {
                    self.redact_in_place(text);
                }
            }
            Event::FatalFailure(failure) => self.redact_failure(failure),
            Event::AttemptFailed { error, .. } | Event::JobFinished { outcome: JobOutcome::Failed(error), .. } => {
                self.redact_error(error);
            }
            _ => {}
        }
    }
}
