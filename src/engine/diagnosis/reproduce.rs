//! Formats the shell commands that rerun a failed command on the input that caused the failure.

use std::io::Read;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;

use crate::data::format::ReadOptions;
use crate::data::records::LineEndings;
use crate::data::storage::{self, InputFile};
use crate::util::text;

/// The number of bytes at the start of a file that are checked for a BOM and for carriage returns.
const FILE_PREFIX_SIZE: u64 = 64 << 10;

/// Returns a pipeline that feeds exactly the bytes of `input` to `command` in any POSIX shell.
pub fn format_printf_command(input: &[u8], command: &str) -> String {
    if input.is_empty() {
        return format!("{command} < /dev/null");
    }
    let mut format = String::new();
    for chunk in input.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' => format.push_str("\\n"),
                '\t' => format.push_str("\\t"),
                '\\' => format.push_str("\\\\"),
                '%' => format.push_str("%%"),
                '\'' => format.push_str("'\\''"),
                // `printf` would parse a leading dash as an option.
                _ if character.is_control() || (character == '-' && format.is_empty()) => {
                    append_octal_escapes(character.encode_utf8(&mut [0; 4]).as_bytes(), &mut format)
                }
                _ => format.push(character),
            }
        }
        append_octal_escapes(chunk.invalid(), &mut format);
    }
    format!("printf '{format}' | {command}")
}

fn append_octal_escapes(bytes: &[u8], output: &mut String) {
    for byte in bytes {
        output.push_str(&format!("\\{byte:03o}"));
    }
}

/// Returns a pipeline that feeds the header of `input` and then its `lines` to `command`. Returns `None` if the
/// file cannot be read again, or if `sed` would print different bytes from those that the command received.
pub fn format_sed_command(
    input: &InputFile,
    read_options: &ReadOptions,
    header_line_count: u64,
    lines: RangeInclusive<u64>,
    command: &str,
) -> Option<String> {
    // An input without a size, such as a pipe, cannot be read again.
    input.size?;
    let file = storage::open_input(input).ok()?;
    let mut prefix = Vec::new();
    file.take(FILE_PREFIX_SIZE).read_to_end(&mut prefix).ok()?;
    let needs_decoding =
        read_options.encoding.is_some() || encoding_rs::Encoding::for_bom(&prefix).is_some() || prefix.contains(&b'\r');
    if input.codec().is_some() || (needs_decoding && read_options.line_endings != LineEndings::Raw) {
        return None;
    }
    let header_script = if header_line_count > 0 { format!("1,{header_line_count}p;") } else { String::new() };
    let path = text::quote_shell_word(input.path.as_os_str().as_bytes());
    Some(format!("sed -n '{header_script}{},{}p' < {path} | {command}", lines.start(), lines.end()))
}
