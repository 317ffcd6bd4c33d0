//! Escapes records for display on a terminal or in markup.

use crate::util::text;

const MAX_DISPLAYED_BYTES: usize = 300;

/// Returns a printable excerpt of `record`, with each tab shown as `→` and each trailing space as `·`.
pub fn escape_record(record: &[u8]) -> String {
    let excerpt = text::format_excerpt(record, MAX_DISPLAYED_BYTES);
    let trimmed = excerpt.trim_end_matches(' ');
    trimmed.replace('\t', "→") + &"·".repeat(excerpt.len() - trimmed.len())
}

/// Escapes `text` for element content or a double-quoted attribute, in HTML or XML.
pub fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
