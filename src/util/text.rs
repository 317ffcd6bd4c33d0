//! Formats user data for messages. Control characters are escaped, so the data cannot send terminal escape sequences.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

/// Escapes invalid UTF-8, bidirectional text controls, and every control character except tab.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut escaped = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let is_bidi_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (character.is_control() && character != '\t') || is_bidi_control {
                let _ = write!(escaped, "{}", character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii());
            } else {
                escaped.push(character);
            }
        }
        let _ = write!(escaped, "{}", chunk.invalid().escape_ascii());
    }
    escaped
}

/// Like [`escape_bytes`], but truncates input longer than `max_length` at a character boundary and appends `...`.
pub fn format_excerpt(bytes: &[u8], max_length: usize) -> String {
    if bytes.len() <= max_length {
        return escape_bytes(bytes);
    }
    let boundaries = bytes.char_indices().map(|(start, ..)| start);
    let end = boundaries.take_while(|&offset| offset <= max_length).last().unwrap_or(0);
    format!("{}...", escape_bytes(&bytes[..end]))
}

/// Returns the operating system's message for `cause`, without the error number.
pub fn describe_io_error(cause: &std::io::Error) -> String {
    let message = cause.to_string();
    message.split(" (os error").next().unwrap_or_default().to_owned()
}

pub fn format_path(path: &Path) -> String {
    escape_bytes(path.as_os_str().as_bytes())
}

/// Returns one shell word that evaluates to `bytes`, quoted only if necessary.
pub fn quote_shell_word(bytes: &[u8]) -> String {
    let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+=%@:,./".contains(byte);
    let escaped = escape_bytes(bytes);
    if !bytes.is_empty() && bytes.iter().all(is_safe) {
        escaped
    } else if escaped.as_bytes() == bytes && !bytes.contains(&b'\t') {
        format!("'{}'", escaped.replace('\'', r"'\''"))
    } else {
        // shlex would leave control characters unescaped, and a pasted tab triggers completion.
        format!("$'{}'", bytes.escape_ascii())
    }
}

pub fn quote_shell_words<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| quote_shell_word(word.as_ref())).collect();
    words.join(" ")
}

/// Formats `count` with the singular or plural of `noun`: "1 task", "2,048 tasks".
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_control_characters_and_preserves_text() {
        assert_eq!(escape_bytes(b"a\x1b[2J\tb\r\xff\xc3\xa9\xc2\x9b"), "a\\x1b[2J\tb\\r\\xffé\\xc2\\x9b");
        assert_eq!(escape_bytes("a\u{202e}b".as_bytes()), "a\\xe2\\x80\\xaeb");
        assert_eq!(format_excerpt("ééé".as_bytes(), 3), "é...");
    }

    #[test]
    fn quotes_shell_words_only_if_necessary() {
        assert_eq!(quote_shell_words([&b"map.py"[..], b"it's", b"", b"a\tb"]), r"map.py 'it'\''s' '' $'a\tb'");
    }
}
