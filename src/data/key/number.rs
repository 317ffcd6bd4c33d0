//! Encodes decimal numbers as bytes that sort in numeric order, with arbitrary precision.

// The first byte of an encoding, in ascending order.
const NOT_A_NUMBER: u8 = 0x01;
const ZERO: u8 = 0x80;
/// Precedes an 8-byte exponent that is less than `-MAX_SHORT_EXPONENT`.
const LONG_NEGATIVE_EXPONENT: u8 = 0x81;
/// A positive number starts with `EXPONENT_BIAS + exponent` if `|exponent| <= MAX_SHORT_EXPONENT`.
const EXPONENT_BIAS: i64 = 0xbe;
/// Precedes an 8-byte exponent that is greater than `MAX_SHORT_EXPONENT`.
const LONG_POSITIVE_EXPONENT: u8 = 0xfb;
const INFINITY: u8 = 0xfc;

const MAX_SHORT_EXPONENT: i64 = 0x3c;

/// Appends the encoding of the number at the start of `text`, after any blanks. Text that does not start
/// with a number is zero, as in `sort -n`; `inf` and `nan` are ordered as in `sort -g`.
///
/// The encoding is the exponent of 0.DDD x 10^e, then the digits in pairs, then a zero byte; all
/// inverted for a negative number. No encoding is a prefix of another.
pub fn encode_number(text: &[u8], out: &mut Vec<u8>) {
    let (is_negative, text) = split_sign(text.trim_ascii());
    let (integer, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let start = out.len();

    let digit_count = integer.len() + fraction.len();
    let get_digit = |index: usize| *integer.get(index).unwrap_or_else(|| &fraction[index - integer.len()]) - b'0';
    if let Some(first) = (0..digit_count).position(|index| get_digit(index) != 0) {
        let last = (0..digit_count).rposition(|index| get_digit(index) != 0).unwrap_or(first);
        append_exponent(parse_exponent(rest).saturating_add(integer.len() as i64 - first as i64), out);
        for index in (first..=last).step_by(2) {
            out.push(1 + get_digit(index) * 10 + if index < last { get_digit(index + 1) } else { 0 });
        }
        out.push(0);
    } else if text.eq_ignore_ascii_case(b"inf") || text.eq_ignore_ascii_case(b"infinity") {
        out.push(INFINITY);
    } else {
        out.push(if text.eq_ignore_ascii_case(b"nan") { NOT_A_NUMBER } else { ZERO });
        return;
    }
    if is_negative {
        for byte in &mut out[start..] {
            *byte = !*byte;
        }
    }
}

/// Returns the prefix of `text` that matches Hadoop's stricter number syntax: `-?digits[.digits]`.
pub fn find_hadoop_number_prefix(text: &[u8]) -> &[u8] {
    let rest = split_digits(text.strip_prefix(b"-").unwrap_or(text)).1;
    let rest = rest.strip_prefix(b".").map_or(rest, |fraction| split_digits(fraction).1);
    &text[..text.len() - rest.len()]
}

/// Returns whether `text` starts with a minus sign, and the text after any sign.
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Splits `text` after its leading ASCII digits.
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Parses a leading `e[+-]digits`, saturating on overflow. Returns 0 if there is none.
fn parse_exponent(text: &[u8]) -> i64 {
    let [b'e' | b'E', rest @ ..] = text else { return 0 };
    let (is_negative, rest) = split_sign(rest);
    let magnitude = split_digits(rest)
        .0
        .iter()
        .fold(0_i64, |magnitude, digit| magnitude.saturating_mul(10).saturating_add(i64::from(digit - b'0')));
    if is_negative { -magnitude } else { magnitude }
}

fn append_exponent(exponent: i64, out: &mut Vec<u8>) {
    if (-MAX_SHORT_EXPONENT..=MAX_SHORT_EXPONENT).contains(&exponent) {
        out.push((EXPONENT_BIAS + exponent) as u8);
    } else {
        // Among numbers of one sign, two's complement sorts as unsigned bytes.
        out.push(if exponent < 0 { LONG_NEGATIVE_EXPONENT } else { LONG_POSITIVE_EXPONENT });
        out.extend(exponent.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    fn encode_text(text: &str) -> Vec<u8> {
        let mut out = Vec::new();
        super::encode_number(text.as_bytes(), &mut out);
        out
    }

    #[test]
    fn encodings_are_ordered_and_prefix_free() {
        let ascending = "nan -inf -1e300 -1e59 -100 -99.5 -99 -3 -0.101 -0.1 -1e-05 -1e-300 0 1e-300 1e-62 1e-61 1e-05 .1 0.101 \
                         1 1.05 +2.5 9 10 11 100 123456789012345678901234567890 123456789012345678901234567891 1e59 1e60 1e300 Infinity";
        let numbers: Vec<_> = ascending.split_whitespace().collect();
        for pair in numbers.windows(2) {
            let (low, high) = (encode_text(pair[0]), encode_text(pair[1]));
            assert!(low < high && !high.starts_with(&low), "{pair:?}");
        }
    }

    #[test]
    fn equal_numbers_have_equal_encodings() {
        for notations in [
            &["7", "07", " 7.00", "+7", "0.7E1", "70e-1", "7.", "7kg", "7e"][..],
            &["0", "-0.0", "", "-", "information", "0e9", "."],
        ] {
            assert!(notations.iter().all(|text| encode_text(text) == encode_text(notations[0])), "{notations:?}");
        }
    }
}
