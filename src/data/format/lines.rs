//! Text whose records end at a newline or at another [`RecordBoundary`](super::options::RecordBoundary).

use super::interface::{DecodedInput, InputFormat};
use super::options::ReadOptions;
use super::text::TextInput;
use crate::data::storage::InputFile;
use crate::model::error::Result;

/// The `lines` format.
pub struct LinesFormat;

impl InputFormat for LinesFormat {
    fn name(&self) -> &'static str {
        "lines"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &[]
    }

    fn open(&self, input: &InputFile, options: &ReadOptions) -> Result<DecodedInput> {
        Ok(TextInput::open(input, options)?.into_records(options.record_boundary.to_framing()))
    }
}
