//! The registry of input formats, and format selection for an input.

use super::csv::{self, CsvFormat};
use super::interface::{DecodedInput, InputFormat};
use super::lines::LinesFormat;
use super::options::ReadOptions;
use super::text::TextInput;
use crate::data::records::Framing;
use crate::data::storage::InputFile;
use crate::model::error::Result;

const FORMATS: &[&dyn InputFormat] = &[&LinesFormat, &CsvFormat];

/// Returns the values of `--format`.
pub fn list_format_names() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|format| format.name())
}

/// Opens `input` in `options.format`, or else in the format detected from its extension or first rows.
pub fn open_records(input: &InputFile, options: &ReadOptions) -> Result<DecodedInput> {
    let is_selected = |format: &&&dyn InputFormat| match &options.format {
        Some(name) => format.name() == name,
        None => format.extensions().iter().any(|extension| input.has_extension(extension)),
    };
    if let Some(format) = FORMATS.iter().find(is_selected) {
        return format.open(input, options);
    }
    let text = TextInput::open(input, options)?;
    let framing = csv::detect_framing(&text, options).unwrap_or(Framing::Lines);
    Ok(text.into_records(framing))
}
