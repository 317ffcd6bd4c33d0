//! Formats and encodes values as Java and Hadoop do.

use std::fmt::{Display, LowerExp};
use std::io::Write;

/// Formats `number` like Java's `toString`: the shortest digits that round-trip, with at least one after the point.
/// A nonzero magnitude below 0.001 or from 10^7 up is in scientific notation.
pub fn format_float<F: Display + LowerExp + Into<f64> + Copy>(number: F) -> String {
    let magnitude = number.into().abs();
    if !magnitude.is_finite() {
        return number.to_string().replace("inf", "Infinity");
    }
    let ensure_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match format!("{number:e}").split_once('e') {
        Some((mantissa, exponent)) if magnitude != 0.0 && !(1e-3..1e7).contains(&magnitude) => {
            format!("{}E{exponent}", ensure_point(mantissa))
        }
        _ => ensure_point(&number.to_string()),
    }
}

/// Appends two hexadecimal digits per byte, with `separator` between bytes.
pub fn append_hex(bytes: &[u8], separator: &str, output: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(output, "{}{byte:02x}", if index > 0 { separator } else { "" });
    }
}

/// Encodes `length` as Hadoop's variable-length integer, VInt.
pub fn encode_vint(length: usize) -> Vec<u8> {
    if length < 128 {
        return vec![length as u8];
    }
    let significant_bytes = &length.to_be_bytes()[length.leading_zeros() as usize / 8..];
    [&[0x90 - significant_bytes.len() as u8], significant_bytes].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_floats_like_java() {
        let actual = [5.0, 0.0, -0.001, 9_999_999.0, 1e7, 1.25e7, 1e-4, f64::NEG_INFINITY, f64::NAN].map(format_float);
        assert_eq!(actual, ["5.0", "0.0", "-0.001", "9999999.0", "1.0E7", "1.25E7", "1.0E-4", "-Infinity", "NaN"]);
        assert_eq!(format_float(0.1_f32), "0.1");
    }

    #[test]
    fn encodes_vints_like_hadoop() {
        assert_eq!([127, 128, 300].map(encode_vint), [vec![127], vec![0x8f, 128], vec![0x8e, 1, 44]]);
    }
}
