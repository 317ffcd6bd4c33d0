//! Parses a shell line into commands, so that the exit status of each pipeline command can be checked separately.
//!
//! `pipefail` is unsuitable: it cannot distinguish grep's "no match" status or SIGPIPE from a crash, and it changes the
//! status that `&&` and `if` receive. Instead, each command is wrapped in a check that appends failures to a file.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use super::lexer::Token;

/// The exit code with which a shell reports termination by SIGPIPE.
const SIGPIPE_EXIT_CODE: i32 = 128 + libc::SIGPIPE;

/// A simple or compound command in a shell line.
#[derive(Debug, Default)]
pub struct ShellCommand<'a> {
    pub span: Range<usize>,
    /// The program and its arguments. Empty for a compound command, such as a loop or a group.
    pub words: Vec<Token<'a>>,
    pub assigns_path: bool,
    pub defines_function: bool,
    /// Whether the command is in a pipeline of two or more commands.
    pub is_in_pipeline: bool,
    pub is_first_in_pipeline: bool,
    /// Whether the command is followed by `|` or `|&`.
    pub writes_to_pipe: bool,
    /// Whether the line handles the command's failure: the command is a condition, is negated or precedes `||`.
    pub is_tested: bool,
    /// Whether the command is followed by `&&`.
    pub precedes_and: bool,
}

/// Returns the commands in `tokens` at every nesting depth. Invalid syntax is tolerated, because the shell checks it.
pub fn parse_commands<'a>(tokens: &[Token<'a>]) -> Vec<ShellCommand<'a>> {
    let mut parser = ShellParser { tokens, index: 0, commands: Vec::new() };
    while parser.index < tokens.len() {
        parser.parse_list();
        parser.index += 1;
    }
    parser.commands
}

/// A recursive descent parser that appends each command to `commands` after the commands nested in it.
struct ShellParser<'t, 'a> {
    tokens: &'t [Token<'a>],
    /// The index of the next token.
    index: usize,
    commands: Vec<ShellCommand<'a>>,
}

impl<'a> ShellParser<'_, 'a> {
    fn is_next_token(&self, candidates: &[&str]) -> bool {
        self.tokens.get(self.index).is_some_and(|token| token.is_any_of(candidates))
    }

    /// Advances past the next token if it is one of `candidates`, and returns whether it was.
    fn consume_token(&mut self, candidates: &[&str]) -> bool {
        let is_match = self.is_next_token(candidates);
        if is_match {
            self.index += 1;
        }
        is_match
    }

    fn skip_past_token(&mut self, candidates: &[&str]) {
        while self.index < self.tokens.len() && !self.consume_token(candidates) {
            self.index += 1;
        }
    }

    fn mark_commands_tested(&mut self, first_command_index: usize) {
        for command in &mut self.commands[first_command_index..] {
            command.is_tested = true;
        }
    }

    fn parse_list(&mut self) {
        const TERMINATORS: &[&str] = &[")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&"];
        loop {
            while self.consume_token(&[";", "&", "\n"]) {}
            if self.index >= self.tokens.len() || self.is_next_token(TERMINATORS) {
                return;
            }
            let first_command_index = self.commands.len();
            loop {
                self.parse_pipeline();
                if self.consume_token(&["||"]) {
                    self.mark_commands_tested(first_command_index);
                } else if self.consume_token(&["&&"]) {
                    if let Some(command) = self.commands.last_mut() {
                        command.precedes_and = true;
                    }
                } else {
                    break;
                }
            }
        }
    }

    fn parse_pipeline(&mut self) {
        while self.consume_token(&["\n", "time"]) {}
        let first_command_index = self.commands.len();
        let is_negated = self.consume_token(&["!"]);
        let mut is_first_in_pipeline = true;
        while self.index < self.tokens.len() {
            let command = self.parse_command();
            let writes_to_pipe = self.consume_token(&["|", "|&"]);
            let is_in_pipeline = writes_to_pipe || !is_first_in_pipeline;
            self.commands.push(ShellCommand { is_in_pipeline, is_first_in_pipeline, writes_to_pipe, ..command });
            if !writes_to_pipe {
                break;
            }
            is_first_in_pipeline = false;
            while self.consume_token(&["\n"]) {}
        }
        if is_negated {
            self.mark_commands_tested(first_command_index);
        }
    }

    fn parse_command(&mut self) -> ShellCommand<'a> {
        let first_token_index = self.index;
        let mut command = ShellCommand::default();
        let is_compound = self.parse_compound_command();
        while let Some(token) = self.tokens.get(self.index) {
            if token.is_redirection() {
                self.index += 1;
            } else if token.is_operator || is_compound {
                break;
            } else if command.words.is_empty() && token.is_assignment() {
                command.assigns_path |= token.text.starts_with(b"PATH");
            } else {
                command.words.push(token.clone());
            }
            self.index += 1;
        }
        command.defines_function = !is_compound && self.consume_token(&["("]) && self.consume_token(&[")"]);
        self.index = self.index.clamp(first_token_index + 1, self.tokens.len());
        command.span = self.tokens[first_token_index].span.start..self.tokens[self.index - 1].span.end;
        command
    }

    /// Parses a compound command if the next token starts one, and returns whether it did.
    fn parse_compound_command(&mut self) -> bool {
        if self.consume_token(&["(", "{"]) {
            self.parse_list();
        } else if self.is_next_token(&["if", "while", "until"]) {
            while self.consume_token(&["if", "elif", "while", "until"]) {
                let first_command_index = self.commands.len();
                self.parse_list();
                self.mark_commands_tested(first_command_index);
                self.consume_token(&["then", "do"]);
                self.parse_list();
            }
            if self.consume_token(&["else"]) {
                self.parse_list();
            }
        } else if self.consume_token(&["for", "select"]) {
            self.skip_past_token(&["do"]);
            self.parse_list();
        } else if self.consume_token(&["case"]) {
            self.skip_past_token(&["in"]);
            while self.index < self.tokens.len() && !self.is_next_token(&["esac"]) {
                self.skip_past_token(&[")"]);
                self.parse_list();
                while self.consume_token(&[";;", ";&", ";;&", "\n"]) {}
            }
        } else {
            return false;
        }
        self.consume_token(&[")", "}", "fi", "done", "esac"]);
        true
    }
}

/// Shell code that defines the checks. It has no newline, so that the user's line numbers are preserved. The shell's
/// first argument is the path of the failure file.
///
/// The arguments of `_mrstream_check` are the exit code, the command's index, the allowed exit codes, and 1 if an
/// allowed exit code must still be returned. If it cannot record a failure, it kills the whole process group.
/// `_mrstream_shells` records a killed subshell under the index 9999, which no command has.
pub const PRELUDE: &str = "_mrstream_failures=$1; shift; \
    _mrstream_check() { case \" 0 $3 \" in *\" $1 \"*) return $(($1 * $4));; esac; \
    echo \"$2 $1\" >> \"$_mrstream_failures\" || kill -KILL 0; return $1; }; \
    _mrstream_shells() { for _mrstream_status; do case $_mrstream_status in 141) ;; 129|1[3-9]?) \
    _mrstream_check $_mrstream_status 9999 '' 0;; esac; done; return $_mrstream_status; }; ";

/// The code inserted before a whole pipeline in bash.
pub const PIPELINE_PREFIX: &str = "{ ";
/// The code inserted after a whole pipeline in bash. Each command's check runs in a subshell, and if that subshell is
/// killed, only the parent's `PIPESTATUS` shows the failure.
pub const PIPELINE_SUFFIX: &str = "; _mrstream_shells \"${PIPESTATUS[@]}\"; }";

/// One line of the failure file.
pub struct PipelineFailure {
    /// An index into the program's `pipeline_commands`. It is out of range for a killed subshell.
    pub command_index: usize,
    pub exit_code: i32,
}

/// Returns the failures recorded in the file at `path`, in the order in which they occurred.
pub fn read_pipeline_failures(path: &Path) -> impl Iterator<Item = PipelineFailure> + use<> {
    let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| {
        let (command_index, exit_code) = line.split_once(' ')?;
        Some(PipelineFailure { command_index: command_index.parse().ok()?, exit_code: exit_code.parse().ok()? })
    })
}

impl ShellCommand<'_> {
    /// Returns the prefix and suffix that check this command's exit code and record a failure under `command_index`.
    pub fn format_exit_code_check(&self, command_index: usize, allowed_exit_codes: &[i32]) -> (String, String) {
        let mut exit_codes: Vec<_> = allowed_exit_codes.iter().map(i32::to_string).collect();
        if self.writes_to_pipe {
            exit_codes.push(SIGPIPE_EXIT_CODE.to_string());
        }
        let exit_codes = exit_codes.join(" ");
        // `||` lets the check run under `set -e`, but would disable `set -e` within a compound command.
        let operator = if self.words.is_empty() { ";" } else { " ||" };
        let returns_exit_code = u8::from(self.precedes_and);
        let suffix = format!("{operator} _mrstream_check $? {command_index} '{exit_codes}' {returns_exit_code}; }}");
        ("{ ".to_owned(), suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::command::lexer::tokenize_line;

    fn find_checked_commands(line: &str) -> Vec<&str> {
        let tokens = tokenize_line(line.as_bytes()).unwrap();
        parse_commands(&tokens)
            .into_iter()
            .filter(|command| command.is_in_pipeline && !command.is_tested)
            .map(|command| &line[command.span])
            .collect()
    }

    #[test]
    fn finds_pipeline_commands_at_every_depth() {
        assert_eq!(
            find_checked_commands("a 'x|y' 2>&1 | K=V b \"$(c | d)\" >f # e | f"),
            ["a 'x|y' 2>&1", "K=V b \"$(c | d)\" >f"]
        );
        assert_eq!(find_checked_commands("x && a | b; y"), ["a", "b"]);
        assert_eq!(
            find_checked_commands("while read l; do a | b; done <f | c"),
            ["a", "b", "while read l; do a | b; done <f", "c"]
        );
        assert_eq!(find_checked_commands("case $x in a|b) c | d;; *) e;; esac"), ["c", "d"]);
        assert_eq!(find_checked_commands("f() { a | b; }; cat <<E | c\nx | y\nE\n"), ["a", "b", "cat <<E", "c"]);
    }

    #[test]
    fn does_not_check_commands_used_as_conditions() {
        assert_eq!(
            find_checked_commands("if a | b; then c | d; fi; e | f || true; ! g | h; [[ $x =~ a|b ]]"),
            ["c", "d"]
        );
    }

    #[test]
    fn parses_random_input_without_panicking() {
        let fragments = [
            "a", " ", "|", "&", ";", "(", ")", "{", "}", "<", ">", "$", "\"", "'", "\\", "\n", "if ", "case ", "do ",
            "in ", "!", "2", "=",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let line: String = (0..rng.usize(..12)).map(|_| rng.choice(fragments).unwrap()).collect();
            let commands = tokenize_line(line.as_bytes()).map(|tokens| parse_commands(&tokens)).unwrap_or_default();
            assert!(commands.iter().all(|command| command.span.end <= line.len()), "{line}");
        }
    }
}
