//! Splits a command line into shell words and operators, with their byte ranges. The lexer determines only the line's
//! structure; all expansion is left to the shell.

use std::ops::Range;

use bstr::ByteSlice;

/// Sorted by decreasing length, so that the first match is the longest.
const OPERATORS: &[&str] = &[
    ";;&", "&>>", "<<<", "<<-", ";;", ";&", "&&", "||", "|&", "&>", "<<", ">>", ">&", "<&", "<>", ">|", "|", "&", ";",
    "<", ">", "(", ")", "\n",
];

/// A shell word, including its quotes, or an operator.
#[derive(Debug, Clone)]
pub struct Token<'a> {
    pub text: &'a [u8],
    pub span: Range<usize>,
    pub is_operator: bool,
    /// Whether the token has a `$`, a backquote or a leading `~` outside all quotes.
    pub has_expansion: bool,
    pub quoted_variables: Vec<QuotedVariable<'a>>,
}

/// A variable reference within double quotes.
#[derive(Debug, Clone, Copy)]
pub struct QuotedVariable<'a> {
    /// The offset of the `$` in the line.
    pub offset: usize,
    /// Empty for a positional or special parameter, such as `$1`.
    pub name: &'a [u8],
}

impl Token<'_> {
    pub fn is_any_of(&self, candidates: &[&str]) -> bool {
        candidates.iter().any(|candidate| candidate.as_bytes() == self.text)
    }

    pub fn is_redirection(&self) -> bool {
        self.is_operator && self.text.find_byteset("<>").is_some()
    }

    pub fn is_assignment(&self) -> bool {
        let name = parse_variable_name(self.text);
        let suffix = &self.text[name.len()..];
        !name.is_empty() && (suffix.starts_with(b"=") || suffix.starts_with(b"+="))
    }

    /// Returns the word without its quotes, or `None` for an operator or a word whose value depends on expansion.
    pub fn to_literal(&self) -> Option<Vec<u8>> {
        if self.is_operator || self.has_expansion || !self.quoted_variables.is_empty() {
            return None;
        }
        shlex::bytes::split(self.text).filter(|words| words.len() == 1)?.pop()
    }
}

/// Returns the variable name at the start of `text`, or an empty slice if there is none.
fn parse_variable_name(text: &[u8]) -> &[u8] {
    let length = text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
    if text.first().is_some_and(u8::is_ascii_digit) { &[] } else { &text[..length] }
}

/// Returns the tokens of `line`, or `None` if it has an unclosed quote or bracket.
pub fn tokenize_line(line: &[u8]) -> Option<Vec<Token<'_>>> {
    let mut lexer = Lexer { line, offset: 0, has_expansion: false, quoted_variables: Vec::new() };
    let mut tokens: Vec<Token> = Vec::new();
    let mut line_start_index = 0;
    loop {
        lexer.skip_blanks_and_comments();
        if lexer.remaining().is_empty() {
            return Some(tokens);
        }
        let token = lexer.read_token()?;
        let is_newline = token.is_any_of(&["\n"]);
        tokens.push(token);
        if is_newline {
            for [operator, delimiter] in tokens[line_start_index..].array_windows() {
                if operator.is_any_of(&["<<", "<<-"]) {
                    lexer.skip_here_document(&delimiter.to_literal()?);
                }
            }
            line_start_index = tokens.len();
        }
    }
}

/// A cursor over a command line. Its methods return `None` at an unclosed quote or bracket.
struct Lexer<'a> {
    line: &'a [u8],
    /// May exceed the length of `line` after a trailing backslash.
    offset: usize,
    /// [`Token::has_expansion`] for the current token.
    has_expansion: bool,
    /// [`Token::quoted_variables`] for the current token.
    quoted_variables: Vec<QuotedVariable<'a>>,
}

impl<'a> Lexer<'a> {
    fn remaining(&self) -> &'a [u8] {
        self.line.get(self.offset..).unwrap_or_default()
    }

    fn skip_blanks_and_comments(&mut self) {
        loop {
            self.offset += match self.remaining() {
                [b' ' | b'\t', ..] => 1,
                [b'\\', b'\n', ..] => 2,
                comment @ [b'#', ..] => comment.find_byte(b'\n').unwrap_or(comment.len()),
                _ => return,
            };
        }
    }

    fn read_token(&mut self) -> Option<Token<'a>> {
        let start = self.offset;
        let remaining = self.remaining();
        self.has_expansion = matches!(remaining, [b'~', b'/' | b' ', ..] | [b'~']);
        // A redirection may start with a file descriptor, as in `2>`.
        let descriptor_length = remaining.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let operator = OPERATORS.iter().find(|operator| {
            remaining[descriptor_length..].starts_with(operator.as_bytes())
                && (descriptor_length == 0 || operator.starts_with(['<', '>']))
        });
        // `((`, `<(` and `>(` start a word.
        let operator = operator.filter(|_| !matches!(remaining, [b'(' | b'<' | b'>', b'(', ..]));
        match operator {
            Some(operator) => self.offset += descriptor_length + operator.len(),
            None if remaining.starts_with(b"[[ ") => {
                self.has_expansion = true;
                self.offset += remaining.find(" ]]")? + 3;
            }
            None => self.skip_word(start)?,
        }
        self.offset = self.offset.min(self.line.len());
        Some(Token {
            text: &self.line[start..self.offset],
            span: start..self.offset,
            is_operator: operator.is_some(),
            has_expansion: self.has_expansion,
            quoted_variables: std::mem::take(&mut self.quoted_variables),
        })
    }

    fn skip_word(&mut self, start: usize) -> Option<()> {
        loop {
            match self.remaining() {
                // These arms match an arithmetic command, a process substitution and the array in `name=(...)`.
                [b'(', b'(', ..] if self.offset == start => self.skip_brackets(1, b')')?,
                [b'<' | b'>' | b'=', b'(', ..] => self.skip_brackets(2, b')')?,
                [] | [b' ' | b'\t' | b'\n' | b'|' | b'&' | b';' | b'<' | b'>' | b'(' | b')', ..] => return Some(()),
                _ => self.skip_element()?,
            }
        }
    }

    /// Skips one byte, escape sequence, quoted string or bracketed expression.
    fn skip_element(&mut self) -> Option<()> {
        match self.remaining() {
            [] => return None,
            [b'\\', ..] => self.offset += 2,
            [b'\'', rest @ ..] => self.offset += rest.find_byte(b'\'')? + 2,
            [b'"', ..] => self.skip_double_quotes()?,
            [b'`', rest @ ..] => {
                self.offset += rest.find_byte(b'`')? + 2;
                self.has_expansion = true;
            }
            [b'(', ..] => self.skip_brackets(1, b')')?,
            [b'$', b'(', ..] => self.skip_brackets(2, b')')?,
            [b'$', b'{', ..] => self.skip_brackets(2, b'}')?,
            [b'$', b'\'', ..] => {
                self.offset += 2;
                self.has_expansion = true;
                while *self.remaining().first()? != b'\'' {
                    self.offset += if self.remaining()[0] == b'\\' { 2 } else { 1 };
                }
                self.offset += 1;
            }
            [b'$', next, ..] if next.is_ascii_alphanumeric() || b"_$?!#@*".contains(next) => {
                self.offset += 1;
                self.has_expansion = true;
            }
            _ => self.offset += 1,
        }
        Some(())
    }

    /// Skips `opening_length` bytes, and then everything up to and including the matching `closing_bracket`.
    fn skip_brackets(&mut self, opening_length: usize, closing_bracket: u8) -> Option<()> {
        self.offset += opening_length;
        while *self.remaining().first()? != closing_bracket {
            self.skip_element()?;
        }
        self.offset += 1;
        self.has_expansion = true;
        Some(())
    }

    fn skip_double_quotes(&mut self) -> Option<()> {
        let had_expansion = self.has_expansion;
        self.offset += 1;
        loop {
            match self.remaining() {
                [] => return None,
                [b'"', ..] => break,
                [b'\\', ..] => self.offset += 2,
                [b'$', b'(', ..] => self.skip_brackets(2, b')')?,
                [b'$', b'{', rest @ ..] | [b'$', rest @ ..] => {
                    self.quoted_variables.push(QuotedVariable { offset: self.offset, name: parse_variable_name(rest) });
                    self.offset += 1;
                }
                _ => self.offset += 1,
            }
        }
        self.offset += 1;
        self.has_expansion = had_expansion;
        Some(())
    }

    fn skip_here_document(&mut self, delimiter: &[u8]) {
        for line in self.remaining().lines_with_terminator() {
            self.offset += line.len();
            if line.trim_ascii() == delimiter {
                break;
            }
        }
    }
}
