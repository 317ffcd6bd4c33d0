//! A command before and after resolution.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::lexer::{self, Token};

/// [`contains_text`] searches only files smaller than this number of bytes.
const SEARCHED_FILE_SIZE_LIMIT: u64 = 100_000;

/// A command as the user specified it.
#[derive(Debug, Clone, Serialize)]
pub enum CommandText {
    /// A command line in shell syntax.
    Line(OsString),
    /// A command already split by another tool's rules. It runs without a shell, and grep's exit code 1 is a failure.
    Words { text: OsString, words: Vec<OsString> },
}

impl CommandText {
    pub fn text(&self) -> &OsStr {
        let (Self::Line(text) | Self::Words { text, .. }) = self;
        text
    }

    /// Returns whether the command, or a script that it names, contains `needle`.
    pub fn contains_text(&self, working_directory: &Path, needle: &str) -> bool {
        contains_text(working_directory, &self.extract_words(), needle.as_bytes())
    }

    /// Returns every part of the command that may be a file name. For a line, these are its literal words and the
    /// whole line.
    pub fn extract_words(&self) -> Vec<OsString> {
        match self {
            Self::Line(line) => {
                let tokens = lexer::tokenize_line(line.as_bytes()).unwrap_or_default();
                tokens.iter().filter_map(Token::to_literal).map(OsString::from_vec).chain([line.clone()]).collect()
            }
            Self::Words { words, .. } => words.clone(),
        }
    }
}

/// A resolved command that is ready to be spawned.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Program {
    /// The command as the user specified it, escaped for display.
    pub text: String,
    pub argv: Vec<OsString>,
    /// An empty path means mrstream's current directory.
    #[serde(with = "crate::util::serde_path")]
    pub working_directory: PathBuf,
    /// An equivalent command that the user can run in a shell.
    pub shell_command: String,
    /// The non-zero exit codes that count as success. A value of `-N` allows termination by signal N.
    pub allowed_exit_codes: Vec<i32>,
    /// The commands whose exit codes the shell checks individually. `None` if the program runs without a shell.
    pub pipeline_commands: Option<Vec<String>>,
}

impl Program {
    /// Returns whether `argv`, or a script that it names, contains `needle`.
    pub fn contains_text(&self, needle: &OsStr) -> bool {
        contains_text(&self.working_directory, &self.argv, needle.as_bytes())
    }

    /// Returns whether this is the system's `cat` or `grep`, with arguments under which it treats each line of stdin
    /// independently.
    pub fn is_line_filter(&self) -> bool {
        let path = Path::new(&self.argv[0]);
        let is_system_program = path.parent().is_some_and(|parent| parent == "/usr/bin" || parent == "/bin");
        let (options, operands): (Vec<_>, Vec<_>) =
            self.argv[1..].iter().map(|word| word.as_bytes()).partition(|word| word.starts_with(b"-"));
        let is_stateless_option =
            |option: &&[u8]| option.len() > 1 && option[1..].iter().all(|letter| b"EFGPaiovwx".contains(letter));
        is_system_program
            && match path.file_name().and_then(OsStr::to_str) {
                Some("cat") => self.argv.len() == 1,
                Some("grep" | "egrep" | "fgrep") => operands.len() == 1 && options.iter().all(is_stateless_option),
                _ => false,
            }
    }

    pub fn uses_shell(&self) -> bool {
        self.pipeline_commands.is_some()
    }

    pub fn get_pipeline_command(&self, index: usize) -> Option<&str> {
        self.pipeline_commands.as_ref()?.get(index).map(String::as_str)
    }
}

/// Returns whether `needle` occurs in `words`, or in a file named by a word or by a whitespace-separated part of one.
fn contains_text(working_directory: &Path, words: &[OsString], needle: &[u8]) -> bool {
    let is_in_file = |path: &[u8]| {
        let path = working_directory.join(OsStr::from_bytes(path));
        let is_small_file =
            path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() < SEARCHED_FILE_SIZE_LIMIT);
        is_small_file && std::fs::read(path).is_ok_and(|script| script.contains_str(needle))
    };
    let mut candidates = words.iter().flat_map(|word| [word.as_bytes()].into_iter().chain(word.as_bytes().fields()));
    candidates.any(|candidate| candidate.contains_str(needle) || is_in_file(candidate))
}
