//! sort(1) key specs such as `-k2,2nr`: their syntax, and the part of a line that each selects.

use serde::{Deserialize, Serialize};

use crate::data::fields::Separator;

/// The start or end position of a key spec.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldPosition {
    /// The 1-based field number.
    pub field: usize,
    /// The 1-based byte number within the field. In an end position, 0 means the field's last byte.
    pub byte: usize,
    pub skip_blanks: bool,
}

/// One `-k` option: the slice of a line that it selects, and how slices are compared.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySpec {
    pub start: FieldPosition,
    /// `None` means the end of the line.
    pub end: Option<FieldPosition>,
    pub numeric: bool,
    pub reverse: bool,
    pub fold_case: bool,
}

impl KeySpec {
    const WHOLE_LINE: Self = Self {
        start: FieldPosition { field: 1, byte: 1, skip_blanks: false },
        end: None,
        numeric: false,
        reverse: false,
        fold_case: false,
    };

    /// Returns the spec `-k1,field_count`.
    pub fn from_leading_fields(field_count: usize) -> Self {
        Self { end: Some(FieldPosition { field: field_count, byte: 0, skip_blanks: false }), ..Self::WHOLE_LINE }
    }

    /// Parses whitespace-separated options. As in sort(1), global flags (`-n`, `-r`) apply to the specs
    /// that have no flags, or to the whole line if there is no `-k`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut specs = Vec::new();
        let mut global_flags = String::new();
        let mut tokens = text.split_whitespace();
        while let Some(token) = tokens.next() {
            let Some(option) = token.strip_prefix('-').filter(|option| !option.is_empty()) else {
                return Err(format!("`{token}` is not a key spec; expected a form such as -k2,2nr"));
            };
            let Some((flags, mut body)) = option.split_once('k') else {
                global_flags.push_str(option);
                continue;
            };
            global_flags.push_str(flags);
            if body.is_empty() {
                body = tokens.next().ok_or("-k requires a field number, as in -k2,2")?;
            }
            specs.push(Self::parse(body).map_err(|error| format!("in -k{body}: {error}"))?);
        }
        if specs.is_empty() && global_flags.is_empty() {
            return Err("expected at least one key spec, such as -k1,1".to_owned());
        }
        if specs.is_empty() {
            specs.push(Self::WHOLE_LINE);
        }
        let mut global = Self::WHOLE_LINE;
        let skip_blanks = global.apply_flags(&global_flags)?;
        for spec in specs.iter_mut().filter(|spec| !spec.has_flags()) {
            *spec = Self {
                start: FieldPosition { skip_blanks, ..spec.start },
                end: spec.end.map(|end| FieldPosition { skip_blanks, ..end }),
                ..global
            };
        }
        Ok(specs)
    }

    fn parse(body: &str) -> Result<Self, String> {
        let mut spec = Self::WHOLE_LINE;
        let (start, end) = body.split_once(',').map_or((body, None), |(start, end)| (start, Some(end)));
        spec.start = spec.parse_position(start, 1)?;
        spec.end = end.map(|end| spec.parse_position(end, 0)).transpose()?;
        if spec.start.byte == 0 {
            return Err("character positions start at 1".to_owned());
        }
        if spec.end.is_some_and(|end| end.field < spec.start.field) {
            return Err("the end field is less than the start field".to_owned());
        }
        Ok(spec)
    }

    fn parse_position(&mut self, text: &str, default_byte: usize) -> Result<FieldPosition, String> {
        let (numbers, flags) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let parse_number = |digits: &str| match digits.parse::<u32>() {
            Ok(number) => Ok(number as usize),
            Err(_) => Err(format!("expected a field number such as 2 or 2.5, not `{text}`")),
        };
        let (field, byte) = match numbers.split_once('.') {
            Some((field, byte)) => (parse_number(field)?, parse_number(byte)?),
            None => (parse_number(numbers)?, default_byte),
        };
        if field == 0 {
            return Err("field numbers start at 1".to_owned());
        }
        Ok(FieldPosition { field, byte, skip_blanks: self.apply_flags(flags)? })
    }

    /// Sets the comparison options in `flags`. Returns true if `flags` contains `b`, which applies to one
    /// position rather than to the whole spec.
    fn apply_flags(&mut self, flags: &str) -> Result<bool, String> {
        for flag in flags.chars() {
            match flag {
                'n' | 'g' => self.numeric = true,
                'r' => self.reverse = true,
                'f' => self.fold_case = true,
                'b' => {}
                't' => return Err("-t is not supported; set the field separator with --separator".to_owned()),
                _ => {
                    return Err(format!(
                        "the flag `{flag}` is not supported; the supported flags are n, g, r, f and b"
                    ));
                }
            }
        }
        Ok(flags.contains('b'))
    }

    fn has_flags(&self) -> bool {
        self.numeric
            || self.reverse
            || self.fold_case
            || self.start.skip_blanks
            || self.end.is_some_and(|end| end.skip_blanks)
    }

    /// Returns the bytes of `line` that the spec selects, or an empty slice if there are none.
    #[inline]
    pub fn extract_slice<'a>(&self, line: &'a [u8], separator: &Separator) -> &'a [u8] {
        self.find_slice(line, separator).unwrap_or_default()
    }

    /// Returns the bytes of `line` that the spec selects, or `None` if they would start at or past its end.
    #[inline(always)]
    pub fn find_slice<'a>(&self, line: &'a [u8], separator: &Separator) -> Option<&'a [u8]> {
        let resolve_offset = |field_start: usize, position: FieldPosition, byte_count: usize| {
            let blank_count = line[field_start..]
                .iter()
                .take_while(|byte| position.skip_blanks && matches!(byte, b' ' | b'\t'))
                .count();
            line.len().min(field_start + blank_count + byte_count)
        };
        let first_field_start = separator.find_field_start(line, self.start.field)?;
        let start = resolve_offset(first_field_start, self.start, self.start.byte - 1);
        let end = self.end.map_or(line.len(), |end| {
            // The search continues from the start field, so that no separator is scanned twice.
            let rest = &line[first_field_start..];
            let field = end.field - self.start.field + 1;
            if end.byte == 0 {
                return first_field_start + separator.find_field_end(rest, field);
            }
            resolve_offset(
                first_field_start + separator.find_field_start(rest, field).unwrap_or(rest.len()),
                end,
                end.byte,
            )
        });
        (start < line.len()).then(|| &line[start..end.max(start)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extract_slice(spec: &str, line: &str) -> String {
        let spec = &KeySpec::parse_list(spec).unwrap()[0];
        String::from_utf8(spec.extract_slice(line.as_bytes(), &Separator::new("::".into())).to_vec()).unwrap()
    }

    #[test]
    fn selects_same_slice_as_sort() {
        let line = "abc:: de::f";
        for (spec, expected) in [
            ("-k1,1", "abc"),
            ("-k 2", " de::f"),
            ("-k1.2,1.2", "b"),
            ("-k1.2,2", "bc:: de"),
            ("-k2b,2", "de"),
            ("-k3,9", "f"),
            ("-k4,4", ""),
            ("-k1.3,1.1", ""),
            ("-r", line),
        ] {
            assert_eq!(extract_slice(spec, line), expected, "{spec}");
        }
    }

    #[test]
    fn global_flags_apply_to_specs_without_flags() {
        assert_eq!(KeySpec::parse_list("-rn -k1,1 -k2,2f"), KeySpec::parse_list("-k1,1nr -k2f,2"));
        assert_eq!(KeySpec::parse_list("-nk2,2"), KeySpec::parse_list("-k2,2n"));
    }

    #[test]
    fn rejects_invalid_specs() {
        for text in ["", "2,2", "-k", "-k0", "-k1.0", "-k2,1", "-k1,1x", "-kn", "-t,", "-k1,2,3", "-"] {
            assert!(KeySpec::parse_list(text).is_err(), "{text}");
        }
    }
}
