//! Reads typed values from a pipeline file, and creates errors that quote its source lines.

use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::parameters::Parameters;
use crate::model::error::{Error, Result};
use crate::util::suggest::format_suggestion;
use crate::util::text;

/// A TOML key with its byte range in the file.
pub type TomlKey<'a> = Spanned<DeString<'a>>;
/// A TOML value with its byte range in the file.
pub type TomlValue<'a> = Spanned<DeValue<'a>>;

/// The source text of a pipeline file, with the directory and parameters that its values depend on.
pub struct Document<'a> {
    /// The file's path, escaped for messages.
    pub display_path: String,
    pub text: &'a str,
    /// The file's directory, against which its paths and commands are resolved. Empty means the current directory.
    pub directory: PathBuf,
    pub parameters: Parameters,
}

impl Document<'_> {
    /// Creates a usage error that quotes `span`. The first line of `message` precedes the excerpt, and the remaining
    /// lines follow it.
    pub fn create_error_at(&self, span: Range<usize>, message: impl ToString) -> Error {
        let message = message.to_string();
        let (title, hint) = message.split_at(message.find('\n').unwrap_or(message.len()));
        let line_number = 1 + bytecount::count(&self.text.as_bytes()[..span.start], b'\n');
        let snippet = Snippet::source(self.text).annotation(AnnotationKind::Primary.span(span));
        let title = format!("{}:{line_number}: {}", self.display_path, text::escape_bytes(title.as_bytes()));
        Error::Usage(Renderer::plain().render(&[Level::ERROR.no_name().primary_title(title).element(snippet)]) + hint)
    }

    /// Converts an error in `result` to a usage error that quotes `span`.
    pub fn attach_span<T>(&self, span: Range<usize>, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.create_error_at(span, error))
    }

    /// Creates the error for an unknown `key`, with a suggestion from `known_keys`. `kind` is a noun such as "option".
    pub fn create_unknown_key_error<'k>(
        &self,
        key: &TomlKey,
        kind: &str,
        known_keys: impl IntoIterator<Item = &'k str>,
    ) -> Error {
        let suggestion = format_suggestion(key.get_ref(), known_keys);
        self.create_error_at(key.span(), format!("there is no {kind} named {}{suggestion}", key.get_ref()))
    }

    /// Returns `value` as a table. The error for any other type shows `example`.
    pub fn read_table<'v, 'i>(&self, value: &'v TomlValue<'i>, example: &str) -> Result<&'v DeTable<'i>> {
        let table = value.get_ref().as_table();
        table.ok_or_else(|| self.create_error_at(value.span(), format!("expected a table, as in {example}")))
    }

    /// Returns a scalar as text, without substituting parameters.
    pub fn read_literal(&self, value: &TomlValue) -> Result<String> {
        Ok(match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.as_str().to_owned(), |number| number.to_string()),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Boolean(boolean) => boolean.to_string(),
            DeValue::Datetime(datetime) => datetime.to_string(),
            other => {
                let message = format!("expected a single value, not this {}", other.type_str());
                return Err(self.create_error_at(value.span(), message));
            }
        })
    }

    /// Returns a scalar as text, with parameters substituted.
    pub fn read_string(&self, value: &TomlValue) -> Result<String> {
        self.attach_span(value.span(), self.parameters.substitute(&self.read_literal(value)?))
    }

    /// Parses a scalar after substituting parameters. `expected` describes the valid values in the error.
    pub fn read_number<T: FromStr>(&self, value: &TomlValue, expected: &str) -> Result<T> {
        self.read_string(value)?.parse().map_err(|_| self.create_error_at(value.span(), format!("expected {expected}")))
    }
}

/// Returns the items of an array. Any other `value` is treated as an array of one item.
pub fn list_items<'v, 'i>(value: &'v TomlValue<'i>) -> Vec<&'v TomlValue<'i>> {
    value.get_ref().as_array().map_or_else(|| vec![value], |array| array.iter().collect())
}
