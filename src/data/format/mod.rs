//! Input formats, which decode an input's bytes into records. To add a format, implement
//! [`InputFormat`](interface::InputFormat) in a new file and list it in `registry.rs`.

mod csv;
mod interface;
mod lines;
mod options;
mod registry;
mod table;
mod text;
mod transcoding;

pub use interface::{ByteCounter, DecodedInput, InputRecordReader, read_declared_header};
pub use options::{BomPolicy, HeaderMode, ReadOptions, RecordBoundary};
pub use registry::{list_format_names, open_records};
pub use text::decode_text;
