//! Parses Hadoop Streaming's command line. Unlike Hadoop, the parser accepts the options in any order.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;

use crate::model::error::{Result, bail_usage};
use crate::util::suggest::format_suggestion;
use crate::util::text;

/// The output of `mrstream hadoop -help`.
pub const USAGE: &str = "\
Usage: mrstream hadoop [jar X.jar] -input PATH... -output DIR [options]

  -mapper, -combiner, -reducer CMD|CLASS   identity if absent; -reducer also takes NONE and aggregate
  -numReduceTasks N                        0 is a map-only job
  -D NAME=VALUE, -jobconf, -conf FILE      properties, under their old or new names
  -file PATH..., -files A,B#link           put files in the tasks' working directory
  -archives A#link,B                       unpack .zip, .jar, .tar, .tar.gz or .tgz there
  -cmdenv NAME=VALUE                       set an environment variable for the commands
  -partitioner, -inputformat, -outputformat, -inputreader CLASS
  -io text|keyonlytext|rawbytes|typedbytes
  -lazyOutput                              do not write empty part files
  -verbose                                 print the properties

These mrstream options are also accepted: --jobs, --memory, --tmp-dir, --max-record, --header,
--header-lines, --force-split, --no-split, --assume-hermetic, --no-ptrace, --limit,
--checkpoint, --checkpoint-ignore-env, --overwrite, --report, --quiet, --dry-run, --no-history,
--no-diagnose, --skip-bad-records, and --backend slurm with its options.
";

/// The number of values that an option takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OptionArity {
    /// No value.
    Flag,
    /// One value. The option may be repeated only with the same value.
    Single,
    /// One value per occurrence.
    Repeated,
    /// Every argument up to the next option.
    Variadic,
}

/// The names of Hadoop's options, without the leading `-`.
const HADOOP_OPTIONS: &[(OptionArity, &[&str])] = &[
    (OptionArity::Flag, &["lazyOutput", "verbose", "v", "vv", "help", "h", "info", "background", "debug"]),
    (
        OptionArity::Single,
        &[
            "output",
            "mapper",
            "combiner",
            "reducer",
            "numReduceTasks",
            "partitioner",
            "inputformat",
            "outputformat",
            "inputreader",
            "io",
        ],
    ),
    (
        OptionArity::Repeated,
        &["D", "jobconf", "conf", "additionalconfspec", "cmdenv", "files", "archives", "cacheFile", "cacheArchive"],
    ),
    (OptionArity::Repeated, &["fs", "dfs", "jt", "libjars", "tokenCacheFile", "mapdebug", "reducedebug"]),
    (OptionArity::Variadic, &["input", "file"]),
];

/// The native options that apply to a Hadoop job, and whether each takes a value.
const NATIVE_OPTIONS: &[(&str, bool)] = &[
    ("-j", true),
    ("--jobs", true),
    ("--memory", true),
    ("--tmp-dir", true),
    ("--max-record", true),
    ("--header", true),
    ("--header-lines", true),
    ("--force-split", false),
    ("--no-split", false),
    ("--assume-hermetic", false),
    ("--no-ptrace", false),
    ("--checkpoint-ignore-env", true),
    ("--report", true),
    ("--skip-bad-records", true),
    ("--checkpoint", true),
    ("--limit", true),
    ("--dry-run", false),
    ("--no-history", false),
    ("--backend", true),
    ("--nodes", true),
    ("--work-dir", true),
    ("--slurm-arg", true),
    ("--speculate", false),
    ("--overwrite", false),
    ("--no-diagnose", false),
    ("--quiet", false),
    ("-q", false),
];

/// A parsed Hadoop Streaming command line. Its methods take option names without the leading `-`.
#[derive(Debug, Default)]
pub struct HadoopOptions {
    /// One `(option, value)` pair per value, in command-line order. A flag has an empty value.
    values: Vec<(&'static str, OsString)>,
    /// The native options and their values, unparsed.
    pub native_arguments: Vec<OsString>,
}

impl HadoopOptions {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut options = Self::default();
        let mut arguments = arguments.iter().map(|argument| argument.as_bytes()).peekable();
        while let Some(argument) = arguments.next() {
            let (option, inline_value) = split_inline_value(argument);
            if let Some(&(_, takes_value)) = NATIVE_OPTIONS.iter().find(|(name, _)| name.as_bytes() == option) {
                options.native_arguments.push(OsStr::from_bytes(argument).to_owned());
                if takes_value
                    && inline_value.is_none()
                    && let Some(value) = arguments.next()
                {
                    options.native_arguments.push(OsStr::from_bytes(value).to_owned());
                }
                continue;
            }
            // Skip `jar PATH` and the optional main class.
            if argument == b"jar" && arguments.next().is_some() {
                arguments.next_if(|class_name| class_name.starts_with(b"org.apache.hadoop.streaming."));
                continue;
            }
            let (arity, name) = find_hadoop_option(option, argument)?;
            let value = if arity == OptionArity::Flag {
                OsString::new()
            } else if let Some(value) = inline_value.or_else(|| arguments.next()) {
                strip_quotes(value)
            } else {
                bail_usage!("-{name} requires a value");
            };
            if arity == OptionArity::Single && options.get_one(name).is_some_and(|previous| previous != value) {
                bail_usage!("-{name} is specified twice with conflicting values");
            }
            options.values.push((name, value));
            if arity == OptionArity::Variadic {
                while let Some(value) = arguments.next_if(|argument| !argument.starts_with(b"-")) {
                    options.values.push((name, strip_quotes(value)));
                }
            }
        }
        Ok(options)
    }

    /// Returns the values of all options in `names`, in command-line order.
    pub fn get_all<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a OsStr> {
        self.values.iter().filter(|(option, _)| names.contains(option)).map(|(_, value)| value.as_os_str())
    }

    /// Returns the first value of the option `name`.
    pub fn get_one(&self, name: &str) -> Option<&OsStr> {
        self.values.iter().find(|(option, _)| *option == name).map(|(_, value)| value.as_os_str())
    }

    /// Like [`Self::get_one`], with invalid UTF-8 replaced.
    pub fn get_text(&self, name: &str) -> Option<String> {
        self.get_one(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// Like [`Self::get_one`], but fails if the option is absent or its value is empty.
    pub fn get_required(&self, name: &str) -> Result<&OsStr> {
        let Some(value) = self.get_one(name).filter(|value| !value.is_empty()) else {
            bail_usage!("-{name} is required; -help shows the usage")
        };
        Ok(value)
    }

    pub fn contains_any(&self, names: &[&str]) -> bool {
        self.get_all(names).next().is_some()
    }
}

/// Splits `-DVALUE` or `OPTION=VALUE` into the option and its value.
fn split_inline_value(argument: &[u8]) -> (&[u8], Option<&[u8]>) {
    match argument {
        [b'-', b'D', assignment @ ..] if !assignment.is_empty() => (b"-D", Some(assignment)),
        _ if let Some((option, value)) = argument.split_once_str("=") => (option, Some(value)),
        _ => (argument, None),
    }
}

/// Looks up `option`, which starts with `-` or `--`. `argument` is the complete argument, for error messages.
fn find_hadoop_option(option: &[u8], argument: &[u8]) -> Result<(OptionArity, &'static str)> {
    let Some(name) = option.strip_prefix(b"--").or(option.strip_prefix(b"-")) else {
        bail_usage!(
            "unexpected argument {}\nmrstream runs only streaming jobs, not Java programs. \
             If the argument is part of a command, quote that command.",
            text::escape_bytes(argument)
        );
    };
    for &(arity, known_names) in HADOOP_OPTIONS {
        if let Some(known_name) = known_names.iter().find(|known_name| known_name.as_bytes() == name) {
            return Ok((arity, known_name));
        }
    }
    let candidates = HADOOP_OPTIONS
        .iter()
        .flat_map(|(_, known_names)| *known_names)
        .filter(|known_name| known_name.len() > 3)
        .map(|known_name| format!("-{known_name}"));
    let suggestion = format_suggestion(&format!("-{}", name.to_str_lossy()), candidates);
    bail_usage!("unknown option {}{suggestion}", text::escape_bytes(argument))
}

/// Removes the double quotes around `value` if it contains no others, as Hadoop's option parser does.
fn strip_quotes(value: &[u8]) -> OsString {
    let unquoted = match value {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'"') => inner,
        _ => value,
    };
    OsStr::from_bytes(unquoted).to_owned()
}

/// Splits `command` into words at spaces, as Hadoop does: every opening or closing quote also ends a word.
pub fn split_command(mut command: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    while !command.is_empty() {
        let (body, terminators): (&[u8], &[u8]) = match command {
            [b'\'' | b'"', body @ ..] => (body, &command[..1]),
            _ => (command, b" '\""),
        };
        let (word, rest) = body.split_at(body.find_byteset(terminators).unwrap_or(body.len()));
        if !word.is_empty() {
            words.push(OsStr::from_bytes(word).to_owned());
        }
        // Consume a closing quote or a space. An opening quote remains for the next iteration.
        command = rest.strip_prefix(&terminators[..1]).unwrap_or(rest);
    }
    words
}
