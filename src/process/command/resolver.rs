//! Resolves a [`CommandText`] to a [`Program`], or reports why it cannot be spawned, without running it.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use super::lexer::{self, QuotedVariable, Token};
use super::program::{CommandText, Program};
use super::script::{CommandWord, ScriptResolver};
use super::search_path::SearchPath;
use super::shell::{self, ShellCommand};
use crate::model::error::{Error, Result, bail_usage};
use crate::model::id::Role;
use crate::process::Environment;
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::text;

/// Programs whose exit code 1 means only that no line in the split matched.
const GREP_PROGRAMS: &[&str] = &["grep", "egrep", "fgrep", "zgrep", "ggrep", "rg"];

/// Commands that may change how the shell resolves the names of later commands.
const LOOKUP_CHANGING_COMMANDS: &[&str] =
    &["cd", "pushd", ".", "source", "export", "eval", "alias", "function", "module", "conda"];

/// Built-ins and reserved words that require a shell.
const SHELL_ONLY_COMMANDS: &[&str] = &[
    ":",
    "!",
    "[",
    "{",
    "break",
    "builtin",
    "command",
    "continue",
    "coproc",
    "declare",
    "disown",
    "exec",
    "exit",
    "getopts",
    "hash",
    "jobs",
    "let",
    "local",
    "mapfile",
    "popd",
    "read",
    "readarray",
    "readonly",
    "return",
    "set",
    "shift",
    "shopt",
    "time",
    "times",
    "trap",
    "type",
    "typeset",
    "ulimit",
    "umask",
    "unset",
    "wait",
];

/// Shell built-ins that usually also exist as programs.
const BUILTINS_WITH_PROGRAMS: &[&str] = &["echo", "false", "kill", "printf", "pwd", "test", "true"];

/// Resolves the commands of one job, and collects notes for the user about them.
pub struct CommandResolver<'a> {
    script_resolver: ScriptResolver<'a>,
    environment: &'a Environment,
    allowed_exit_codes: &'a [i32],
}

/// A replacement of the bytes at `span` in a shell line.
struct LineEdit {
    span: Range<usize>,
    /// The replacement in the line that the shell runs.
    replacement: Vec<u8>,
    /// The replacement in [`Program::shell_command`].
    display_text: String,
}

impl LineEdit {
    /// Creates an insertion at `offset` that does not appear in [`Program::shell_command`].
    fn new_hidden_insertion(offset: usize, code: String) -> Self {
        Self { span: offset..offset, replacement: code.into_bytes(), display_text: String::new() }
    }
}

impl<'a> CommandResolver<'a> {
    /// `allowed_exit_codes` holds the values of `--allow-exit`.
    pub fn new(
        working_directory: &'a Path,
        environment: &'a Environment,
        allowed_exit_codes: &'a [i32],
        temp_directory: &'a TempDirectory,
    ) -> Self {
        let script_resolver = ScriptResolver {
            working_directory,
            search_path: SearchPath::from_environment(environment, working_directory),
            temp_directory,
            notes: Vec::new(),
            defaults_to_sh: false,
        };
        Self { script_resolver, environment, allowed_exit_codes }
    }

    /// Returns the notes about all resolved commands, sorted and without duplicates.
    pub fn into_notes(self) -> Vec<String> {
        let mut notes = self.script_resolver.notes;
        notes.sort();
        notes.dedup();
        notes
    }

    pub fn resolve_command(&mut self, role: Role, command: &CommandText) -> Result<Program> {
        self.script_resolver.defaults_to_sh = matches!(command, CommandText::Words { .. });
        let result = match command {
            CommandText::Line(line) => self.resolve_line(line),
            CommandText::Words { text, words } => self
                .resolve_without_shell(text.as_bytes(), words.clone())
                .map(|program| Program { allowed_exit_codes: self.allowed_exit_codes.to_vec(), ..program }),
        };
        result.map_err(|error| Error::Usage(format!("the {role} cannot start: {error}")))
    }

    fn resolve_line(&mut self, line: &OsStr) -> Result<Program> {
        let bytes = line.as_bytes();
        // A line that is the path of an existing file, such as `my scripts/map (1).py`, needs no quotes.
        if self.script_resolver.working_directory.join(line).is_file() {
            return self.resolve_without_shell(bytes, vec![line.to_owned()]);
        }
        let create_unclosed_error =
            || Error::Usage(format!("unclosed quote or bracket in: {}", text::escape_bytes(bytes)));
        let tokens = lexer::tokenize_line(bytes).ok_or_else(create_unclosed_error)?;
        if self.needs_shell(&tokens) {
            return self.resolve_with_shell(bytes, &tokens);
        }
        let words = shlex::bytes::split(bytes).ok_or_else(create_unclosed_error)?;
        self.resolve_without_shell(bytes, words.into_iter().map(OsString::from_vec).collect())
    }

    fn needs_shell(&self, tokens: &[Token]) -> bool {
        // `grep "$PATTERN"` needs a shell, but a shell would expand the field in `awk "{print $NF}"` to an empty
        // string. A quoted variable therefore counts only if it is set or is one of Hadoop's.
        let is_defined = |&QuotedVariable { name, .. }: &QuotedVariable| {
            ["mapreduce_", "mapred_", "map_input_"].iter().any(|prefix| name.starts_with_str(prefix))
                || (!name.is_empty() && self.environment.get(OsStr::from_bytes(name)).is_some())
        };
        let is_builtin =
            |token: &Token| token.is_any_of(SHELL_ONLY_COMMANDS) || token.is_any_of(LOOKUP_CHANGING_COMMANDS);
        tokens.first().is_some_and(|first| first.is_assignment() || is_builtin(first))
            || tokens
                .iter()
                .any(|token| token.is_operator || token.has_expansion || token.quoted_variables.iter().any(is_defined))
    }

    fn resolve_without_shell(&mut self, line: &[u8], words: Vec<OsString>) -> Result<Program> {
        let Some((name, arguments)) = words.split_first() else { bail_usage!("the command is empty") };
        // Each element of `words` resolves to one or more words.
        let mut resolved_words = vec![self.script_resolver.resolve_program(name)?];
        resolved_words.extend(arguments.iter().map(|argument| vec![CommandWord::new(argument)]));
        let literal_arguments: Vec<_> = arguments.iter().cloned().map(Some).collect();
        for (index, replacement) in self.script_resolver.resolve_script_arguments(name, &literal_arguments)? {
            resolved_words[1 + index] = replacement;
        }
        let resolved_words = resolved_words.concat();
        Ok(Program {
            text: text::escape_bytes(line),
            working_directory: self.script_resolver.working_directory.to_owned(),
            shell_command: format_words(&resolved_words),
            argv: resolved_words.into_iter().map(|word| word.value).collect(),
            allowed_exit_codes: self.get_allowed_exit_codes(name),
            pipeline_commands: None,
        })
    }

    fn get_allowed_exit_codes(&self, program: &OsStr) -> Vec<i32> {
        let mut exit_codes = self.allowed_exit_codes.to_vec();
        if Path::new(program).file_name().is_some_and(|name| GREP_PROGRAMS.iter().any(|grep| name == *grep)) {
            exit_codes.push(1);
        }
        exit_codes
    }

    fn resolve_with_shell(&mut self, line: &[u8], tokens: &[Token]) -> Result<Program> {
        let search_path = &self.script_resolver.search_path;
        let Some(shell_path) = ["bash", "sh"].iter().find_map(|name| search_path.find_program(name)) else {
            bail_usage!("its command requires a shell, and neither bash nor sh is on the PATH");
        };
        check_syntax(&shell_path, line)?;

        let mut commands = shell::parse_commands(tokens);
        commands.sort_by_key(|command| command.span.start);
        let has_functions = commands.iter().any(|command| command.defines_function);
        let mut edits = Vec::new();
        let mut pipeline_commands = Vec::new();
        let mut can_resolve_names = true;
        for command in &commands {
            let name = command.words.first();
            if command.assigns_path
                || command.defines_function
                || name.is_some_and(|name| name.is_any_of(LOOKUP_CHANGING_COMMANDS))
            {
                can_resolve_names = false;
            }
            let literal_name = name.and_then(Token::to_literal).unwrap_or_default();
            let allowed_exit_codes = self.get_allowed_exit_codes(OsStr::from_bytes(&literal_name));
            let has_extra_exit_codes = name.is_some() && allowed_exit_codes.len() > self.allowed_exit_codes.len();
            if !command.is_tested && (command.is_in_pipeline || has_extra_exit_codes) {
                let (mut prefix, mut suffix) =
                    command.format_exit_code_check(pipeline_commands.len(), &allowed_exit_codes);
                if command.is_in_pipeline && shell_path.ends_with("bash") {
                    if command.is_first_in_pipeline {
                        prefix.insert_str(0, shell::PIPELINE_PREFIX);
                    }
                    if !command.writes_to_pipe {
                        suffix.push_str(shell::PIPELINE_SUFFIX);
                    }
                }
                edits.push(LineEdit::new_hidden_insertion(command.span.start, prefix));
                edits.push(LineEdit::new_hidden_insertion(command.span.end, suffix));
                pipeline_commands.push(text::escape_bytes(&line[command.span.clone()]));
            }
            if !has_functions {
                edits.extend(escape_awk_fields(line, &command.words));
            }
            match self.create_script_edits(&command.words) {
                Ok(script_edits) if can_resolve_names => edits.extend(script_edits),
                // A missing program is not an error if the line handles its failure or an earlier command may build it.
                Err(error) if can_resolve_names && !command.is_tested && !may_be_built_earlier(command, &commands) => {
                    return Err(error);
                }
                _ => {}
            }
        }

        edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let script = [shell::PRELUDE.as_bytes().to_vec(), apply_edits(line, &edits, |edit| &edit.replacement)].concat();
        let display_line = apply_edits(line, &edits, |edit| edit.display_text.as_bytes());
        Ok(Program {
            text: text::escape_bytes(line),
            working_directory: self.script_resolver.working_directory.to_owned(),
            argv: vec![shell_path.into(), "-c".into(), OsString::from_vec(script), "sh".into()],
            shell_command: format!("bash -o pipefail -c {}", text::quote_shell_word(&display_line)),
            allowed_exit_codes: self.allowed_exit_codes.to_vec(),
            pipeline_commands: Some(pipeline_commands),
        })
    }

    /// Returns the edits that make the program and scripts in `words` run as they would without a shell.
    fn create_script_edits(&mut self, words: &[Token]) -> Result<Vec<LineEdit>> {
        // The shell expands glob and brace patterns, so a word that contains a pattern is not a literal path.
        let to_literal_path =
            |word: &Token| word.to_literal().filter(|text| text.find_byteset("*?[{").is_none()).map(OsString::from_vec);
        let is_builtin = |word: &Token| word.is_any_of(SHELL_ONLY_COMMANDS) || word.is_any_of(BUILTINS_WITH_PROGRAMS);
        let Some(name) = words.first().filter(|word| !is_builtin(word)).and_then(to_literal_path) else {
            return Ok(Vec::new());
        };
        let arguments: Vec<_> = words[1..].iter().map(to_literal_path).collect();
        let create_edit = |word: &Token, replacement: &[CommandWord]| LineEdit {
            span: word.span.clone(),
            replacement: shlex::bytes::try_join(replacement.iter().map(|word| word.value.as_bytes()))
                .unwrap_or_default(),
            display_text: format_words(replacement),
        };
        let mut edits = vec![create_edit(&words[0], &self.script_resolver.resolve_program(&name)?)];
        for (index, replacement) in self.script_resolver.resolve_script_arguments(&name, &arguments)? {
            edits.push(create_edit(&words[1 + index], &replacement));
        }
        Ok(edits)
    }
}

/// Returns edits that escape field references such as `$1` and `$NF` in `awk "{print $1}"`. Without a shell they reach
/// awk unchanged, but a shell would expand them to empty strings.
fn escape_awk_fields(line: &[u8], words: &[Token]) -> Vec<LineEdit> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    if !program.text.ends_with(b"awk") {
        return Vec::new();
    }
    let is_loop_variable =
        |name: &[u8]| [&b"for ("[..], b"for("].iter().any(|prefix| line.contains_str([prefix, name].concat()));
    let mut edits = Vec::new();
    for &QuotedVariable { offset, name } in arguments.iter().flat_map(|argument| &argument.quoted_variables) {
        let is_field = line.get(offset + 1).is_some_and(u8::is_ascii_digit)
            || name == b"NF"
            || (!name.is_empty() && is_loop_variable(name));
        if is_field {
            edits.push(LineEdit { span: offset..offset, replacement: b"\\".to_vec(), display_text: "\\".to_owned() });
        }
    }
    edits
}

/// Returns whether an earlier element of `commands` may build the program of `command`: it is outside any pipeline, and
/// runs `make` or mentions the program's file name, as a compiler invocation would.
fn may_be_built_earlier(command: &ShellCommand, commands: &[ShellCommand]) -> bool {
    let get_file_name = |word: &Token| word.text.rsplit_str("/").next().unwrap_or_default().to_vec();
    commands
        .iter()
        .filter(|earlier| earlier.span.end <= command.span.start && !earlier.is_in_pipeline)
        .flat_map(|earlier| &earlier.words)
        .any(|word| word.is_any_of(&["make"]) || get_file_name(word) == get_file_name(&command.words[0]))
}

/// Joins the non-empty display texts of `words` with spaces.
fn format_words(words: &[CommandWord]) -> String {
    words.iter().map(|word| word.display_text.as_str()).filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Applies `edits` to `line`. They must be sorted by span and must not overlap.
fn apply_edits(line: &[u8], edits: &[LineEdit], get_replacement: impl Fn(&LineEdit) -> &[u8]) -> Vec<u8> {
    let mut edited_line = Vec::new();
    let mut offset = 0;
    for edit in edits {
        edited_line.extend(&line[offset..edit.span.start]);
        edited_line.extend(get_replacement(edit));
        offset = edit.span.end;
    }
    edited_line.extend(&line[offset..]);
    edited_line
}

/// Checks the syntax of `line` with the shell's `-n` option, which parses commands without running them.
fn check_syntax(shell_path: &Path, line: &[u8]) -> Result<()> {
    let mut command = Command::new(shell_path);
    command.args(["-n".as_ref(), "-c".as_ref(), OsStr::from_bytes(line), "sh".as_ref()]).stdin(Stdio::null());
    let output = command.output().map_err(|error| Error::from_io("start the shell", error))?;
    if !output.status.success() {
        let shell_error = output.stderr.lines().next().unwrap_or_default();
        bail_usage!(
            "its command has invalid shell syntax: {}\nQuote the characters that are arguments to the program.",
            text::escape_bytes(shell_error)
        );
    }
    Ok(())
}
