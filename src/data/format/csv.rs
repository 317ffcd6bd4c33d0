//! CSV: a record is a line, except that a newline within a quoted field does not end it.

use super::interface::{DecodedInput, InputFormat};
use super::options::ReadOptions;
use super::table;
use super::text::TextInput;
use crate::data::records::Framing;
use crate::data::storage::InputFile;
use crate::model::error::Result;

/// The `csv` format.
pub struct CsvFormat;

impl InputFormat for CsvFormat {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["csv"]
    }

    fn open(&self, input: &InputFile, options: &ReadOptions) -> Result<DecodedInput> {
        let mut text = TextInput::open(input, options)?;
        text.looks_like_table = true;
        let framing = table::choose_csv_framing(&text.first_rows);
        Ok(text.into_records(framing))
    }
}

/// Returns a CSV framing if `text`, which has no `.csv` extension, is a table that has a header and needs CSV parsing.
pub fn detect_framing(text: &TextInput, options: &ReadOptions) -> Option<Framing> {
    let is_table = text.may_have_header() || options.header.is_declared_header();
    (is_table && table::needs_csv_framing(&text.first_rows)).then(|| table::choose_csv_framing(&text.first_rows))
}
