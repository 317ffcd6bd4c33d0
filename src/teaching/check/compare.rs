//! Compares two results, ignoring line order and floating-point rounding.

use std::cmp::Ordering;

use bstr::{BString, ByteSlice};

/// The number of significant digits that awk prints.
const LOW_PRECISION_DIGITS: usize = 6;
/// The relative tolerance if either number has at most [`LOW_PRECISION_DIGITS`] significant digits.
const LOW_PRECISION_TOLERANCE: f64 = 1e-5;
/// The relative tolerance if both numbers have more digits.
const HIGH_PRECISION_TOLERANCE: f64 = 1e-7;
/// Allows for the rounding error of a sum whose exact value is zero.
const ABSOLUTE_TOLERANCE: f64 = 1e-9;

/// A finite number and the text that it was parsed from.
#[derive(PartialEq, PartialOrd)]
struct NumberToken<'a> {
    value: f64,
    text: &'a str,
}

impl<'a> NumberToken<'a> {
    fn parse(token: &'a [u8]) -> Option<Self> {
        let text = token.to_str().ok()?;
        let value: f64 = text.parse().ok()?;
        value.is_finite().then_some(Self { value, text })
    }

    fn is_integer(&self) -> bool {
        !self.text.contains(['.', 'e', 'E'])
    }

    fn count_decimal_places(&self) -> usize {
        self.text.split_once('.').map_or(0, |(_, fraction)| fraction.len())
    }

    fn count_significant_digits(&self) -> usize {
        let mantissa = self.text.bytes().take_while(|byte| !b"eE".contains(byte));
        mantissa.filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count()
    }

    fn is_close_to(&self, other: &Self) -> bool {
        if self.is_integer() && other.is_integer() {
            return self.text == other.text;
        }
        let digit_count = self.count_significant_digits().min(other.count_significant_digits());
        let relative_tolerance =
            if digit_count <= LOW_PRECISION_DIGITS { LOW_PRECISION_TOLERANCE } else { HIGH_PRECISION_TOLERANCE };
        let mut tolerance = (relative_tolerance * self.value.abs()).max(ABSOLUTE_TOLERANCE);
        // A sum printed with fixed decimals may round up or down, so its last digit may differ by one.
        let decimal_places = self.count_decimal_places().max(other.count_decimal_places());
        if decimal_places >= 2 && self.value.abs() >= 1.0 {
            tolerance = tolerance.max(1.01 * 0.1_f64.powi(decimal_places as i32));
        }
        (self.value - other.value).abs() <= tolerance
    }
}

/// A line, separated into its numbers and its remaining text.
struct TokenizedLine<'a> {
    line: &'a BString,
    /// The line with each of `numbers` replaced by a newline.
    template: Vec<u8>,
    numbers: Vec<NumberToken<'a>>,
}

impl<'a> TokenizedLine<'a> {
    fn new(line: &'a BString) -> Self {
        let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-._".contains(byte);
        let trimmed = line.trim_ascii_end();
        // The key is compared as text even if it is numeric.
        let (key, value) = trimmed.split_once_str("\t").unwrap_or((b"", trimmed));
        let mut template = [key, b"\t"].concat();
        let mut numbers = Vec::new();
        for token in value.chunk_by(|left, right| is_word_byte(left) == is_word_byte(right)) {
            match NumberToken::parse(token) {
                Some(number) => {
                    numbers.push(number);
                    template.push(b'\n');
                }
                None => template.extend(token),
            }
        }
        Self { line, template, numbers }
    }

    fn compare_exactly(&self, other: &Self) -> Ordering {
        self.template
            .cmp(&other.template)
            .then_with(|| self.numbers.partial_cmp(&other.numbers).unwrap_or(Ordering::Equal))
    }

    fn compare_with_tolerance(&self, other: &Self) -> Ordering {
        self.template.cmp(&other.template).then_with(|| {
            match self.numbers.iter().zip(&other.numbers).find(|(left, right)| !left.is_close_to(right)) {
                Some((left, right)) => left.value.total_cmp(&right.value).then(left.text.cmp(right.text)),
                None => Ordering::Equal,
            }
        })
    }
}

fn tokenize_and_sort(lines: &[BString]) -> Vec<TokenizedLine<'_>> {
    let mut lines: Vec<_> = lines.iter().map(TokenizedLine::new).collect();
    lines.sort_by(TokenizedLine::compare_exactly);
    lines
}

/// Returns the lines that only `left` contains, and the lines that only `right` contains.
pub fn diff_results(left: &[BString], right: &[BString]) -> [Vec<BString>; 2] {
    let mut left = tokenize_and_sort(left).into_iter().peekable();
    let mut right = tokenize_and_sort(right).into_iter().peekable();
    let mut only_left = Vec::new();
    let mut only_right = Vec::new();
    while let (Some(left_line), Some(right_line)) = (left.peek(), right.peek()) {
        match left_line.compare_with_tolerance(right_line) {
            Ordering::Equal => {
                left.next();
                right.next();
            }
            Ordering::Less => {
                only_left.push(left_line.line.clone());
                left.next();
            }
            Ordering::Greater => {
                only_right.push(right_line.line.clone());
                right.next();
            }
        }
    }
    only_left.extend(left.map(|tokenized| tokenized.line.clone()));
    only_right.extend(right.map(|tokenized| tokenized.line.clone()));
    [only_left, only_right]
}

pub fn are_results_equal(left: &[BString], right: &[BString]) -> bool {
    diff_results(left, right).iter().all(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    /// Compares two results whose lines are separated by `/`.
    fn are_equal(left: &str, right: &str) -> bool {
        let split_lines = |text: &str| text.split('/').map(Into::into).collect::<Vec<_>>();
        super::are_results_equal(&split_lines(left), &split_lines(right))
    }

    #[test]
    fn ignores_rounding_and_line_order() {
        assert!(are_equal("a\t0.30000000000000004/b\t90", "b\t90.0\t/a\t0.3"));
        assert!(are_equal("(1,2)\t12.35/x\t1e-17", "(1,2)\t12.34/x\t0.0"));
    }

    #[test]
    fn detects_different_values_keys_and_line_counts() {
        for (left, right) in [
            ("a\t87.5", "a\t90"),
            ("a\t1000000", "a\t1000001"),
            ("a/a", "a"),
            ("007", "7"),
            ("192.168\t1", "192.169\t1"),
            ("a\t1234567.89", "a\t1234560.00"),
            ("a\t0.01", "a\t0.02"),
            ("a b", "a\tb"),
        ] {
            assert!(!are_equal(left, right), "{left} {right}");
        }
    }
}
