//! Resolves the command that runs a script, which may lack execute permission or a usable `#!` line, and may have CRLF
//! line endings or a byte-order mark. The interpreter is invoked directly, on a normalized copy only if it needs one.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::search_path::{SearchPath, find_similar_file};
use crate::model::error::{IoContext, Result, bail_usage};
use crate::util::sys::fs::is_executable;
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::text;

/// The interpreters for each file extension, for scripts without a `#!` line. The first one on the PATH is used.
const INTERPRETERS: &[(&str, &[&str])] = &[
    ("py", &["python3", "python"]),
    ("awk", &["awk"]),
    ("sh", &["bash", "sh"]),
    ("r", &["Rscript"]),
    ("rb", &["ruby"]),
    ("pl", &["perl"]),
    ("js", &["node", "nodejs"]),
];

/// Interpreter options that take no value, so that a following argument may be the script.
const INTERPRETER_FLAGS: &[&str] = &["-u", "-B", "-O", "-w", "-x"];

/// One word of a resolved command.
#[derive(Debug, Clone)]
pub struct CommandWord {
    /// The word that is passed to the child.
    pub value: OsString,
    /// The shell form of `value`. Empty if the word is omitted from the displayed command.
    pub display_text: String,
}

impl CommandWord {
    pub fn new(value: impl Into<OsString>) -> Self {
        let value = value.into();
        Self { display_text: text::quote_shell_word(value.as_bytes()), value }
    }

    fn with_display_name(value: PathBuf, display_name: impl AsRef<OsStr>) -> Self {
        Self { value: value.into(), display_text: text::quote_shell_word(display_name.as_ref().as_bytes()) }
    }
}

/// An interpreter's language, which determines how a script is passed to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ScriptLanguage {
    Shell,
    Awk,
    /// A language that accepts CRLF and a UTF-8 byte-order mark. It imports modules from the script's directory, so it
    /// receives the original file where possible.
    CrlfTolerant,
    R,
    Unknown,
}

impl ScriptLanguage {
    fn from_interpreter(interpreter: &OsStr) -> Self {
        let name = Path::new(interpreter).file_name().unwrap_or_default().to_string_lossy();
        match name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.') {
            "sh" | "bash" | "dash" | "ksh" | "zsh" => Self::Shell,
            "awk" | "gawk" | "mawk" | "nawk" => Self::Awk,
            "python" | "pypy" | "ruby" | "perl" | "node" | "nodejs" => Self::CrlfTolerant,
            "Rscript" => Self::R,
            _ => Self::Unknown,
        }
    }
}

/// Resolves program names and script paths to the words that run them.
pub struct ScriptResolver<'a> {
    /// The base directory for relative paths.
    pub working_directory: &'a Path,
    pub search_path: SearchPath,
    /// The directory for normalized copies of scripts.
    pub temp_directory: &'a TempDirectory,
    /// Messages for the user about which program or interpreter was chosen.
    pub notes: Vec<String>,
    /// Whether a script in an unknown language runs in `/bin/sh`, as it does when Java spawns it.
    pub defaults_to_sh: bool,
}

impl ScriptResolver<'_> {
    /// Returns the words that run `name`, which is a file relative to `working_directory` or a program on the PATH.
    pub fn resolve_program(&mut self, name: &OsStr) -> Result<Vec<CommandWord>> {
        let path = Path::new(name);
        let full_path = self.working_directory.join(path);
        let installed_program =
            if name.as_bytes().contains(&b'/') { None } else { self.search_path.find_program(name) };
        match installed_program {
            // A data file named `sort` must not shadow the program on the PATH.
            Some(program) if !is_script(&full_path) => return Ok(vec![CommandWord::with_display_name(program, name)]),
            Some(program) if fs::canonicalize(&program).ok() != fs::canonicalize(&full_path).ok() => {
                self.notes.push(format!("running ./{}, not {}", text::format_path(path), text::format_path(&program)));
            }
            _ => {}
        }
        if full_path.is_dir() {
            bail_usage!("{} is a directory", text::format_path(path));
        }
        if !full_path.exists() {
            bail_usage!(
                "{} is neither an existing file nor a program on the PATH{}",
                text::format_path(path),
                format_suggestion(self.working_directory, path)
            );
        }
        self.resolve_file(path)
    }

    /// Returns the words that run the script or binary at `path`.
    fn resolve_file(&mut self, path: &Path) -> Result<Vec<CommandWord>> {
        let display_path = text::format_path(path);
        let full_path = self.working_directory.join(path);
        let head = match read_decoded_prefix(&full_path, 4096) {
            // A binary may be executable without being readable.
            Err(_) if is_executable(&full_path) => Vec::new(),
            result => result?,
        };
        let is_text = !head.is_empty() && !head.contains(&0);
        let shebang = head.trim_ascii_start().strip_prefix(b"#!").and_then(|rest| rest.lines().next());
        let mut words = if let Some(shebang) = shebang {
            self.resolve_shebang(shebang, path)?
        } else if let Some(names) = get_interpreters_by_extension(path) {
            let Some(interpreter) = names.iter().find_map(|name| self.find_interpreter(name.as_ref())) else {
                bail_usage!(
                    "{display_path} requires {}, which is not on the PATH\nInstall it, or specify another interpreter before the script.",
                    names[0]
                );
            };
            vec![interpreter]
        } else if is_text && self.defaults_to_sh {
            vec![CommandWord::new("/bin/sh")]
        } else if is_text {
            bail_usage!(
                "{display_path} has no #! line and no recognized file extension\nAdd a first line such as #!/usr/bin/env python3, or specify the interpreter before the script."
            )
        } else if is_executable(&full_path) {
            let absolute_path = std::path::absolute(&full_path).with_path_context("find", path)?;
            return Ok(vec![CommandWord::with_display_name(absolute_path, Path::new(".").join(path))]);
        } else {
            bail_usage!(
                "{display_path} is not executable\nIf it is a program, run: chmod +x {}",
                CommandWord::new(path).display_text
            )
        };

        let language = ScriptLanguage::from_interpreter(&words[0].value);
        if language == ScriptLanguage::Awk && !words.iter().any(|word| word.value == "-f" || word.value == "-E") {
            words.push(CommandWord::new("-f"));
        }
        // With `./`, the interpreter neither parses the path as an option nor searches the PATH for it.
        let path =
            if path.as_os_str().as_bytes().starts_with(b"-") { Path::new(".").join(path) } else { path.to_owned() };
        words.extend(self.prepare_script(&path, language)?);
        Ok(words)
    }

    fn find_interpreter(&self, name: &OsStr) -> Option<CommandWord> {
        Some(CommandWord::with_display_name(self.search_path.find_program(name)?, name))
    }

    /// Returns the interpreter and arguments for `shebang`, the text after `#!`. A missing interpreter is replaced by
    /// one of the same name on the PATH, and `python` also by `python3`.
    fn resolve_shebang(&mut self, shebang: &[u8], script_path: &Path) -> Result<Vec<CommandWord>> {
        let words = shlex::bytes::split(shebang.trim_ascii()).unwrap_or_default();
        let mut words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        if words.first().is_some_and(|first| Path::new(first).file_name() == Some("env".as_ref())) {
            words.retain(|word| word != "-S");
            if words.get(1).is_some_and(|name| !name.as_bytes().starts_with(b"-") && !name.as_bytes().contains(&b'=')) {
                words.remove(0);
            }
        }
        let Some((requested_path, arguments)) = words.split_first() else {
            bail_usage!("the #! line of {} specifies no interpreter", text::format_path(script_path))
        };

        let requested_path = Path::new(requested_path);
        let file_name = requested_path.file_name().unwrap_or_default();
        let requested_program = if requested_path == file_name {
            self.search_path.find_program(file_name)
        } else {
            let full_path = self.working_directory.join(requested_path);
            if is_executable(&full_path) { std::path::absolute(full_path).ok() } else { None }
        };
        let interpreter = if let Some(program) = requested_program {
            CommandWord::with_display_name(program, requested_path)
        } else {
            let mut fallback = self.find_interpreter(file_name);
            if fallback.is_none() && file_name == "python" {
                fallback = self.find_interpreter("python3".as_ref());
            }
            let Some(fallback) = fallback else {
                bail_usage!(
                    "the #! line of {} specifies {}, which is not installed\nInstall it, change that line, or specify another interpreter before the script.",
                    text::format_path(script_path),
                    text::format_path(requested_path)
                );
            };
            self.notes.push(format!(
                "the #! line of {} specifies {}, which is not installed; using {}",
                text::format_path(script_path),
                text::format_path(requested_path),
                fallback.display_text
            ));
            fallback
        };
        Ok([interpreter].into_iter().chain(arguments.iter().map(CommandWord::new)).collect())
    }

    /// Checks that the scripts in a command such as `python3 map.py` or `awk -f map.awk` exist. Returns the index in
    /// `arguments` of each script, and the words that replace it. An argument is `None` if the shell must expand it.
    pub fn resolve_script_arguments(
        &mut self,
        program: &OsStr,
        arguments: &[Option<OsString>],
    ) -> Result<Vec<(usize, Vec<CommandWord>)>> {
        let language = ScriptLanguage::from_interpreter(program);
        let mut replacements = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let Some(argument) = argument else { continue };
            if !is_script_argument(language, &arguments[..index], argument) {
                continue;
            }
            let path = Path::new(argument);
            let full_path = self.working_directory.join(path);
            if full_path.is_file() {
                replacements.push((index, self.prepare_script(path, language)?));
            } else if !full_path.exists() && (language != ScriptLanguage::Awk || std::env::var_os("AWKPATH").is_none())
            {
                bail_usage!(
                    "the script {} does not exist{}",
                    text::format_path(path),
                    format_suggestion(self.working_directory, path)
                );
            }
        }
        Ok(replacements)
    }

    /// Returns the interpreter's arguments for the script at `path`, and writes a normalized copy if one is needed.
    fn prepare_script(&self, path: &Path, language: ScriptLanguage) -> Result<Vec<CommandWord>> {
        let full_path = self.working_directory.join(path);
        let original = fs::read(&full_path).with_path_context("read", path)?;
        let decoded = read_decoded_prefix(&full_path, u64::MAX)?;
        // A script may have binary data after its text. If it contains NUL, only its first line is checked.
        let has_crlf = decoded.lines_with_terminator().next().is_some_and(|line| line.ends_with(b"\r\n"))
            || (!decoded.contains(&0) && decoded.contains_str("\r\n"));
        let is_original_usable = if language == ScriptLanguage::CrlfTolerant {
            original.ends_with(&decoded)
        } else {
            original == decoded && !has_crlf
        };
        if is_original_usable {
            return Ok(vec![CommandWord::new(path)]);
        }

        let mut normalized = decoded.replace("\r\n", "\n");
        if language == ScriptLanguage::Shell {
            for expansion in ["${BASH_SOURCE[0]}", "${BASH_SOURCE}"] {
                normalized = normalized.replace(expansion, "${0}");
            }
        }
        let directory = self.temp_directory.allocate_path("script");
        let copy_path = directory.join(path.file_name().unwrap_or_default());
        fs::create_dir(&directory)
            .and_then(|()| fs::write(&copy_path, normalized))
            .with_temp_path_context("write", &copy_path)?;
        let display_text = format!("<(tr -d '\\r' < {})", CommandWord::new(path).display_text);
        if language != ScriptLanguage::Shell {
            return Ok(vec![CommandWord { value: copy_path.into(), display_text }]);
        }
        // Sourcing the copy keeps the original path in `$0`, which scripts use to locate sibling files.
        let quoted_copy_path = shlex::bytes::try_quote(copy_path.as_os_str().as_bytes()).unwrap_or_default();
        let source_command = [b". ", &*quoted_copy_path].concat();
        Ok(vec![
            CommandWord { value: "-c".into(), display_text: String::new() },
            CommandWord { value: OsString::from_vec(source_command), display_text: String::new() },
            CommandWord { value: path.into(), display_text },
        ])
    }
}

/// Returns whether an interpreter for `language` treats `argument` as a script when it follows `preceding_arguments`.
fn is_script_argument(language: ScriptLanguage, preceding_arguments: &[Option<OsString>], argument: &OsStr) -> bool {
    match language {
        ScriptLanguage::Awk => matches!(preceding_arguments, [.., Some(option)] if option == "-f") && argument != "-",
        ScriptLanguage::Unknown => false,
        _ => {
            let is_flag = |word: &OsString| INTERPRETER_FLAGS.iter().any(|flag| word == flag);
            preceding_arguments.iter().all(|word| word.as_ref().is_some_and(is_flag))
                && get_interpreters_by_extension(argument.as_ref()).is_some()
                && !argument.as_bytes().starts_with(b"-")
        }
    }
}

fn get_interpreters_by_extension(path: &Path) -> Option<&'static [&'static str]> {
    let extension = path.extension()?;
    INTERPRETERS.iter().find(|(candidate, _)| extension.eq_ignore_ascii_case(candidate)).map(|&(_, names)| names)
}

/// Returns whether `path` is a file with a script extension or a `#!` line, or an ELF executable.
pub fn is_script(path: &Path) -> bool {
    let has_shebang = || read_decoded_prefix(path, 2).is_ok_and(|head| head == b"#!");
    let is_binary = || is_executable(path) && read_decoded_prefix(path, 4).is_ok_and(|head| head == b"\x7fELF");
    path.is_file() && (get_interpreters_by_extension(path).is_some() || has_shebang() || is_binary())
}

/// Returns the first `max_length` bytes of the file, after removing a byte-order mark and converting UTF-16 to UTF-8.
fn read_decoded_prefix(path: &Path, max_length: u64) -> Result<Vec<u8>> {
    let file = File::open(path).with_path_context("read", path)?;
    let mut text = Vec::new();
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    decoder.take(max_length).read_to_end(&mut text).with_path_context("read", path)?;
    Ok(text)
}

/// Returns a hint, with a leading newline, to append to an error about `missing_path`.
fn format_suggestion(working_directory: &Path, missing_path: &Path) -> String {
    match find_similar_file(working_directory, missing_path) {
        Some(similar_path) => format!("\nDid you mean {}?", text::format_path(&similar_path)),
        None if missing_path == Path::new("python") => "\nDid you mean python3?".to_owned(),
        None => "\nCheck the name; relative paths are resolved against the current directory.".to_owned(),
    }
}
