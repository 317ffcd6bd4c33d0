//! Exact decimal arithmetic. An exact sum is independent of the order of its terms, and therefore of the splits.

use core::fmt::NumBuffer;
use std::io::Write;

use bigdecimal::BigDecimal;

/// The maximum number of digits on either side of the point, after the exponent is applied.
/// Arithmetic on longer numbers would not take linear time.
pub const MAX_DIGITS: usize = 10_000;

/// The maximum length, without the sign, of text that is parsed as [`Decimal::Small`].
const MAX_SMALL_LENGTH: usize = 36;

/// An exact decimal number, which allocates only if `i128` is insufficient or its text needs the general parser.
#[derive(Debug, Clone)]
pub enum Decimal {
    /// The number `mantissa` / 10^`scale`.
    Small {
        mantissa: i128,
        scale: u32,
    },
    Large(Box<BigDecimal>),
}

impl Decimal {
    pub const ZERO: Self = Self::Small { mantissa: 0, scale: 0 };

    /// Parses an optional sign, digits with an optional point, and an optional exponent.
    /// Leading and trailing whitespace is ignored.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let mut mantissa = 0_i128;
        let mut point_index = None;
        for (index, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' if index < MAX_SMALL_LENGTH => mantissa = mantissa * 10 + i128::from(byte - b'0'),
                b'.' if point_index.is_none() => point_index = Some(index),
                _ => return Self::parse_large(text),
            }
        }
        let scale = point_index.map_or(0, |index| digits.len() - index - 1) as u32;
        let is_negative = digits.len() < text.len();
        let mantissa = if is_negative { -mantissa } else { mantissa };
        let has_digit = digits.len() > usize::from(point_index.is_some());
        has_digit.then_some(Self::Small { mantissa, scale })
    }

    fn parse_large(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() <= 4 * MAX_DIGITS)?;
        // Both parsers accept every decimal. Each rejects the other's extensions, such as `inf` and `1_000`.
        text.parse::<f64>().ok()?;
        let number: BigDecimal = text.parse().ok()?;
        let scale = number.fractional_digit_count();
        let is_in_range =
            scale.unsigned_abs() <= MAX_DIGITS as u64 && number.digits() as i64 - scale <= MAX_DIGITS as i64;
        is_in_range.then(|| Self::Large(Box::new(number)))
    }

    fn to_big_decimal(&self) -> BigDecimal {
        match self {
            Self::Small { mantissa, scale } => BigDecimal::new((*mantissa).into(), (*scale).into()),
            Self::Large(number) => (**number).clone(),
        }
    }

    /// Adds `term` * `multiplier`.
    #[inline]
    pub fn add_multiple(&mut self, term: &Self, multiplier: u64) {
        if let Self::Small { mantissa, scale } = self
            && let Self::Small { mantissa: term_mantissa, scale: term_scale } = *term
        {
            let common_scale = (*scale).max(term_scale);
            let rescale = |mantissa: i128, scale: u32| {
                if scale == common_scale {
                    Some(mantissa)
                } else {
                    mantissa.checked_mul(10_i128.pow(common_scale - scale))
                }
            };
            let product =
                if multiplier == 1 { Some(term_mantissa) } else { term_mantissa.checked_mul(multiplier.into()) };
            if let Some(product) = product
                && let Some(addend) = rescale(product, term_scale)
                && let Some(current) = rescale(*mantissa, *scale)
                && let Some(sum) = addend.checked_add(current)
            {
                *mantissa = sum;
                *scale = common_scale;
                return;
            }
        }
        *self = Self::Large(Box::new(self.to_big_decimal() + term.to_big_decimal() * BigDecimal::from(multiplier)));
    }

    /// Appends the exact value, with no exponent and no trailing zeros after the point.
    pub fn append_text(&self, output: &mut Vec<u8>) {
        let Self::Small { mut mantissa, mut scale } = *self else {
            output.extend(self.to_big_decimal().normalized().to_plain_string().bytes());
            return;
        };
        while scale > 0 && mantissa % 10 == 0 {
            mantissa /= 10;
            scale -= 1;
        }
        if scale == 0 {
            output.extend(mantissa.format_into(&mut NumBuffer::new()).bytes());
            return;
        }
        let sign = if mantissa < 0 { "-" } else { "" };
        let divisor = 10_u128.pow(scale);
        let integer = mantissa.unsigned_abs() / divisor;
        let fraction = mantissa.unsigned_abs() % divisor;
        let _ = write!(output, "{sign}{integer}.{fraction:0width$}", width = scale as usize);
    }

    /// Appends `self` / `divisor`, rounded once to the nearest `f64`, or to 17 digits if it overflows `f64`.
    pub fn append_quotient(&self, divisor: u64, output: &mut Vec<u8>) {
        /// `f64` represents every integer below this limit exactly.
        const EXACT_LIMIT: u128 = 1 << f64::MANTISSA_DIGITS;
        if let Self::Small { mantissa, scale } = *self {
            let scaled_divisor = 10_u128.pow(scale).saturating_mul(divisor.into());
            if scaled_divisor < EXACT_LIMIT && mantissa.unsigned_abs() < EXACT_LIMIT {
                let _ = write!(output, "{}", mantissa as f64 / scaled_divisor as f64);
                return;
            }
        }
        let quotient = self.to_big_decimal().normalized() / BigDecimal::from(divisor);
        match quotient.to_scientific_notation().parse::<f64>() {
            Ok(rounded) if rounded.is_finite() => {
                let _ = write!(output, "{rounded}");
            }
            _ => Self::Large(Box::new(quotient.with_prec(17))).append_text(output),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum_terms(terms: &str) -> String {
        let mut sum = Decimal::ZERO;
        for term in terms.split(' ') {
            sum.add_multiple(&Decimal::parse(term.as_bytes()).unwrap(), 1);
        }
        let mut output = Vec::new();
        sum.append_text(&mut output);
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn sums_are_exact() {
        assert_eq!(sum_terms("0.1 0.2"), "0.3");
        assert_eq!(sum_terms("1.50 2.50"), "4");
        assert_eq!(sum_terms("-.05 +0 1e-2"), "-0.04");
        assert_eq!(sum_terms("-1 0.995"), "-0.005");
        assert_eq!(sum_terms("1e30 1 -1E+30"), "1");
        assert_eq!(sum_terms(&["9".repeat(36).as_str(); 1000].join(" ")), format!("{}000", "9".repeat(36)));
        assert_eq!(sum_terms(&format!("{} .5 .5", "9".repeat(50))), format!("1{}", "0".repeat(50)));
    }

    #[test]
    fn rejects_invalid_and_out_of_range_numbers() {
        for text in
            ["", "-", ".", "-.", "1.2.3", "1,000", "1_000", "nan", "inf", "0x10", "1e", "3 kg", "--1", "1e99999"]
        {
            assert!(Decimal::parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
