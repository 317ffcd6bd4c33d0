//! Parsers for option values.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use bstr::{BString, ByteSlice, ByteVec};
use encoding_rs::Encoding;

use crate::data::key::KeySpec;
use crate::engine::spec::{MAX_REDUCERS, ReducerCount};

/// The value of `--sort-by` or `--partition-by`. It is a newtype because clap treats a `Vec` as a repeated option.
#[derive(Debug, Clone)]
pub struct KeySpecs(pub Vec<KeySpec>);

pub fn parse_key_specs(text: &str) -> Result<KeySpecs, String> {
    KeySpec::parse_list(text).map(KeySpecs)
}

pub fn parse_reducer_count(text: &str) -> Result<ReducerCount, &'static str> {
    match text.parse::<u128>() {
        Ok(count) if count <= MAX_REDUCERS as u128 => Ok(ReducerCount::Exactly(count as usize)),
        Ok(_) => Err("the limit is 100,000 reducers"),
        Err(_) if text == "auto" => Ok(ReducerCount::Auto),
        Err(_) => Err("expected a number or `auto` (the reducer's command goes after -r)"),
    }
}

/// Parses a positive size in bytes. Units are binary, as in sort(1), and a number without a unit means bytes.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = parse_size::Config::new().with_binary().parse_size(text);
    size.ok().filter(|&size| size > 0).ok_or("expected a positive size, such as 500K, 100M or 2G")
}

/// Parses a positive duration. A number without a unit means seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a positive duration, such as 500ms, 90s or 10m")
}

pub fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    // These substitutions convert Python's codec names, such as latin-1 and utf_16_le, to WHATWG labels.
    let labels = [
        name.to_owned(),
        name.replace('_', "-"),
        name.replace(['-', '_'], ""),
        name.replace('_', "-").replace("16-", "16").replace("-sig", ""),
    ];
    let encoding = labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    encoding.ok_or("unknown encoding; examples: windows-1252, latin1, utf-16le, shift_jis, gbk, koi8-r")
}

/// Expands `\t`, `\n`, `\r`, `\\`, octal `\NNN`, `\xHH` and `\uHHHH`, whose bytes are hard to type in a shell.
pub fn parse_escaped_bytes(text: OsString) -> Result<BString, &'static str> {
    const INVALID_ESCAPE: &str = r"invalid escape; the escapes are \t, \n, \r, \\, \NNN (octal), \xHH and \uHHHH";
    let parse_digits = |digits: Option<&[u8]>, radix| {
        let digits = digits.filter(|digits| digits.iter().all(u8::is_ascii_hexdigit)).ok_or(INVALID_ESCAPE)?;
        u32::from_str_radix(&digits.to_str_lossy(), radix).map_err(|_| INVALID_ESCAPE)
    };
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    while let Some((literal, escape)) = rest.split_once_str("\\").filter(|_| text != "\\") {
        bytes.extend_from_slice(literal);
        let (value, length) = match escape.first() {
            Some(b't') => (9, 1),
            Some(b'n') => (10, 1),
            Some(b'r') => (13, 1),
            Some(b'\\') => (92, 1),
            Some(b'x') => (parse_digits(escape.get(1..3), 16)?, 3),
            Some(b'u') => (parse_digits(escape.get(1..5), 16)?, 5),
            _ => {
                let length = escape.iter().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
                (parse_digits(escape.get(..length), 8)?, length)
            }
        };
        match escape[0] {
            b'u' => bytes.push_char(char::from_u32(value).ok_or(INVALID_ESCAPE)?),
            _ => bytes.push(u8::try_from(value).map_err(|_| INVALID_ESCAPE)?),
        }
        rest = &escape[length..];
    }
    bytes.extend_from_slice(rest);
    if bytes.is_empty() { Err("expected a non-empty string") } else { Ok(bytes.into()) }
}

/// Splits `NAME=VALUE` at the first `=`. The name must not be empty.
pub fn parse_assignment(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let (name, value) =
        text.as_bytes().split_once_str("=").filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((OsString::from_vec(name.to_vec()), OsString::from_vec(value.to_vec())))
}
